"""Bounds that hold for any input, on each channel of each quantised tensor. Channels are the last axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir import Array, Graph, Node, Rounding, Tensor, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import QUANTISED, limits_of

ELEMENTWISE = ops.Add | ops.Mul | ops.Table | ops.InterpolatedTable | ops.Rescale


@dataclass(frozen=True)
class Range:
    low: Array
    high: Array

    @classmethod
    def between(cls, low: int, high: int, x: Tensor) -> Range:
        return cls(np.full(channels_of(x), low), np.full(channels_of(x), high))

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.low == self.high)


def channels_of(x: Tensor) -> int:
    return x.shape[-1] if x.shape else 1


def keeps_channels(node: Node) -> bool:
    """Whether it only views its operand with whole pixels along the last axis, as in flattening."""
    is_whole = isinstance(node.op, ops.Copy) and node.op.view.contiguous and node.output.size == node.inputs[0].size
    return is_whole and bool(node.output.shape) and channels_of(node.output) % channels_of(node.inputs[0]) == 0


def centred_weights(op: ops.Conv | ops.Linear) -> Array:
    """As [outputs, taps, inputs of a group]."""
    weights = op.weights.astype(np.int16) - (op.weight_zero_point if isinstance(op, ops.Linear) else 0)
    return np.asarray(weights.reshape(len(weights), -1, weights.shape[-1]))


class Ranges:
    def __init__(self, graph: Graph) -> None:
        self._known: dict[Tensor, Range] = {}
        for node in graph.nodes:
            if all(x.dtype in QUANTISED for x in (*node.inputs, node.output)) and (found := self._of_result(node)):
                self._known[node.output] = found

    def __getitem__(self, x: Tensor) -> Range:
        if x.data is not None:
            pixels = wide(x.data).reshape(-1, channels_of(x))
            return Range(pixels.min(axis=0), pixels.max(axis=0))
        return self._known.get(x) or Range.between(*limits_of(x.dtype), x)

    def _of_result(self, node: Node) -> Range | None:
        op, y = node.op, node.output
        if isinstance(op, ops.Conv | ops.Linear):
            return _of_weighted(op, self[node.inputs[0]])
        if isinstance(op, ops.MaxPool | ops.AvgPool):
            x = self[node.inputs[0]]
            return Range(np.clip(x.low, *op.bounds(y.dtype)), np.clip(x.high, *op.bounds(y.dtype)))
        if keeps_channels(node):
            x = self[node.inputs[0]]
            return Range(np.resize(x.low, channels_of(y)), np.resize(x.high, channels_of(y)))
        if isinstance(op, ELEMENTWISE):
            return self._of_elementwise(node)
        return None

    def _of_elementwise(self, node: Node) -> Range:
        """Constant where all its operands are."""
        operands, requant, y = [self[x] for x in node.inputs], getattr(node.op, "requant", None), node.output
        low, high = (requant.low, requant.high) if requant else limits_of(y.dtype)
        values = node.op.compute(*(each.low.astype(x.dtype) for each, x in zip(operands, node.inputs, strict=True)))
        is_constant = np.all(np.broadcast_arrays(*(each.is_constant for each in operands)), axis=0)
        return Range(np.where(is_constant, wide(values), low), np.where(is_constant, wide(values), high))


def _of_weighted(op: ops.Conv | ops.Linear, x: Range) -> Range:
    """Requantisation is monotonic while nothing wraps, so the extreme sums give the extreme results."""
    low, high = x.low - op.input_zero_point, x.high - op.input_zero_point
    if isinstance(op, ops.Conv) and op.window.padded:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    weights = centred_weights(op)
    groups, depth = len(low) // weights.shape[2], weights.shape[2]
    up, down = (pick(weights, 0).sum(axis=1).reshape(groups, -1, depth) for pick in (np.maximum, np.minimum))
    low, high = low.reshape(groups, depth, 1), high.reshape(groups, depth, 1)
    sums = np.array([up @ low + down @ high, up @ high + down @ low]).reshape(2, -1) + op.bias

    requant, largest = op.requant, np.abs(sums.astype(np.float64)).max(axis=0)
    if requant.rounding is Rounding.DOUBLE:
        may_wrap = np.ldexp(largest, np.maximum(requant.shifts, 0)) >= 2.0**31
    else:
        may_wrap = largest * np.abs(requant.multipliers) >= 2.0**62
    ends = wide(requant.apply(sums))
    return Range(np.where(may_wrap, requant.low, ends.min(axis=0)), np.where(may_wrap, requant.high, ends.max(axis=0)))
