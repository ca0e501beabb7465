"""Floating-point instructions."""

from toolgen.asm.mve import MULTIPLIER
from toolgen.asm.opcode import Opcode

SCALAR = (
    Opcode("vldr", "=s mem", latency=2, loads=True),
    Opcode("vstr", "s mem", latency=2, stores=True),
    Opcode("vadd.f vsub.f vmul.f", "=s s s"),
    Opcode("vfma.f vfms.f", "+s s s", latency=3),
)

VECTOR = (
    Opcode("vadd.f vsub.f vmul.f", "=q q q|r", MULTIPLIER, 2),
    Opcode("vfma.f", "+q q q|r", MULTIPLIER, 2),
    Opcode("vfms.f", "+q q q", MULTIPLIER, 2),
)
