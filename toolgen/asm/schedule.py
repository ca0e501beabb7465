"""Order a straight block for the Cortex-M55.

One instruction issues a cycle, in order. A vector instruction holds its pipe for two, so neighbours must use different
pipes. Loads and stores through different pointers may pass each other: a template reads back only through the
pointer that it stored with.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from operator import sub
from typing import NamedTuple

from toolgen.asm import m55
from toolgen.asm.instruction import Instruction
from toolgen.asm.isa import MVE
from toolgen.asm.pressure import Pressure

LOOKAHEAD = 40
WIDTH = 8  # of the search before registers are assigned
LONGEST_WIDE_SEARCH = 200  # instructions
TOLERANCE = 0.01  # above the lower bound, where the search stops
FINALISTS = 3  # of a search, which are timed as a loop


@dataclass(frozen=True)
class _Timed(m55.Use):
    slots: int = 1
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    holds: tuple[int, ...] = ()  # the cycles for each pipe


@lru_cache(maxsize=1 << 16)
def _timed(instruction: Instruction) -> _Timed:
    use = m55.use_of(instruction.text)
    (reads, writes), holds = instruction.effects(MVE), tuple(dict(use.pipes).get(pipe, 0) for pipe in m55.PIPES)
    return _Timed(use.pipes, use.latency, use.stalls, instruction.slots, reads, writes, holds)


def _dependencies(block: list[_Timed]) -> list[dict[int, int]]:
    """For each instruction, those that must come first, and by how many cycles."""
    writers: dict[str, int] = {}
    readers: dict[str, list[int]] = {}
    needs = []
    for index, instruction in enumerate(block):
        after = {earlier: 1 for name in instruction.writes for earlier in readers.get(name, ())}
        after |= {writers[name]: 1 for name in instruction.writes if name in writers}
        after |= {writers[name]: block[writers[name]].latency for name in instruction.reads if name in writers}
        needs.append(after)
        for name in instruction.reads:
            readers.setdefault(name, []).append(index)
        for name in instruction.writes:
            writers[name], readers[name] = index, []
    return needs


class _Clock(NamedTuple):
    """The core, after some instructions have issued."""

    now: int = 0
    finished: int = 0  # when the latest result is written
    free: tuple[int, ...] = (0,) * len(m55.PIPES)  # when each pipe is
    pending: tuple[tuple[frozenset[str], int], ...] = ()  # results that are not ready yet, and when they will be

    def start(self, instruction: _Timed) -> int:
        """Results are written back in order."""
        time = max(self.now, self.finished - instruction.latency) if instruction.writes else self.now
        for free, held in zip(self.free, instruction.holds, strict=True):
            if held and free > time:
                time = free
        for names, ready in self.pending:
            if ready > time and not names.isdisjoint(instruction.reads):
                time = ready
        return time

    def after(self, instruction: _Timed, start: int) -> _Clock:
        now, ready = start + instruction.slots, start + instruction.latency
        free = [start + held if held else free for free, held in zip(self.free, instruction.holds, strict=True)]
        pending = [each for each in (*self.pending, (instruction.writes, ready)) if each[1] > now]
        return _Clock(now, max(self.finished, ready), tuple(free), tuple(pending))


class _Partial(NamedTuple):
    """The start of an order."""

    clock: _Clock
    order: tuple[int, ...]
    issued: int  # a bit for each instruction
    ready: list[int]
    left: tuple[int, ...]  # the cycles for which each pipe is still to be held
    slots: int  # that are still to be filled
    rank: int
    pressure: int


def _search(
    block: list[_Timed], needs: list[dict[int, int]], ranks: list[int], width: int, pressure: Pressure | None
) -> list[tuple[int, ...]]:
    """A beam search. It keeps the starts that have lost the fewest cycles, and among equals those that rank first."""
    masks = [sum(1 << earlier for earlier in after) for after in needs]
    followers: list[list[int]] = [[] for _ in block]
    for index, after in enumerate(needs):
        for earlier in after:
            followers[earlier].append(index)
    loads = tuple(sum(each.holds[pipe] for each in block) for pipe in range(len(m55.PIPES)))
    first = [index for index, mask in enumerate(masks) if not mask]
    beam = [
        _Partial(_Clock(), (), 0, first, loads, sum(each.slots for each in block), 0, pressure.start if pressure else 0)
    ]
    for _ in block:
        steps = []
        for number, (clock, _, _, ready, left, slots, rank, _) in enumerate(beam):
            horizon = min(ready) + LOOKAHEAD
            for index in ready:
                if index < horizon:
                    start = clock.start(block[index])
                    busiest = max([load + (not held) for load, held in zip(left, block[index].holds, strict=True)])
                    steps.append((2 * start + max(slots, busiest), rank + ranks[index], number, index, start))
        kept: dict[tuple[int, tuple[bool, ...]], _Partial] = {}
        for _, rank, number, index, start in sorted(steps):
            before, instruction = beam[number], block[index]
            if (count := pressure.after(before.pressure, before.issued, index) if pressure else 0) is None:
                continue
            clock, issued = before.clock.after(instruction, start), before.issued | 1 << index
            if (state := (issued, tuple(free > clock.now for free in clock.free))) not in kept:
                ready = [each for each in before.ready if each != index]
                ready += [each for each in followers[index] if not masks[each] & ~issued]
                left, slots = tuple(map(sub, before.left, instruction.holds)), before.slots - instruction.slots
                kept[state] = _Partial(clock, (*before.order, index), issued, ready, left, slots, rank, count)
                if len(kept) == width:
                    break
        beam = list(kept.values())
    return [each.order for each in beam]


def _cycles(block: list[_Timed]) -> int:
    """Of a turn that follows another, since a block's last results arrive while the next instructions issue."""
    clock, ends = _Clock(), []
    for _ in range(2):
        for instruction in block:
            clock = clock.after(instruction, clock.start(instruction))
        ends.append(clock.now)
    return ends[1] - ends[0] + sum(each.stalls for each in block)


def _best_order(
    written: tuple[Instruction, ...], width: int, pressure: Pressure | None = None
) -> tuple[list[Instruction], int]:
    block, enough = list(map(_timed, written)), lower_bound(written) * (1 + TOLERANCE)
    best, needs = (list(written), _cycles(block)), _dependencies(block)
    latest: dict[tuple[str, str], int] = {}
    for index, each in enumerate(written) if pressure else ():
        if each.access:  # like accesses keep their order, so that each is within a step's reach of the next
            if (key := (each.access.register, each.text.partition(" ")[0])) in latest:
                needs[index].setdefault(latest[key], 1)
            latest[key] = index
    chain = [0] * len(block)
    for index in reversed(range(len(block))):
        for earlier, cycles in needs[index].items():
            chain[earlier] = min(chain[earlier], chain[index] - max(cycles, 2))
    for ranks in (list(range(len(block))), chain):  # as written, and the longest chain first
        for order in _search(block, needs, ranks, width, pressure)[:FINALISTS] if best[1] > enough else ():
            if (cycles := _cycles([block[index] for index in order])) < best[1]:
                best = [written[index] for index in order], cycles
    return best


@lru_cache(maxsize=1 << 12)
def schedule(written: tuple[Instruction, ...]) -> tuple[list[Instruction], int]:
    """A good order, quickly found, with its cycles."""
    return _best_order(written, 1)


def schedule_values(written: tuple[Instruction, ...], pressure: Pressure) -> list[Instruction]:
    """For a block whose values have no registers yet, so that no reuse of one holds an instruction back. It is slow."""
    return _best_order(written, WIDTH if len(written) <= LONGEST_WIDE_SEARCH else 2, pressure)[0]


@lru_cache(maxsize=1 << 12)
def lower_bound(block: tuple[Instruction, ...]) -> int:
    timed = list(map(_timed, block))
    loads = map(sum, zip(*((each.slots, *each.holds) for each in timed), strict=True))
    return int(max(loads)) + sum(each.stalls for each in timed)
