"""The integer arithmetic that defines every result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT8, INT32, INT64, QUANTISED, Array, Quant, Shape, TensorType, limits_of, require

INT32_MAX = (1 << 31) - 1
LOWEST, HIGHEST = -(1 << 15), (1 << 15) - 1  # as the bounds of a clamp, these leave any activation as it is


def wide(values: ArrayLike) -> Array:
    return np.asarray(values, INT64)


def wrap(values: ArrayLike) -> Array:
    """What is left of the values in a 32-bit register."""
    return wide(wide(values).astype(INT32))


def clamp(values: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """As np.clip, which takes five times as long on a small array."""
    return np.asarray(np.minimum(np.maximum(values, low), high))


def high_product(a: ArrayLike, b: ArrayLike) -> Array:
    """a * b / 2^31 to nearest, ties up."""
    return wide((wide(a) * wide(b) + (1 << 30)) >> 31)


def shift_right(values: ArrayLike, count: ArrayLike) -> Array:
    """values / 2^count to nearest, ties away from zero."""
    half = (1 << wide(count)) >> 1
    return wide(np.sign(values) * ((np.abs(wide(values)) + half) >> wide(count)))


def rescale(values: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """values * multiplier / 2^31 * 2^shift"""
    left, right = np.maximum(wide(shift), 0), np.maximum(-wide(shift), 0)
    product = high_product(wrap(wide(values) << left if left.any() else values), multiplier)
    return shift_right(product, right) if right.any() else product


def split_factor(factor: float) -> tuple[int, int]:
    """The multiplier and shift for a real factor.

    A factor below 1 gets shift 0 rather than a normalised multiplier. That moves no result by more than
    |accumulator| / 2^32 of a step, rounds once rather than twice, and is a single Helium instruction.
    """
    shift = min(max(math.frexp(factor)[1], 0), 30)
    return max(-INT32_MAX, min(round(math.ldexp(factor, 31 - shift)), INT32_MAX)), shift


class Rounding(Enum):
    """How a sum is multiplied by multiplier / 2^31 * 2^shift. They agree for shifts from 0 up, while nothing wraps."""

    DOUBLE = "double"  # CMSIS-NN's and TFLM's rule for int8: a 32-bit sum, `high_product`, then `shift_right`
    SINGLE = "single"  # a 64-bit sum and product, rounded once, with ties up


@dataclass(frozen=True, eq=False)
class Requant:
    """From sums to int8 or int16: one factor for all, or one for each channel of the last axis."""

    multipliers: Array
    shifts: Array
    zero_point: int
    low: int = LOWEST  # the clamp, which is then narrowed to the type's range
    high: int = HIGHEST
    dtype: np.dtype[Any] = INT8
    rounding: Rounding = Rounding.DOUBLE

    def __post_init__(self) -> None:
        require(self.dtype in QUANTISED, f"cannot requantise to {self.dtype}")
        multipliers, shifts = wide(self.multipliers).reshape(-1), wide(self.shifts).reshape(-1)
        lowest, highest = limits_of(self.dtype)
        low, high = int(max(self.low, lowest)), int(min(self.high, highest))
        require(multipliers.size and multipliers.size == shifts.size, "multipliers and shifts differ in number")
        require(np.all(np.abs(multipliers) <= INT32_MAX), "a multiplier does not fit 32 bits")
        require(np.all((shifts >= -62) & (shifts <= 30)), "a shift is out of range")
        require(lowest <= self.zero_point <= highest, f"the zero point {self.zero_point} does not fit {self.dtype}")
        require(low <= high, f"the range {self.low}..{self.high} does not fit {self.dtype}")
        vanishing = shifts < -31  # such a factor turns every sum into 0, and no core shifts that far
        object.__setattr__(self, "multipliers", np.where(vanishing, 0, multipliers).astype(INT32))
        object.__setattr__(self, "shifts", np.where(vanishing, 0, shifts).astype(INT32))
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    @classmethod
    def of(
        cls, factors: ArrayLike, zero_point: int, low: int = LOWEST, high: int = HIGHEST,
        dtype: np.dtype[Any] = INT8, rounding: Rounding = Rounding.DOUBLE,
    ) -> Requant:  # fmt: skip
        pairs = np.array([split_factor(float(factor)) for factor in np.ravel(factors)])
        return cls(pairs[:, 0], pairs[:, 1], zero_point, low, high, dtype, rounding)

    @property
    def uniform(self) -> bool:
        return bool(np.all(self.multipliers == self.multipliers[0]) and np.all(self.shifts == self.shifts[0]))

    @property
    def factor(self) -> tuple[int, int]:
        """The multiplier and shift of a uniform requantisation."""
        assert self.uniform
        return int(self.multipliers[0]), int(self.shifts[0])

    @property
    def is_classic(self) -> bool:
        """Whether this is the int8 requantisation that CMSIS-NN and the stock operators have."""
        return self.dtype == INT8 and self.rounding is Rounding.DOUBLE

    @property
    def clamps(self) -> bool:
        return (self.low, self.high) != limits_of(self.dtype)

    def per_channel(self, channels: int) -> tuple[Array, Array]:
        return np.broadcast_to(self.multipliers, channels), np.broadcast_to(self.shifts, channels)

    def result(self, shape: Shape) -> TensorType:
        """The type of what it gives."""
        require(self.multipliers.size in (1, *shape[-1:]), f"the multipliers do not fit the result {list(shape)}")
        return TensorType(shape, self.dtype, Quant(1, self.zero_point, nominal=True))

    def may_wrap(self, sums: Interval) -> Array:
        """For each channel, whether a sum can overflow on its way. If none can, `apply` is monotonic."""
        if self.rounding is Rounding.DOUBLE:
            return np.asarray(np.ldexp(sums.largest, np.maximum(self.shifts, 0)) > INT32_MAX)
        return np.asarray(sums.largest * np.abs(self.multipliers.astype(np.float64)) >= 2.0**62)

    def apply(self, sums: ArrayLike) -> Array:
        if self.rounding is Rounding.DOUBLE:
            scaled = rescale(sums, self.multipliers, self.shifts)
        else:
            scaled = ((wide(sums) * self.multipliers >> 30 - wide(self.shifts)) + 1) >> 1
        clamped = clamp(scaled, self.low - self.zero_point, self.high - self.zero_point) + self.zero_point
        return np.asarray(clamped, self.dtype).reshape(np.shape(sums))
