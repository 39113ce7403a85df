"""What every back end makes of a graph."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from spritz.ir import Graph, Type, format_graph, interpret


class Executable(ABC):
    """A graph that is ready to run, from any thread."""

    source: str
    """The generated code."""

    def __init__(self, graph: Graph) -> None:
        self.inputs = [param.type for param in graph.main.params]
        self.outputs = [result.type for result in graph.main.results]

    @abstractmethod
    def launch(self, *addresses: int) -> None:
        """Run on dense row-major tensors in host memory: the inputs, then room for the outputs.

        Inputs are only read and may overlap. A fault raises its exception and leaves the outputs undefined.
        """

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
