"""The integer arithmetic that defines every result. It is CMSIS-NN's, with its two roundings."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from toolgen.ir.tensor import INT8, INT32, INT64, Array, require

INT32_MAX = (1 << 31) - 1


def wide(values: ArrayLike) -> Array:
    return np.asarray(values, INT64)


def wrap(values: ArrayLike) -> Array:
    """What is left of the values in a 32-bit register."""
    return wide(wide(values).astype(INT32))


def high_product(a: ArrayLike, b: ArrayLike) -> Array:
    """a * b / 2^31 to nearest, ties up."""
    return wide((wide(a) * wide(b) + (1 << 30)) >> 31)


def shift_right(values: ArrayLike, count: ArrayLike) -> Array:
    """values / 2^count to nearest, ties away from zero."""
    half = (1 << wide(count)) >> 1
    return wide(np.sign(values) * ((np.abs(wide(values)) + half) >> wide(count)))


def rescale(values: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """values * multiplier / 2^31 * 2^shift"""
    product = high_product(wrap(wide(values) << np.maximum(wide(shift), 0)), multiplier)
    return shift_right(product, np.maximum(-wide(shift), 0)) if np.any(wide(shift) < 0) else product


def split_factor(factor: float) -> tuple[int, int]:
    """The multiplier and shift for a real factor.

    A factor below 1 gets shift 0 rather than a normalised multiplier. That moves no result by more than
    |accumulator| / 2^32 of a step, rounds once rather than twice, and is a single Helium instruction.
    """
    shift = min(max(math.frexp(factor)[1], 0), 30)
    return max(-INT32_MAX, min(round(math.ldexp(factor, 31 - shift)), INT32_MAX)), shift


@dataclass(frozen=True, eq=False)
class Requant:
    """From 32-bit accumulators to int8: one factor for all, or one for each channel of the last axis."""

    multipliers: Array
    shifts: Array
    zero_point: int
    low: int = -128
    high: int = 127

    def __post_init__(self) -> None:
        multipliers, shifts = wide(self.multipliers).reshape(-1), wide(self.shifts).reshape(-1)
        require(multipliers.size and multipliers.size == shifts.size, "multipliers and shifts differ in number")
        require(np.all(np.abs(multipliers) <= INT32_MAX), "a multiplier does not fit 32 bits")
        require(np.all((shifts >= -62) & (shifts <= 30)), "a shift is out of range")
        require(-128 <= self.zero_point <= 127, f"the zero point {self.zero_point} does not fit int8")
        require(-128 <= self.low <= self.high <= 127, f"the range {self.low}..{self.high} does not fit int8")
        vanishing = shifts < -31  # such a factor turns every accumulator into 0, and no core shifts that far
        object.__setattr__(self, "multipliers", np.where(vanishing, 0, multipliers).astype(INT32))
        object.__setattr__(self, "shifts", np.where(vanishing, 0, shifts).astype(INT32))

    @classmethod
    def of(cls, factors: ArrayLike, zero_point: int, low: int = -128, high: int = 127) -> Requant:
        pairs = np.array([split_factor(float(factor)) for factor in np.ravel(factors)])
        return cls(pairs[:, 0], pairs[:, 1], zero_point, low, high)

    @property
    def uniform(self) -> bool:
        return bool(np.all(self.multipliers == self.multipliers[0]) and np.all(self.shifts == self.shifts[0]))

    @property
    def factor(self) -> tuple[int, int]:
        """The multiplier and shift of a uniform requantisation."""
        return int(self.multipliers[0]), int(self.shifts[0])

    def per_channel(self, channels: int) -> tuple[Array, Array]:
        return np.broadcast_to(self.multipliers, channels), np.broadcast_to(self.shifts, channels)

    def apply(self, accumulators: ArrayLike) -> Array:
        scaled = rescale(wrap(accumulators), self.multipliers, self.shifts) + self.zero_point
        return np.asarray(np.clip(scaled, self.low, self.high), INT8).reshape(np.shape(accumulators))
