"""LSTM and GRU, which have kernels of their own. Other recurrent layers, and those in float, become a Loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, fx

from toolgen.floatgraph import lanes
from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer, example, layer_of, operands
from toolgen.floatgraph.layers.weights import Weights
from toolgen.floatgraph.values import Storage, Value
from toolgen.ir import Quant, Requant, ops
from toolgen.ir.tensor import INT16

HIDDEN_BITS = 12
CELL_BITS = 11
HEADROOM = 2  # over the largest state that calibration saw


@dataclass(eq=False)
class Recurrent(Layer):
    """One layer in one direction: from x [T, B, in] and the state [B, hidden] to y and the final state."""

    cell: str
    parameters: Sequence[Tensor]  # the weights for the input and for the state, then their biases
    reverse: bool = False

    can_float = False  # in float it would have to unroll
    vectorises = False

    def forward(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        initial = [part.unsqueeze(0) for part in state]
        run, start = getattr(torch, self.cell), initial if self.cell == "lstm" else initial[0]
        y, *final = run(x.flip(0) if self.reverse else x, start, self.parameters, True, 1, 0, False, False, False)
        return y.flip(0) if self.reverse else y, *(part[0] for part in final)

    def in_lanes(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """The lanes join the batch."""
        count = max(map(len, (x, *state)))
        x, *parts = (lanes.spread(each, count) for each in (x, *state))
        y, *final = self.forward(x.movedim(0, 1).flatten(1, 2), *(part.flatten(0, 1) for part in parts))
        return y.unflatten(1, (count, -1)).movedim(1, 0), *(part.unflatten(0, (count, -1)) for part in final)

    def with_rounded_weights(self) -> Recurrent:
        rounded = [torch.tensor(Weights.of(weight.numpy()).real) for weight in self.parameters[:2]]
        return replace(self, parameters=[*rounded, *self.parameters[2:]])

    def macs(self, node: fx.Node) -> int:
        return int(example(node)[0][..., 0].numel() * sum(weight.numel() for weight in self.parameters[:2]))

    def lower(self, build: Builder, x: Value, *state: Value) -> list[Value]:
        x, scales = build.arrange(build.quantised(x)), (build.hidden, build.cell)
        quant = build.target.no_finer_than(build.hidden.scale / (1 << 14)).quant  # so that rescaling h cannot wrap
        from_input, from_hidden, input_bias, hidden_bias = (part.numpy() for part in self.parameters)
        op = ops.Recurrent(
            self.cell,
            ops.Projection.of(from_input, input_bias, x.q.scale, x.q.zero_point, x.largest),
            ops.Projection.of(from_hidden, hidden_bias, build.hidden.scale, 0, 1 << 15),
            Requant.of(build.hidden.scale / quant.scale, quant.zero_point, dtype=build.target.dtype),
            _bits(build.hidden),
            _bits(build.cell) if self.cell == "lstm" else 0,
            self.reverse,
        )
        initial = [
            build.arrange(build.convert(part, Storage(scale, INT16)))
            for part, scale in zip(state, scales, strict=False)
        ]
        results = [build.apply(op, x, *initial, quant=quant)]
        for tensor, scale in zip(build.graph.nodes[-1].outputs[1:], scales, strict=False):
            tensor.quant = scale
            results.append(Value(tensor, (0, 1), scale))
        return results


def _bits(quant: Quant) -> int:
    return round(-math.log2(quant.scale))


def state_scales(graph: fx.Graph, magnitude: Callable[[fx.Node], float]) -> tuple[Quant, Quant]:
    """One scale for every h and one for every c, so that state passes between layers and calls unchanged."""
    largest = [1.0, 1.0]
    for node in graph.nodes:
        if isinstance(layer_of(node), Recurrent):
            finals = [(layer_of(item).index, item) for item in node.users]
            for index, part in (*enumerate(operands(node)), *finals):
                if index:
                    largest[index - 1] = max(largest[index - 1], magnitude(part))
    hidden, cell = (
        Quant(2.0 ** -max(min(bits, 15 - math.ceil(math.log2(HEADROOM * value))), 1), 0)
        for bits, value in zip((HIDDEN_BITS, CELL_BITS), largest, strict=True)
    )
    return hidden, cell
