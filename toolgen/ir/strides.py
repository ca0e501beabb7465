"""Strided views: nested loops with fixed strides over a flat buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toolgen.ir.tensor import Array, Shape


@dataclass(frozen=True)
class StridedView:
    start: int
    counts: tuple[int, ...]  # outermost first
    strides: tuple[int, ...]

    @classmethod
    def through(cls, indices: Array) -> StridedView | None:
        """The view with the fewest loops that visits these positions in order, if there is one."""
        rest = indices.ravel()
        counts: list[int] = []
        strides: list[int] = []
        while rest.size > 1:
            steps = np.diff(rest)
            changes = np.flatnonzero(steps != steps[0])
            count = int(np.gcd.reduce(changes + 1, initial=rest.size))
            if count == 1:
                return None
            counts.insert(0, count)
            strides.insert(0, int(steps[0]))
            rest = rest[::count]
        return cls(int(rest[0]), tuple(counts) or (1,), tuple(strides) or (1,))

    @property
    def indices(self) -> Array:
        indices = np.array(self.start)
        for count, stride in zip(self.counts, self.strides, strict=True):
            indices = indices[..., None] + np.arange(count) * stride
        return indices.ravel()

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    def lies_within(self, size: int) -> bool:
        if not self.counts or min(self.counts) < 1 or len(self.counts) != len(self.strides):
            return False
        reaches = [(count - 1) * stride for count, stride in zip(self.counts, self.strides, strict=True)]
        lowest, highest = (self.start + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return lowest >= 0 and highest < size

    @property
    def contiguous(self) -> bool:
        return self.strides == (1,)


def dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def broadcast_strides(operand: Shape, shape: Shape) -> tuple[int, ...]:
    aligned = (1,) * (len(shape) - len(operand)) + operand
    return tuple(stride if extent > 1 else 0 for extent, stride in zip(aligned, dense_strides(aligned), strict=True))


def joint_loops(counts: Shape, strides: Sequence[Sequence[int]]) -> list[tuple[int, tuple[int, ...]]]:
    """The fewest loops that step several operands together, outermost first: (count, stride of each operand)."""
    loops: list[tuple[int, tuple[int, ...]]] = []
    for count, steps in zip(counts, zip(*strides, strict=True), strict=True):
        if count == 1:
            continue
        if loops and loops[-1][1] == tuple(step * count for step in steps):
            count *= loops.pop()[0]
        loops.append((count, steps))
    return loops or [(1, (1,) * len(strides))]
