"""Arrays for a model's inputs, from a file or generated, and files of outputs."""

from __future__ import annotations

import argparse
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from spritz.files import replacing
from spritz.ir.value import DTYPES, is_float
from spritz.limits import label
from spritz.ports import Port

Arrays = dict[str, np.ndarray]


def read_arrays(path: Path) -> Arrays:
    """An .npz file, or an .npy file as the first array of one."""
    with path.open("rb") as file:
        try:
            contents = np.load(file, allow_pickle=False)
            arrays = {"arr_0": contents} if isinstance(contents, np.ndarray) else dict(contents)
        except (ValueError, EOFError, OSError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error):
            arrays = {"": None}
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError(f"{path} is not a file of numeric arrays as numpy.savez writes them, or is damaged")
    # NumPy stores bfloat16 as two bytes of no type.
    return {name: array.view(DTYPES["bfloat16"]) if array.dtype == "V2" else array for name, array in arrays.items()}


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As `numpy.savez`, which would take some names for its own keywords."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def gather(ports: Sequence[Port], options: argparse.Namespace, defaults: Arrays) -> Arrays:
    """An array for each required port, and for each optional one that the options name."""
    required = [port.name for port in ports if not port.optional]
    given = read_arrays(options.inputs) if options.inputs else {}
    if 0 < len(given) <= len(required) and list(given) == [f"arr_{n}" for n in range(len(given))]:
        given = dict(zip(required, given.values(), strict=False))
    shapes, values = dict(options.shape), dict(options.value)
    dimensions = {dim for port in ports for dim in port.shape or () if isinstance(dim, str) and dim != "?"}
    for name in [*given, *values, *(shapes.keys() - dimensions)]:
        if name not in (port.name for port in ports):
            raise ValueError(
                f"the model has no input '{label(name)}'; the inputs are {', '.join(map(label, required))}"
            )
    for port in ports:
        if port.name in given:
            _require_shape(port, given[port.name].shape, shapes, options.inputs)
    generator, arrays = np.random.default_rng(options.seed), {}
    for port in ports:
        if port.name in given and port.name not in values:
            array = given[port.name]
        elif port.name in values:
            known = {port.name: given[port.name].shape} if port.name in given else shapes
            array = _from_numbers(port, known, values[port.name])
        elif port.optional and port.name not in shapes:
            continue
        elif options.inputs and port.name not in shapes:
            raise ValueError(f"{options.inputs} has no array for the input '{label(port.name)}'")
        elif port.name in defaults:
            array = defaults[port.name]
        else:
            shape = _shape(port, shapes)
            array = np.asarray(
                generator.standard_normal(shape) if is_float(port.dtype) else np.zeros(shape), port.dtype
            )
        port.check(array.dtype, array.shape)
        arrays[port.name] = np.asarray(array, port.dtype, order="C")
    return arrays


def _require_shape(port: Port, shape: tuple[int, ...], shapes: Mapping[str, tuple[int, ...]], file: Path) -> None:
    named = [(dim, (size,)) for dim, size in zip(port.shape or (), shape, strict=False) if isinstance(dim, str)]
    for name, sizes in [(port.name, shape), *named]:
        if shapes.get(name, sizes) != sizes:
            raise ValueError(f"--shape {label(name)} contradicts {file}, where '{label(port.name)}' is {list(shape)}")


def _shape(port: Port, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    shape = shapes.get(port.name)
    if shape is None and port.shape is not None:
        parts = [(dim,) if isinstance(dim, int) else shapes.get(dim, ()) for dim in port.shape]
        shape = tuple(part[0] for part in parts) if all(len(part) == 1 for part in parts) else None
    name = label(port.name)
    if shape is None:
        raise ValueError(f"input '{name}' is {port}: give its sizes with --shape {name}=..., or arrays with --inputs")
    port.check(port.dtype, shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"input '{name}' cannot have a negative size")
    return shape


def _from_numbers(port: Port, shapes: Mapping[str, tuple[int, ...]], numbers: list[float]) -> np.ndarray:
    match port.shape:
        case [str(length)] if port.name not in shapes and length not in shapes:
            shape: tuple[int, ...] = (len(numbers),)
        case _:
            shape = _shape(port, shapes)
    try:
        with np.errstate(over="raise"):
            elements = np.array(numbers, port.dtype)
        if not is_float(port.dtype) and elements.tolist() != numbers:
            raise ValueError
        return np.full(shape, elements[0]) if len(numbers) == 1 else elements.reshape(shape)
    except (ValueError, OverflowError, FloatingPointError):
        raise ValueError(f"input '{label(port.name)}' is {port}, and cannot hold {numbers}") from None
