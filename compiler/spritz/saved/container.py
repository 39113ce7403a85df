"""The file: weights as tensors, and the rest as JSON in the metadata."""

from __future__ import annotations

import json
import mmap
import os
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from spritz.errors import SpritzError, UnsupportedError
from spritz.files import replacing
from spritz.ir import Graph, verify
from spritz.saved.decoder import decode
from spritz.saved.encoder import encode

VERSION = 1

_MAX_HEADER = 100_000_000  # The limit of safetensors.
_CHUNK = 1 << 20


class FormatError(SpritzError, ValueError):
    """A file that is not a saved program, is damaged, or comes from a newer release."""


def write(path: str | os.PathLike[str], graph: Graph, signature: Mapping[str, Any]) -> None:
    """Save `graph`, and `signature`, which may be any JSON object."""
    verify(graph)
    description, arrays = encode(graph)
    # As plain integers, because safetensors does not know every dtype. It aligns them by their width.
    weights = {str(n): np.ascontiguousarray(a).reshape(-1).view(f"u{a.itemsize}") for n, a in enumerate(arrays)}
    try:
        decode(description, [weight.data for weight in weights.values()])
    except ValueError as error:
        raise UnsupportedError(f"the program is past the limits of a saved one: {error}") from None
    sums = [zlib.crc32(weight.data) for weight in weights.values()]
    program = json.dumps({"graph": description, "signature": signature, "checksums": sums}, separators=(",", ":"))
    metadata = {
        "format": "spritz",
        "version": str(VERSION),
        "program": program,
        "checksum": _checksum(program),
    }
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(weights, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def _checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


def is_saved_program(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as a saved program does."""
    with open(path, "rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def read(path: str | os.PathLike[str]) -> tuple[Graph, dict[str, Any]]:
    """The graph, verified, and the signature, unchecked. Floating-point weights stay mapped from the file."""
    if not is_saved_program(path):
        raise FormatError(f"{path} is not a saved Spritz program")
    with open(path, "rb") as file:
        try:
            return _read(file, path)
        except FormatError:
            raise
        except (SpritzError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise FormatError(f"{path} is damaged: {str(error)[:300]}") from None
        except RecursionError:
            raise FormatError(f"{path} is damaged: it nests too deeply") from None


def _read(file: BinaryIO, path: str | os.PathLike[str]) -> tuple[Graph, dict[str, Any]]:
    length, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
    if length > min(_MAX_HEADER, size - 8):
        raise ValueError("its header is cut short")
    header = json.loads(file.read(length))
    metadata = header.get("__metadata__") or {}
    if metadata.get("format") != "spritz":
        raise FormatError(f"{path} holds tensors, but is not a saved Spritz program")
    if (version := int(metadata["version"])) != VERSION:
        raise FormatError(
            f"{path} has format version {version}, and this release reads version {VERSION}: "
            "upgrade Spritz, or save the program again"
        )
    if metadata["checksum"] != _checksum(metadata["program"]):
        raise ValueError("the program does not match its checksum")
    program = json.loads(metadata["program"])
    memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    weights, unclaimed = [], size - 8 - length
    for number, checksum in enumerate(program["checksums"]):
        start, end = (8 + length + offset for offset in header[str(number)]["data_offsets"])
        unclaimed -= end - start
        if not 8 + length <= start <= end <= size or unclaimed < 0:
            raise ValueError("its weights are cut short")
        if _file_checksum(file, start, end) != checksum:
            raise ValueError("its weights do not match their checksum")
        weights.append(memory[start:end])
    if not isinstance(program["signature"], dict):
        raise ValueError("it has no signature")
    return decode(program["graph"], weights), program["signature"]


def _file_checksum(file: BinaryIO, start: int, end: int) -> int:
    """Reads in pieces, so that the mapping's pages do not become resident."""
    file.seek(start)
    checksum = 0
    for position in range(start, end, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, end - position)), checksum)
    return checksum
