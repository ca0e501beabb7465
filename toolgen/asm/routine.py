"""From a template's code to the text of a routine, with an estimate of its time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, groupby

from toolgen.asm import in_order
from toolgen.asm.code import Code, set_register
from toolgen.asm.instruction import Instruction, Item, Loop, copied, decode, flatten
from toolgen.asm.pointers import offset_pointers, step_pointers
from toolgen.asm.pressure import Pressure
from toolgen.asm.registers import VALUE, OutOfRegisters, assign_registers
from toolgen.asm.schedule import estimate, schedule, schedule_values
from toolgen.target import ZERO_WAIT, Speed, Target, Timing
from toolgen.target.cpu import M4, M55

CALL_CYCLES = 16  # to set the arguments, call, and return
LOOP_BYTES, FRAME_BYTES = 6, 12

Block = tuple[Instruction, ...]


def _with_counters(items: list[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Loop):
            item.body = list(_with_counters(item.body))
            yield from set_register(item.counter, item.count) if item.counter else ()
        yield item


def _blocks(items: list[Item]) -> Iterator[Block | Loop]:
    for is_loop, run in groupby(items, lambda item: isinstance(item, Loop)):
        if is_loop:
            yield from (item for item in run if isinstance(item, Loop))
        else:
            yield tuple(item for item in run if isinstance(item, Instruction))


def _size(items: list[Item]) -> int:
    return sum(_size(item.body) + LOOP_BYTES if isinstance(item, Loop) else item.size for item in items)


def _cycles(items: list[Item], of_block: Callable[[Block], float], timing: Timing, memory: Speed, times: int) -> float:
    """A variable loop runs so many `times`. A loop that outgrows the code cache is fetched again on every turn."""
    total = 0.0
    for part in _blocks(items):
        if isinstance(part, Loop):
            count, back = times if part.is_variable else part.count, bool(part.counter) + 1 + timing.refill
            total += count * _cycles(part.body, of_block, timing, memory, times)
            total += 0 if part.in_hardware else count * back - timing.refill * (not timing.llvm)
            total += memory.code_stalls(_size(part.body), count - 1)
        else:
            total += of_block(part)
    return total


class Routine:
    """Raises OutOfRegisters. Scheduling is the slow part, so it waits until `text` is asked for."""

    def __init__(self, code: Code) -> None:
        self._is_scalar, self._stack_bytes = code.isa.is_scalar, 4 * code.stack_words
        self._entry = ["ldr r12, [sp]"] if code.has_fifth_argument else []
        self._code, items = code, code.items if self._is_scalar else copied(code.items)
        items = offset_pointers(items, {}, {}) if self._is_scalar else step_pointers(items, {}, {}, code.isa)
        self._registers = assign_registers(items, code.vectors, code.isa)
        used = set(self._registers.values())
        self._saved = [f"r{number}" for number in range(4, 12) if f"r{number}" in used]
        self._saved_vectors = max((number - 3 for number in range(4, 8) if f"q{number}" in used), default=0)
        self._items = list(_with_counters(items))
        for instruction in flatten(self._items):
            decode(instruction.text, code.isa)
        self.size = _size(self._items) + FRAME_BYTES  # in bytes
        self._timed: dict[tuple[Timing, Speed, int], float] = {}

    @property
    def cycles(self) -> float:
        """Of its body, with zero-wait memory, on the core that its instruction set was written for."""
        return self._body_cycles(M4 if self._is_scalar else M55, ZERO_WAIT, 1)

    def call_cycles(self, target: Target, times: int = 1) -> float:
        """Of one call, with the caller's part. Its variable loop, if it has one, runs so many `times`."""
        once, twice = (self._body_cycles(target.cpu.timing, target.code, count) for count in (1, 2))
        saving = 2 * (len(self._saved) + 2 * self._saved_vectors) / (1 if self._is_scalar else 2)
        return CALL_CYCLES + saving + once + (times - 1) * (twice - once)

    def _body_cycles(self, timing: Timing, memory: Speed, times: int) -> float:
        if (key := (timing, memory, times)) not in self._timed:
            of_block = partial(in_order.cycles, timing=timing) if self._is_scalar else estimate
            self._timed[key] = _cycles(self._items, of_block, *key)
        return self._timed[key]

    @cached_property
    def text(self) -> str:
        """Helium's loops are ordered afresh, and their values then get registers again."""
        if not self._is_scalar:
            code, uses = copy(self._code), (VALUE.findall(each.text) for each in flatten(self._code.items))
            code.items = self._reordered(code.items, set(), None, Counter(chain.from_iterable(uses)))
            with suppress(OutOfRegisters):  # scalars of two kinds may compete for the same ones
                return Routine(code)._listing()
        return self._listing()

    def _reordered(self, items: list[Item], seen: set[str], carried: set[str] | None, left: Counter[str]) -> list[Item]:
        """Values in `carried` are older than the loop round these items. `left` counts the uses that are to come."""
        result: list[Item] = []
        for part in _blocks(items):
            if isinstance(part, Loop):
                result.append(replace(part, body=self._reordered(part.body, seen, set(seen), left)))
                continue
            left.subtract(used := [name for each in part for name in VALUE.findall(each.text)])
            later = {name for name in used if left[name] or name in (carried or ())}
            if carried is not None:
                part = tuple(
                    schedule_values(part, Pressure.of(part, seen, later, self._registers), len(part) == len(items))
                )
            result += part
            seen.update(used)
        return result

    def _listing(self) -> str:
        saved = "".join(f"{register}, " for register in self._saved)
        vectors = [f"{{d8-d{7 + 2 * self._saved_vectors}}}"] if self._saved_vectors else []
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
                for instruction in part if self._is_scalar else schedule(part):
                    yield from instruction.lines
