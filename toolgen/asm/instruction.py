"""What an instruction reads, writes and occupies on a Cortex-M55."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache

REGISTER = re.compile(r"%[qre]\d+|\b(?:[qr]\d+|lr)\b")
MEMORY, INTEGER, MULTIPLY = "memory", "integer", "multiply"

_MULTIPLIES = re.compile(r"vml|vr?mul|vqrdm|vaddl?v|vmov\.i")
_NO_RESULT = re.compile(r"v?str|vctp")
_UPDATES = re.compile(r"vmlava|vaddl?va|vmlas?\.|vqrdmla|vq?movn|vm(?:ax|in)v|movt|vdupt|vq?r?shl\S* \S+ [^,#]+$")
_LATENCIES = ((re.compile(r"vm(?:ax|in)v"), 4), (re.compile(r"vq?movn"), 3), (re.compile(r"vrsh|ldr|str"), 2))


@dataclass(frozen=True)
class Traits:
    pipes: tuple[tuple[str, int], ...]  # each with the cycles that it is held
    latency: int
    slots: int


@cache
def _traits(mnemonic: str, moves_lanes: bool, gathers: bool, lines: int) -> Traits:
    latency = next((cycles for pattern, cycles in _LATENCIES if pattern.match(mnemonic)), 1)
    if moves_lanes:
        return Traits(((INTEGER, 1), (MULTIPLY, 1)), 1, lines)
    if mnemonic.startswith(("vldr", "vstr")):
        return Traits(((MEMORY, 2),), 5 if gathers else 1, lines)
    if _MULTIPLIES.match(mnemonic):
        return Traits(((MULTIPLY, 2),), 2, lines)
    return Traits(((INTEGER, 2),) if mnemonic[0] == "v" and not mnemonic.startswith("vctp") else (), latency, lines)


@dataclass(eq=False)
class Instruction:
    """A predicated instruction's text has its `vpst` on the line before, so that nothing comes between them."""

    text: str
    access: tuple[str, int] | None = None  # a pointer, and the offset that it must have by now
    reads: frozenset[str] = field(init=False, default=frozenset())
    writes: frozenset[str] = field(init=False, default=frozenset())
    traits: Traits = field(init=False, default=Traits((), 1, 1))

    def analyse(self) -> None:
        *prefix, line = self.text.split("\n")
        mnemonic, registers = line.partition(" ")[0], REGISTER.findall(line)
        moves_lanes = mnemonic == "vmov" and "[" in line
        results = 0 if _NO_RESULT.match(line) else 2 if mnemonic.startswith(("ldrd", "vaddlv")) else 1
        writes, reads = set(registers[:results]), set(registers[results:])
        if moves_lanes or _UPDATES.match(line):
            reads |= writes
        if "], #" in line:
            writes.add(registers[-1])
        if mnemonic.startswith("vctp"):
            writes.add("p0")
        if prefix:
            reads.add("p0")
        self.reads, self.writes = frozenset(reads), frozenset(writes)
        self.traits = _traits(mnemonic, moves_lanes, bool(re.search(r"\[\S+, q", line)), 1 + len(prefix))


@dataclass(eq=False)
class Loop:
    count: int
    advance: dict[str, int]  # how far each pointer's offsets move from one turn to the next
    body: list[Instruction | Loop] = field(default_factory=list)
    counter: str = "lr"


Item = Instruction | Loop


def flatten(items: list[Item]) -> list[Instruction]:
    return [each for item in items for each in (flatten(item.body) if isinstance(item, Loop) else [item])]
