"""Refit a layer's int8 requantisation to a shorter formula that gives the same bytes.

The rule adds a bias, multiplies, shifts by each channel's own count, and adds the zero point. Behind a ReLU that is a
staircase of at most 255 steps, and any formula that steps at the same sums is as good. The short one is

    (((sum << gain) + offset) * multiplier + constant) >> point

in which only the offset and the multiplier differ by channel. A line passes all the steps only within about 1/255 of a
sum, and an offset is a whole number. But each multiplier near the true one lands on another fraction, and so does each
lift of the product by a multiple of 2^bits, where a core drops the bits above. Usually one of these tries fits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from toolgen.ir import Array, Requant
from toolgen.ir.fixed_point import INT32_MAX, clamp, wide
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT64

FEWEST_PIXELS = 4  # of a layer that is worth the search, which takes time for each channel
WHOLE = 63  # bits of a product that is not cut
NEAREST_FIRST = np.array(sorted(range(-512, 512), key=abs))
ROUNDS = ((2, 64), (8, 512), (64, 1024))  # how many nudges of a multiplier are tried, each with so many lifts
BATCH = 64  # multipliers that are tried at once
FAR = 1 << 62


@dataclass(frozen=True)
class Refit:
    offsets: Array
    multipliers: Array
    constant: int


def is_staircase(requant: Requant) -> bool:
    """Whether one line can pass its steps. Negative results round their ties the other way, which bends it."""
    return requant.is_classic and requant.low >= requant.zero_point and bool(requant.multipliers.min() >= 0)


def refit(
    requant: Requant, sums: Interval, point: int, constants: Iterable[int], gain: int = 0, bits: int = WHOLE
) -> Refit | None:
    """With the first of the constants that suits every channel. `sums` include the bias."""
    is_narrow = sums.fit(32) and (sums.high - sums.low).max() << gain <= INT32_MAX
    if not is_staircase(requant) or not is_narrow or requant.shifts.max() > 0:
        return None
    stairs, hard = _Staircases(requant, sums, point, gain, bits), list[int]()
    for constant in constants:
        # Those that failed before come first, so that a bad constant is soon given up.
        failed = stairs.fit(constant, wide(hard)) or stairs.fit(constant, np.arange(len(sums.low)))
        if not failed:
            return Refit(stairs.offsets, stairs.multipliers, constant)
        hard = [*dict.fromkeys([failed[0], *hard])]
    return None


class _Staircases:
    """Each channel's steps, as bounds on the short formula's product. Sums are counted from the least."""

    def __init__(self, requant: Requant, sums: Interval, point: int, gain: int, bits: int) -> None:
        columns = *requant.per_channel(len(sums.low)), sums.low, sums.high - sums.low
        multipliers, shifts, low, width = (wide(column)[:, None] for column in columns)
        self.origin, self.width, self.bits = low[:, 0] << gain, width << gain, bits
        levels = np.arange(requant.low + 1, requant.high + 1)
        products = np.minimum((2 * (levels - requant.zero_point) - 1 << -shifts) + 1 >> 1, INT32_MAX)
        steps = -(((1 << 30) - (products << 31)) // np.maximum(multipliers, 1)) - low  # the least sum at each level
        is_reached, is_missed = steps <= width, steps > 0
        self.reaching = clamp(steps, 0, width) * is_reached << gain, np.where(is_reached, levels << point, -FAR)
        self.short = clamp(steps - 1, 0, width) << gain, np.where(is_missed, levels << point, FAR)
        slopes = wide(np.ldexp(multipliers.astype(np.float64), shifts + point - 31 - gain))
        gentle = (1 << point) // (2 * self.width + 512)  # where it is flat, any will do that lets an offset reach it
        flat = np.maximum(gentle, slopes * ~is_reached.any(1, keepdims=True))  # what never fires may go far below
        self.slopes = np.minimum(np.where((is_reached & is_missed).any(1, keepdims=True), slopes, flat), INT32_MAX)
        self.offsets, self.multipliers = np.zeros((2, len(low)), INT64)

    def fit(self, constant: int, channels: Array, rounds: Sequence[tuple[int, int]] = ROUNDS) -> list[int]:
        """Find these channels' offsets and multipliers. It stops at the first that have none, and returns them."""
        if not rounds or not len(channels):
            return list(channels)
        nudges, lift_count = rounds[0]
        lifts = NEAREST_FIRST[: lift_count if self.bits < WHOLE else 1] << self.bits
        for start in range(0, len(channels), count := max(BATCH // nudges, 1)):
            some = channels[start : start + count]
            multipliers = clamp(self.slopes[some] + NEAREST_FIRST[:nudges], 1, INT32_MAX)[..., None]
            least, beyond = (end - constant for end in self._room(some, multipliers))
            intercepts = np.maximum(least, np.minimum(beyond - multipliers, 0))  # near 0, if there is much room
            offsets = -(-(intercepts + lifts) // multipliers)
            is_word = (offsets >= -INT32_MAX) & (offsets + self.width[some, None] <= INT32_MAX)
            fits = is_word & (offsets * multipliers - lifts < beyond)
            first = np.arange(len(some)), *np.divmod(fits.reshape(len(some), -1).argmax(1), len(lifts))
            self.offsets[some], self.multipliers[some] = (
                offsets[first] - self.origin[some],
                multipliers[first[:2]][:, 0],
            )
            if failed := self.fit(constant, some[~fits[first]], rounds[1:]):
                return failed
        return []

    def _room(self, some: Array, multipliers: Array) -> tuple[Array, Array]:
        """What may be added to sum * multiplier, so that it steps where it must and its ends fit the bits."""
        reaching, reached, short, missed = (each[some, None] for each in (*self.reaching, *self.short))
        limit = 63 << self.bits - 7  # a little less than half, since rounding adds to it
        least = (reached - reaching * multipliers).max(2, keepdims=True, initial=-limit)
        beyond = (missed - short * multipliers).min(2, keepdims=True, initial=FAR)
        return least, np.minimum(beyond, limit - self.width[some, None] * multipliers)
