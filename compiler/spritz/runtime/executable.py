"""What every back end makes of a graph."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from spritz.ir import Compute, Graph, Type, format_graph, interpret
from spritz.ir.expr import is_apply, walk


class Executable(ABC):
    """A graph that is ready to run, from any thread."""

    source: str
    """The generated code."""
    alarms: ctypes.c_uint | None = None
    """If the program has the operator ``watch``, how often that has met a value that is not finite."""

    def __init__(self, graph: Graph) -> None:
        self.inputs = [param.type for param in graph.main.params]
        self.outputs = [result.type for result in graph.main.results]

    @abstractmethod
    def launch(self, *addresses: int) -> None:
        """Run on dense row-major tensors in host memory: the inputs, then room for the outputs.

        Inputs are only read and may overlap. A fault raises its exception and leaves the outputs undefined.
        """

    def fall_back(self, build: Callable[[], Executable]) -> None:
        """From now on, repeat each launch that raises an alarm on what `build` makes, once it is needed."""
        alarms, hopeful, careful = self.alarms, self.launch, cache(build)
        if alarms is None:
            return

        def launch(*addresses: int) -> None:
            before = alarms.value
            try:
                hopeful(*addresses)
            except Exception:
                if alarms.value == before:
                    raise
            if alarms.value != before:
                careful().launch(*addresses)

        self.launch = launch  # type: ignore[method-assign]

    def on_device(self, target: str, ordinal: int) -> Callable[[int, Sequence[int]], None]:
        """Like `launch`, a function of a stream and of addresses in the memory of one of `target`'s GPUs."""
        raise TypeError(f"this program runs on the CPU: move the tensors there, or compile with target={target!r}")

    @abstractmethod
    def explain(self) -> str:
        """Regions, levels, kernels, barriers and memory, for people."""

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`launch` for arrays of the right types."""
        dense = [np.asarray(array, order="C") for array in inputs]
        if [Type(array.dtype, array.shape) for array in dense] != self.inputs:
            raise TypeError(f"the inputs must be {', '.join(map(str, self.inputs))}")
        outputs = [np.empty(type.shape, type.dtype) for type in self.outputs]
        self.launch(*(array.ctypes.data for array in (*dense, *outputs)))
        return outputs


def alarms_of(library: ctypes.CDLL, graph: Graph) -> ctypes.c_uint | None:
    ops = (op for body in graph.bodies() for op in body.walk() if isinstance(op, Compute))
    watches = any(is_apply(node, "watch") for op in ops for node in walk(op.expressions()))
    return ctypes.c_uint.in_dll(library, "alarms") if watches else None


def array_at(address: int, type: Type) -> np.ndarray:
    """A view of host memory that somebody else keeps alive."""
    memory = memoryview((ctypes.c_char * type.nbytes).from_address(address))
    return np.frombuffer(memory, type.dtype).reshape(type.shape)


class Interpreted(Executable):
    """The reference interpreter behind the same interface."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.graph = graph
        self.source = format_graph(graph)

    def launch(self, *addresses: int) -> None:
        arrays = [array_at(*pair) for pair in zip(addresses, self.inputs + self.outputs, strict=True)]
        count = len(self.inputs)
        for output, result in zip(arrays[count:], interpret(self.graph, arrays[:count]), strict=True):
            output[...] = result

    def explain(self) -> str:
        return self.source
