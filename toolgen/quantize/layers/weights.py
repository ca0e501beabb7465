"""What the layers with weights share."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from toolgen.ir import Array, Quant, Requant
from toolgen.ir.tensor import INT8, INT32
from toolgen.quantize.builder import Builder
from toolgen.quantize.core import Layer
from toolgen.quantize.values import Value

MAX_BIAS = 1 << 29  # leaves the accumulator room for the products


@dataclass(eq=False)
class Weighted(Layer):
    """Its operands are the input, the weight with the output channel first, and the bias."""

    trained_scales: Tensor | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Weights:
    """Symmetric int8 weights, with one scale for all or one for each output channel."""

    stored: Array
    scales: Array

    @classmethod
    def of(cls, real: Array) -> Weights:
        scales = np.maximum(np.abs(real).reshape(len(real), -1).max(axis=1).astype(np.float64), 1e-30) / 127
        return cls(np.rint(real.T / scales).T.astype(INT8), scales)

    def integers(self, build: Builder, x: Value, bias: Array) -> tuple[tuple[Array, Array, int, Requant], Quant]:
        """The leading parameters of a device operator, with the input channel last, and the scale of its result."""
        needed = np.abs(bias.astype(np.float64)) / (x.q.scale * MAX_BIAS)
        scales = np.maximum(self.scales, needed if self.scales.size > 1 else needed.max())
        stored = self.stored
        if np.any(scales != self.scales):
            stored = np.rint(stored.T * (self.scales / scales)).T.astype(INT8)
        steps = scales * x.q.scale
        whole_bias = np.rint(bias / steps)
        largest = 255 * np.abs(stored).reshape(len(stored), -1).sum(axis=1, dtype=np.int64) + np.abs(whole_bias)
        requant, quant = build.requant(steps, largest)
        return (
            np.ascontiguousarray(np.moveaxis(stored, 1, -1)),
            whole_bias.astype(INT32),
            x.q.zero_point,
            requant,
        ), quant
