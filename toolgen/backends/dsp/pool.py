"""Pools, a word of channels at a time."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial

import numpy as np

from toolgen.asm import Code, Routine
from toolgen.backends.common.emitter import STORES
from toolgen.backends.common.pool import DIVISOR, END, OUTPUT, ROWS, RowPool
from toolgen.backends.common.shapes import repeated
from toolgen.backends.dsp.kernel import LARGEST_OFFSET, WORD, DspKernel, new_code
from toolgen.backends.dsp.lanes import Extremes, HalfSums, Lanes, Sums, Word, for_words, take_all
from toolgen.backends.dsp.requantisers import Clamp
from toolgen.backends.kernel import EmitContext
from toolgen.ir import ops
from toolgen.ir.tensor import INT8, limits_of

COLUMN = "r4"  # the byte offset into every row
TAPS_IN_A_LOOP = 4
MOST_HALF_SUMS = 256
RECIPROCAL_SHIFT = 14


class Pool(RowPool, DspKernel[ops.AvgPool | ops.MaxPool]):
    @property
    def over_read(self) -> int:
        return -self.channels * self.size % WORD

    @property
    @abstractmethod
    def lanes(self) -> Lanes: ...

    @abstractmethod
    def finish(self, code: Code, word: Word) -> None: ...

    def routine(self, columns: range, pixels: int) -> Routine:
        code, lanes, pixel_bytes = new_code(), self.lanes, self.channels * self.size
        unroll = len(columns) if len(columns) < 2 * TAPS_IN_A_LOOP else TAPS_IN_A_LOOP
        unroll = min(unroll, max(LARGEST_OFFSET // pixel_bytes, 1))
        iterations, rest = divmod(len(columns), unroll)

        def window(words: list[Word]) -> None:
            def take(taps: int) -> None:
                def load(tap: int, offset: int) -> str:
                    return code.op("ldr", f"[{row}, #{tap * pixel_bytes + offset - words[0].first * self.size}]")

                take_all(code, lanes, words, [partial(load, tap) for tap in range(taps)])

            table = code.load("ldr", rows)
            with code.until_equal({}, None):
                row = code.op("ldr", f"[{table}], #{WORD}")
                code(f"add {row}, {row}, {COLUMN}")
                with code.stack_loop(iterations, {}):
                    take(unroll)
                    code.add(row, unroll * pixel_bytes if len(columns) > unroll else 0)
                take(rest)
                code(f"cmp {table}, {END}")
            for word in words:
                self.finish(code, word)
            code.add(COLUMN, sum(word.elements for word in words) * self.size)

        rows = code.slot(ROWS)
        code(f"mov {COLUMN}, #0")
        code.add(COLUMN, columns.start * pixel_bytes)
        with code.stack_loop(pixels, {OUTPUT: pixel_bytes}):
            for_words(code, lanes, self.channels, {OUTPUT: self.size}, window)
            code.add(COLUMN, (self.op.window.stride[1] - 1) * pixel_bytes)
        return Routine(code)


class MaxPool(Pool):
    serves = ops.MaxPool

    @property
    def lanes(self) -> Extremes:
        return Extremes(self.size, self.low)

    def finish(self, code: Code, word: Word) -> None:
        if self.high < limits_of(self.x.dtype)[1]:
            ceiling = code.temporary(repeated(self.high, self.size))
            Extremes(self.size, self.high, largest=False).take(code, word.registers, ceiling)
        self.lanes.store(code, word, OUTPUT)


class AvgPool(Pool):
    """Small windows of int8 multiply by a reciprocal."""

    serves = ops.AvgPool

    @property
    def multiplies(self) -> bool:
        return self.x.dtype == INT8 and int(np.prod(self.op.window.kernel)) <= MOST_HALF_SUMS

    @property
    def lanes(self) -> Lanes:
        return HalfSums(1) if self.multiplies else Sums(self.size)

    def divisor(self, context: EmitContext, columns: int) -> str:
        if not self.multiplies:
            return f"count * {columns}"
        return self.reciprocal(context, columns, 16 + RECIPROCAL_SHIFT)

    def finish(self, code: Code, word: Word) -> None:
        clamp = Clamp(self.x.dtype, self.low, self.high)
        addend = code.temporary((1 - 2 * clamp.origin) << RECIPROCAL_SHIFT - 1) if self.multiplies else ""
        for index in range(word.elements):
            if self.multiplies:
                x = code.op(f"smlaw{'bt'[index // 2]}", f"{DIVISOR}, {word.registers[index % 2]}, {addend}")
            else:
                x = word.registers[index]
                code(f"cmp {x}, #0")
                code(f"add {x}, {x}, {DIVISOR}, lsr #1", when="gt")
                code(f"sub {x}, {x}, {DIVISOR}, lsr #1", when="lt")
                code(f"sdiv {x}, {x}, {DIVISOR}")
                code.add(x, -clamp.origin)
            clamp.emit(code, x, RECIPROCAL_SHIFT * self.multiplies)
            code.store(STORES[self.size], x, OUTPUT + (word.first + index) * self.size)
