"""One instruction, and what its row in the table says that it reads, writes and occupies."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache

from toolgen.asm.isa import Isa
from toolgen.asm.mve import GATHER_LATENCY
from toolgen.asm.opcode import FLAGS, PREDICATE, Opcode

REGISTER = re.compile(r"%[qreos]\d+|(?<![.\w])(?:[qrsd]\d+|lr|sp)\b")
_OPERAND = re.compile(r"\[[^\]]*\](?:!|, #-?\w+)?|[^,\s][^,]*")
_KINDS = {
    "mem": r"\[.*", "#": r"#.*", "shift": r"(lsl|lsr|asr|ror) #\d+", "lane": r"%?q\d+\[\d+\]", "q": r"%?q\d+",
    "r": r"(%[eo]|%?r)\d+|lr|sp", "s": r"%?s\d+", "d": r"d\d+",
}  # fmt: skip


class UnknownInstruction(Exception):
    """A template used an instruction that has no row in the table, so nothing is known of its effects."""


@cache
def _kind(operand: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, operand)), "?")


@cache
def _look_up(isa: Isa, mnemonic: str, kinds: tuple[str, ...]) -> tuple[Opcode, list[str]]:
    for opcode in isa.table.rows(mnemonic):
        if (roles := opcode.roles(list(kinds))) is not None:
            return opcode, roles
    raise UnknownInstruction(f"{isa.name} has no `{mnemonic} {', '.join(kinds)}` in its table. Add it in toolgen/asm/.")


@dataclass(frozen=True)
class Access:
    """Where a pointer register must point by the time that an instruction uses it."""

    register: str
    offset: int


@dataclass(eq=False)
class Instruction:
    text: str
    access: Access | None = None
    predicated: bool = False  # by the vector predicate
    condition: str = ""  # on the flags, such as "lt"
    reads: frozenset[str] = field(init=False, default=frozenset())
    writes: frozenset[str] = field(init=False, default=frozenset())
    pipes: tuple[tuple[str, int], ...] = field(init=False, default=())
    latency: int = field(init=False, default=1)

    @property
    def slots(self) -> int:
        return 2 if self.predicated or self.condition else 1

    @property
    def lines(self) -> list[str]:
        """With the `vpst` or `it` that must come directly before it."""
        prefix, suffix = ("vpst", "t") if self.predicated else (f"it {self.condition}", self.condition)
        return [prefix, re.sub(r"^\w+", rf"\g<0>{suffix}", self.text)] if suffix else [self.text]

    def decode(self, isa: Isa) -> tuple[Opcode, list[tuple[str, str]]]:
        """Its row, and each operand with its role."""
        mnemonic, _, rest = self.text.partition(" ")
        operands = _OPERAND.findall(rest)
        opcode, roles = _look_up(isa, mnemonic, tuple(map(_kind, operands)))
        return opcode, list(zip(operands, roles, strict=True))

    def analyse(self, isa: Isa) -> None:
        opcode, operands = self.decode(isa)
        reads, writes = set(opcode.reads), set(opcode.writes)
        self.pipes, self.latency = opcode.pipes, opcode.latency
        # A skipped instruction, and the lanes that a predicate leaves out, keep their old value. A load zeroes them.
        keeps_old = bool(self.condition) or (self.predicated and not opcode.loads)
        for operand, role in operands:
            registers = REGISTER.findall(operand)
            if role != "=" or keeps_old:
                reads.update(registers)
            if role:
                writes.update(registers)
            if operand.startswith("["):
                (writes if opcode.stores else reads).add(f"[{registers[0]}]")  # the memory behind that pointer
                if not operand.endswith("]"):
                    writes.add(registers[0])
                if any(register.startswith("q") for register in registers):
                    self.latency = GATHER_LATENCY
        reads.update([PREDICATE] * self.predicated + [FLAGS] * bool(self.condition))
        self.reads, self.writes = frozenset(reads), frozenset(writes)


@dataclass(eq=False)
class Loop:
    count: int
    advance: dict[str, int]  # how far each pointer's offsets move from one iteration to the next
    body: list[Instruction | Loop] = field(default_factory=list)
    counter: str = "lr"  # or "", if the body counts for itself and leaves the flags at zero when it is done
    in_hardware: bool = True


Item = Instruction | Loop


def flatten(items: list[Item]) -> list[Instruction]:
    return [each for item in items for each in (flatten(item.body) if isinstance(item, Loop) else [item])]
