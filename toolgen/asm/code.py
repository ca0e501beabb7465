"""What a template writes into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from toolgen.asm.instruction import Access, Instruction, Item, Loop
from toolgen.asm.isa import MVE, Isa


@dataclass(frozen=True)
class Pointer:
    """A register, and a byte offset from where it pointed on entry. Widening loads and narrowing stores need r0-r7."""

    register: str
    offset: int = 0

    def __add__(self, offset: int) -> Pointer:
        return Pointer(self.register, self.offset + offset)


class Code:
    """Offsets inside a loop are those of its first iteration."""

    def __init__(self, vectors: int = 8, isa: Isa = MVE) -> None:
        self.isa = isa
        self.items: list[Item] = []
        self.vectors = vectors  # q0-q3 need not be saved
        self.stack_words = 0
        self.has_fifth_argument = False
        self._open = self.items
        self._numbers = count()
        self._scalars: dict[int, str] = {}
        self._stacked: dict[tuple[int, bool], str] = {}

    def vector(self) -> str:
        return f"%q{next(self._numbers)}"

    def scalar(self) -> str:
        return f"%r{next(self._numbers)}"

    def accumulator(self) -> str:
        """Dot products accumulate only in even registers."""
        return f"%e{next(self._numbers)}"

    def odd(self) -> str:
        """The upper half of a 64-bit sum lies in an odd register."""
        return f"%o{next(self._numbers)}"

    def fifth_argument(self) -> str:
        """The caller leaves it on the stack. The routine starts with it in this register."""
        self.has_fifth_argument = True
        return "r12"

    def __call__(self, text: str, *, predicated: bool = False, when: str = "", access: Pointer | None = None) -> None:
        """`when` is a condition on the flags. `access` is where the pointer in the brackets must point."""
        wanted = Access(access.register, access.offset) if access else None
        self._open.append(Instruction(text, wanted, predicated, when))

    def new(self, mnemonic: str, operands: str) -> str:
        """An instruction whose result is a new vector."""
        self(f"{mnemonic} {(result := self.vector())}, {operands}")
        return result

    def load(self, mnemonic: str, source: Pointer, into: str | None = None, *, predicated: bool = False) -> str:
        into = into or (self.vector() if mnemonic[0] == "v" else self.scalar())
        self(f"{mnemonic} {into}, [{source.register}]", predicated=predicated, access=source)
        return into

    def store(self, mnemonic: str, value: str, target: Pointer, *, predicated: bool = False) -> None:
        self(f"{mnemonic} {value}, [{target.register}]", predicated=predicated, access=target)

    def number(self, value: int) -> str:
        """A scalar register that holds the value from the routine's start."""
        if value not in self._scalars:
            self._scalars[value] = self.scalar()
            self.items[:0] = set_register(self._scalars[value], value)
        return self._scalars[value]

    def stacked(self, value: int, as_vector: bool = False) -> str:
        """Load a constant from the stack, where the routine puts it at its start. That spares holding a register."""
        new, load, store = (self.vector, "vldrw.32", "vstrw.32") if as_vector else (self.scalar, "ldr", "str")
        if (value, as_vector) not in self._stacked:
            place = self._stacked[value, as_vector] = f"[sp, #{4 * self.stack_words}]"
            self.stack_words += 4 if as_vector else 1
            scalar, held = self.scalar(), new()
            spread = [Instruction(f"vdup.32 {held}, {scalar}")] if as_vector else []
            setting = set_register(scalar if as_vector else held, value)
            self.items[:0] = [*setting, *spread, Instruction(f"{store} {held}, {place}")]
        self(f"{load} {(register := new())}, {self._stacked[value, as_vector]}")
        return register

    def temporary(self, value: int) -> str:
        """A scalar register that holds the value from here."""
        self._open += set_register(register := self.scalar(), value)
        return register

    def first_lanes(self, lanes: int, bits: int) -> None:
        """Limit the predicated instructions that follow to so many lanes."""
        self(f"vctp.{bits} {self.temporary(lanes)}")

    @contextmanager
    def loop(self, iterations: int, advance: Mapping[Pointer, int]) -> Iterator[None]:
        outer, loop = self._open, Loop(iterations, {pointer.register: step for pointer, step in advance.items()})
        self._open = loop.body
        yield
        self._open = outer
        outer += [loop] if iterations > 1 else loop.body if iterations else []

    def slot(self, value: str) -> Pointer:
        """Keep a register's value in a new word of the stack."""
        slot = Pointer("sp", 4 * self.stack_words)
        self.stack_words += 1
        self(f"str {value}, [sp, #{slot.offset}]")
        return slot

    @contextmanager
    def stack_loop(
        self, iterations: int | str, advance: Mapping[Pointer, int], timed_as: int | None = None
    ) -> Iterator[None]:
        """A loop that spares a register by counting on the stack.

        If a register gives the iterations, the pointers are unknown afterwards.
        """
        if isinstance(iterations, int) and iterations < 2:
            with self.loop(iterations, advance):
                yield
            return
        counter = self.slot(iterations if isinstance(iterations, str) else self.temporary(iterations))
        with self.until_equal(advance, iterations if isinstance(iterations, int) else timed_as):
            yield
            left, place = self.scalar(), f"[sp, #{counter.offset}]"
            for text in (f"ldr {left}, {place}", f"subs {left}, {left}, #1", f"str {left}, {place}"):
                self(text)

    @contextmanager
    def until_equal(self, advance: Mapping[Pointer, int], iterations: int | None = 1) -> Iterator[None]:
        """A loop whose body makes its own comparison. The iterations are None if only the caller knows them."""
        steps = {pointer.register: step for pointer, step in advance.items()}
        outer, loop = self._open, Loop(iterations or 1, steps, counter="", is_variable=iterations is None)
        self._open = loop.body
        yield
        self._open = outer
        outer.append(loop)

    def op(self, mnemonic: str, operands: str) -> str:
        """An instruction whose result is a new scalar."""
        self(f"{mnemonic} {(result := self.scalar())}, {operands}")
        return result

    def add(self, register: str, amount: int) -> None:
        self._open += add_immediate(register, amount)

    def sweep(
        self, length: int, lanes: int, sizes: Mapping[Pointer, int], body: Callable[[int, bool], None], unroll: int = 2
    ) -> None:
        """Call body(first element, partial) for each vector of a run. `sizes` are each pointer's bytes an element."""
        iterations = length // (lanes * unroll)
        with self.loop(iterations, {pointer: size * lanes * unroll for pointer, size in sizes.items()}):
            for index in range(unroll if iterations else 0):
                body(index * lanes, False)
        for start in range(iterations * lanes * unroll, length, lanes):
            if partial := length - start < lanes:
                self.first_lanes(length - start, 128 // lanes)
            body(start, partial)


def add_immediate(register: str, amount: int) -> list[Item]:
    """An immediate is 12 bits, or any 8 adjacent ones."""
    parts = [abs(amount) & mask for mask in (0xFFF, 0xFF000, 0xFF00000, 0xF0000000)]
    return [Instruction(f"{'add' if amount > 0 else 'sub'} {register}, {register}, #{part}") for part in parts if part]


def set_register(register: str, value: int) -> list[Item]:
    if -256 <= value < 0:
        return [Instruction(f"mvn {register}, #{~value}")]
    if 0xFFFF < value < 1 << 31 and value // (value & -value) < 256:  # an immediate is any 8 adjacent bits
        return [Instruction(f"mov {register}, #{value}")]
    high, low = divmod(value % (1 << 32), 1 << 16)
    return [Instruction(f"movw {register}, #{low}"), *([Instruction(f"movt {register}, #{high}")] if high else [])]
