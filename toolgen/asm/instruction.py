"""One instruction, and what its row in the table says that it reads and writes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from toolgen.asm.isa import Isa
from toolgen.asm.opcode import FLAGS, PREDICATE, Opcode

REGISTER = re.compile(r"%[qreos]\d+|(?<![.\w])(?:[qrsd]\d+|lr|sp)\b")
_OPERAND = re.compile(r"\[[^\]]*\](?:!|, #-?\w+)?|{[^}]*}|[^,\s][^,]*")
_NARROW = re.compile(
    r"(ldr|str) r[0-7], \[(r[0-7]|sp)(, #(\d\d?|1[01]\d|12[04]))?\]|mov \w+, \w+|subs r[0-7], r[0-7], #1"
)
_KINDS = {
    "mem": r"\[.*", "#": r"#.*", "shift": r"(lsl|lsr|asr|ror) #\d+", "lane": r"%?q\d+\[\d+\]", "q": r"%?q\d+",
    "r": r"(%[eo]|%?r)\d+|lr|sp", "s": r"%?s\d+", "d": r"d\d+", "list": r"{.*",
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


@lru_cache(maxsize=1 << 16)
def decode(text: str, isa: Isa) -> tuple[Opcode, list[tuple[str, str]]]:
    """An instruction's row, and each operand with its role."""
    mnemonic, _, rest = text.partition(" ")
    operands = _OPERAND.findall(rest)
    opcode, roles = _look_up(isa, mnemonic, tuple(map(_kind, operands)))
    return opcode, list(zip(operands, roles, strict=True))


@dataclass(frozen=True)
class Access:
    """Where a pointer register must point by the time that an instruction uses it."""

    register: str
    offset: int


@dataclass(unsafe_hash=True)
class Instruction:
    text: str
    access: Access | None = field(default=None, compare=False)
    predicated: bool = False  # by the vector predicate
    condition: str = ""  # on the flags, such as "lt"

    @property
    def slots(self) -> int:
        return 2 if self.predicated or self.condition else 1

    @property
    def lines(self) -> list[str]:
        """With the `vpst` or `it` that must come directly before it."""
        prefix, suffix = ("vpst", "t") if self.predicated else (f"it {self.condition}", self.condition)
        return [prefix, re.sub(r"^\w+", rf"\g<0>{suffix}", self.text)] if suffix else [self.text]

    @property
    def size(self) -> int:
        """In bytes. Of the encodings that have 16 bits, only the common ones are known."""
        return (
            (2 if self.text[0] != "v" and _NARROW.fullmatch(self.text) else 4)
            + 2 * bool(self.condition)
            + 4 * self.predicated
        )

    def effects(self, isa: Isa) -> tuple[frozenset[str], frozenset[str]]:
        """What it reads, and what it writes."""
        opcode, operands = decode(self.text, isa)
        reads, writes = set(opcode.reads), set(opcode.writes)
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
        reads.update([PREDICATE] * self.predicated + [FLAGS] * bool(self.condition))
        return frozenset(reads), frozenset(writes)


@dataclass(eq=False)
class Loop:
    count: int
    advance: dict[str, int]  # how far each pointer's offsets move from one iteration to the next
    body: list[Instruction | Loop] = field(default_factory=list)
    counter: str = "lr"  # or "", if the body counts for itself and leaves the flags at zero when it is done
    in_hardware: bool = True
    is_variable: bool = False  # the caller says how often it runs


Item = Instruction | Loop


def copied(items: list[Item]) -> list[Item]:
    return [
        replace(x, body=copied(x.body))
        if isinstance(x, Loop)
        else Instruction(x.text, x.access, x.predicated, x.condition)
        for x in items
    ]


def flatten(items: list[Item]) -> list[Instruction]:
    return [each for item in items for each in (flatten(item.body) if isinstance(item, Loop) else [item])]
