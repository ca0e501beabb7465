"""Step each pointer from one access to the next: by post-increment where it reaches, else by an add."""

from __future__ import annotations

from toolgen.asm.instruction import Instruction, Item, Loop, flatten
from toolgen.asm.isa import Isa


def _can_step(instruction: Instruction, step: int, isa: Isa) -> bool:
    opcode, operands = instruction.decode(isa)
    return "," not in operands[-1][0] and step % opcode.step_unit == 0 and abs(step) <= opcode.step_reach


def _adds(register: str, step: int) -> list[Item]:
    """An immediate is 12 bits, or any 8 adjacent ones."""
    parts = [abs(step) & mask for mask in (0xFFF, 0xFF000, 0xFF00000)]
    return [Instruction(f"{'add' if step > 0 else 'sub'} {register}, {register}, #{part}") for part in parts if part]


def step_pointers(items: list[Item], at: dict[str, int], end: dict[str, int], isa: Isa) -> list[Item]:
    """The pointers start at offsets `at`, which follows them, and are left at `end`."""
    result: list[Item] = []
    latest: dict[str, Instruction] = {}

    def seek(register: str, offset: int) -> None:
        step, previous = offset - at.get(register, 0), latest.pop(register, None)
        if step and previous and _can_step(previous, step, isa):
            previous.text += f", #{step}"
        else:
            result.extend(_adds(register, step))
        at[register] = offset

    for item in items:
        if isinstance(item, Loop):
            starts = {each.access.register: each.access.offset for each in reversed(flatten(item.body)) if each.access}
            for register, offset in starts.items():
                seek(register, offset)
            steps = {register: item.advance.get(register, 0) for register in starts}
            item.body = step_pointers(item.body, at, {name: starts[name] + step for name, step in steps.items()}, isa)
            at |= {name: starts[name] + item.count * step for name, step in steps.items()}
        elif item.access:
            seek(item.access.register, item.access.offset)
            latest[item.access.register] = item
        result.append(item)
    for register, offset in end.items():
        seek(register, offset)
    return result
