"""Pools and resizing, on [N, H, W, C] of int8 or float32. The scale does not change."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from toolgen.ir.fixed_point import wide
from toolgen.ir.ops.base import Op
from toolgen.ir.tensor import FLOAT32, INT8, Array, Tensor, TensorType, require
from toolgen.ir.window import Pair, Window

BLEND_BITS = 11


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """Padding takes no part. To count it, put a Pad in front."""

    window: Window
    low: int = -128
    high: int = 127

    def result(self, x: Tensor) -> TensorType:
        window = self.window
        require(x.dtype in (INT8, FLOAT32), f"the operand is {x.dtype}")
        require(-128 <= self.low <= self.high <= 127, "the range does not fit int8")
        require(window.dilation == (1, 1), "a pool cannot be dilated")
        size = window.output_size(x.shape)
        for axis in (0, 1):
            last = (size[axis] - 1) * window.stride[axis] - window.before[axis]
            require(window.before[axis] < window.kernel[axis] and last < x.shape[1 + axis], "a window is all padding")
        return TensorType((x.shape[0], *size, x.shape[3]), x.dtype)


class MaxPool(Pool):
    def compute(self, x: Array) -> Array:
        largest = reduce(np.maximum, (under for *_, under in self.window.taps(x, -128 if x.dtype == INT8 else -np.inf)))
        return np.asarray(np.clip(largest, self.low, self.high) if x.dtype == INT8 else largest)


class AvgPool(Pool):
    """Ties round away from the stored 0, as in CMSIS-NN."""

    def compute(self, x: Array) -> Array:
        total, count = (
            reduce(np.add, (under for *_, under in self.window.taps(values)))
            for values in (x.astype(np.float64), np.ones((1, *x.shape[1:3], 1)))
        )
        if x.dtype == FLOAT32:
            return np.asarray(total / count, FLOAT32)
        return np.asarray(np.clip(np.sign(total) * ((np.abs(total) + count // 2) // count), self.low, self.high), INT8)


@dataclass(frozen=True, eq=False)
class Bilinear(Op):
    """PyTorch's bilinear resizing. `factors` are the scale factors, where the size was derived from them."""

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
        require(len(x.shape) == 4 and x.dtype in (INT8, FLOAT32), f"{x} cannot be resized")
        return TensorType((x.shape[0], *self.size, x.shape[3]), x.dtype)

    def compute(self, x: Array) -> Array:
        blended = x.astype(np.float64)
        for axis in (1, 2):
            first, second, share = self.blends(axis - 1, x.shape[axis]).T
            share = share.reshape(-1, *[1] * (3 - axis)) / (1 << BLEND_BITS)
            blended = blended.take(first, axis) * (1 - share) + blended.take(second, axis) * share
        return np.asarray(np.floor(blended + 0.5) if x.dtype == INT8 else blended, x.dtype)
