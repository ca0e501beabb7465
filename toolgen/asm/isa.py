"""The instruction sets that routines are written for."""

from __future__ import annotations

from dataclasses import dataclass

from toolgen.asm import floating, mve, thumb
from toolgen.asm.opcode import Table


@dataclass(frozen=True)
class Isa:
    name: str
    table: Table
    has_hardware_loops: bool  # `le`, which counts in lr and costs no cycle


DSP = Isa("Thumb-2 with DSP", Table(thumb.BASE, thumb.DSP, floating.SCALAR), False)
MVE = Isa("Helium", Table(thumb.BASE, thumb.DSP, floating.SCALAR, mve.MVE, floating.VECTOR), True)
