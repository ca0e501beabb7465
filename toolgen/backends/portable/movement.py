"""Copies and lookups, for any element type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from toolgen.asm import Code, OutOfRegisters, Routine
from toolgen.backends.common.c_text import Loop, c_type, literal, loop_nest, plus
from toolgen.backends.common.moves import MOVEMENTS, Move, MovementChain, by_rows, moves_of, orders
from toolgen.backends.common.shapes import own_row, same_rows, split_at
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import FLOAT32
from toolgen.target import Cost, Target

SHORTEST_MEMCPY = 16
# From loops, an element's size, and the bits to fill with if there is no source. None if it cannot be done.
Writer = Callable[[Sequence[Loop], int, int | None], Code | None]


@lru_cache(maxsize=1024)
def _routine(write: Writer, loops: tuple[Loop, ...], size: int, pattern: int | None, target: Target) -> Routine | None:
    """For the best order of the loops."""
    found = []
    for code in filter(None, (write(order, size, pattern) for order in orders(loops))):
        with suppress(OutOfRegisters):
            found.append(Routine(code))
    return min(found, key=lambda it: target.objective(Cost(it.call_cycles(target), it.size)), default=None)


class Mover(Kernel[Any]):
    """Other back ends give it a `write`."""

    serves: ClassVar[Any] = MOVEMENTS | MovementChain | ops.Slide
    write: ClassVar[Writer | None] = None

    @cached_property
    def moves(self) -> list[Move]:
        return moves_of(self.node)

    def footprint(self) -> Footprint:
        return Footprint(
            rows=(by_rows(self.node, self.moves) and same_rows(self.y, range(len(self.node.inputs)))) or None
        )

    def routine(self, move: Move) -> Routine | None:
        write, size = type(self).write, self.y.dtype.itemsize
        if not write:
            return None
        pattern = int(np.array(move.value).astype(self.y.dtype).view(f"i{size}")) if move.source is None else None
        routine = _routine(write, move.loops, size, pattern, self.target)
        return routine if routine and routine.call_cycles(self.target) < self.c_cycles(move) else None

    def is_memcpy(self, move: Move) -> bool:
        count, strides = move.loops[-1]
        return move.source is not None and strides == (1, 1) and count * self.y.dtype.itemsize >= SHORTEST_MEMCPY

    def c_cycles(self, move: Move) -> float:
        *outer, length = (count for count, _ in move.loops)
        return math.prod(outer) * (
            12 + 0.7 * length * self.y.dtype.itemsize if self.is_memcpy(move) else 4 + 7 * length
        )

    def cycles(self) -> float:
        stalls = sum(self.target.weights.data_stalls(min(x.nbytes, self.y.nbytes)) for x in self.node.constants)
        routines = zip(map(self.routine, self.moves), self.moves, strict=True)
        return stalls + sum(it.call_cycles(self.target) if it else self.c_cycles(move) for it, move in routines)

    def statement(self, context: EmitContext, move: Move, target: str, source: str) -> str:
        target, source, loops = plus(target, move.to), plus(source, move.at), move.loops
        if routine := self.routine(move):
            if move.source is None:
                return f"{context.routine('set', 'void *target', routine.text)}({target});"
            return f"{context.routine('copy', 'void *target, const void *source', routine.text)}({target}, {source});"
        if self.is_memcpy(move):
            size = loops[-1][0] * self.y.dtype.itemsize
            return loop_nest(loops[:-1], 2, lambda to, at: f"memcpy({plus(target, to)}, {plus(source, at)}, {size});")
        target, source = (name if name.isidentifier() else f"({name})" for name in (target, source))
        value = literal(float(move.value) if self.y.dtype == FLOAT32 else int(move.value))
        return loop_nest(
            loops, 2, lambda to, at: f"{target}[{to}] = {value if move.source is None else f'{source}[{at}]'};"
        )

    def emit(self, context: EmitContext) -> str:
        moves, inputs = (context.by_rows and by_rows(self.node, self.moves)) or self.moves, range(len(self.node.inputs))
        sources = [own_row(self.node, context, n) for n in inputs]
        unread = [f"(void)input{n};" for n in inputs if all(move.source != n for move in moves)]
        return "\n".join(
            unread + [self.statement(context, move, "output", sources[move.source or 0]) for move in moves]
        )


class Gather(Mover):
    serves = ops.Gather

    @cached_property
    def moves(self) -> list[Move]:
        """For one index."""
        return [Move(0, ((split_at(self.x.shape, self.op.axis)[2], (1, 1)),))]

    def footprint(self) -> Footprint:
        return Footprint()

    def cycles(self) -> float:
        (move,), stalls = self.moves, self.target.weights.data_stalls(self.y.nbytes) * (self.x.data is not None)
        copy = routine.call_cycles(self.target) if (routine := self.routine(move)) else self.c_cycles(move)
        return (8 + copy) * self.y.size / move.loops[0][0] + stalls

    def emit(self, context: EmitContext) -> str:
        (outer, extent, inner), count = split_at(self.x.shape, self.op.axis), self.node.inputs[1].size

        def body(to: str, at: str, position: str) -> str:
            index, source = f"input1[{position}]", f"{plus('input0', at)} + index * {inner}"
            clamped = f"const int index = {index} < 0 ? 0 : {index} < {extent} ? (int){index} : {extent - 1};\n"
            kind = c_type(self.y.dtype)  # the copy has counters of its own, which hide these
            rows = f"const {kind} *row = {source};\n{kind} *place = {plus('output', to)};\n"
            return clamped + rows + self.statement(context, self.moves[0], "place", "row")

        return loop_nest([(outer, (count * inner, extent * inner, 0)), (count, (inner, 0, 1))], 3, body)
