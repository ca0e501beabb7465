"""Weighted sums that no Conv states, or only with large weights: TFLM's means, SVDF's filter over time, resizing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.fixed_point import Requant, Rounding, shift_right, wide
from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.tensor import INT8, INT16, INT32, QUANTISED, Array, Tensor, TensorType, require
from toolgen.ir.window import MAX_REACH, Pair

SHARE_BITS = 10


@dataclass(frozen=True, eq=False)
class ColumnSum(Op):
    """From [B, rows, columns] to [B, columns], in wrapping 32-bit sums."""

    takes = QUANTISED

    input_zero_point: int
    requant: Requant
    weights: Array | None = None  # int16 [rows, columns]; None for ones
    bias: Array | None = None  # int32 [columns]

    def folded_bias(self, rows: int) -> Array:
        """For a kernel that sums raw inputs: one value for all the columns, or one for each."""
        weights = rows if self.weights is None else wide(self.weights).sum(axis=0)
        return (
            wide((0 if self.bias is None else wide(self.bias)) - self.input_zero_point * weights).astype(INT32).ravel()
        )

    def result(self, x: Tensor) -> TensorType:
        require(len(x.shape) == 3, f"{x} is not of rank 3")
        require_zero_point(self.input_zero_point, dtype=x.dtype)
        require(self.requant.multipliers.size == 1 and self.requant.rounding is Rounding.DOUBLE, "it has one factor")
        for array, form in ((self.weights, (x.shape[1:], INT16)), (self.bias, (x.shape[2:], INT32))):
            require(array is None or (array.shape, array.dtype) == form, f"the weights or the bias do not fit {x}")
        return self.requant.result(x.shape[::2])

    def compute(self, x: Array) -> Array:
        terms = (wide(x) - self.input_zero_point) * (1 if self.weights is None else self.weights)
        return self.requant.apply(terms.sum(axis=1) + (0 if self.bias is None else self.bias))

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return 0 if self.weights is None else inputs[0].size


@dataclass(frozen=True, eq=False)
class FixedBilinear(Op):
    """TFLM's bilinear resizing of [N, H, W, C]: positions have SHARE_BITS fraction bits, and ties go away from 0."""

    takes = (INT8,)

    size: Pair
    align_corners: bool
    half_pixel_centers: bool

    def blends(self, axis: int, extent: int) -> Array:
        """For each output position: two input positions, and the share of the second."""
        size = self.size[axis]
        ends = int(self.align_corners and size > 1)
        step = ((extent - ends << SHARE_BITS) + (size - ends) // 2) // (size - ends)
        source = np.arange(size) * step + (step // 2 - (1 << SHARE_BITS - 1)) * self.half_pixel_centers
        first, share = np.divmod(np.clip(source, 0, extent - 1 << SHARE_BITS), 1 << SHARE_BITS)
        return wide([first, np.minimum(first + 1, extent - 1), share]).T

    def result(self, x: Tensor) -> TensorType:
        require(len(x.shape) == 4 and max(*x.shape[1:3], *self.size) < MAX_REACH, f"{x} cannot be resized")
        return TensorType((x.shape[0], *self.size, x.shape[3]), x.dtype, x.quant)

    def compute(self, x: Array) -> Array:
        blended = wide(x)
        for axis in (1, 2):
            first, second, share = self.blends(axis - 1, x.shape[axis]).T
            share = share.reshape(-1, *[1] * (3 - axis))
            blended = blended.take(first, axis) * ((1 << SHARE_BITS) - share) + blended.take(second, axis) * share
        return shift_right(blended, 2 * SHARE_BITS).astype(x.dtype)
