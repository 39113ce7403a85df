"""Noticing, before each call, that the model is no longer what was captured.

Asking each of hundreds of weights for its version takes longer than a small model runs. So the words of
memory that hold the answers are found once, and each call reads them all in one NumPy gather. Only when
one differs, or where the layout of CPython or PyTorch is not as expected, are the objects asked.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from spritz.frontend.torch.heap import Cell, Entry, Holder, Sealed, Slot, is_unchanged
from spritz.frontend.torch.places import Variable, entries
from spritz.structure import same_constant

_WORD = 8


class _AllMemory:
    __array_interface__ = {"data": (_WORD, True), "shape": (2**56,), "typestr": "u8", "version": 3}  # noqa: RUF012


_read_words = np.asarray(_AllMemory()).take


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


@cache
def _dict_version_offset() -> int | None:
    """Where CPython counts the changes to a dictionary. From 3.13 an attribute can change without one."""
    probe: dict[int, int] = {0: 0}
    offset = object.__basicsize__ + _WORD
    before = _word(id(probe) + offset)
    probe[0] = 1
    return offset if sys.version_info < (3, 13) and _word(id(probe) + offset) != before else None


@cache
def _tensor_offsets() -> tuple[int, int, int, int] | None:
    """In a TensorImpl, its storage and its version counter; in that, the version; in a StorageImpl, the data."""
    with torch.inference_mode(False):
        probe = torch.zeros(4, device="cpu")
        twin, other, storage = probe.detach(), torch.zeros(4, device="cpu"), probe.untyped_storage()
        for _ in range(37):
            probe.add_(1)

    def find(start: int, matches: Callable[[int, int], bool], span: int = 96) -> int | None:
        return next((at for at in range(_WORD, span, _WORD) if matches(at, _word(start + at))), None)

    def is_counter(at: int, word: int) -> bool:
        is_shared = word == _word(twin._cdata + at) and word != _word(other._cdata + at)
        return is_shared and word != storage._cdata and word > 1 << 16 and not word % _WORD

    in_tensor = find(probe._cdata, lambda at, word: word == storage._cdata)
    counter = find(probe._cdata, is_counter)
    data = find(storage._cdata, lambda at, word: word == probe.data_ptr(), 48)
    if in_tensor is None or counter is None or data is None:
        return None
    version = find(_word(probe._cdata + counter), lambda at, word: word % 2**32 == probe._version, 32)
    return None if version is None else (in_tensor, counter, version, data)


def _span(array: Any) -> tuple[int, int]:
    """The first address of an array, and the one after its last."""
    if not isinstance(array, torch.Tensor):
        return np.lib.array_utils.byte_bounds(np.asarray(array))
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.stride(), strict=True))
    return array.data_ptr(), array.data_ptr() + (last + 1) * array.element_size() * bool(array.numel())


def _samples(tensor: torch.Tensor) -> list[int]:
    """The addresses of two words of a weight, which most writes through ``.data`` change."""
    if not tensor.is_cpu or not tensor.numel():
        return []
    low, high = _span(tensor)
    addresses = ((low + high) // 2, high - 1)
    start, end = (tensor.untyped_storage().data_ptr() + n for n in (0, tensor.untyped_storage().nbytes()))
    aligned = (min(address, end - _WORD) // _WORD * _WORD for address in addresses)
    return [address for address in dict.fromkeys(aligned) if address >= start]


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, 0 if tensor.is_inference() else tensor._version


def _is_small(contents: Any) -> bool:
    """Whether a set or a NumPy array is cheap enough to compare on every call."""
    return len(contents) <= 4096 if isinstance(contents, bytes) else 0 < len(getattr(contents, "items", ())) <= 64


class _Words:
    def __init__(self, addresses: Sequence[int]) -> None:
        self.positions = np.array(sorted(set(addresses)), np.intp) // _WORD - 1
        self.expected = _read_words(self.positions).tobytes()


class Watch:
    def __init__(self, weights: Sequence[torch.Tensor], slots: Mapping[Slot, Any], places: Sequence[Any]) -> None:
        self.weights = [(tensor, _describe(tensor)) for tensor in weights]
        self.alive = [tensor.detach() for tensor in weights]  # They keep the watched memory allocated.
        self.spans = np.array([_span(tensor) for tensor in weights], np.uint64).reshape(-1, 2)
        changing = {place.key for place in places if isinstance(place, Variable)}
        found: list[tuple[Cell | Entry, Any]] = []
        self.sealed = [(slot, old) for slot, old in slots.items() if isinstance(slot, Sealed) and _is_small(old)]
        self.lengths: list[tuple[Any, int]] = []
        for slot, old in slots.items():
            if isinstance(slot, Holder):
                found += entries(slot.container, old)
                is_state = any(key == id(slot.container) for key, _ in changing)
                if isinstance(slot.container, list | dict) and not is_state:
                    self.lengths.append((slot.container, old.form.item_count))
            elif isinstance(slot, Cell | Entry):
                found.append((slot, old))
        self.variables = [(slot, old) for slot, old in found if Variable(slot).key not in changing]
        self.samples = _Words([address for tensor in weights for address in _samples(tensor)])
        self.restless = {key for key, _ in changing}
        self._arm()

    def _arm(self) -> None:
        """Sort what is watched into words of memory, and the rest."""
        addresses, offset = [], _dict_version_offset()

        def is_counted(space: Any) -> bool:
            if offset is None or not isinstance(space, dict) or id(space) in self.restless:
                return False
            addresses.append(id(space) + offset)
            return True

        self.asked = [pair for pair in self.variables if not is_counted(getattr(pair[0], "space", None))]
        self.measured = [pair for pair in self.lengths if pair[1] and not is_counted(pair[0])]
        self.inspected = self.weights
        if offsets := _tensor_offsets():
            self.inspected = []
            for tensor, _ in self.weights:
                addresses += [tensor._cdata + offsets[0], tensor.untyped_storage()._cdata + offsets[3]]
                if counter := _word(tensor._cdata + offsets[1]):
                    addresses.append(counter + offsets[2])
        self.words = _Words(addresses)

    def _holds(self, variables: Sequence[Any], lengths: Sequence[Any], weights: Sequence[Any]) -> bool:
        for slot, old in variables:
            if (new := slot.read()) is not old and not same_constant(new, old):
                return False
        for container, length in lengths:
            if len(container) != length:
                return False
        return not weights or all(_describe(tensor) == description for tensor, description in weights)

    def is_current(self) -> bool:
        words, samples = self.words, self.samples
        if _read_words(words.positions).tobytes() != words.expected:
            if not self._holds(self.variables, self.lengths, self.weights):
                return False
            # Something else in a dictionary changed, as a script's globals do all the time.
            moved = set(words.positions[_read_words(words.positions) != np.frombuffer(words.expected, "u8")].tolist())
            offset = _dict_version_offset() or 0
            self.restless |= {(position + 1) * _WORD - offset for position in moved}
            self._arm()
        if not self._holds(self.asked, self.measured, self.inspected):
            return False
        if self.sealed and not all(is_unchanged(old, slot.read()) for slot, old in self.sealed):
            return False
        return bool(_read_words(samples.positions).tobytes() == samples.expected)

    def checker(self) -> Callable[[], bool] | None:
        return self.is_current if self.variables or self.weights or self.sealed else None

    def holds(self, array: Any) -> bool:
        """Whether `array` lies among the memory of a weight."""
        low, high = _span(array)
        return bool(((self.spans[:, 0] < high) & (low < self.spans[:, 1])).any())
