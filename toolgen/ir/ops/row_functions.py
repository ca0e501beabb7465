"""TFLM's functions of a whole row, the last axis: its other softmaxes, and L2 normalisation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir import curves
from toolgen.ir.fixed_point import HIGHEST, INT32_MAX, LOWEST, high_product, rescale, shift_right, wide, wrap
from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.ops.elementwise import InterpolatedTable
from toolgen.ir.ops.normalisation import SUM_HEADROOM, Softmax
from toolgen.ir.tensor import INT8, INT16, Array, Quant, Tensor, TensorType, require

MAX_ROW = 4095  # a longer row's total of exponentials could overflow


def _require_row(x: Tensor, longest: int) -> None:
    require(x.shape and x.shape[-1] <= longest, f"{x} has no rows of at most {longest:,} elements")


def _require_factor(multiplier: int, shift: int) -> None:
    require(0 <= multiplier <= INT32_MAX and -31 <= shift <= 30, "a factor is out of range")


def _below_largest(x: Array) -> Array:
    return wide(x.max(-1, keepdims=True) - wide(x))


@dataclass(frozen=True, eq=False)
class SoftmaxToInt16(Op):
    """The arithmetic of `softmax`, with a result of 16 bits."""

    takes = (INT8,)

    softmax: Softmax

    def result(self, x: Tensor) -> TensorType:
        _require_row(x, MAX_ROW)
        return TensorType(self.softmax.result(x).shape, INT16, Quant(2.0**-16, LOWEST))

    def compute(self, x: Array) -> Array:
        exponentials = wide(self.softmax.exponentials)[_below_largest(x)]
        total = shift_right(exponentials, SUM_HEADROOM).sum(-1, keepdims=True)
        zeros = curves.leading_zeros(total)
        shares = high_product(curves.reciprocal((total << zeros) - (1 << 31)), exponentials)
        return np.asarray(np.minimum(shift_right(shares, 15 + SUM_HEADROOM - zeros) + LOWEST, HIGHEST), INT16)


@dataclass(frozen=True, eq=False)
class LogSoftmax(Op):
    """The result has scale 1/16 and zero point 127. The factor here is the inverse of the one in `softmax`."""

    takes = (INT8,)

    softmax: Softmax
    multiplier: int
    shift: int

    def result(self, x: Tensor) -> TensorType:
        _require_row(x, MAX_ROW)
        _require_factor(self.multiplier, self.shift)
        require(self.softmax.shift <= 30, "the input's scale is too large")
        return TensorType(self.softmax.result(x).shape, INT8, Quant(1 / 16, 127))

    def compute(self, x: Array) -> Array:
        inner, below = self.softmax, _below_largest(x)
        log_total = curves.logarithm(shift_right(inner.exponentials[below], SUM_HEADROOM).sum(-1, keepdims=True))
        least = np.maximum(inner.diff_min - 1, rescale(log_total - (1 << 31), self.multiplier, self.shift))
        steps = shift_right(wrap(rescale(-below, inner.multiplier, inner.shift) - log_total), 22)
        return np.asarray(np.where(-below > least, np.clip(steps + 127, -128, 127), -128), INT8)


@dataclass(frozen=True, eq=False)
class TableSoftmax(Op):
    """From int16 to Q0.15, by tables of exp from -10 to 0 and of 1 / (1 + x) from 0 to 1."""

    takes = (INT16,)

    multiplier: int
    shift: int
    exponential: InterpolatedTable
    reciprocal: InterpolatedTable

    def result(self, x: Tensor) -> TensorType:
        _require_row(x, 0xFFFF)
        _require_factor(self.multiplier, self.shift)
        for table in (self.exponential, self.reciprocal):
            table.result(x)
            require(table.entries.min() > 0, "a table has entries that are not positive")
        return TensorType(x.shape, INT16, Quant(2.0**-15, 0))

    def compute(self, x: Array) -> Array:
        scaled = rescale(-_below_largest(x), self.multiplier, self.shift)
        exponentials = wide(self.exponential.compute(np.clip(scaled, LOWEST - HIGHEST, 0) + HIGHEST))
        total = exponentials.sum(-1, keepdims=True)
        zeros = curves.leading_zeros(total)
        scale = self.reciprocal.compute(np.minimum(shift_right(total << zeros - 1, 14) - (3 << 15), HIGHEST))
        return np.asarray(np.minimum(shift_right(exponentials * scale, 31 - zeros), HIGHEST), INT16)


@dataclass(frozen=True, eq=False)
class L2Norm(Op):
    """Each row over its length. The result has scale 1/128 and zero point 0."""

    takes = (INT8,)

    input_zero_point: int

    def result(self, x: Tensor) -> TensorType:
        _require_row(x, 1 << 15)
        require_zero_point(self.input_zero_point)
        return TensorType(x.shape, INT8, Quant(1 / 128, 0))

    def compute(self, x: Array) -> Array:
        steps = wide(x) - self.input_zero_point
        multiplier, shift = curves.inverse_root((steps * steps).sum(-1, keepdims=True))
        return np.asarray(np.clip(rescale(steps, multiplier, shift + 7), -128, 127), INT8)
