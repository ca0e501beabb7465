"""What the layers with weights share."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from torch import Tensor, fx

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer, example, operands
from toolgen.floatgraph.values import Value
from toolgen.ir import Array, Quant, Requant
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT8, INT32, INT64

MAX_BIAS = 1 << 29  # leaves the accumulator room for the products
MAX_WIDE_BIAS = 1 << 39  # an Ethos-U's biases have 40 bits


@dataclass(eq=False)
class Weighted(Layer):
    """Its operands are the input, the weight with the output channel first, and the bias."""

    trained_scales: Tensor | None = field(default=None, kw_only=True)

    channel_axis: ClassVar[int]  # of its input and of its result

    def macs(self, node: fx.Node) -> int:
        return int(example(node).numel() * example(operands(node)[1])[0].numel())

    def patches(self, x: Tensor) -> Tensor | None:
        """A row for each set of values that a filter meets, if the layer can tell."""
        return None


@dataclass(frozen=True)
class Weights:
    """Symmetric int8 weights, with one scale for all or one for each output channel."""

    stored: Array
    scales: Array
    correction: Array | float = 0  # to add to the bias

    @classmethod
    def of(cls, real: Array) -> Weights:
        scales = np.maximum(np.abs(real).reshape(len(real), -1).max(axis=1).astype(np.float64), 1e-30) / 127
        return cls(np.rint(real.T / scales).T.astype(INT8), scales)

    @cached_property
    def real(self) -> Array:
        return np.asarray((self.stored.T * self.scales).T, np.float32)

    def integers(self, build: Builder, x: Value, bias: Array) -> tuple[tuple[Array, Array, int, Requant], Quant]:
        """The leading parameters of a device operator, with the input channel last, and the scale of its result."""
        bias = bias.astype(np.float64) + self.correction
        # One wide bias makes all the layer's sums long and slow, so a channel whose weights hardly count gets none.
        is_dead = _largest_sums(x, self.stored) * self.scales * x.q.scale < build.target.quant.scale
        needed = np.abs(bias) / (x.q.scale * np.where(is_dead | (x.tensor.dtype == INT8), MAX_BIAS, MAX_WIDE_BIAS))
        scales = np.maximum(self.scales, needed if self.scales.size > 1 else needed.max())
        stored = self.stored
        if np.any(scales != self.scales):
            stored = np.rint(stored.T * (self.scales / scales)).T.astype(INT8)
        steps = scales * x.q.scale
        whole_bias = np.rint(bias / steps)
        largest = _largest_sums(x, stored) + np.abs(whole_bias)
        requant, quant = build.requant(steps, largest, x)
        return (
            np.ascontiguousarray(np.moveaxis(stored, 1, -1)),
            whole_bias.astype(INT32 if np.abs(whole_bias).max() < 1 << 31 else INT64),
            x.q.zero_point,
            requant,
        ), quant


def _largest_sums(x: Value, weights: Array) -> Array:
    return Interval.of(-x.largest, x.largest).dot(weights.reshape(len(weights), -1, 1)).largest
