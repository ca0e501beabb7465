"""The Cortex-M55's pipes, and how long each instruction holds them. A vector instruction takes two beats."""

from __future__ import annotations

import re
from dataclasses import dataclass

from toolgen.asm.opcode import spellings

PIPES = MEMORY, INTEGER, MULTIPLY = "memory", "integer", "multiply"


@dataclass(frozen=True)
class Use:
    pipes: tuple[tuple[str, int], ...] = ()  # each with the cycles for which it is held
    latency: int = 1
    stalls: int = 0  # cycles in which nothing else starts


def _by_mnemonic(rows: dict[str, Use]) -> dict[str, Use]:
    return {mnemonic: use for mnemonics, use in rows.items() for mnemonic in mnemonics.split()}


_ALU, _MULTIPLIER, _BUS = ((INTEGER, 2),), ((MULTIPLY, 2),), ((MEMORY, 2),)
_GATHER = re.compile(r"\.[suf]?(\d+) .*\[.*q\d")
_HAS_VECTOR = re.compile(r"q\d+\b(?!\[)")
_ON_VECTORS = _by_mnemonic({
    "vldrb vldrh vldrw vstrb vstrh vstrw vld40 vld41 vld42 vld43": Use(_BUS),
    "vrshl vrshr": Use(_ALU, 2),
    "vmovnb vmovnt vqmovnb vqmovnt vqmovunb vqmovunt vqrshrnb": Use(_ALU, 3),
    "vmaxv vminv": Use(_ALU, 4),
    """vmov.i vmul vmulh vrmulh vmullb vmullt vqdmulh vqrdmulh vmla vmlas vqdmlah vqrdmlah vqrdmlash
    vmlav vmlava vmladavx vmladavax vmlaldav vmlaldava vaddv vaddva vaddlv vaddlva
    vcvt vcvta vcvtn""": Use(_MULTIPLIER, 2),
})  # fmt: skip
_ON_SCALARS = _by_mnemonic({  # and on single lanes
    "ldr ldrb ldrsb ldrh ldrsh ldrd str strb strh strd vldr vstr vmov.32 vadd.f vmaxnm.f": Use((), 2),
    "vldr_half vstr_half": Use(((MEMORY, 1),), 2),
    "vmov": Use(((INTEGER, 1), (MULTIPLY, 1))),
    "vfma.f vfms.f": Use((), 3),
    "vdiv.f vsqrt.f": Use((), 16),
})  # fmt: skip


def use_of(text: str) -> Use:
    if gather := _GATHER.search(text):  # or a scatter: a cycle for each lane
        return Use(_BUS, 1 if text.startswith("vstr") else 5, 128 // int(gather[1]) - 2)
    mnemonic, table, usual = text.partition(" ")[0], _ON_SCALARS, Use()
    if _HAS_VECTOR.search(text):
        table, usual = _ON_VECTORS, Use(_MULTIPLIER, 2) if ".f" in mnemonic else Use(_ALU)
    return next((table[name] for name in spellings(mnemonic) if name in table), usual)
