"""Quantised arithmetic on single elements. Two operands broadcast as in NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.ir.fixed_point import HIGHEST, INT32_MAX, LOWEST, Requant, rescale, split_factor, wide, wrap
from toolgen.ir.ops.base import Op, broadcast, require_zero_point
from toolgen.ir.tensor import (
    FLOAT32,
    INT8,
    INT16,
    QUANTISED,
    UINT8,
    Array,
    Quant,
    Tensor,
    TensorType,
    limits_of,
    require,
)

ADD_HEADROOM = 20  # ExecuTorch's left shift of both addends
WIDE_ADD_HEADROOM = 15  # TFLM's, for int16
DIVIDE_HEADROOM = 22
SEGMENT_BITS = 7  # an interpolated table has an entry for every 128 values
MAX_INT8_OFFSET = 1 << 9  # ExecuTorch folds a constant addend into a zero point, which may then lie outside int8


def _require_offset(zero_point: int, x: Tensor) -> None:
    require(abs(zero_point) <= (MAX_INT8_OFFSET if x.dtype == INT8 else 1 << 15), "a zero point is out of range")


@dataclass(frozen=True)
class Addend:
    zero_point: int
    multiplier: int
    shift: int

    def __post_init__(self) -> None:
        require(abs(self.multiplier) <= INT32_MAX and -31 <= self.shift <= 2, "an addend's factor is out of range")


@dataclass(frozen=True, eq=False)
class Add(Op):
    """Each operand is shifted left by `headroom` and rescaled to a common unit; then their sum is requantised."""

    takes = QUANTISED

    left: Addend
    right: Addend
    requant: Requant
    headroom: int = ADD_HEADROOM

    @classmethod
    def between(
        cls, left: Quant, right: Quant, output: Quant, alpha: float = 1, low: int = LOWEST, high: int = HIGHEST,
        dtype: np.dtype[Any] = INT8, headroom: int = ADD_HEADROOM, whole: bool = True,
    ) -> Add:  # fmt: skip
        """left + alpha * right. With `whole`, the addends' factors are whole numbers, so only the last step rounds."""
        finest = max(left.scale, abs(alpha) * right.scale) / (1 << (headroom - 1))
        multiplier = min(math.ceil(math.ldexp(finest / output.scale, 31)), INT32_MAX)
        unit = max(finest, math.ldexp(multiplier, -31) * output.scale)
        fraction_bits = 0 if whole else 31 - headroom
        first, second = (
            Addend(
                quant.zero_point,
                round(weight * quant.scale / unit * 2**fraction_bits) << 31 - headroom - fraction_bits,
                0,
            )
            for quant, weight in ((left, 1), (right, alpha))
        )
        return cls(first, second, Requant(wide(multiplier), wide(0), output.zero_point, low, high, dtype), headroom)

    def whole_factor(self, side: Addend) -> int | None:
        """The integer that this side is multiplied by, if its rescaling never rounds."""
        factor, rest = divmod(side.multiplier, 1 << (31 - self.headroom - side.shift))
        return None if rest or side.shift > 0 else factor

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        for x, side in ((left, self.left), (right, self.right)):
            _require_offset(side.zero_point, x)
            largest = max(abs(limit - side.zero_point) for limit in limits_of(x.dtype))
            require(0 <= self.headroom <= 22 and largest << self.headroom <= INT32_MAX, "the headroom is too large")
        return self.requant.result(broadcast(left, right))

    def compute(self, left: Array, right: Array) -> Array:
        first, second = (
            rescale((wide(x) - side.zero_point) << self.headroom, side.multiplier, side.shift)
            for x, side in ((left, self.left), (right, self.right))
        )
        return self.requant.apply(wrap(first + second))


@dataclass(frozen=True, eq=False)
class Mul(Op):
    takes = QUANTISED

    left_zero_point: int
    right_zero_point: int
    requant: Requant

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        _require_offset(self.left_zero_point, left)
        _require_offset(self.right_zero_point, right)
        return self.requant.result(broadcast(left, right))

    def compute(self, left: Array, right: Array) -> Array:
        return self.requant.apply((wide(left) - self.left_zero_point) * (wide(right) - self.right_zero_point))


@dataclass(frozen=True, eq=False)
class ReciprocalDiv(Op):
    """The left operand times the right one's tabulated reciprocal. A zero divisor counts as half a step."""

    takes = (INT8,)

    left: Quant
    right: Quant
    output: Quant

    @property
    def reciprocals(self) -> Array:
        divisors = np.arange(-128, 128) - self.right.zero_point
        return wide(np.rint((1 << DIVIDE_HEADROOM) / np.where(divisors == 0, 0.5, divisors)))

    @property
    def requant(self) -> Requant:
        factor = self.left.scale / (self.right.scale * self.output.scale)
        return Requant.of(min(factor, 1 << 16) / (1 << DIVIDE_HEADROOM), self.output.zero_point)

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require_zero_point(self.left.zero_point, self.right.zero_point, self.output.zero_point)
        return TensorType(broadcast(left, right), INT8, self.output)

    def compute(self, left: Array, right: Array) -> Array:
        return self.requant.apply((wide(left) - self.left.zero_point) * self.reciprocals[wide(right) + 128])


@dataclass(frozen=True, eq=False)
class FloatDiv(Op):
    """ExecuTorch's quantized_div: a float32 division, which IEEE 754 makes the same on every machine."""

    takes = QUANTISED

    left_zero_point: int
    right_zero_point: int
    zero_point: int
    factor: float

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require(left.dtype == right.dtype, "the operands are not both int8 or int16")
        require_zero_point(self.left_zero_point, self.right_zero_point, dtype=INT16)
        require_zero_point(self.zero_point, dtype=left.dtype)
        require(abs(self.factor) < 1e30, "the scale is out of range")
        return TensorType(broadcast(left, right), left.dtype, Quant(1, self.zero_point, nominal=True))

    def compute(self, left: Array, right: Array) -> Array:
        a, b = (
            (wide(left) - self.left_zero_point).astype(FLOAT32),
            (wide(right) - self.right_zero_point).astype(FLOAT32),
        )
        quotient = (np.where(b == 0, 0, a) / np.where(b == 0, 1, b) * np.float32(self.factor)).astype(np.float64)
        limits = np.iinfo(left.dtype)
        rounded = np.trunc(quotient + np.copysign(0.5, quotient))
        return np.asarray(np.clip(rounded + self.zero_point, limits.min, limits.max), left.dtype)


@dataclass(frozen=True, eq=False)
class Table(Op):
    """Any function of one byte. Entry 0 is for the smallest input: -128, or 0 for uint8."""

    takes = (INT8, UINT8)

    entries: Array

    def result(self, x: Tensor) -> TensorType:
        require(
            self.entries.shape == (256,) and self.entries.dtype in QUANTISED,
            "the table is not 256 int8 or int16 values",
        )
        return TensorType(x.shape, self.entries.dtype)

    def compute(self, x: Array) -> Array:
        return np.asarray(self.entries[wide(x) - np.iinfo(x.dtype).min])


@dataclass(frozen=True, eq=False)
class InterpolatedTable(Op):
    """Any function of an int16, as 512 straight segments. Entry n is the result for -32768 + 128 n."""

    takes = (INT16,)

    entries: Array

    def result(self, x: Tensor) -> TensorType:
        require(self.entries.shape == (513,) and self.entries.dtype == INT16, "the table is not 513 int16 values")
        return TensorType(x.shape, INT16)

    def compute(self, x: Array) -> Array:
        index, share = np.divmod(wide(x) + (1 << 15), 1 << SEGMENT_BITS)
        base, rise = wide(self.entries)[index], np.diff(wide(self.entries))[index]
        return np.asarray(base + ((rise * share + (1 << SEGMENT_BITS - 1)) >> SEGMENT_BITS), INT16)


@dataclass(frozen=True, eq=False)
class Rescale(Op):
    """From one scale to another, to or from int16."""

    takes = QUANTISED

    source: Quant
    target: Quant
    dtype: np.dtype[Any]

    @property
    def factor(self) -> tuple[int, int]:
        return split_factor(min(self.source.scale / self.target.scale, (1 << 14) - 1))

    def result(self, x: Tensor) -> TensorType:
        require(self.dtype in QUANTISED, f"cannot rescale to {self.dtype}")
        require_zero_point(self.target.zero_point, dtype=self.dtype)
        return TensorType(x.shape, self.dtype, self.target)

    def compute(self, x: Array) -> Array:
        limits = np.iinfo(self.dtype)
        scaled = rescale(wide(x) - self.source.zero_point, *self.factor) + self.target.zero_point
        return np.asarray(np.clip(scaled, limits.min, limits.max), self.dtype)
