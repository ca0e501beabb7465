"""Time a straight block for the Cortex-M4. Its order stays as written, since a template knows best how to group loads.

Loads in a row cost one cycle each after the first, which costs two. Nearly all else costs one.
"""

from __future__ import annotations

from toolgen.asm.instruction import Instruction

_SLOW = {"ldrd": 3, "strd": 3, "sdiv": 7, "udiv": 7, "vdiv": 14, "vsqr": 14, "vfma": 3, "vfms": 3}


def cycles(block: list[Instruction]) -> int:
    total, was_load = 0, False
    for instruction in block:
        slow = _SLOW.get(instruction.text[:4])
        is_load = instruction.text.startswith(("ldr", "vldr")) and not slow
        total += (slow or 1 + (is_load and not was_load)) + instruction.slots - 1
        was_load = is_load
    return total
