"""Running extremes and sums of the elements in a word, for pools and reductions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toolgen.asm import Code, Pointer
from toolgen.backends.common.emitter import STORES
from toolgen.backends.common.shapes import repeated
from toolgen.backends.dsp.kernel import WORD, in_batches

LOADS_IN_A_ROW = 3


@dataclass(frozen=True)
class Lanes(ABC):
    size: int  # of an element

    @property
    def per_word(self) -> int:
        return WORD // self.size

    @property
    def elements_at_once(self) -> int:
        """As many as the registers allow."""
        return 2 * self.per_word

    @abstractmethod
    def start(self, code: Code, elements: int) -> list[str]:
        """The registers for a word that has so many elements."""

    @abstractmethod
    def take(self, code: Code, registers: list[str], word: str) -> None: ...


@dataclass(frozen=True)
class Extremes(Lanes):
    first: int  # what every lane starts from
    largest: bool = True

    def start(self, code: Code, elements: int) -> list[str]:
        return [code.op("mov", code.number(repeated(self.first, self.size)))]

    def take(self, code: Code, registers: list[str], word: str) -> None:
        (best,) = registers
        code(f"ssub{8 * self.size} {code.scalar()}, {word}, {best}")
        code(f"sel {best}, {word}, {best}" if self.largest else f"sel {best}, {best}, {word}")

    def store(self, code: Code, word: Word, run: Pointer) -> None:
        (best,), target = word.registers, run + word.first * self.size
        if word.elements == self.per_word:
            return code.store("str", best, target)
        for index in range(word.elements):
            if index:
                code(f"lsr {best}, {best}, #{8 * self.size}")
            code.store(STORES[self.size], best, target + index * self.size)


@dataclass(frozen=True)
class HalfSums(Lanes):
    """Of up to 256 int8 values. Element n is in register n % 2, in half n // 2."""

    def start(self, code: Code, elements: int) -> list[str]:
        return [code.op("mov", "#0") for _ in range(min(elements, 2))]

    def take(self, code: Code, registers: list[str], word: str) -> None:
        for index, total in enumerate(registers):
            code(f"sxtab16 {total}, {total}, {word}{', ror #8' * index}")


@dataclass(frozen=True)
class Sums(Lanes):
    """A register for each element."""

    @property
    def elements_at_once(self) -> int:
        return 4

    def start(self, code: Code, elements: int) -> list[str]:
        return [code.op("mov", "#0") for _ in range(elements)]

    def take(self, code: Code, registers: list[str], word: str) -> None:
        for index, total in enumerate(registers):
            rotation = f", ror #{8 * self.size * index}" if index else ""
            code(f"sxta{'bh'[self.size - 1]} {total}, {total}, {word}{rotation}")


@dataclass(frozen=True)
class Word:
    first: int  # element
    elements: int
    registers: list[str]


def for_words(
    code: Code, lanes: Lanes, length: int, sizes: dict[Pointer, int], body: Callable[[list[Word]], None]
) -> None:
    """Start a few words of a run at a time, and hand them to `body`. `sizes` are each pointer's bytes an element."""

    def batch(indices: range) -> None:
        counts = {first: min(lanes.per_word, indices.stop - first) for first in indices[:: lanes.per_word]}
        body([Word(first, count, lanes.start(code, count)) for first, count in counts.items()])

    in_batches(code, length, lanes.elements_at_once, sizes, batch, on_stack=True)


def take_all(code: Code, lanes: Lanes, words: Sequence[Word], loads: Sequence[Callable[[int], str]]) -> None:
    """Take in several runs. Each of `loads` gives its run's word at a byte offset."""
    wanted = [(word, load) for load in loads for word in words]
    for start in range(0, len(wanted), LOADS_IN_A_ROW):
        loaded = [(word, load(word.first * lanes.size)) for word, load in wanted[start : start + LOADS_IN_A_ROW]]
        for word, value in loaded:
            lanes.take(code, word.registers, value)
