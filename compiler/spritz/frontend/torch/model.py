"""A PyTorch module or function as a source of specialisations."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from spritz import signature
from spritz.arrays import Arrays, torch_tensors
from spritz.errors import UnsupportedError
from spritz.frontend.torch.capture import Capture, Findings
from spritz.frontend.torch.locations import Line, Owner, here, owner
from spritz.frontend.torch.storage import StaleRead
from spritz.frontend.torch.tracer import Hints, Refusal, Restart, Tracer, activated
from spritz.source import Request, Source, Specialisation

_STEADY_VALUES = 3
"""A number argument that is a size is fixed at compile time until it has had more values than this."""

_FRAMES = 20_000
"""Each level of the model's own nesting takes a dozen Python frames while it is captured."""


class TorchModel(Source):
    def __init__(self, model: Any) -> None:
        self.model = model
        self.function = model.forward if isinstance(model, torch.nn.Module) else model
        try:
            self.signature: inspect.Signature | None = inspect.signature(self.function)
        except ValueError:
            self.signature = None
        parameters = self.signature.parameters.values() if self.signature else ()
        positional = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        self.parameters = tuple(p.name for p in positional)
        self.values: dict[int, set[Any]] = defaultdict(set)

    @property
    def arrays(self) -> Arrays:
        return torch_tensors()

    def _definition(self) -> Line:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if code is not None and owner(code.co_filename) is not Owner.TORCH:
            return code.co_filename, code.co_firstlineno
        filename, _, line = here().partition(" (in")[0].rpartition(":")
        return filename, int(line or 0)

    def specialise(self, request: Request) -> Specialisation:
        if self.signature:
            try:
                self.signature.bind(*request.args, **request.kwargs)
            except TypeError as error:
                name = getattr(self.function, "__qualname__", type(self.model).__name__)
                raise TypeError(f"{name}({', '.join(self.signature.parameters)}): {error}") from None
        hints = Hints(unsteady={slot for slot, values in self.values.items() if len(values) >= _STEADY_VALUES})
        with _deep_recursion():
            version = self._capture(request, hints)
        for node in signature.nodes(version.signature.arguments):
            if isinstance(node, signature.Number) and node.value is not None:
                self.values[node.slot].add(node.value)
        version.signature = replace(version.signature, parameters=self.parameters)
        return version

    def _capture(self, request: Request, hints: Hints) -> Specialisation:
        findings, reported, earlier = Findings(), None, None
        while True:
            tracer = Tracer(hints, request.room, request.exceeded)
            try:
                with activated(tracer):
                    return Capture(self.model, self._definition(), request, tracer, findings).run()
            except Restart:
                continue
            except Refusal as refusal:
                reported = reported or refusal
                can_unroll = tracer.unrollable - hints.unrolled
                if tracer.numbers and not (can_unroll and isinstance(refusal, StaleRead)):
                    hints.pinned.update(tracer.numbers.values())
                    reported = None
                elif can_unroll:
                    hints.unrolled |= tracer.unrollable
                elif tracer.replaced_iteration:
                    hints, earlier = Hints(unsteady=hints.unsteady, plain_iteration=True), reported
                else:
                    reported = earlier or reported
                    raise UnsupportedError(str(reported)) from reported.__cause__


@contextmanager
def _deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
