"""Take each pointer from one access to the next: by post-increments on Helium, and by offsets on scalar cores."""

from __future__ import annotations

from toolgen.asm.code import add_immediate
from toolgen.asm.instruction import Instruction, Item, Loop, decode, flatten
from toolgen.asm.isa import Isa


def _can_step(instruction: Instruction, step: int, isa: Isa) -> bool:
    opcode, operands = decode(instruction.text, isa)
    return "," not in operands[-1][0] and step % opcode.step_unit == 0 and abs(step) <= opcode.step_reach


def step_pointers(items: list[Item], at: dict[str, int], end: dict[str, int], isa: Isa) -> list[Item]:
    """By post-increment where it reaches, else by pre-increment, else by an add.

    The pointers start at offsets `at`, which follows them, and are left at `end`.
    """
    result: list[Item] = []
    latest: dict[str, Instruction] = {}

    def seek(register: str, offset: int, following: Instruction | None = None) -> None:
        step, previous = offset - at.get(register, 0), latest.pop(register, None)
        if step and previous and _can_step(previous, step, isa):
            previous.text += f", #{step}"
        elif step and following and _can_step(following, step, isa):
            following.text = f"{following.text[:-1]}, #{step}]!"
        else:
            result.extend(add_immediate(register, step))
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
            seek(item.access.register, item.access.offset, item)
            latest[item.access.register] = item
        result.append(item)
    for register, offset in end.items():
        seek(register, offset)
    return result


def _offsets(instruction: Instruction, register: str) -> range:
    if not instruction.text.endswith(f"[{register}]"):
        return range(1)
    return range(-1020, 1021, 4) if instruction.text.startswith(("v", "ldrd", "strd")) else range(-255, 4096)


def offset_pointers(items: list[Item], at: dict[str, int], end: dict[str, int]) -> list[Item]:
    """As `step_pointers`, but a pointer moves only at the end of a loop, or when an offset cannot reach."""
    result: list[Item] = []

    def seek(register: str, offset: int) -> None:
        result.extend(add_immediate(register, offset - at.get(register, 0)))
        at[register] = offset

    for item in items:
        if isinstance(item, Loop):
            accesses = [(each, each.access) for each in flatten(item.body) if each.access]
            starts = {access.register: at.get(access.register, 0) for _, access in accesses}
            for register, start in starts.items():
                own = [(each, access.offset) for each, access in accesses if access.register == register]
                if any(offset - start not in _offsets(each, register) for each, offset in own):
                    seek(register, min(offset for _, offset in own))
                    starts[register] = at[register]
            steps = {register: item.advance.get(register, 0) for register in starts}
            item.body = offset_pointers(item.body, at, {name: starts[name] + step for name, step in steps.items()})
            at |= {name: starts[name] + item.count * step for name, step in steps.items()}
        elif access := item.access:
            if access.offset - at.get(access.register, 0) not in _offsets(item, access.register):
                seek(access.register, access.offset)
            if offset := access.offset - at.get(access.register, 0):
                item.text = f"{item.text[:-1]}, #{offset}]"
        result.append(item)
    for register, offset in end.items():
        seek(register, offset)
    return result
