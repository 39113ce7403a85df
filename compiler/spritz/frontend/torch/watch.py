"""Noticing, before each call, that the model is no longer what was captured.

Asking each of hundreds of weights for its version takes longer than a small model runs. So the words of
memory that hold the answers are found once, and each call reads them all in one NumPy gather. Only when
one differs, or where the layout of CPython or PyTorch is not as expected, are the objects asked.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache
from itertools import filterfalse
from typing import Any

import numpy as np
import torch

from spritz.frontend.torch.heap import (
    MODULE_ATTRIBUTES,
    Cell,
    Contents,
    Entry,
    Holder,
    Sealed,
    Slot,
    is_foreign,
    is_unchanged,
)
from spritz.frontend.torch.places import Variable, entries
from spritz.structure import same_constant

_WORD = 8
_INLINE_RANK = 5  # A tensor with more dimensions keeps its strides elsewhere.

SHARED_SAMPLES = 128
"""The words of weights that are compared on every call, beyond each tensor's own share. A word takes about 1 ns."""
_WORDS_PER_SAMPLE, _OWN_SAMPLES = 1024, (2, 16)


class _AllMemory:
    __array_interface__ = {"data": (_WORD, True), "shape": (2**56,), "typestr": "u8", "version": 3}  # noqa: RUF012


_default_dtype, _is_any_autocast_enabled = torch.get_default_dtype, torch._C._is_any_autocast_enabled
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
def _length_offset() -> int | None:
    """Where CPython keeps the length of a list or a dictionary."""
    probes = [[0] * 37, dict.fromkeys(range(41))]
    return object.__basicsize__ if all(_word(id(p) + object.__basicsize__) == len(p) for p in probes) else None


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


@cache
def _layout_offsets() -> tuple[int, int, int] | None:
    """In a TensorImpl: the number of elements, the offset in the storage, and the first stride."""
    probe = torch.zeros(4096, device="cpu").as_strided((7, 11), (101, 3), 59)
    words = [_word(probe._cdata + at) for at in range(0, 160, _WORD)]
    if any(words.count(value) != 1 for value in (77, 59, 101)):
        return None
    return words.index(77) * _WORD, words.index(59) * _WORD, words.index(101) * _WORD


def _tensor_words(tensor: torch.Tensor) -> list[int] | None:
    """The addresses of what `_describe` sees. ``weight.data = weight.data.T`` changes only the layout."""
    offsets, layout = _tensor_offsets(), _layout_offsets()
    if offsets is None or layout is None or tensor.dim() > _INLINE_RANK:
        return None
    (storage, counter, version, data), (count, start, stride), base = offsets, layout, tensor._cdata
    # Where dimensions trade places two strides change, so the last need not be read.
    strides = (stride + axis * _WORD for axis in range(max(tensor.dim() - 1, 1)))
    addresses = [tensor.untyped_storage()._cdata + data, *(base + at for at in (storage, count, start, *strides))]
    return [*addresses, _word(base + counter) + version] if _word(base + counter) else addresses


def _span(array: Any) -> tuple[int, int]:
    """The first address of an array, and the one after its last."""
    if not isinstance(array, torch.Tensor):
        return np.lib.array_utils.byte_bounds(np.asarray(array))
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.stride(), strict=True))
    return array.data_ptr(), array.data_ptr() + (last + 1) * array.element_size() * bool(array.numel())


def _word_addresses(tensor: torch.Tensor) -> range:
    """The aligned words of a weight that lie wholly within its storage."""
    if not tensor.is_cpu or not tensor.numel():
        return range(0)
    low, high = _span(tensor)
    start, size = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()
    first = low // _WORD * _WORD
    return range(first if first >= start else first + _WORD, min(high, start + size - _WORD + 1), _WORD)


def _samples(weights: Sequence[torch.Tensor]) -> list[int]:
    """The addresses of words that show writes through ``.data``: all of small weights, and a spread of the others."""
    addresses: list[int] = []
    budget, (fewest, most) = SHARED_SAMPLES, _OWN_SAMPLES
    for done, words in enumerate(spans := sorted(filter(None, map(_word_addresses, weights)), key=len)):
        own = min(max(len(words) // _WORDS_PER_SAMPLE, fewest), most)
        count = min(own + budget // (len(spans) - done), len(words))
        budget -= max(count - own, 0)
        addresses += (words[(len(words) - 1) * step // count] for step in range(count + 1) if step or count > fewest)
    return addresses


def _settings() -> tuple[Any, ...]:
    """What PyTorch's operators read besides their operands."""
    return torch.get_default_dtype(), torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")


def _dictionary_of(space: Any) -> Any:
    return gc.get_referents(vars(space))[0] if isinstance(space, type) else space


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    version = 0 if tensor.is_inference() else tensor._version
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), version


def _is_small(contents: Any) -> bool:
    """Whether a set or a NumPy array is cheap enough to compare on every call."""
    return len(contents) <= 4096 if isinstance(contents, bytes) else 0 < len(getattr(contents, "items", ())) <= 64


def _unmentioned(variables: Sequence[tuple[Cell | Entry, Any]], spaces: Sequence[Any], names: Set[str]) -> set[int]:
    """By id, what is held only in attributes that the model's code does not name."""
    attributes, mentioned = set(map(id, spaces)), set()
    for slot, value in variables:
        if (
            isinstance(slot, Cell)
            or id(slot.space) not in attributes
            or slot.name in names
            or slot.name in MODULE_ATTRIBUTES
        ):
            mentioned.add(id(value))
    return {id(value) for _, value in variables} - mentioned


class _Words:
    def __init__(self, addresses: Sequence[int]) -> None:
        self.positions = np.array(sorted(set(addresses)), np.intp) // _WORD - 1
        self.expected = _read_words(self.positions).tobytes()


class Watch:
    """`names` are those of the attributes that the model may have looked for, in objects and in `classes`."""

    def __init__(
        self,
        weights: Sequence[torch.Tensor],
        slots: Mapping[Slot, Any],
        places: Sequence[Any],
        classes: Sequence[type],
        names: Set[str],
    ) -> None:
        self.weights = [(tensor, _describe(tensor)) for tensor in weights]
        self.alive = [tensor.detach() for tensor in weights]  # They keep the watched memory allocated.
        self.spans = np.array([_span(tensor) for tensor in weights], np.uint64).reshape(-1, 2)
        self.settings = _settings()
        changing = {place.key for place in places if isinstance(place, Variable)}
        self.restless = {key for key, _ in changing}
        found: list[tuple[Cell | Entry, Any]] = []
        self.sealed = [(slot, old) for slot, old in slots.items() if isinstance(slot, Sealed) and _is_small(old)]
        self.lengths: list[tuple[Any, int]] = []
        spaces: list[Any] = []
        for slot, old in slots.items():
            if isinstance(slot, Holder):
                found += entries(slot.container, old)
                if isinstance(slot.container, list | dict) and id(slot.container) not in self.restless:
                    self.lengths.append((slot.container, old.form.item_count))
                if type(slot.container).__dictoffset__ and type(slot.container) is not OrderedDict:
                    spaces.append(vars(slot.container))
            elif isinstance(slot, Sealed) and isinstance(old, Contents):
                self.lengths.append((slot.container, len(old.items)))
            elif isinstance(slot, Cell | Entry):
                found.append((slot, old))
        for cls in filterfalse(is_foreign, classes):
            spaces.append(_dictionary_of(cls))
            found += [(Entry(cls, name), value) for name, value in vars(cls).items() if name in names]
        idle = _unmentioned(found, spaces, names)  # Such as a log that is filled between calls.
        self.lengths = [
            (container, length) for container, length in self.lengths if length or id(container) not in idle
        ]
        self.variables = [(slot, old) for slot, old in found if Variable(slot).key not in changing]
        self.names = frozenset(names) - {name for _, name in changing}
        self.spaces = [(space, self.names.intersection(space)) for space in spaces]
        """Attributes, each with the names that it has. One more could hide another, or answer a ``hasattr``."""
        self.samples = _Words(_samples(weights))
        self._arm()

    def _arm(self) -> None:
        """Sort what is watched into words of memory, and the rest."""
        addresses, version, length = [], _dict_version_offset(), _length_offset()

        def is_counted(space: Any) -> bool:
            space = _dictionary_of(space)
            if version is None or not isinstance(space, dict) or id(space) in self.restless:
                return False
            addresses.append(id(space) + version)
            return True

        def is_sized(container: Any) -> bool:
            if is_counted(container):
                return True
            if length is None or not isinstance(container, list | dict):
                return False
            addresses.append(id(container) + length)
            return True

        asked = [pair for pair in self.variables if not is_counted(getattr(pair[0], "space", None))]
        measured = [pair for pair in self.lengths if not is_sized(pair[0])]
        searched = [pair for pair in self.spaces if not is_sized(pair[0])]
        inspected = []
        for pair in self.weights:
            if words := _tensor_words(pair[0]):
                addresses += words
            else:
                inspected.append(pair)
        rest = (asked, measured, searched, inspected)
        self.armed = _Words(addresses), rest if any(rest) else None

    def _holds(
        self, variables: Sequence[Any], lengths: Sequence[Any], spaces: Sequence[Any], weights: Sequence[Any]
    ) -> bool:
        for slot, old in variables:
            if (new := slot.read()) is not old and not same_constant(new, old):
                return False
        for container, length in lengths:
            if len(container) != length:
                return False
        for space, names in spaces:
            if self.names.intersection(space) != names:
                return False
        return not weights or all(_describe(tensor) == description for tensor, description in weights)

    def has_settings(self) -> bool:
        dtype, autocast = self.settings
        if autocast or _is_any_autocast_enabled():
            return _settings() == self.settings
        return _default_dtype() is dtype

    def is_fresh(self) -> bool:
        return self.is_current(in_any_settings=True)

    def is_current(self, in_any_settings: bool = False) -> bool:
        (words, rest), samples = self.armed, self.samples
        if _read_words(words.positions).tobytes() != words.expected:
            if not self._holds(self.variables, self.lengths, self.spaces, self.weights):
                return False
            # Something else in a dictionary changed, as a script's globals do all the time.
            moved = set(words.positions[_read_words(words.positions) != np.frombuffer(words.expected, "u8")].tolist())
            offset = _dict_version_offset() or 0
            self.restless |= {(position + 1) * _WORD - offset for position in moved}
            self._arm()
        if rest and not self._holds(*rest):
            return False
        if self.sealed and not all(is_unchanged(old, slot.read()) for slot, old in self.sealed):
            return False
        if samples.expected and _read_words(samples.positions).tobytes() != samples.expected:
            return False
        return in_any_settings or self.has_settings()

    def checker(self) -> Callable[[], bool]:
        is_watching = self.variables or self.lengths or self.weights or self.sealed
        return self.is_current if is_watching else self.has_settings

    def holds(self, array: Any) -> bool:
        """Whether `array` lies among the memory of a weight."""
        low, high = _span(array)
        return bool(((self.spans[:, 0] < high) & (low < self.spans[:, 1])).any())
