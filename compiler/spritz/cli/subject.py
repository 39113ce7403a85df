"""The file that a command works on, with its inputs."""

from __future__ import annotations

import argparse
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from spritz import saved, signature
from spritz.arrays import NUMPY
from spritz.call import Reader
from spritz.cli import feeds
from spritz.cli.feeds import Arrays
from spritz.cli.report import progress
from spritz.frontend.loaded import SavedModel
from spritz.ir import Graph
from spritz.ir.value import DTYPES
from spritz.options import Options
from spritz.ports import Port
from spritz.program import Program
from spritz.signature import NUMBER_DTYPES, Container, Length, Node, Number
from spritz.structure import is_data, take_apart
from spritz.targets import Settings

Call = tuple[tuple[Any, ...], dict[str, Any]]


def settings_of(options: argparse.Namespace) -> Settings:
    off: dict[str, Any] = dict.fromkeys(options.without, False)
    switches = Options(level=options.level, onednn=options.onednn, **off)
    return Settings(options.target, options.threads, options.arch, options.emulate, switches, not options.untuned)


def open_subject(options: argparse.Namespace) -> Subject:
    with progress(f"reading {options.model}"):
        is_saved = saved.is_saved_program(options.model) or options.model.suffix == ".spritz"
        return _Saved(options) if is_saved else _Onnx(options)


class Subject(ABC):
    kind: str
    inputs: list[Port]
    outputs: list[Port]
    output_names: tuple[str, ...]

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.settings = settings_of(options)
        self.defaults: Arrays = {}
        self.files = [file for file in (options.model, options.inputs) if file]
        """Those that are read, and so must not be written."""

    @abstractmethod
    def program(self, settings: Settings) -> Program:
        """A new program, in the state in which the file has it."""

    @abstractmethod
    def call(self) -> Call:
        """New copies of the arguments, since a model may write to them."""

    @cached_property
    def arrays(self) -> Arrays:
        return feeds.gather(self.inputs, self.options, self.defaults)

    def built(self, settings: Settings | None = None) -> Program:
        program, (args, kwargs) = self.program(settings or self.settings), self.call()
        with progress("compiling"):
            program.prepare(*args, **kwargs)
        return program

    def run(self, program: Program) -> Arrays:
        """The outputs by name, with the inputs that the call changed."""
        args, kwargs = self.call()
        results = program(*args, **kwargs)
        if self.output_names:
            return dict(zip(self.output_names, results, strict=True))
        named = dict(_leaves("output", results))
        if any(version.signature.writes for version in program.specialisations):
            named |= _leaves("argument", args)
            named |= _leaves("argument", kwargs)
        return named

    def graph_and_inputs(self, program: Program) -> tuple[Graph, list[np.ndarray]]:
        """What `program` would launch for the arguments now."""
        args, kwargs = self.call()
        version = program.specialise(*args, **kwargs)
        found = Reader(version, NUMPY)(args, kwargs)
        assert found is not None
        return version.graph, found[: len(version.graph.main.params)]


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, np.ndarray | np.generic | bool | int | float):
        yield name, np.asarray(value)
    elif is_data(value):
        form, contents = take_apart(value)
        for key, item in zip(_keys(form), contents, strict=True):
            yield from _leaves(f"{name}.{key}", item)


def _keys(form: Any) -> list[Any]:
    return [*(range(form.keys) if isinstance(form.keys, int) else form.keys), *form.attributes]


class _Onnx(Subject):
    kind = "ONNX model"

    def __init__(self, options: argparse.Namespace) -> None:
        from spritz.frontend.onnx import OnnxModel

        super().__init__(options)
        self.source = OnnxModel(options.model, getattr(options, "room", None) or 0)
        self.files += self.source.model.data_files
        self.inputs = list(self.source.model.inputs.values())
        self.outputs = self.source.model.declared_outputs()
        self.output_names = tuple(self.source.model.outputs)

    def program(self, settings: Settings) -> Program:
        return Program(self.source, settings, dict(self.options.dynamic))

    def call(self) -> Call:
        optional = dict(sorted(self.arrays.items()))
        return tuple(optional.pop(name) for name in self.source.parameters), optional


class _Saved(Subject):
    """Arguments take the structure of the newest specialisation in the file."""

    kind = "saved program"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        if options.dynamic or getattr(options, "room", None):
            raise ValueError("a saved program's shapes are fixed: --dynamic and --room need the ONNX file")
        self.unused: SavedModel | None = SavedModel(options.model)
        versions = [version.signature for version in self.unused.specialisations]
        self.signature, self.output_names = versions[0], versions[0].outputs
        self.names: dict[int, str] = {}
        self.inputs = []
        others = [dict(_argument_leaves(version)) for version in versions]
        for name, leaf in others[0].items():
            self.names[leaf.slot] = name
            port = _port(name, leaf)
            if leaf.value is not None:
                self.defaults[name] = np.reshape(np.array(leaf.value, port.dtype), _room(leaf))
            alike = all(name in other and _port(name, other[name]) == port for other in others)
            if not options.inputs:
                options.shape = [(name, _room(leaf)), *options.shape]
            self.inputs.append(port if alike else Port(name, port.dtype, None))
        results = [leaf for _, leaf in _tree_leaves("output", self.signature.results)]
        names = self.output_names or [name for name, _ in _tree_leaves("output", self.signature.results)]
        self.outputs = [_port(name, leaf) for name, leaf in zip(names, results, strict=True)]

    def program(self, settings: Settings) -> Program:
        source, self.unused = self.unused or SavedModel(self.options.model), None
        return Program(source, settings, None, source.specialisations)

    def call(self) -> Call:
        copies = {slot: self.arrays[name].copy() for slot, name in self.names.items()}

        def build(node: Node) -> Any:
            match node:
                case Container(form, children):
                    return form.build([build(child) for child in children])
                case Number(slot):
                    return copies[slot].item()
                case signature.Tensor(slot) | signature.Argument(slot):
                    return copies[slot]
            return getattr(node, "value", None)

        args, kwargs = build(self.signature.arguments)
        return args, kwargs


_Leaf = signature.Tensor | Number


def _tree_leaves(name: str, node: Node) -> Iterator[tuple[str, _Leaf]]:
    if isinstance(node, _Leaf):
        yield name, node
    elif isinstance(node, Container):
        for key, child in zip(_keys(node.form), node.children, strict=True):
            yield from _tree_leaves(f"{name}.{key}", child)


def _argument_leaves(described: signature.Signature) -> Iterator[tuple[str, _Leaf]]:
    positional, keywords = described.arguments.children
    assert isinstance(positional, Container) and isinstance(keywords, Container)
    names = [*described.parameters, *(f"input{n}" for n in range(len(described.parameters), len(positional.children)))]
    pairs = [*zip(names, positional.children, strict=False), *zip(_keys(keywords.form), keywords.children, strict=True)]
    for name, node in pairs:
        yield from _tree_leaves(name, node)


def _room(leaf: _Leaf) -> tuple[int, ...]:
    return () if isinstance(leaf, Number) else leaf.type.shape


def _port(name: str, leaf: _Leaf) -> Port:
    if isinstance(leaf, Number):
        return Port(name, NUMBER_DTYPES[leaf.kind], ())
    return Port(name, DTYPES[leaf.dtype], tuple("?" if isinstance(size, Length) else size for size in leaf.shape))
