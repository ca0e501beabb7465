"""Step each pointer from one access to the next: by post-increment where it reaches, else by an add."""

from __future__ import annotations

from toolgen.asm.instruction import Instruction, Item, Loop, flatten

REACH = 127  # elements of the access's size
_ELEMENT_BYTES = {"b": 1, "h": 2, "w": 4}


def _can_step(instruction: Instruction, step: int) -> bool:
    mnemonic, _, operands = instruction.text.rpartition("\n")[2].partition(" ")
    size = _ELEMENT_BYTES[mnemonic[4]] if mnemonic[0] == "v" else 4 if mnemonic.endswith("d") else 1
    return "," not in operands.rpartition("[")[2] and step % size == 0 and abs(step) <= REACH * size


def _adds(register: str, step: int) -> list[Item]:
    """An immediate is 12 bits, or any 8 adjacent ones."""
    parts = [abs(step) & mask for mask in (0xFFF, 0xFF000, 0xFF00000)]
    return [Instruction(f"{'add' if step > 0 else 'sub'} {register}, {register}, #{part}") for part in parts if part]


def step_pointers(items: list[Item], at: dict[str, int], end: dict[str, int]) -> list[Item]:
    """The pointers start at offsets `at`, which follows them, and are left at `end`."""
    result: list[Item] = []
    latest: dict[str, Instruction] = {}

    def seek(register: str, offset: int) -> None:
        step, previous = offset - at.get(register, 0), latest.pop(register, None)
        if step and previous and _can_step(previous, step):
            previous.text += f", #{step}"
        else:
            result.extend(_adds(register, step))
        at[register] = offset

    for item in items:
        if isinstance(item, Loop):
            starts = dict(each.access for each in reversed(flatten(item.body)) if each.access)
            for register, offset in starts.items():
                seek(register, offset)
            steps = {register: item.advance.get(register, 0) for register in starts}
            item.body = step_pointers(item.body, at, {name: starts[name] + step for name, step in steps.items()})
            at |= {name: starts[name] + item.count * step for name, step in steps.items()}
        elif item.access:
            seek(*item.access)
            latest[item.access[0]] = item
        result.append(item)
    for register, offset in end.items():
        seek(register, offset)
    return result
