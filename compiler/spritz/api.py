"""The functions that make a `Program`. PyTorch and ONNX are imported only for a model that needs them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal

from spritz.arguments import Dynamic, describe
from spritz.arrays import arrays_of
from spritz.options import Options
from spritz.program import Program
from spritz.source import Source
from spritz.targets import Settings

Path = str | os.PathLike[str]

_TUNING_SECONDS = 60


def compile(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic: Dynamic | None = None,
    target: str | None = None,
    threads: int | None = None,
    arch: str | None = None,
    emulate: bool = False,
    options: Options | None = None,
    tune: float | bool | None = None,
) -> Program:
    """Compile a PyTorch module or function, or an ONNX model or its path.

    `args` and `kwargs` are example arguments, for which the program is built at once. Without them it is
    built at the first call, unless an ONNX model fixes all its shapes. `dynamic` names dimensions whose size
    may change without a new compilation. `target` is by default where the first example lives.

    `tune` is a number of seconds in which to search for a faster build on the examples; True means a minute.
    By default a build uses what earlier searches found on this kind of machine, and with False it does not.
    """
    source = _source(model)
    target = _target_of((args, kwargs)) if target is None else target
    program = Program(source, _settings(target, threads, arch, emulate, options, tune is not False), dynamic)
    if tune is not None and tune is not False:
        if args is None and kwargs is None:
            raise ValueError("tune needs example arguments, on which it times the program")
        program.tune(_TUNING_SECONDS if tune is True else tune, *_positional(args), **(kwargs or {}))
    if args is None and kwargs is None:
        args = source.examples()
    if args is not None or kwargs is not None:
        program.prepare(*_positional(args), **(kwargs or {}))
    return program


def export(
    model: Any,
    args: Any,
    path: Path,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: Dynamic | None = None,
) -> None:
    """Capture `model` for the example arguments and save it, without building for any target."""
    source = _source(model)
    program = Program(source, Settings(), dynamic)
    if args is None and kwargs is None:
        args = source.examples()
    program.specialise(*_positional(args), **(kwargs or {}))
    program.save(path)


def load(
    path: Path,
    *,
    target: str = "cpu",
    threads: int | None = None,
    arch: str | None = None,
    emulate: bool = False,
    options: Options | None = None,
    tune: Literal[False] | None = None,
) -> Program:
    """Read a saved program and build it. This needs neither PyTorch nor the model's source.

    With ``tune=False`` it is built without what tuning has found.
    """
    from spritz.frontend.loaded import SavedModel

    if tune:
        raise ValueError("a search needs arguments: load the program, then call its tune(seconds, *args)")
    source = SavedModel(path)
    program = Program(
        source, _settings(target, threads, arch, emulate, options, tune is None), None, source.specialisations
    )
    program.executable  # noqa: B018
    return program


def _settings(target: str, threads: int | None, arch: str | None, emulate: bool, options: Any, tuned: bool) -> Settings:
    if threads is not None and (type(threads) is not int or threads < 1):
        raise ValueError(f"threads must be a positive integer, not {threads!r}")
    if options is not None and not isinstance(options, Options):
        raise TypeError(f"options must be a spritz.Options, not {type(options).__name__}")
    return Settings(target, threads, arch, emulate, options or Options(), tuned)


def _target_of(examples: Any) -> str:
    leaves: dict[int, Any] = {}
    describe(examples, leaves)
    return next((arrays.target for leaf in leaves.values() if (arrays := arrays_of(leaf))), "cpu")


def _positional(args: Any) -> tuple[Any, ...]:
    if args is None:
        return ()
    return tuple(args) if type(args) in (tuple, list) else (args,)


def _source(model: Any) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto":
        from spritz.frontend.onnx import OnnxModel

        return OnnxModel(model)
    if not callable(model):
        raise TypeError(f"a model is a PyTorch module, a function or an ONNX file, not {type(model).__name__}")
    try:
        from spritz.frontend.torch import TorchModel
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError("compiling Python needs PyTorch: pip install 'spritz[torch]'") from None
    return TorchModel(model)
