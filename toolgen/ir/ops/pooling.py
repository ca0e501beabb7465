"""Pools and resizing, on [N, H, W, C] of int8, int16 or float32. The scale does not change."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from toolgen.ir.fixed_point import HIGHEST, LOWEST, wide
from toolgen.ir.float32.arithmetic import add, divide, flush, fused
from toolgen.ir.ops.base import Op
from toolgen.ir.tensor import FLOAT32, QUANTISED, Array, Tensor, TensorType, limits_of, require
from toolgen.ir.window import Pair, Window

BLEND_BITS = 11


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """Padding takes no part. To count it, put a Pad in front."""

    takes = (*QUANTISED, FLOAT32)

    window: Window
    low: int = LOWEST  # a clamp on integer results
    high: int = HIGHEST

    def bounds(self, dtype: np.dtype[Any]) -> tuple[int, int]:
        """The clamp, within an integer type's range."""
        lowest, highest = limits_of(dtype)
        return max(self.low, lowest), min(self.high, highest)

    def result(self, x: Tensor) -> TensorType:
        window = self.window
        require(x.dtype == FLOAT32 or operator.le(*self.bounds(x.dtype)), f"the range does not fit {x.dtype}")
        require(window.dilation == (1, 1), "a pool cannot be dilated")
        size = window.output_size(x.shape)
        for axis in (0, 1):
            last = (size[axis] - 1) * window.stride[axis] - window.before[axis]
            require(window.before[axis] < window.kernel[axis] and last < x.shape[1 + axis], "a window is all padding")
        return TensorType((x.shape[0], *size, x.shape[3]), x.dtype, x.quant)


class MaxPool(Pool):
    def compute(self, x: Array) -> Array:
        if x.dtype == FLOAT32:  # the first NaN, or else the first of the largest
            taps = np.stack([under for *_, under in self.window.taps(x, -np.inf)])
            return np.asarray(np.take_along_axis(taps, flush(taps).argmax(0, keepdims=True), 0)[0])
        largest = reduce(np.maximum, (under for *_, under in self.window.taps(x, limits_of(x.dtype)[0])))
        return np.asarray(np.clip(largest, *self.bounds(x.dtype)))


class AvgPool(Pool):
    """Ties round away from the stored 0, as in CMSIS-NN."""

    @np.errstate(all="ignore")
    def compute(self, x: Array) -> Array:
        count = reduce(np.add, (under for *_, under in self.window.taps(np.ones((1, *x.shape[1:3], 1)))))
        if x.dtype == FLOAT32:  # adding -0 changes no sum
            return divide(reduce(add, (under for *_, under in self.window.taps(flush(x), -0.0)), np.zeros(1)), count)
        total = reduce(np.add, (under for *_, under in self.window.taps(x.astype(np.float64))))
        average = np.sign(total) * ((np.abs(total) + count // 2) // count)
        return np.asarray(np.clip(average, *self.bounds(x.dtype)), x.dtype)


@dataclass(frozen=True, eq=False)
class Bilinear(Op):
    """PyTorch's bilinear resizing. `factors` are the scale factors, where the size was derived from them."""

    takes = (*QUANTISED, FLOAT32)

    size: Pair
    align_corners: bool
    factors: tuple[float, float] | None = None

    def blends(self, axis: int, extent: int) -> Array:
        """For each output position: two input positions, and the share of the second in units of 2^-BLEND_BITS."""
        positions = np.arange(self.size[axis], dtype=np.float64)
        if self.align_corners:
            source = positions * (extent - 1) / max(self.size[axis] - 1, 1)
        else:
            source = (positions + 0.5) / (self.factors[axis] if self.factors else self.size[axis] / extent) - 0.5
        source = np.clip(source, 0, extent - 1)
        first = np.floor(source)
        return wide([first, np.minimum(first + 1, extent - 1), np.rint((source - first) * (1 << BLEND_BITS))]).T

    def result(self, x: Tensor) -> TensorType:
        require(len(x.shape) == 4, f"{x} cannot be resized")
        require(all(1e-9 < factor < 1e9 for factor in self.factors or ()), "a scale factor is out of range")
        return TensorType((x.shape[0], *self.size, x.shape[3]), x.dtype, x.quant)

    def compute(self, x: Array) -> Array:
        if x.dtype == FLOAT32:
            return self._of_floats(flush(x))
        blended = x.astype(np.float64)
        for axis in (1, 2):
            first, second, share = self.blends(axis - 1, x.shape[axis]).T
            share = share.reshape(-1, *[1] * (3 - axis)) / (1 << BLEND_BITS)
            blended = blended.take(first, axis) * (1 - share) + blended.take(second, axis) * share
        return np.asarray(np.floor(blended + 0.5), x.dtype)

    @np.errstate(all="ignore")
    def _of_floats(self, x: Array) -> Array:
        """Fused sums over the four corners, a row at a time."""
        (*rows, down), (*columns, across) = (self.blends(axis, x.shape[1 + axis]).T for axis in (0, 1))
        one, total = 1 << BLEND_BITS, np.zeros(1, FLOAT32)
        for row, row_share in zip(rows, (one - down, down), strict=True):
            for column, column_share in zip(columns, (one - across, across), strict=True):
                total = fused(
                    x.take(row, 1).take(column, 2), np.outer(row_share, column_share)[..., None] / one**2, total
                )
        return total
