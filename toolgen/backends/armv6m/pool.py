"""Pools, four channels at a time, whose results so far lie in r8-r11."""

from __future__ import annotations

import math
from abc import abstractmethod

from toolgen.asm import Pointer, Routine
from toolgen.asm.narrow import NarrowCode, NarrowRoutine
from toolgen.backends.armv6m.gemm import SUMS
from toolgen.backends.common.emitter import LOADS, STORES
from toolgen.backends.common.pool import DIVISOR, END, OUTPUT, ROWS, RowPool
from toolgen.backends.dsp.kernel import in_batches
from toolgen.backends.kernel import EmitContext
from toolgen.ir import ops
from toolgen.ir.tensor import INT8, limits_of

COLUMN = Pointer(ROWS)  # the byte offset into every row, once the table has moved to r12
TAPS_IN_A_LOOP = 3
RECIPROCAL_BITS = 24
MOST_MULTIPLIED = 255  # pixels. With more, a reciprocal's error could pass a tie


class Pool(RowPool):
    instruction_bytes = 2

    @property
    def start(self) -> int:
        return 0

    @abstractmethod
    def take(self, code: NarrowCode, result: str, x: str) -> None: ...

    def finish(self, code: NarrowCode, x: str) -> str:
        return x

    def routine(self, columns: range, pixels: int) -> Routine:
        code, size, pixel_bytes = NarrowCode(spare=()), self.size, self.channels * self.size
        first = COLUMN + columns.start * pixel_bytes

        def window(channels: range) -> None:
            def taps(indices: range) -> None:
                for tap in indices:
                    for at, result in enumerate(results):
                        self.take(code, result, code.load(LOADS[size], row + tap * pixel_bytes + at * size))

            results, start = SUMS[: len(channels)], code.temporary(self.start)
            for result in results:
                code(f"mov {result}, {start}")
            code.seek(first + channels.start * size)
            table = Pointer(code.op("mov", "r12"))
            with code.until_equal({}, None):
                row = Pointer(code.load_words(table, 1)[0])
                code(f"add {row.register}, {COLUMN.register}")
                in_batches(code, len(columns), TAPS_IN_A_LOOP, {row: pixel_bytes}, taps)
                code(f"cmp {table.register}, lr")
            for channel, result in zip(channels, results, strict=True):
                x = self.finish(code, code.op("mov", result))
                for bound, limit, beyond in zip(
                    (self.low, self.high), limits_of(self.x.dtype), ("lt", "gt"), strict=True
                ):
                    if bound != limit:
                        code(f"cmp {x}, {(held := code.temporary(bound))}")
                        code(f"mov {x}, {held}", when=beyond)
                code.store(STORES[size], x, OUTPUT + channel * size)

        for line in (f"mov r12, {ROWS}", f"mov lr, {END}", f"movs {COLUMN.register}, #0"):
            code(line)
        with code.loop(pixels, {OUTPUT: pixel_bytes, first: self.op.window.stride[1] * pixel_bytes}):
            in_batches(code, self.channels, len(SUMS), {OUTPUT: size, first: size}, window)
        return NarrowRoutine(code)


class MaxPool(Pool):
    serves = ops.MaxPool

    @property
    def start(self) -> int:
        return limits_of(self.x.dtype)[0]

    def take(self, code: NarrowCode, result: str, x: str) -> None:
        code(f"cmp {x}, {result}")
        code(f"mov {result}, {x}", when="gt")


class AvgPool(Pool):
    """Small windows of int8 multiply by a reciprocal. Others divide a bit at a time, since the core cannot."""

    serves = ops.AvgPool

    @property
    def multiplies(self) -> bool:
        return self.x.dtype == INT8 and math.prod(self.op.window.kernel) <= MOST_MULTIPLIED

    def divisor(self, context: EmitContext, columns: int) -> str:
        return self.reciprocal(context, columns, RECIPROCAL_BITS) if self.multiplies else f"count * {columns}"

    def take(self, code: NarrowCode, result: str, x: str) -> None:
        code(f"add {result}, {x}")

    def finish(self, code: NarrowCode, x: str) -> str:
        if self.multiplies:
            code(f"muls {x}, {DIVISOR}")
            code(f"adds {x}, {code.temporary(1 << RECIPROCAL_BITS - 1)}")
            return code.op("asrs", f"{x}, #{RECIPROCAL_BITS}")
        sign = code.op("asrs", f"{x}, #31")
        code(f"eors {x}, {sign}")
        code(f"subs {x}, {sign}")
        code(f"adds {x}, {code.op('lsrs', f'{DIVISOR}, #1')}")
        part, quotient = code.op("lsls", f"{DIVISOR}, #{8 * self.size}"), code.temporary(0)
        with code.until_equal({}, 8 * self.size):
            code(f"lsrs {part}, {part}, #1")
            code(f"cmp {x}, {part}")
            code(f"subs {x}, {part}", when="hs")
            code(f"adcs {quotient}, {quotient}")
            code(f"cmp {part}, {DIVISOR}")
        code(f"eors {quotient}, {sign}")
        return code.op("subs", f"{quotient}, {sign}")
