"""Order a finished routine for the Cortex-M7, which starts two instructions a cycle if they use different units.

Templates group their loads, as the Cortex-M4 likes. Here each load goes beside a product instead. The units and
latencies are those of LLVM's description of the core.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from toolgen.asm.hazards import dependencies, longest_chains
from toolgen.asm.instruction import Instruction, UnknownInstruction
from toolgen.asm.isa import DSP

WIDTH, LOOKAHEAD = 2, 32
UNITS = {"load": 2, "store": 1, "multiply": 1, "simd": 1, "shift": 1}
_USES = (  # the first that matches gives the units and the latency
    (r"ldr(s?[bh]|d) ", ("load",), 3),
    (r"ldr ", ("load",), 2),
    (r"str", ("store",), 1),
    (r"[su]?m(ul|la|ls|ua|us|mu|ml)", ("multiply",), 2),
    (r"[su]sat", ("simd", "shift"), 3),
    (r"pkh", ("simd", "shift"), 2),
    (r"[su]xtb16|sel", ("simd",), 1),
    (r"q|\w+(8|16) ", ("simd",), 2),
    (r"lsl|lsr|asr|ror", ("shift",), 1),
    (r".*(lsl|lsr|asr|ror) #", ("shift",), 2),
    (r"", (), 1),
)


@dataclass(frozen=True)
class _Timed:
    units: tuple[str, ...]
    latency: int
    reads: frozenset[str]
    writes: frozenset[str]


@lru_cache(maxsize=1 << 16)
def _timed(line: str) -> _Timed | None:
    """None for a line that nothing may pass. All memory counts as one place, since pointers may meet."""
    text = " ".join(line.split())
    try:
        effects = Instruction(text).effects(DSP)
    except UnknownInstruction:  # a label, a branch, or an instruction with a condition
        return None
    reads, writes = (frozenset("memory" if name[0] == "[" else name for name in names) for names in effects)
    units, latency = next((units, latency) for pattern, units, latency in _USES if re.match(pattern, text))
    return None if text[0] == "v" or "sp" in writes else _Timed(units, latency, reads, writes)


def _lead(earlier: _Timed, later: _Timed, name: str) -> int:
    """A sum reaches the next product a cycle early."""
    return earlier.latency - (earlier.units == later.units == ("multiply",) and name in later.writes)


def _issue(block: list[_Timed], needs: list[dict[int, int]], ranks: Sequence[float]) -> tuple[int, list[int]]:
    """The cycles and the order, if each cycle starts what is ready and ranks first."""
    started: dict[int, int] = {}
    waiting, now, finished = list(range(len(block))), 0, 0
    while waiting:
        busy = Counter[str]()
        for _ in range(WIDTH):
            ready = [
                index
                for index in waiting[:LOOKAHEAD]
                if all(earlier in started and started[earlier] + lead <= now for earlier, lead in needs[index].items())
                and all(busy[unit] < UNITS[unit] for unit in block[index].units)
                and (
                    now + block[index].latency >= finished or block[index].units == ("store",)
                )  # results come in order
            ]
            if ready:
                waiting.remove(index := min(ready, key=ranks.__getitem__))
                started[index], finished = now, max(finished, now + block[index].latency)
                busy.update(block[index].units)
        now += 1
    return now, list(started)


def _ordered(lines: list[str], block: list[_Timed]) -> Iterator[str]:
    """The better of two orders: as written, and longest chain first."""
    needs = dependencies(block, _lead, 0)
    _, order = min(_issue(block, needs, ranks) for ranks in (range(len(block)), longest_chains(needs, 0.5)))
    return map(lines.__getitem__, order)


@lru_cache(maxsize=1 << 10)
def paired(routine: str) -> str:
    result: list[str] = []
    run: list[tuple[str, _Timed]] = []
    for line in routine.splitlines():  # the last one returns, and so ends a run
        if timed := _timed(line):
            run.append((line, timed))
        else:
            result += [*_ordered([text for text, _ in run], [each for _, each in run]), line]
            run = []
    return "\n".join(result)
