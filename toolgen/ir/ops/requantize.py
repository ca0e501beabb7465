"""Elementwise arithmetic that only imported TFLM models need. Each rounds as TFLM does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolgen.ir.curves import inverse_root, leading_zeros, reciprocal
from toolgen.ir.fixed_point import INT32_MAX, Requant, Rounding, high_product, rescale, shift_right, wide, wrap
from toolgen.ir.ops.base import Op, broadcast, require_zero_point
from toolgen.ir.tensor import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    QUANTISED,
    UINT8,
    Array,
    Quant,
    Tensor,
    TensorType,
    limits_of,
    require,
)  # fmt: skip

ROOT_BITS = 20


@dataclass(frozen=True, eq=False)
class Requantize(Op):
    """Between integer types, in wrapping 32-bit arithmetic: shift left by `headroom`, rescale, and clamp."""

    takes = (INT8, UINT8, INT16, INT32, INT64)

    input_zero_point: int
    multiplier: int
    shift: int
    zero_point: int
    dtype: np.dtype[Any]
    low: int = -INT32_MAX - 1  # the clamp, which the type narrows further
    high: int = INT32_MAX
    headroom: int = 0

    @property
    def bounds(self) -> tuple[int, int]:
        lowest, highest = limits_of(self.dtype)
        return max(self.low, lowest), min(self.high, highest)

    def result(self, x: Tensor) -> TensorType:
        require(self.dtype in (INT8, UINT8, INT16, INT32), f"cannot requantise to {self.dtype}")
        require_zero_point(self.input_zero_point, self.zero_point, dtype=INT16)
        require(abs(self.multiplier) <= INT32_MAX and -31 <= self.shift <= 30, "the factor is out of range")
        require(0 <= self.headroom <= 30 and self.bounds[0] <= self.bounds[1], "the headroom or clamp is out of range")
        return TensorType(x.shape, self.dtype)

    def compute(self, x: Array) -> Array:
        scaled = rescale((wide(x) - self.input_zero_point) << self.headroom, self.multiplier, self.shift)
        return np.asarray(np.clip(wrap(scaled + self.zero_point), *self.bounds), self.dtype)


@dataclass(frozen=True, eq=False)
class DividingQuantize(Op):
    """Unlike Quantize, it divides by the scale, and sends ties away from zero. NaN gives the zero point."""

    takes = (FLOAT32,)
    converts_only = True

    quant: Quant
    dtype: np.dtype[Any]

    def result(self, x: Tensor) -> TensorType:
        require(self.dtype in (INT8, UINT8, INT16), f"cannot quantise to {self.dtype}")
        require_zero_point(self.quant.zero_point, dtype=self.dtype)
        return TensorType(x.shape, self.dtype, self.quant)

    def compute(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(x / np.float32(self.quant.scale)).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        return np.asarray(np.clip(rounded + self.quant.zero_point, *limits_of(self.dtype)), self.dtype)


@dataclass(frozen=True, eq=False)
class Prelu(Op):
    """What is negative is multiplied by a slope, and has a factor of its own. The operands broadcast."""

    takes = QUANTISED

    input_zero_point: int
    slope_zero_point: int
    requant: Requant
    negative_multiplier: int
    negative_shift: int

    def result(self, x: Tensor, slopes: Tensor) -> TensorType:
        require_zero_point(self.input_zero_point, dtype=x.dtype)
        require_zero_point(self.slope_zero_point, dtype=slopes.dtype)
        require(self.requant.multipliers.size == 1 and self.requant.rounding is Rounding.DOUBLE, "it has one factor")
        require(
            abs(self.negative_multiplier) <= INT32_MAX and -31 <= self.negative_shift <= 30, "a factor is too large"
        )
        return self.requant.result(broadcast(x, slopes))

    def compute(self, x: Array, slopes: Array) -> Array:
        steps = wide(x) - self.input_zero_point
        negative = replace(self.requant, multipliers=wide(self.negative_multiplier), shifts=wide(self.negative_shift))
        sloped = negative.apply(steps * (wide(slopes) - self.slope_zero_point))
        return np.where(steps >= 0, self.requant.apply(steps), sloped)


@dataclass(frozen=True, eq=False)
class NewtonDiv(Op):
    """The left operand times the right one's reciprocal, found by Newton's method. A divisor of 0 counts as 1."""

    takes = QUANTISED

    left_zero_point: int
    right_zero_point: int
    requant: Requant

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require_zero_point(self.left_zero_point, dtype=left.dtype)
        require_zero_point(self.right_zero_point, dtype=right.dtype)
        require(self.requant.multipliers.size == 1, "a division has one multiplier")
        return self.requant.result(broadcast(left, right))

    def compute(self, left: Array, right: Array) -> Array:
        requant, divisor = self.requant, wide(right) - self.right_zero_point
        dividend, divisor = (wide(left) - self.left_zero_point) * np.where(divisor < 0, -1, 1), np.abs(divisor)
        zeros = leading_zeros(np.maximum(divisor, 1))
        headroom = leading_zeros(np.where(dividend < 0, ~dividend, dividend)) - 1
        quotient = high_product(dividend << headroom, reciprocal((np.maximum(divisor, 1) << zeros) - (1 << 31)))
        multiplier, shift = requant.factor
        count = np.clip(31 - zeros + headroom - shift, 0, 32)
        steps = np.where(count > 31, 0, shift_right(high_product(quotient, multiplier), count))
        return np.asarray(np.clip(steps + requant.zero_point, requant.low, requant.high), requant.dtype)


@dataclass(frozen=True, eq=False)
class InverseRoot(Op):
    """2^ROOT_BITS / sqrt(x), requantised. An input that is not positive gives the largest value."""

    takes = QUANTISED

    input_zero_point: int
    requant: Requant

    def result(self, x: Tensor) -> TensorType:
        require_zero_point(self.input_zero_point, dtype=x.dtype)
        require(self.requant.multipliers.size == 1, "it has one factor")
        return self.requant.result(x.shape)

    def compute(self, x: Array) -> Array:
        steps = wide(x) - self.input_zero_point
        multiplier, shift = inverse_root(np.maximum(steps, 1))
        return np.where(steps > 0, self.requant.apply(rescale(1, multiplier, shift + ROOT_BITS)), self.requant.high)
