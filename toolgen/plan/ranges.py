"""Bounds that hold for any input, on each channel of each quantised tensor. Channels are the last axis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from toolgen.ir import Graph, Node, Tensor, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import QUANTISED, limits_of

ELEMENTWISE = ops.Add | ops.Mul | ops.Table | ops.InterpolatedTable | ops.Rescale


def channels_of(x: Tensor) -> int:
    return x.shape[-1] if x.shape else 1


def keeps_channels(node: Node) -> bool:
    """Whether it only views its operand with whole pixels along the last axis, as in flattening."""
    is_whole = isinstance(node.op, ops.Copy) and node.op.view.contiguous and node.output.size == node.inputs[0].size
    return is_whole and bool(node.output.shape) and channels_of(node.output) % channels_of(node.inputs[0]) == 0


class Ranges:
    def __init__(self, graph: Graph) -> None:
        self._known: dict[Tensor, Interval] = {}
        for node in graph.nodes:
            if all(x.dtype in QUANTISED for x in (*node.inputs, node.output)) and (found := self._of_result(node)):
                self._known[node.output] = found

    def __getitem__(self, x: Tensor) -> Interval:
        if x.data is not None:
            pixels = wide(x.data).reshape(-1, channels_of(x))
            return Interval.of(pixels.min(axis=0), pixels.max(axis=0))
        return self._known.get(x) or Interval.of_type(x.dtype) + np.zeros(channels_of(x), int)

    def _of_result(self, node: Node) -> Interval | None:
        op, y = node.op, node.output
        if isinstance(op, ops.Conv | ops.Linear):
            return _of_weighted(op, self[node.inputs[0]])
        if isinstance(op, ops.MaxPool | ops.AvgPool):
            return self[node.inputs[0]].clip(*op.bounds(y.dtype))
        if keeps_channels(node):
            x = self[node.inputs[0]]
            return Interval.of(np.resize(x.low, channels_of(y)), np.resize(x.high, channels_of(y)))
        if isinstance(op, ELEMENTWISE):
            return self._of_elementwise(node)
        return None

    def _of_elementwise(self, node: Node) -> Interval:
        """Constant where all its operands are."""
        operands, requant, y = [self[x] for x in node.inputs], getattr(node.op, "requant", None), node.output
        low, high = (requant.low, requant.high) if requant else limits_of(y.dtype)
        values = node.op.compute(*(each.low.astype(x.dtype) for each, x in zip(operands, node.inputs, strict=True)))
        is_constant = np.all(np.broadcast_arrays(*(each.is_constant for each in operands)), axis=0)
        return Interval.of(np.where(is_constant, wide(values), low), np.where(is_constant, wide(values), high))


def with_bounds(graph: Graph) -> Graph:
    """Tell each node the bounds on its first operand, which let a kernel use shorter arithmetic."""
    ranges = Ranges(graph)
    nodes = [
        replace(x, proved=ranges[x.inputs[0]]) if isinstance(x.op, ops.Conv | ops.Linear) else x for x in graph.nodes
    ]
    return replace(graph, nodes=nodes)


def _of_weighted(op: ops.Conv | ops.Linear, x: Interval) -> Interval:
    """Requantisation is monotonic while nothing wraps, so the extreme sums give the extreme results."""
    sums = op.sums(x)
    requant, may_wrap = op.requant, op.requant.may_wrap(sums)
    ends = wide(requant.apply([sums.low, sums.high]))
    return Interval.of(np.where(may_wrap, requant.low, ends.min(0)), np.where(may_wrap, requant.high, ends.max(0)))
