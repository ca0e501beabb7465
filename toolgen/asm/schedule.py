"""Order a straight block for the Cortex-M55.

One instruction issues a cycle, in order. A vector instruction holds its pipe for two, so neighbours must use different
pipes. Loads and stores through different pointers may pass each other: a template reads back only through the
pointer that it stored with.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from operator import sub
from typing import NamedTuple

from toolgen.asm import m55
from toolgen.asm.hazards import dependencies, longest_chains
from toolgen.asm.instruction import Instruction
from toolgen.asm.isa import MVE
from toolgen.asm.pressure import Pressure

LOOKAHEAD = 40
WIDTH = 8  # of the search before registers are assigned
LONGEST_WIDE_SEARCH = 200  # instructions
TOLERANCE = 0.01  # above the lower bound, where the search stops
USUAL_LOSS = 0.12  # of the lesser of the two bounds
FINALISTS = 3  # of a search, which are timed as a loop


class _Kind(NamedTuple):
    """All that decides when an instruction can start, if its operands are ready."""

    slots: int
    holds: tuple[int, ...]  # the cycles for each pipe
    latency: int
    writes: bool


class _Timed(NamedTuple):
    kind: _Kind
    stalls: int
    reads: frozenset[str]
    writes: frozenset[str]


@lru_cache(maxsize=1 << 16)
def _timed(instruction: Instruction) -> _Timed:
    use = m55.use_of(instruction.text)
    (reads, writes), holds = instruction.effects(MVE), tuple(dict(use.pipes).get(pipe, 0) for pipe in m55.PIPES)
    return _Timed(_Kind(instruction.slots, holds, use.latency, bool(writes)), use.stalls, reads, writes)


Busy = tuple[int, ...]  # in how many cycles each pipe is free, and lastly the latest result is written
IDLE: Busy = (0,) * (len(m55.PIPES) + 1)


@cache
def _wait(busy: Busy, kind: _Kind) -> int:
    """Results are written back in order."""
    for_pipes = (cycles for cycles, held in zip(busy, kind.holds, strict=False) if held)
    return max(0, (busy[-1] - kind.latency) * kind.writes, *for_pipes)


@cache
def _after(busy: Busy, kind: _Kind, wait: int) -> Busy:
    ends = (max(cycles, wait + held) for cycles, held in zip(busy, (*kind.holds, kind.latency), strict=True))
    return tuple(max(end - wait - kind.slots, 0) for end in ends)


@lru_cache(maxsize=1 << 16)
def _time_left(loads: tuple[int, ...], kind: _Kind) -> tuple[int, tuple[int, ...]]:
    """A bound on the cycles from an instruction's start, and the loads that remain after it."""
    *pipes, slots = loads
    bound = max(slots, *(load + (not held) for load, held in zip(pipes, kind.holds, strict=True)))
    return bound, tuple(map(sub, loads, (*kind.holds, kind.slots)))


def _loads(block: list[_Timed]) -> tuple[int, ...]:
    """The cycles for which each pipe is held, and lastly the slots that are filled."""
    return tuple(map(sum, zip(*((*each.kind.holds, each.kind.slots) for each in block), strict=True)))


class _Partial(NamedTuple):
    """The start of an order."""

    order: tuple[int, ...]
    issued: int  # a bit for each instruction
    now: int
    busy: Busy
    pending: list[tuple[int, int]]  # instructions whose results are not ready yet, and when they will be
    ready: dict[int, int]  # those that may come next, and when their operands are ready
    loads: tuple[int, ...]  # of those that are left
    rank: float
    pressure: int


def _search(
    block: list[_Timed], needs: list[dict[int, int]], ranks: Sequence[float], width: int, pressure: Pressure | None
) -> list[tuple[int, ...]]:
    """A beam search. It keeps the starts that have lost the fewest cycles, and among equals those that rank first."""
    masks, kinds = [sum(1 << earlier for earlier in after) for after in needs], [each.kind for each in block]
    followers: list[list[int]] = [[] for _ in block]
    for index, after in enumerate(needs):
        for earlier in after:
            followers[earlier].append(index)
    first = {index: 0 for index, mask in enumerate(masks) if not mask}
    beam = [_Partial((), 0, 0, IDLE, [], first, _loads(block), 0, pressure.start if pressure else 0)]
    for _ in block:
        steps = []
        for number, (_, _, now, busy, _, ready, loads, rank, _) in enumerate(beam):
            horizon = min(ready) + LOOKAHEAD
            for index, time in ready.items():
                if index < horizon:
                    start = now + _wait(busy, kinds[index])
                    start = time if time > start else start
                    steps.append(
                        (2 * start + _time_left(loads, kinds[index])[0], rank + ranks[index], number, index, start)
                    )
        kept: dict[tuple[int, Busy], _Partial] = {}
        for _, rank, number, index, start in sorted(steps):
            before, kind = beam[number], kinds[index]
            issued, now, busy = (
                before.issued | 1 << index,
                start + kind.slots,
                _after(before.busy, kind, start - before.now),
            )
            if (issued, busy) in kept:
                continue
            if (count := pressure.after(before.pressure, before.issued, index) if pressure else 0) is None:
                continue
            pending = [each for each in (*before.pending, (index, start + kind.latency)) if each[1] > now]
            del (ready := before.ready.copy())[index]
            for each in followers[index]:
                if not masks[each] & ~issued:
                    ready[each] = max([time for x, time in pending if needs[each].get(x, 1) > 1], default=0)
            loads = _time_left(before.loads, kind)[1]
            kept[issued, busy] = _Partial((*before.order, index), issued, now, busy, pending, ready, loads, rank, count)
            if len(kept) == width:
                break
        beam = list(kept.values())
    return [each.order for each in beam]


def _cycles(block: list[_Timed]) -> int:
    """Of a turn that follows another, since a block's last results arrive while the next instructions issue."""
    now, busy, ends, written = 0, IDLE, [], dict[str, int]()
    for _ in range(2):
        for kind, _, reads, writes in block:
            start = max([now + _wait(busy, kind), *(written[name] for name in reads if name in written)])
            now, busy = start + kind.slots, _after(busy, kind, start - now)
            written.update(dict.fromkeys(writes, start + kind.latency))
        ends.append(now)
    return ends[1] - ends[0] + sum(each.stalls for each in block)


@lru_cache(maxsize=1 << 12)
def _best_order(written: tuple[Instruction, ...], width: int, pressure: Pressure | None = None) -> Sequence[int]:
    block = list(map(_timed, written))
    enough = (max(_loads(block)) + sum(each.stalls for each in block)) * (1 + TOLERANCE)
    best: tuple[Sequence[int], int] = range(len(block)), _cycles(block)
    needs = dependencies(block, lambda earlier, *_: earlier.kind.latency, 1)
    latest: dict[tuple[str, str], int] = {}
    for index, each in enumerate(written) if pressure else ():
        if each.access:  # like accesses keep their order, so that each is within a step's reach of the next
            if (key := (each.access.register, each.text.partition(" ")[0])) in latest:
                needs[index].setdefault(latest[key], 1)
            latest[key] = index
    for ranks in (range(len(block)), longest_chains(needs, 2)):  # as written, and the longest chain first
        for order in _search(block, needs, ranks, width, pressure)[:FINALISTS] if best[1] > enough else ():
            if (cycles := _cycles([block[index] for index in order])) < best[1]:
                best = order, cycles
    return best[0]


def schedule(written: tuple[Instruction, ...]) -> list[Instruction]:
    """A good order, quickly found."""
    return [written[index] for index in _best_order(written, 1)]


def schedule_values(written: tuple[Instruction, ...], pressure: Pressure, is_innermost: bool) -> list[Instruction]:
    """For a loop's block whose values have no registers yet, so that no reuse of one holds an instruction back."""
    width = WIDTH if is_innermost and len(written) <= LONGEST_WIDE_SEARCH else 2
    return [written[index] for index in _best_order(written, width, pressure)]


@lru_cache(maxsize=1 << 12)
def estimate(written: tuple[Instruction, ...]) -> float:
    """Of the order that a search would find: a little over the cycles of the busiest pipe or the longest chain."""
    block, ready = list(map(_timed, written)), dict[str, int]()
    for kind, _, reads, writes in block:
        start = max([ready[name] for name in reads if name in ready], default=0)
        ready.update(dict.fromkeys(writes, start + kind.latency))
    busiest, chain = max(_loads(block)), max(ready.values(), default=0)
    return max(busiest, chain) + USUAL_LOSS * min(busiest, chain) + sum(each.stalls for each in block)
