"""The instruction sequences that take sums in registers to stored values. scaling.py chooses between them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toolgen.asm import Code, Pointer
from toolgen.backends.dsp.kernel import WORD, new_code
from toolgen.ir.tensor import limits_of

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


def _apply(code: Code, values: list[str], operand: str, *lines: str) -> None:
    for x in values:
        spare = code.scalar()
        for line in lines:
            code(line.format(x=x, operand=operand, spare=spare))


@dataclass(frozen=True)
class Requantiser(ABC):
    """The shape of the code. Layers that differ only in their channels' parameters have equal ones."""

    clamp: Clamp
    constants: tuple[int | None, ...]  # each parameter, or None where the channels have their own

    is_wide = False  # its sums have 64 bits
    adds_bias = False  # so the sums start from 0
    keeps_constants = False  # it needs so few registers that its constants can stay from one channel to the next

    @property
    def size(self) -> int:
        return self.clamp.dtype.itemsize

    @cached_property
    def varying(self) -> list[int]:
        return [index for index, constant in enumerate(self.constants) if constant is None]

    @property
    def operands(self) -> list[int]:
        """The constants whose values do not shape the code."""
        return []

    @property
    def length(self) -> int:
        """Its instructions for three sums."""
        self.emit(code := new_code(), [Sum(code.scalar(), code.scalar()) for _ in range(3)], code.temporary)
        return len(code.items)

    @abstractmethod
    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        """For sums of one channel, the registers that then hold the results."""

    def fetcher(self, code: Code, parameters: Pointer, step: int = 1) -> Fetch:
        """For a channel whose varying parameters start there, so many words apart."""

        def fetch(index: int) -> str:
            if (constant := self.constants[index]) is not None:
                return code.temporary(constant)
            return code.load("ldr", parameters + WORD * step * self.varying.index(index))

        return fetch

    def apply(self, code: Code, values: Sequence[str], hold: Callable[[int], str]) -> list[str]:
        """Where all the parameters are constants. `hold` puts one in a register."""
        return self.emit(code, [Sum(x) for x in values], lambda index: hold(self.constants[index] or 0))

    def _multiply(self, code: Code, values: list[str], fetch: Fetch) -> None:
        """Shift left by parameter 0, and take the `high_product` with parameter 1."""
        if self.constants[0] != 0:
            _apply(code, values, fetch(0), "lsl {x}, {x}, {operand}")
        product = "smull {spare}, {x}, {x}, {operand}", "lsls {spare}, {spare}, #1", "adc {x}, {x}, {x}"
        _apply(code, values, fetch(1), *product, "add {x}, {x}, {spare}, lsr #31")

    def _add_and_clamp(self, code: Code, values: list[str], zero_point: int) -> list[str]:
        for x in values:
            code(f"ssat {x}, #18, {x}")  # so that the addition cannot wrap
            code.add(x, zero_point - self.clamp.origin)
            self.clamp.emit(code, x)
        return values

    def _shift_and_clamp(self, code: Code, x: str, shift: str | int, more: int = 0) -> str:
        if isinstance(shift, str):
            code(f"asr {x}, {x}, {shift}")
        self.clamp.emit(code, x, shift if isinstance(shift, int) else more)
        return x


@dataclass(frozen=True)
class Shift(Requantiser):
    """For sums that already hold the zero point and the half that rounds. It has no parameters."""

    shift: int

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        return [self._shift_and_clamp(code, each.low, self.shift) for each in sums]


@dataclass(frozen=True)
class Short(Requantiser):
    """Its parameters are a multiplier, an addend and a right shift."""

    left_shift: int
    rounds: bool
    tie_bit: int | None  # negative sums lose this bit's worth, so that their ties go away from zero
    # If given, the addend is (the first << the shift) + the second, and the stored shift is one short.
    addend_terms: tuple[int, int] | None = None
    has_addend: bool = True

    keeps_constants = True

    @property
    def operands(self) -> list[int]:
        return [index for index in range(1 + self._fetches_addend) if self.constants[index] is not None]

    @property
    def _fetches_addend(self) -> bool:
        return self.has_addend and not self.addend_terms

    @property
    def temporaries(self) -> int:
        """The registers that it needs beside its sums and parameters."""
        return (self.tie_bit is not None) + bool(self.addend_terms)

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        multiplier, addend = fetch(0), fetch(1) if self._fetches_addend else ""
        shift = fetch(2) if self.constants[2] is None else self.constants[2]
        if self.addend_terms:
            addend = code.temporary(self.addend_terms[0])
            code(f"lsl {addend}, {addend}, {shift}")
            code.add(addend, self.addend_terms[1])
        for x in (each.low for each in sums):
            if self.left_shift:
                code(f"lsl {x}, {x}, #{self.left_shift}")
            sign = code.op("asr", f"{x}, #31") if self.tie_bit else ""
            own = code.op("sub", f"{addend}, {x}, lsr #31") if self.tie_bit == 0 else addend
            code(f"smmla{'r' * self.rounds} {x}, {x}, {multiplier}, {own}" if own else f"smmul {x}, {x}, {multiplier}")
            if sign:
                code(f"add {x}, {x}, {sign}, lsl #{self.tie_bit}")
            self._shift_and_clamp(code, x, shift, more=int(bool(self.addend_terms)))
        return [each.low for each in sums]


@dataclass(frozen=True)
class Double(Requantiser):
    """DOUBLE step by step, for any sum. Its parameters are a left shift, a multiplier, a mask and a right shift."""

    zero_point: int

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        values = [each.low for each in sums]
        self._multiply(code, values, fetch)
        if self.constants[3] != 0:
            _apply(code, values, fetch(2), "and {spare}, {operand}, {x}, asr #31", "add {x}, {x}, {spare}")
            # A shift by 0 leaves the carry as it is, so the carry is cleared first.
            _apply(code, values, fetch(3), "adds {x}, {x}, #0", "asrs {x}, {x}, {operand}", "adc {x}, {x}, #0")
        return self._add_and_clamp(code, values, self.zero_point)


@dataclass(frozen=True)
class Wide(Requantiser):
    """SINGLE on 64-bit sums. Its parameters are an unsigned multiplier, an addend's two words and a right shift."""

    # None if the addend holds it and the half that rounds. A product that may wrap is rounded after the shift.
    zero_point: int | None

    is_wide = adds_bias = True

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
        values = [x.high for x in sums]
        if self.zero_point is not None:
            _apply(code, values, fetch(3), "asrs {x}, {x}, {operand}", "adc {x}, {x}, #0")
            return self._add_and_clamp(code, values, self.zero_point)
        shift = fetch(3) if self.constants[3] is None else self.constants[3]
        return [self._shift_and_clamp(code, x, shift) for x in values]


@dataclass(frozen=True)
class Gate(Requantiser):
    """A recurrent layer's. Its parameters are a left shift, a multiplier, and a bias that is added afterwards."""

    clamps: bool
    is_doubled: bool  # the multiplier is, and there is no shift, so one instruction does it all

    adds_bias = True

    def emit(self, code: Code, sums: Sequence[Sum], fetch: Fetch) -> list[str]:
        values = [each.low for each in sums]
        if self.is_doubled:
            _apply(code, values, f"{fetch(1)}, {fetch(2)}", "smmlar {x}, {x}, {operand}")
            return values
        self._multiply(code, values, fetch)
        _apply(code, values, fetch(2), "qadd {x}, {x}, {operand}")
        for bound, beyond in ((self.clamp.low, "lt"), (self.clamp.high, "gt")) if self.clamps else ():
            limit = code.temporary(bound)
            for x in values:
                code(f"cmp {x}, {limit}")
                code(f"mov {x}, {limit}", when=beyond)
        return values
