"""From a template's code to the text of a routine, with an estimate of its time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby

from toolgen.asm import scalar
from toolgen.asm.code import Code, set_register
from toolgen.asm.instruction import Instruction, Item, Loop, flatten
from toolgen.asm.pointers import offset_pointers, step_pointers
from toolgen.asm.registers import assign_registers
from toolgen.asm.schedule import lower_bound, schedule

COUNTED_LOOP_CYCLES = 3  # a subtraction and a taken branch; a hardware loop costs nothing


def _with_counters(items: list[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Loop):
            item.body = list(_with_counters(item.body))
            yield from set_register(item.counter, item.count) if item.counter else ()
        yield item


def _blocks(items: list[Item]) -> Iterator[list[Instruction] | Loop]:
    for is_loop, run in groupby(items, lambda item: isinstance(item, Loop)):
        if is_loop:
            yield from (item for item in run if isinstance(item, Loop))
        else:
            yield [item for item in run if isinstance(item, Instruction)]


def _cycles(items: list[Item], of_block: Callable[[list[Instruction]], int]) -> int:
    return sum(
        part.count * (_cycles(part.body, of_block) + COUNTED_LOOP_CYCLES * (not part.in_hardware))
        if isinstance(part, Loop)
        else of_block(part)
        for part in _blocks(items)
    )


class Routine:
    """Raises OutOfRegisters. Scheduling is the slow part, so it waits until `cycles` or `text` is asked for."""

    def __init__(self, code: Code) -> None:
        self._is_scalar, self._stack_bytes = code.isa.is_scalar, 4 * code.stack_words
        self._entry = ["ldr r12, [sp]"] if code.has_fifth_argument else []
        items = offset_pointers(code.items, {}, {}) if self._is_scalar else step_pointers(code.items, {}, {}, code.isa)
        self._used = assign_registers(items, code.vectors, code.isa)
        self._items = list(_with_counters(items))
        instructions = flatten(self._items)
        for instruction in instructions:
            instruction.analyse(code.isa)
        self.size = len(instructions)
        self.least_cycles = _cycles(self._items, scalar.cycles if self._is_scalar else lower_bound)
        self._schedules: dict[Instruction, tuple[list[Instruction], int]] = {}

    def _scheduled(self, block: list[Instruction]) -> tuple[list[Instruction], int]:
        if block[0] not in self._schedules:
            self._schedules[block[0]] = (block, scalar.cycles(block)) if self._is_scalar else schedule(block)
        return self._schedules[block[0]]

    @cached_property
    def cycles(self) -> int:
        return _cycles(self._items, lambda block: self._scheduled(block)[1])

    @cached_property
    def text(self) -> str:
        saved = "".join(f"r{number}, " for number in range(4, 12) if f"r{number}" in self._used)
        top = max((number for number in range(4, 8) if f"q{number}" in self._used), default=0)
        vectors = [f"{{d8-d{2 * top + 1}}}"] if top else []
        frame = [f"sp, sp, #{self._stack_bytes}"] if self._stack_bytes else []
        lines = [
            *self._entry,
            f"push {{{saved}lr}}",
            *(f"vpush {registers}" for registers in vectors),
            *(f"sub {operands}" for operands in frame),
            *self._lines(self._items, 1),
            *(f"add {operands}" for operands in frame),
            *(f"vpop {registers}" for registers in vectors),
            f"pop {{{saved}pc}}",
        ]
        return "\n".join(
            line if line.endswith(":") else "    {:<14} {}".format(*line.partition(" ")[::2]).rstrip() for line in lines
        )

    def _lines(self, items: list[Item], depth: int) -> Iterator[str]:
        for part in _blocks(items):
            if isinstance(part, Loop):
                yield from (".balign 4", f"{depth}:", *self._lines(part.body, depth + 1))
                if part.counter and not part.in_hardware:
                    yield f"subs {part.counter}, {part.counter}, #1"
                yield f"le lr, {depth}b" if part.in_hardware else f"bne {depth}b"
            else:
                for instruction in self._scheduled(part)[0]:
                    yield from instruction.lines
