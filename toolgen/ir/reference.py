"""Run a graph on the host. This defines what the device must compute."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toolgen.ir.graph import Graph, Node
from toolgen.ir.tensor import Array, Tensor


def evaluate(node: Node, operands: Sequence[Array]) -> list[Array]:
    results = node.op.compute(*operands)
    arrays = [np.asarray(array, order="C") for array in (results if isinstance(results, list) else [results])]
    for tensor, array in zip(node.outputs, arrays, strict=True):
        assert (array.shape, array.dtype) == tensor.storage, f"{node.op.name}: its shape rule and reference disagree"
    return arrays


class Reference:
    """Takes and returns arrays in stored form; `Port` converts."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.reset()

    def reset(self) -> None:
        self._state = {state.tensor: state.initial for state in self._graph.states}

    def trace(self, inputs: Sequence[Array]) -> dict[Tensor, Array]:
        """One call, giving the value of every tensor."""
        graph = self._graph
        values = {tensor: tensor.data for tensor in graph.users() if tensor.data is not None} | self._state
        for port, array in zip(graph.inputs, inputs, strict=True):
            values[port.tensor] = np.asarray(array, port.tensor.dtype).reshape(port.tensor.shape)
        for node in graph.nodes:
            values.update(zip(node.outputs, evaluate(node, [values[tensor] for tensor in node.inputs]), strict=True))
        self._state = {state.tensor: values[state.update] for state in graph.states}
        return values

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = self.trace(inputs)
        return [values[port.tensor] for port in self._graph.outputs]


def outputs_match(expected: Sequence[Array], actual: Sequence[Array]) -> bool:
    """Byte for byte, so the sign of a zero counts, and NaN equals NaN."""
    return all(want.tobytes() == got.tobytes() for want, got in zip(expected, actual, strict=True))
