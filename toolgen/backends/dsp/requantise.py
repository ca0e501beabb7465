"""From sums in registers to stored values, by the shortest sequence that is exact for the sums that can occur.

Both of the IR's roundings are floor((sum * multiplier + constant) / 2^n), but for DOUBLE's negative ties. If the sum
or the multiplier can be scaled up until the constant's lower word is 0 or 2^31, that is one `smmla` and a shift.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.asm import Code
from toolgen.ir import Array, Requant, Rounding
from toolgen.ir.tensor import INT32, limits_of

Fetch = Callable[[int], str]  # puts the parameter of that index in a register, which may not be overwritten


@dataclass(frozen=True)
class Sum:
    low: str
    high: str = ""  # if it has 64 bits


@dataclass(frozen=True)
class Clamp:
    dtype: np.dtype[Any]
    low: int
    high: int

    @property
    def is_whole_range(self) -> bool:
        return (self.low, self.high) == limits_of(self.dtype)

    @property
    def origin(self) -> int:
        """What must have been taken from a value before `emit`."""
        return 0 if self.is_whole_range else self.low

    def emit(self, code: Code, x: str, shift: int = 0) -> None:
        """Shift right and clamp. Each bound is moved to where a saturating instruction has its own."""
        bits, top, span = 8 * self.dtype.itemsize, limits_of(self.dtype)[1], self.high - self.low
        shifted = f"{x}, asr #{shift}" if shift else x
        if self.is_whole_range:
            code(f"ssat {x}, #{bits}, {shifted}")
            return
        code(f"usat {x}, #{span.bit_length()}, {shifted}")
        if span & (span + 1):
            code.add(x, top - span)
            code(f"ssat {x}, #{bits}, {x}")
            code.add(x, self.high - top)
        else:
            code.add(x, self.low)


@dataclass(frozen=True)
class Requantiser(ABC):
    """The shape of the code. Layers that differ only in their channels' parameters have equal ones."""

    clamp: Clamp
    constants: tuple[int | None, ...]  # each parameter, or None where the channels have their own

    is_wide = False  # its sums have 64 bits, and lack the bias
    keeps_constants = False  # it needs so few registers that its constants can stay from one channel to the next

    @property
    def size(self) -> int:
        return self.clamp.dtype.itemsize

    @property
    def varying(self) -> list[int]:
        return [index for index, constant in enumerate(self.constants) if constant is None]

    @abstractmethod
    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        """For sums of one channel, the registers that then hold the results."""

    def _shift_and_clamp(self, code: Code, x: str, shift: str | int) -> str:
        if isinstance(shift, str):
            code(f"asr {x}, {x}, {shift}")
        self.clamp.emit(code, x, shift if isinstance(shift, int) else 0)
        return x


@dataclass(frozen=True)
class Short(Requantiser):
    """Its parameters are a multiplier, an addend and a right shift."""

    left_shift: int
    rounds: bool
    tie_bit: int | None  # negative sums lose this bit's worth, so that their ties go away from zero

    keeps_constants = True

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        multiplier, addend = fetch(0), fetch(1)
        shift = fetch(2) if self.constants[2] is None else self.constants[2]
        for x in (each.low for each in sums):
            if self.left_shift:
                code(f"lsl {x}, {x}, #{self.left_shift}")
            sign = "" if self.tie_bit is None else code.op("asr", f"{x}, #31")
            code(f"smmla{'r' * self.rounds} {x}, {x}, {multiplier}, {addend}")
            if sign:
                code(f"add {x}, {x}, {sign}, lsl #{self.tie_bit}")
            self._shift_and_clamp(code, x, shift)
        return [each.low for each in sums]


@dataclass(frozen=True)
class Double(Requantiser):
    """DOUBLE step by step, for any sum. Its parameters are a left shift, a multiplier, a mask and a right shift."""

    zero_point: int

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        values = [each.low for each in sums]

        def apply(parameter: int, *lines: str) -> None:
            operand = fetch(parameter)
            for x in values:
                spare = code.scalar()
                for line in lines:
                    code(line.format(x=x, operand=operand, spare=spare))

        if self.constants[0] != 0:
            apply(0, "lsl {x}, {x}, {operand}")
        product = "smull {spare}, {x}, {x}, {operand}", "lsls {spare}, {spare}, #1", "adc {x}, {x}, {x}"
        apply(1, *product, "add {x}, {x}, {spare}, lsr #31")
        if self.constants[3] != 0:
            apply(2, "and {spare}, {operand}, {x}, asr #31", "add {x}, {x}, {spare}")
            # A shift by 0 leaves the carry as it is, so the carry is cleared first.
            apply(3, "adds {x}, {x}, #0", "asrs {x}, {x}, {operand}", "adc {x}, {x}, #0")
        for x in values:
            code(f"ssat {x}, #18, {x}")
            code.add(x, self.zero_point - self.clamp.origin)
            self.clamp.emit(code, x)
        return values


@dataclass(frozen=True)
class Wide(Requantiser):
    """SINGLE on 64-bit sums. Its parameters are an unsigned multiplier, an addend's two words and a right shift."""

    is_wide = True

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        multiplier = fetch(0)
        for x in sums:
            code(f"mul {x.high}, {x.high}, {multiplier}")
            code(f"umull {x.low}, {(carry := code.scalar())}, {x.low}, {multiplier}")
            code(f"add {x.high}, {x.high}, {carry}")
        low, high = fetch(1), fetch(2)
        for x in sums:
            code(f"adds {x.low}, {x.low}, {low}")
            code(f"adc {x.high}, {x.high}, {high}")
        shift = fetch(3) if self.constants[3] is None else self.constants[3]
        return [self._shift_and_clamp(code, x.high, shift) for x in sums]


@dataclass(frozen=True)
class Unscaled(Requantiser):
    """Stores the 32-bit sums as they are."""

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        return [each.low for each in sums]


@dataclass(frozen=True, eq=False)
class Scaling:
    requantiser: Requantiser
    parameters: Array  # int32 [channels, those that vary]


@dataclass(frozen=True, eq=False)
class Bounds:
    """The least and the greatest sum of each channel, as Python's integers, which never overflow."""

    low: Array
    high: Array

    @classmethod
    def of(cls, low: Any, high: Any) -> Bounds:
        return cls(_exact(low), _exact(high))

    def fit(self, bits: int, factor: Any = 1, addend: Any = 0) -> bool:
        ends = np.array([self.low * factor + addend, self.high * factor + addend])
        return bool(np.all((ends >= -(1 << bits - 1)) & (ends < 1 << bits - 1)))


def _exact(values: Any) -> Array:
    return np.atleast_1d(values).astype(object)


def _scaling(kind: Any, clamp: Clamp, columns: Sequence[Any], *rest: Any) -> Scaling:
    words = np.array([_exact(column) % (1 << 32) for column in np.broadcast_arrays(*columns)], np.uint32).view(INT32)
    constants = tuple(int(column[0]) if np.all(column == column[0]) else None for column in words)
    requantiser = kind(clamp, constants, *rest)
    return Scaling(requantiser, words[requantiser.varying].T)


def _factors(requant: Requant, bounds: Bounds) -> tuple[Clamp, Array, Array]:
    multipliers, shifts = map(_exact, requant.per_channel(len(bounds.low)))
    return Clamp(requant.dtype, requant.low, requant.high), multipliers, shifts


def short(requant: Requant, bounds: Bounds, scale_bits: int = 0) -> Scaling | None:
    """For registers that hold the sums times 2^scale_bits."""
    clamp, multipliers, shifts = _factors(requant, bounds)
    is_double = requant.rounding is Rounding.DOUBLE
    twice = (shifts < 0) & is_double
    can_be_negative = ((bounds.low < 0) | (multipliers < 0)) & (requant.low < requant.zero_point)
    has_ties = np.any(twice & can_be_negative)
    if has_ties and np.any(can_be_negative & ~twice | (multipliers < 0)):
        return None
    if is_double and not bounds.fit(32, 1 << np.maximum(shifts, 0)):
        return None
    halves = (1 << 30 - shifts) + (_exact(twice.astype(int)) << 30)
    most_left = max(shifts.max(), 0)
    for left, doubling in ((0, 0), (0, 1), (most_left + 1, 0), (most_left + 2, 0)):
        gained, scaled = scale_bits + left + doubling, multipliers << doubling
        right, lower_words = gained - 1 - shifts, set((halves << gained) % (1 << 32))
        if right.min() < 0 or right.max() > 30 or lower_words not in ({0}, {1 << 31}) or np.abs(scaled).max() >> 31:
            continue
        addends = (halves << gained >> 32) + (requant.zero_point - clamp.origin << right)
        held = 1 << scale_bits + left
        if bounds.fit(32, held) and all(bounds.fit(64, held * scaled, addends + n << 32) for n in (1, -1 << gained)):
            tie_bit = gained - 1 if has_ties else None
            return _scaling(Short, clamp, (scaled, addends, right), left, lower_words != {0}, tie_bit)
    return None


def narrow(requant: Requant, bounds: Bounds) -> Scaling | None:
    """For 32-bit sums. There is always one for DOUBLE."""
    if (found := short(requant, bounds)) or requant.rounding is not Rounding.DOUBLE:
        return found
    clamp, multipliers, shifts = _factors(requant, bounds)
    columns = np.maximum(shifts, 0), multipliers, -(shifts < 0).astype(int), np.maximum(-shifts, 0)
    return _scaling(Double, clamp, columns, requant.zero_point)


def wide(requant: Requant, bounds: Bounds, bias: Any = 0) -> Scaling | None:
    """For 64-bit sums that still lack `bias`. The bounds include it."""
    clamp, multipliers, shifts = _factors(requant, bounds)
    if requant.rounding is not Rounding.SINGLE or multipliers.min() < 0 or shifts.max() > 0:
        return None
    offsets = (1 << 31 - shifts) + (requant.zero_point - clamp.origin << 32 - shifts)
    if not bounds.fit(64, 2 * multipliers, offsets):
        return None
    addends = offsets + 2 * multipliers * _exact(bias)
    return _scaling(Wide, clamp, (2 * multipliers, addends, addends >> 32, -shifts))


def unscaled(channels: int) -> Scaling:
    return Scaling(Unscaled(Clamp(INT32, *limits_of(INT32)), ()), np.zeros((channels, 0), INT32))
