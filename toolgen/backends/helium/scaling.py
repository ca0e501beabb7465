"""Requantisation: from vectors of sums to int8 or int16, exactly as ir.Requant defines it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from toolgen.asm import Code
from toolgen.backends.common.refit import refit
from toolgen.ir import Array, Requant, Rounding
from toolgen.ir.fixed_point import HIGHEST, INT32_MAX, wide
from toolgen.ir.intervals import Interval

LONGEST_NARROWING_SHIFT, ADDENDS = 8, 24  # that a refit tries


@dataclass(frozen=True)
class Factors:
    """Each channel's factor as the core applies it: a left shift, the high half of a product, and a right shift."""

    left: Array
    multipliers: Array
    right: Array
    offsets: Array | int = 0  # are added to the biases

    @classmethod
    def of(cls, requant: Requant) -> Factors:
        """For 32-bit sums."""
        multipliers, shifts = wide(requant.multipliers), wide(requant.shifts)
        if requant.rounding is Rounding.DOUBLE:
            return cls(np.maximum(shifts, 0), multipliers, np.maximum(-shifts, 0))
        multipliers, shifts = _with_shifts_towards(0, multipliers, shifts)
        if shifts.min() >= 0:  # the product rounds
            return cls(shifts, multipliers, np.zeros_like(shifts))
        multipliers, shifts = _with_shifts_towards(-1, multipliers, shifts)  # the product truncates; the shift rounds
        return cls(np.maximum(shifts + 1, 0), multipliers, np.maximum(-shifts, 1))

    @classmethod
    def of_long_sums(cls, requant: Requant, largest_sums: Array) -> Factors | None:
        """For 64-bit sums: a left shift, the product's upper word, and a right shift. None if that may overflow."""
        growth = np.maximum(wide(requant.shifts) + 2, 0)
        multipliers, shifts = wide(requant.multipliers) << growth, wide(requant.shifts) - growth
        overflows = (growth > 0) & (largest_sums.astype(np.float64) * multipliers > 2.0**62.99)
        if overflows.any() or multipliers.min() < 0:
            return None
        left = np.where(multipliers > INT32_MAX, growth, 0)  # the sum grows where the multiplier cannot
        return cls(left, multipliers >> left, -shifts - 1)


def _with_shifts_towards(goal: int, multipliers: Array, shifts: Array) -> tuple[Array, Array]:
    """The same factors, with each shift as near the goal as the multiplier's 31 bits allow."""
    while True:
        grows = (shifts > goal) & (2 * np.abs(multipliers) <= INT32_MAX)
        shrinks = (shifts < goal) & (multipliers % 2 == 0)
        if not (grows | shrinks).any():
            return multipliers, shifts
        multipliers = np.where(grows, 2 * multipliers, np.where(shrinks, multipliers // 2, multipliers))
        shifts = shifts - grows + shrinks


@dataclass(frozen=True)
class OutputRange:
    bits: int
    zero_point: int
    low: int
    high: int
    fits_16_bits: bool = False  # before the clamp, for any input. That saves a saturating instruction
    shift: int = 0  # to the right, of the low 16 bits alone. It rounds, and is done as they narrow to 8

    @classmethod
    def of(cls, requant: Requant, largest_sums: ArrayLike = 1 << 62) -> OutputRange:
        factors = np.ldexp(np.abs(requant.multipliers).astype(np.float64), requant.shifts - 31)
        fits = bool(np.max(factors * largest_sums) + abs(requant.zero_point) + 2 < HIGHEST)
        return cls(8 * requant.dtype.itemsize, requant.zero_point, requant.low, requant.high, fits)

    @property
    def hides_negative_ties(self) -> bool:
        """Behind a ReLU whatever is negative is clamped, however it was rounded."""
        return self.low >= self.zero_point


@dataclass(frozen=True)
class Scaling:
    """Which instructions a layer's factors need. Layers with equal scalings can share a routine."""

    rounding: Rounding
    shifts_left: bool
    shifts_right: bool
    always_shifts_right: bool
    output: OutputRange
    addend: int = 0  # after the product, where no shift by channels follows
    has_idle_multiplier: bool = False
    is_uniform: bool = False  # all the channels have one factor, whose operands are scalars

    @classmethod
    def of(cls, requant: Requant, factors: Factors, largest_sums: ArrayLike) -> Scaling:
        shifts = bool(factors.left.any()), bool(factors.right.any()), bool(factors.right.all())
        return cls(
            requant.rounding, *shifts, OutputRange.of(requant, largest_sums), requant.zero_point * (not shifts[1])
        )

    @classmethod
    def refitted(cls, requant: Requant, sums: Interval) -> tuple[Factors, Scaling] | None:
        """To one product, whose low 16 bits hold the result with as many fraction bits as they have room for."""
        factors = np.ldexp(requant.multipliers.astype(np.float64), requant.shifts - 31)
        reach = float(np.max(factors * sums.largest)) + 256
        shift = max(min(int(np.log2(HIGHEST / reach)), -int(requant.shifts.max()), LONGEST_NARROWING_SHIFT), 0)
        start = requant.zero_point << shift
        halves = (1 << 30) + (1 << shift >> 1 << 31)  # the product rounds, and so does the shift
        addends = {(addend << 31) + halves: addend for addend in range(start, start + ADDENDS)}
        if not (fit := refit(requant, sums, 31 + shift, addends, bits=31 + 16)):
            return None
        none, output = np.zeros_like(fit.offsets), replace(OutputRange.of(requant), fits_16_bits=True, shift=shift)
        scaling = cls(requant.rounding, False, False, False, output, addends[fit.constant])
        return Factors(none, fit.multipliers, none, fit.offsets), scaling

    @property
    def operand_count(self) -> int:
        return 1 + self.shifts_left + self.shifts_right

    def operands(self, factors: Factors) -> list[Array]:
        """What `apply` fetches for each channel, in order."""
        return [*[factors.left] * self.shifts_left, factors.multipliers, *[-factors.right] * self.shifts_right]

    def apply(self, code: Code, sums: Sequence[str], next_operand: Callable[[], str]) -> int:
        """Scale vectors of the same four channels in place. Returns what is still to be added for the zero point."""
        rounds_once = self.rounding is Rounding.SINGLE

        def shift(mnemonic: str, x: str, counts: str) -> None:
            code(f"{mnemonic}.s32 {x}, {counts}" if self.is_uniform else f"{mnemonic}.s32 {x}, {x}, {counts}")

        if self.shifts_left:
            counts = next_operand()
            for x in sums:
                shift("vqshl" if rounds_once else "vshl", x, counts)
        multipliers = next_operand()
        if self.addend:
            for x in sums:
                code(f"vqrdmlash.s32 {x}, {multipliers}, {code.number(self.addend)}")
            return 0
        for x in sums:
            code(f"{'vqdmulh' if rounds_once and self.shifts_right else 'vqrdmulh'}.s32 {x}, {x}, {multipliers}")
        if self.shifts_right:
            shifts = next_operand()
            for x in sums:
                if not rounds_once and not self.output.hides_negative_ties:
                    signs = x if self.always_shifts_right else code.new("vand", f"{x}, {shifts}")
                    round_ties_outwards(code, x, signs, self.has_idle_multiplier)
                shift("vrshl", x, shifts)
        return self.output.zero_point * (self.shifts_right or self.is_uniform)


def round_ties_outwards(code: Code, x: str, signs: str, by_product: bool = False) -> None:
    """A rounding shift sends ties up, so first take one from what is negative."""
    if by_product:  # one instruction and no vector, but on the multiplier
        code(f"vqdmlah.s32 {x}, {signs}, {code.number(1)}")
    else:
        code(f"vqadd.s32 {x}, {x}, {code.new('vshr.s32', f'{signs}, #31')}")


def scale_uniformly(code: Code, x: str, requant: Requant) -> None:
    """As Scaling.apply, for one factor. The zero point is still to be added."""
    factors, rounds_once = Factors.of(requant), requant.rounding is Rounding.SINGLE
    left, multiplier, right = int(factors.left[0]), int(factors.multipliers[0]), int(factors.right[0])
    if left:
        code(f"{'vqshl.s32' if rounds_once else 'vshl.i32'} {x}, {x}, #{left}")
    code(f"{'vqdmulh' if rounds_once and right else 'vqrdmulh'}.s32 {x}, {x}, {code.number(multiplier)}")
    if right:
        if not rounds_once and not OutputRange.of(requant).hides_negative_ties:
            round_ties_outwards(code, x, x)
        code(f"vrshr.s32 {x}, {x}, #{right}")


def shift_long_sums(code: Code, low: str, high: str, counts: str) -> None:
    """To the left. A negative count shifts to the right, which gives the bits that pass from one word to the other."""
    back = code.new("vsub.i32", f"{counts}, {code.new('vmov.i32', '#32')}")
    passing = code.new("vshl.u32", f"{low}, {back}")
    for word in (low, high):
        code(f"vshl.u32 {word}, {word}, {counts}")
    code(f"vorr {high}, {high}, {passing}")


def scale_long_sums(code: Code, low: str, high: str, multipliers: str, shifts: str) -> None:
    """64-bit sums, as vectors of their two words, by Factors.of_long_sums. The result replaces `low`."""
    code(f"vmulh.u32 {low}, {low}, {multipliers}")
    code(f"vmul.i32 {high}, {high}, {multipliers}")
    code(f"vadd.i32 {low}, {low}, {high}")
    code(f"vrshl.s32 {low}, {low}, {shifts}")


def narrow_to(code: Code, even: str, odd: str | None, output: OutputRange, offset: int = 0) -> str:
    """Add an offset to 32-bit lanes and clamp them. Returns the store for `even`: of four, or eight interleaved."""
    if offset and output.bits == 16:
        for x in filter(None, (even, odd)):
            code(f"vqadd.s32 {x}, {x}, {code.number(offset)}")
    if not output.fits_16_bits:
        code(f"vqmovnb.s32 {even}, {even}")
    if odd:
        code(f"vsli.32 {even}, {odd}, #16" if output.fits_16_bits else f"vqmovnt.s32 {even}, {odd}")
    if output.bits == 8:
        if offset:
            code(f"vqadd.s16 {even}, {even}, {code.number(offset)}")
        code(f"vqrshrnb.s16 {even}, {even}, #{output.shift}" if output.shift else f"vqmovnb.s16 {even}, {even}")
    limit(code, even, output.low, output.high, output.bits)
    return f"vstr{'b' if output.bits == 8 else 'h'}.{16 if odd else 32}"


def limit(code: Code, x: str, low: int, high: int, bits: int = 8) -> None:
    top = 1 << bits - 1
    for operation, bound, needed in (("vmax", low, low > -top), ("vmin", high, high < top - 1)):
        if needed and (operation, bound) == ("vmax", 0):
            code(f"vqshlu.s{bits} {x}, {x}, #0")  # it saturates as unsigned, and needs no vector of zeros
        elif needed:
            code(f"{operation}.s{bits} {x}, {x}, {splat(code, bound, bits)}")


def splat(code: Code, value: int, bits: int) -> str:
    """A new vector with the value in every lane."""
    if bits == 8 or value == 0:
        return code.new("vmov.i8", f"#{value & 0xFF}")
    if bits == 32:
        return code.new("vdup.32", code.number(value))
    result = code.new("vmov.i16", f"#{value & 0xFF00}")
    if value & 0xFF:
        code(f"vorr.i16 {result}, #{value & 0xFF}")
    return result
