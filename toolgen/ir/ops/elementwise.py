"""Quantised arithmetic on single elements. Two operands broadcast as in NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.ir.fixed_point import INT32_MAX, Requant, rescale, split_factor, wide
from toolgen.ir.ops.base import Op, broadcast, require_type, require_zero_point
from toolgen.ir.tensor import FLOAT32, INT8, INT16, UINT8, Array, Quant, Tensor, TensorType, require

ADD_HEADROOM = 20  # ExecuTorch's left shift of both addends
DIVIDE_HEADROOM = 22


@dataclass(frozen=True)
class Addend:
    zero_point: int
    multiplier: int
    shift: int

    def __post_init__(self) -> None:
        require_zero_point(self.zero_point)
        require(abs(self.multiplier) <= INT32_MAX and -31 <= self.shift <= 2, "an addend's factor is out of range")

    def widen(self, x: Array) -> Array:
        return rescale((wide(x) - self.zero_point) << ADD_HEADROOM, self.multiplier, self.shift)

    @property
    def whole_factor(self) -> int | None:
        """The integer that `widen` multiplies by, if it never rounds."""
        factor, rest = divmod(self.multiplier, 1 << (31 - ADD_HEADROOM - self.shift))
        return None if rest else factor


@dataclass(frozen=True, eq=False)
class Add(Op):
    left: Addend
    right: Addend
    requant: Requant

    @classmethod
    def between(
        cls, left: Quant, right: Quant, output: Quant, alpha: float = 1, low: int = -128, high: int = 127
    ) -> Add:
        """left + alpha * right. The addends' factors are whole numbers below 2^19, so only the last step rounds."""
        finest = max(left.scale, abs(alpha) * right.scale) / (1 << (ADD_HEADROOM - 1))
        multiplier = min(math.ceil(math.ldexp(finest / output.scale, 31)), INT32_MAX)
        unit = max(finest, math.ldexp(multiplier, -31) * output.scale)
        first, second = (
            Addend(quant.zero_point, round(weight * quant.scale / unit) << (31 - ADD_HEADROOM), 0)
            for quant, weight in ((left, 1), (right, alpha))
        )
        return cls(first, second, Requant(wide(multiplier), wide(0), output.zero_point, low, high))

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require_type(left, right)
        return TensorType(broadcast(left, right), INT8)

    def compute(self, left: Array, right: Array) -> Array:
        return self.requant.apply(self.left.widen(left) + self.right.widen(right))


@dataclass(frozen=True, eq=False)
class Mul(Op):
    left_zero_point: int
    right_zero_point: int
    requant: Requant

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require_type(left, right)
        require_zero_point(self.left_zero_point, self.right_zero_point)
        return TensorType(broadcast(left, right), INT8)

    def compute(self, left: Array, right: Array) -> Array:
        return self.requant.apply((wide(left) - self.left_zero_point) * (wide(right) - self.right_zero_point))


@dataclass(frozen=True, eq=False)
class ReciprocalDiv(Op):
    """The left operand times the right one's tabulated reciprocal. A zero divisor counts as half a step."""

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
        require_type(left, right)
        require_zero_point(self.left.zero_point, self.right.zero_point, self.output.zero_point)
        return TensorType(broadcast(left, right), INT8)

    def compute(self, left: Array, right: Array) -> Array:
        return self.requant.apply((wide(left) - self.left.zero_point) * self.reciprocals[wide(right) + 128])


@dataclass(frozen=True, eq=False)
class FloatDiv(Op):
    """ExecuTorch's quantized_div: a float32 division, which IEEE 754 makes the same on every machine."""

    left_zero_point: int
    right_zero_point: int
    zero_point: int
    factor: float

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require(left.dtype == right.dtype and left.dtype in (INT8, INT16), "the operands are not both int8 or int16")
        zero_points = (self.left_zero_point, self.right_zero_point, self.zero_point)
        require(all(abs(value) <= 1 << 15 for value in zero_points), "a zero point is out of range")
        require(abs(self.factor) < 1e30, "the scale is out of range")
        return TensorType(broadcast(left, right), left.dtype)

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

    entries: Array

    def result(self, x: Tensor) -> TensorType:
        require(x.dtype in (INT8, UINT8), f"the operand is {x.dtype}, not int8")
        require(self.entries.shape == (256,) and self.entries.dtype == INT8, "the table is not 256 int8 values")
        return TensorType(x.shape, INT8)

    def compute(self, x: Array) -> Array:
        return np.asarray(self.entries[wide(x) - np.iinfo(x.dtype).min])


@dataclass(frozen=True, eq=False)
class Rescale(Op):
    """From one scale to another, to or from int16."""

    source: Quant
    target: Quant
    dtype: np.dtype[Any]

    @property
    def factor(self) -> tuple[int, int]:
        return split_factor(min(self.source.scale / self.target.scale, (1 << 14) - 1))

    def result(self, x: Tensor) -> TensorType:
        require({x.dtype, self.dtype} <= {INT8, INT16}, "only int8 and int16 can be rescaled")
        return TensorType(x.shape, self.dtype)

    def compute(self, x: Array) -> Array:
        limits = np.iinfo(self.dtype)
        scaled = rescale(wide(x) - self.source.zero_point, *self.factor) + self.target.zero_point
        return np.asarray(np.clip(scaled, limits.min, limits.max), self.dtype)
