"""Give buffers offsets, so that those alive together stay apart, or overlap only as a kernel allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

ALIGNMENT = 16
GROWTH = 1.01


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(eq=False)
class Buffer:
    name: str
    size: int
    first: int  # step; -1 for an input
    last: int
    overlaps: dict[Buffer, int] = field(default_factory=dict)  # it may overlap these if it starts so much lower
    offset: int = 0


Offsets = dict[Buffer, int]


def _neighbours(buffers: Sequence[Buffer]) -> dict[Buffer, list[Buffer]]:
    neighbours: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    alive: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        alive = [other for other in alive if other.last >= buffer.first]
        for other in alive:
            neighbours[buffer].append(other)
            neighbours[other].append(buffer)
        alive.append(buffer)
    return neighbours


def _gaps(buffer: Buffer, others: list[Buffer], offsets: Offsets, top: int) -> Iterator[tuple[int, int]]:
    """The ranges of offsets up to `top` that are open to the buffer, ends included, lowest first."""

    def distance(lower: Buffer, upper: Buffer) -> int:
        return aligned(min(lower.overlaps.get(upper, lower.size), lower.size))

    placed = ((other, offsets[other]) for other in others if other in offsets)
    start = 0
    for below, above in sorted((at - distance(buffer, other), at + distance(other, buffer)) for other, at in placed):
        if start <= min(below, top):
            yield start, min(below, top)
        start = max(start, above)
    if start <= top:
        yield start, top


def _largest_first(neighbours: dict[Buffer, list[Buffer]]) -> Offsets:
    offsets: Offsets = {}
    for buffer in sorted(neighbours, key=lambda buffer: -buffer.size):
        offsets[buffer] = next(_gaps(buffer, neighbours[buffer], offsets, 1 << 62))[0]
    return offsets


def _from_the_top(neighbours: dict[Buffer, list[Buffer]], capacity: int, use_both_ends: bool) -> Offsets | None:
    """An output that overlaps its input lies lower, so a chain of them needs to start high and stay high."""
    offsets: Offsets = {}
    for buffer in sorted(neighbours, key=lambda buffer: (buffer.first, -buffer.last, -buffer.size)):
        top = capacity - aligned(buffer.size)
        if not (gaps := list(_gaps(buffer, neighbours[buffer], offsets, top))):
            return None
        goes_low = use_both_ends and gaps[-1][1] < top and not buffer.overlaps
        offsets[buffer] = gaps[0][0] if goes_low else gaps[-1][1]
    return offsets


def _extent(offsets: Offsets) -> int:
    return max((offset + aligned(buffer.size) for buffer, offset in offsets.items()), default=0)


def allocate(buffers: Sequence[Buffer]) -> int:
    """Set every offset, and return the arena's size."""
    neighbours = _neighbours(buffers)
    best = _largest_first(neighbours)
    capacity = aligned(max((buffer.size for buffer in buffers), default=0))
    while capacity < _extent(best) and any(buffer.overlaps for buffer in buffers):
        best = _from_the_top(neighbours, capacity, False) or _from_the_top(neighbours, capacity, True) or best
        capacity = aligned(int(capacity * GROWTH) + 1)
    for buffer, offset in best.items():
        buffer.offset = offset
    return _extent(best)
