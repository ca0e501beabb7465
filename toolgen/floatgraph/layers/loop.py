"""A step that runs a fixed number of times."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import FloatGraph, Layer, evaluate, example, layer_of
from toolgen.floatgraph.values import Storage, Value
from toolgen.ir import Port, Shape, loop


@dataclass(eq=False)
class Loop(Layer):
    """Its operands and results are those of the IR's Loop. The body is quantised first, as a model of its own."""

    body: FloatGraph
    steps: int
    carried: int
    scanned: int
    stacked: int
    quantised: loop.Loop | None = None

    can_float = False

    @property
    def vectorises(self) -> bool:  # type: ignore[override]
        return all(layer_of(node).vectorises for node in self.body.graph.nodes)

    @property
    def result_shapes(self) -> list[Shape]:
        shapes = [tuple(example(node).shape) for node in self.body.outputs]
        return [(self.steps, *x) if at >= len(shapes) - self.stacked else x for at, x in enumerate(shapes)]

    def calls(self, *given: Tensor) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """The body's inputs and outputs in each step."""
        carried, fixed = given[: self.carried], given[self.carried + self.scanned :]
        placeholders, results = self.body.inputs, self.body.outputs
        for step in range(self.steps):
            inputs = [*carried, *(x[step] for x in given[self.carried :][: self.scanned]), *fixed]
            values = evaluate(self.body.graph.nodes, dict(zip(placeholders, inputs, strict=True)))
            outputs = [values[node] for node in results]
            carried = tuple(outputs[: self.carried])
            yield inputs, outputs

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        columns = list(zip(*(outputs for _, outputs in self.calls(*given)), strict=True))
        first_stack = len(columns) - self.stacked
        return *(column[-1] for column in columns[:first_stack]), *map(torch.stack, columns[first_stack:])

    def macs(self, node: fx.Node) -> int:
        return self.steps * sum(layer_of(each).macs(each) for each in self.body.graph.nodes)

    def lower_float(self, build: Builder, *given: Value, **unused: Any) -> list[Value]:
        assert self.quantised
        body = self.quantised.body
        build.apply(self.quantised, *(_as_stored(build, *pair) for pair in zip(given, body.inputs, strict=True)))
        results = zip(build.graph.nodes[-1].outputs, body.outputs, strict=True)
        return [Value(tensor, tuple(range(len(tensor.shape))), port.quant) for tensor, port in results]


def _as_stored(build: Builder, x: Value, port: Port) -> Value:
    return build.arrange(build.convert(x, Storage(port.quant, port.tensor.dtype)) if port.quant else build.float32(x))
