"""Code and Routine for Armv6-M, which has only the 16-bit encodings.

Named values get r0-r7. The high registers hold a template's sums, and those that it leaves spare hold constants and
the ends of loops. Offsets are short, so each pointer is moved as the template is written, when one cannot reach.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

from toolgen.asm import thumb1
from toolgen.asm.code import Code, Pointer
from toolgen.asm.instruction import REGISTER, Instruction, Item, Loop, decode, flatten
from toolgen.asm.isa import THUMB1
from toolgen.asm.registers import OutOfRegisters, assign_registers
from toolgen.asm.routine import Routine
from toolgen.target import Speed, Target, Timing

LARGEST_IMMEDIATE = 255
LARGEST_FRAME = 256  # bytes, so that a kernel keeps within its stated stack
SKIPPED_SHARE = 0.8  # of conditional instructions, most of which clamp
CALL_CYCLES = 14  # to set the arguments and call


@dataclass(eq=False)
class _Branching(Instruction):
    """A branch or a label, or an instruction that a branch may skip."""

    runs: float = 1  # on average
    jumps: float = 0


class NarrowCode(Code):
    """Any method may change the flags."""

    def __init__(self, spare: Sequence[str] = thumb1.HIGH) -> None:
        super().__init__(vectors=0, isa=THUMB1)
        self.runs = 1.0  # how often the instructions that follow are reached, as a share
        self._spare, self._limits = list(spare), list[str]()
        self._homes: dict[int, str] = {}
        self._at: dict[str, int] = {}

    def __call__(self, text: str, *, predicated: bool = False, when: str = "", access: Pointer | None = None) -> None:
        """With `when`, a branch skips the text, which may have " & " between several instructions."""
        if when:
            self.branch(thumb1.OPPOSITES[when], "9", SKIPPED_SHARE)
            for line in text.split(" & "):
                self(line)
            self.label("9")
        else:
            self._open.append(_Branching(text, runs=self.runs))

    def branch(self, condition: str, label: str, share: float) -> None:
        """Forwards, in such a share of the times that it is reached. No pointer may move before the label."""
        self._open.append(_Branching(f"b{condition} {label}f", runs=self.runs, jumps=self.runs * share))
        self.runs *= 1 - share

    def label(self, label: str, runs: float = 1) -> None:
        self._open.append(Instruction(f"{label}:"))
        self.runs = runs

    def fifth_argument(self) -> str:
        raise OutOfRegisters

    def registers(self, count: int) -> list[str]:
        """New ones, in the rising order that `ldm` and `stm` need."""
        names = [self.scalar() for _ in range(count)]
        self._open.append(Instruction(f"@ {', '.join(names)}"))
        return names

    def temporary(self, value: int) -> str:
        if len(lines := _setting(register := self.scalar(), value)) > 2:
            home = self._home(value)
            lines = [f"{'ldr' if home[0] == '[' else 'mov'} {register}, {home}"]
        for line in lines:
            self(line)
        return register

    def number(self, value: int) -> str:
        if value not in self._scalars:
            self._scalars[value] = self.scalar()
            self.items[:0] = map(Instruction, _setting(self._scalars[value], value))
        return self._scalars[value]

    def _home(self, value: int) -> str:
        """A spare register or a word of the stack, which holds the value from the routine's start."""
        if value not in self._homes:
            home = self._homes[value] = self._spare.pop(0) if self._spare else f"[sp, #{4 * self.stack_words}]"
            self.stack_words += (is_stacked := home[0] == "[")
            register = self.scalar()
            keep = f"str {register}, {home}" if is_stacked else f"mov {home}, {register}"
            self.items[:0] = map(Instruction, [*_setting(register, value), keep])
        return self._homes[value]

    def add(self, register: str, amount: int) -> None:
        if abs(amount) <= 2 * LARGEST_IMMEDIATE:
            for part in filter(None, (first := min(abs(amount), LARGEST_IMMEDIATE), abs(amount) - first)):
                self(f"{'adds' if amount > 0 else 'subs'} {register}, #{part}")
        elif self._homes.get(amount) in thumb1.HIGH or (self._spare and amount not in self._homes):
            self(f"add {register}, {self._home(amount)}")
        else:
            self(f"add {register}, {self.temporary(amount)}")

    def seek(self, pointer: Pointer) -> None:
        self.add(pointer.register, pointer.offset - self._at.get(pointer.register, 0))
        self._at[pointer.register] = pointer.offset

    def keep(self, register: str) -> str:
        """Put its value in a new word of the stack, and return that word's address."""
        return f"[sp, #{self.slot(register).offset}]"

    def fetch(self, kept: str) -> Pointer:
        return Pointer(self.op("ldr", kept))

    @contextmanager
    def stepping(self, kept: str, step: int) -> Iterator[Pointer]:
        """Lend a pointer that is kept on the stack, and put it back so many bytes further on."""
        yield (pointer := self.fetch(kept))
        self.seek(pointer + step)
        self(f"str {pointer.register}, {kept}")

    def _offset(self, mnemonic: str, pointer: Pointer) -> int:
        if pointer.offset - self._at.get(pointer.register, 0) not in thumb1.OFFSETS[mnemonic]:
            assert self.runs == 1
            self.seek(pointer)
        return pointer.offset - self._at.get(pointer.register, 0)

    def load(self, mnemonic: str, source: Pointer, into: str | None = None, *, predicated: bool = False) -> str:
        offset, into = f"#{self._offset(mnemonic, source)}", into or self.scalar()
        if mnemonic.startswith("ldrs"):
            self(f"movs {into}, {offset}")
            offset = into
        self(f"{mnemonic} {into}, [{source.register}, {offset}]")
        return into

    def store(self, mnemonic: str, value: str, target: Pointer, *, predicated: bool = False) -> None:
        self(f"{mnemonic} {value}, [{target.register}, #{self._offset(mnemonic, target)}]")

    def load_words(self, source: Pointer, count: int, into: Sequence[str] = ()) -> list[str]:
        """`into` names the first registers, which must be lower than any that is free."""
        self._transfer("ldm", source, registers := [*into, *(self.scalar() for _ in range(count - len(into)))])
        return registers

    def store_words(self, registers: Sequence[str], target: Pointer) -> None:
        self._transfer("stm", target, registers)

    def _transfer(self, mnemonic: str, pointer: Pointer, registers: Sequence[str]) -> None:
        self.seek(pointer)
        self(f"{mnemonic} {pointer.register}!, {{{', '.join(registers)}}}")
        self._at[pointer.register] += 4 * len(registers)

    def loop(self, iterations: int, advance: Mapping[Pointer, int]) -> AbstractContextManager[None]:  # type: ignore[override]
        """It compares a pointer with a spare register, or else counts on the stack."""
        return self._loop(iterations, advance, may_compare=True)

    def stack_loop(self, iterations: int | str, advance: Mapping[Pointer, int]) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._loop(int(iterations), advance, may_compare=False)

    @contextmanager
    def _loop(self, iterations: int, advance: Mapping[Pointer, int], may_compare: bool) -> Iterator[None]:
        assert iterations > 0
        if iterations == 1:
            yield
            return
        steps = {pointer.register: step for pointer, step in advance.items() if step}
        for pointer in advance:
            self.seek(pointer)
        limit, leader = "", next(iter(steps), "")
        if may_compare and leader and (self._limits or self._spare):
            limit = (self._limits or self._spare).pop(0)
            self(f"add {(end := self.temporary(iterations * steps[leader]))}, {leader}")
            self(f"mov {limit}, {end}")
        else:
            counter = self.keep(self.temporary(iterations))
        starts = dict(self._at)
        with self.until_equal({}, iterations):
            yield
            # A named pointer that is new to the loop is made afresh in each turn.
            for register in [each for each in self._at if each in starts or each[0] != "%"]:
                self.seek(Pointer(register, starts.get(register, 0) + steps.get(register, 0)))
            if limit:
                self(f"cmp {leader}, {limit}")
                self._limits.append(limit)
            else:
                self(f"subs {(left := self.op('ldr', counter))}, #1")
                self(f"str {left}, {counter}")
        self._at |= {register: starts[register] + iterations * step for register, step in steps.items()}


def _setting(register: str, value: int) -> list[str]:
    """The instructions that make a constant."""
    value = (value + (1 << 31)) % (1 << 32) - (1 << 31)
    if 0 <= value <= LARGEST_IMMEDIATE:
        return [f"movs {register}, #{value}"]
    if value < 0 and value != -(1 << 31):
        return [*_setting(register, -value), f"negs {register}, {register}"]
    value = abs(value)
    if (zeros := (value & -value).bit_length() - 1) >= 8 or value >> zeros <= LARGEST_IMMEDIATE:
        return [*_setting(register, value >> zeros), f"lsls {register}, {register}, #{zeros}"]
    return [*_setting(register, value & ~0xFF), f"adds {register}, #{value & 0xFF}"]


def _size(items: Sequence[Item]) -> int:
    bodies = [_size(item.body) for item in items if isinstance(item, Loop)]
    branches = sum(1 + (size > thumb1.CONDITIONAL_REACH) for size in bodies)
    return sum(bodies) + 2 * (branches + sum(_is_real(item) for item in items if isinstance(item, Instruction)))


def _is_real(instruction: Instruction) -> bool:
    return instruction.text[0] != "@" and instruction.text[-1] != ":"


def _cycles(items: Sequence[Item], timing: Timing, memory: Speed, times: int) -> float:
    """A variable loop runs so many `times`."""
    total = 0.0
    for item in items:
        if isinstance(item, Loop):
            count = times if item.is_variable else item.count
            is_far = (size := _size(item.body)) > thumb1.CONDITIONAL_REACH
            total += count * (_cycles(item.body, timing, memory, times) + 1 + is_far + timing.refill)
            total += memory.code_stalls(size, count - 1) - max(timing.refill, is_far)
        elif _is_real(item):
            text, several = item.text, 2 + item.text.partition("{")[2].count(",")
            each = {"ldr": timing.load, "str": timing.store, "ldm": several, "stm": several}.get(text[:3], 1)
            total += each * item.runs + timing.refill * item.jumps if isinstance(item, _Branching) else each
    return total


class NarrowRoutine(Routine):
    """Raises OutOfRegisters, also if its frame is too large."""

    def __init__(self, code: NarrowCode) -> None:
        used = set(assign_registers(code.items, 0, THUMB1).values())
        for text in (each.text for each in flatten(code.items) if _is_real(each)):
            if "{" in text:
                assert (names := REGISTER.findall(text)[1:]) == sorted(names), text
            elif not text.endswith("f"):
                decode(text, THUMB1)
        if 4 * code.stack_words > LARGEST_FRAME:
            raise OutOfRegisters
        # A high register is saved by way of a low one.
        carriers = dict(zip(thumb1.LOW[4:], (name for name in thumb1.HIGH[2:] if name in used), strict=False))
        saved = "".join(f"{name}, " for name in thumb1.LOW[4:] if name in used or name in carriers)
        entry, exit_ = [f"push {{{saved}lr}}"], [f"pop {{{saved}pc}}"]
        if carriers:
            entry += [*(f"mov {low}, {high}" for low, high in carriers.items()), f"push {{{', '.join(carriers)}}}"]
            exit_[:0] = [f"pop {{{', '.join(carriers)}}}", *(f"mov {high}, {low}" for low, high in carriers.items())]
        if code.stack_words:
            entry, exit_ = [*entry, f"sub sp, #{4 * code.stack_words}"], [f"add sp, #{4 * code.stack_words}", *exit_]
        self._items = [*map(Instruction, entry), *code.items, *map(Instruction, exit_)]
        self._saving_cycles = 2 * (saved.count(",") + 1 + len(carriers))
        self._timings: dict[tuple[Timing, Speed, int], float] = {}
        self.size = _size(self._items)

    def call_cycles(self, target: Target, times: int = 1) -> float:
        if (key := (target.cpu.timing, target.code, times)) not in self._timings:
            self._timings[key] = _cycles(self._items, *key)
        return CALL_CYCLES + self._saving_cycles + self._timings[key]

    @cached_property
    def text(self) -> str:
        return "\n".join(
            line if line.endswith(":") else "    {:<14} {}".format(*line.partition(" ")[::2])
            for line in _lines(self._items, 10)
        )


def _lines(items: Sequence[Item], label: int) -> Iterator[str]:
    for item in items:
        if isinstance(item, Loop):
            yield f"{(back := str(label))}:"
            for index, line in enumerate(_lines(item.body, label + 1), 1):
                yield line
                if index % (thumb1.BRANCH_REACH // 2) == 0:  # the way back is too long for one branch
                    yield from (f"b {label}0f", f"{label}{index}:", f"b {back}b", f"{label}0:")
                    back = f"{label}{index}"
            is_far = _size(item.body) > thumb1.CONDITIONAL_REACH
            yield from ("beq 9f", f"b {back}b", "9:") if is_far else (f"bne {back}b",)
        elif item.text[0] != "@":
            yield item.text
