"""Pools, in two passes: down the window's rows into one line, then across it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.c_text import plus
from toolgen.backends.common.shapes import image_row, top_row, window_reads
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.scaling import OutputRange, limit, narrow_to
from toolgen.backends.helium.vectors import VECTOR_BYTES, fill_call, load_as, store_from
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Node, ops
from toolgen.ir.fixed_point import INT32_MAX, wide
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.ir.tensor import INT8, INT16, INT32, QUANTISED, limits_of
from toolgen.target import Target

TARGET, SOURCE, THIRD = Pointer("r0"), Pointer("r1"), Pointer("r2")
TALLEST_SUM = 256  # rows of int8 whose sum fits 16 bits
# Up to so many pixels, multiplying by a reciprocal that is just too large rounds as dividing does.
LARGEST_AVERAGE = {INT8: 2800, INT16: 8191}
SUM_HEADROOM = 2  # bits that such a sum of int16 leaves free
WIDEST_UNROLLED = 5
ROW_CYCLES = 30  # in C


class Pool(HeliumKernel[ops.AvgPool | ops.MaxPool]):
    serves = ops.AvgPool | ops.MaxPool

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        window, (_, _, self.width, self.channels) = self.op.window, self.x.shape
        self.size, self.averages = self.x.dtype.itemsize, isinstance(self.op, ops.AvgPool)
        self.direct = window.kernel[0] == 1 and not window.padded  # the input row is the line
        self.line_size = self.size * (2 if self.averages and not self.direct else 1)  # of an element
        self.line_bytes = (window.before[1] + self.width + window.after[1]) * self.channels * self.line_size

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, ops.AvgPool | ops.MaxPool)
        (height, width), dtype = node.op.window.kernel, node.output.dtype
        if dtype not in QUANTISED or isinstance(node.op, ops.MaxPool):
            return dtype in QUANTISED
        return (dtype == INT16 or height <= TALLEST_SUM) and height * width <= LARGEST_AVERAGE[dtype]

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape), buffered=not self.direct)
        return Footprint(0 if self.direct else self.line_bytes, VECTOR_BYTES, rows, whole=False)

    @cached_property
    def routines(self) -> list[Routine]:
        return [Routine(code) for code in (self.across(), self.down(True), self.down(False))]

    def cycles(self) -> float:
        across, start, add = (routine.call_cycles(self.target) for routine in self.routines)
        taken = [len(rows) for rows in window_reads(self.op.window, self.x.shape, self.y.shape)]
        return sum(ROW_CYCLES + across + (0 if self.direct else start + (rows - 1) * add) for rows in taken)

    def down(self, first: bool) -> Code:
        """Start the line with a row, or take one more into it."""
        code, size, bits = Code(vectors=4), self.line_size, 8 * self.line_size
        code("mov r2, r0")

        def one(start: int, partial: bool) -> None:
            x = code.load(load_as(self.size, bits), SOURCE + start * self.size)
            if not first:
                so_far = code.load(load_as(size, bits), THIRD + start * size)
                code(f"{'vadd.i' if self.averages else 'vmax.s'}{bits} {x}, {x}, {so_far}")
            code.store(store_from(size, bits), x, TARGET + start * size, predicated=partial)

        code.sweep(self.width * self.channels, 128 // bits, {SOURCE: self.size, TARGET: size, THIRD: size}, one)
        return code

    def across(self) -> Code:
        op, code, pixel, taps = self.op, Code(vectors=4), self.channels * self.line_size, self.op.window.kernel[1]
        bits, output = 32 if self.averages else 8 * self.size, OutputRange(8 * self.size, 0, *op.bounds(self.x.dtype))
        load, combine = load_as(self.line_size, bits), "vadd.i32" if self.averages else f"vmax.s{bits}"

        def one(start: int, partial: bool) -> None:
            source = SOURCE + start * self.line_size
            x, looped = code.load(load, source), taps > WIDEST_UNROLLED
            with code.loop(taps - 1 if looped else 1, {SOURCE: pixel}):
                for tap in range(1, 2 if looped else taps):
                    code(f"{combine} {x}, {x}, {code.load(load, source + tap * pixel)}")
            if self.averages:
                _divide(code, x, *reciprocal)
                narrow_to(code, x, None, output)
            else:
                limit(code, x, output.low, output.high, bits)
            code.store(store_from(self.size, bits), x, TARGET + start * self.size, predicated=partial)

        words = self.size if self.averages else 0  # in a reciprocal
        advance = {SOURCE: op.window.stride[1] * pixel, TARGET: self.channels * self.size}
        with code.loop(self.y.shape[2], advance | {THIRD: 4 * words * op.window.padded}):
            reciprocal = [code.load("ldr", THIRD + 4 * word) for word in range(words)]
            code.sweep(self.channels, 128 // bits, {SOURCE: self.line_size, TARGET: self.size}, one)
        return code

    def reciprocals(self, context: EmitContext) -> str:
        """Of the number of pixels in each window of the row. For int16, each is followed by its shift."""
        window, width = self.op.window, self.y.shape[2]
        starts = np.arange(width) * window.stride[1] - window.before[1]
        counts = np.outer(
            range(1, window.kernel[0] + 1), np.minimum(starts + window.kernel[1], self.width) - np.maximum(starts, 0)
        )
        counts = counts if window.padded else counts[-1, :1]
        if self.x.dtype == INT8:
            table = np.minimum((1 << 31) // counts + 1, INT32_MAX)
        else:
            shifts = wide(np.frexp(counts)[1])
            table = np.stack([(1 << 31 - SUM_HEADROOM + shifts) // counts + 1, -shifts], axis=-1)
        row = f"(end - first - 1) * {width * self.size}" if window.padded else 0
        return plus(context.constant("reciprocals", table.astype(INT32)), row)

    def emit(self, context: EmitContext) -> str:
        window, height = self.op.window, self.x.shape[1]
        parameters = "void *output, const void *line, const int32_t *reciprocals"
        across = context.routine(self.op.name, parameters, self.routines[0].text)
        reciprocals = self.reciprocals(context) if self.averages else "NULL"
        top = top_row(self.node, window)
        if self.direct:
            return f"{across}(output, {image_row(self.node, context, top)}, {reciprocals});"
        start, add = (
            context.routine("pool_row", "void *line, const void *row", routine.text) for routine in self.routines[1:]
        )
        line = plus("(int8_t *)scratch", window.before[1] * self.channels * self.line_size)
        neutral, padding = 0 if self.averages else limits_of(self.x.dtype)[0], ""
        if window.before[1] or window.after[1]:
            fill = fill_call(context, "scratch", neutral, self.line_size, self.line_bytes)
            padding = f"if (row == 0) {{\n    {fill}\n}}\n"
        return (
            f"const int top = {top}, bottom = top + {window.kernel[0]};\n"
            f"const int first = top > 0 ? top : 0, end = bottom < {height} ? bottom : {height};\n"
            f"{padding}"
            "for (int y = first; y < end; y++) {\n"
            f"    (y == first ? {start} : {add})({line}, {image_row(self.node, context, 'y')});\n"
            "}\n"
            f"{across}(output, scratch, {reciprocals});"
        )


def _divide(code: Code, x: str, reciprocal: str, shift: str | None = None) -> None:
    if shift is None:
        return code(f"vqrdmulh.s32 {x}, {x}, {reciprocal}")
    code(f"vshl.i32 {x}, {x}, #{SUM_HEADROOM}")
    code(f"vqdmulh.s32 {x}, {x}, {reciprocal}")
    code(f"vrshl.s32 {x}, {shift}")


class GlobalAverage(HeliumKernel[ops.AvgPool]):
    """To one pixel, in one pass. Sums of int8 take eight channels at a time, in 16 bits for as long as those hold."""

    serves = ops.AvgPool
    kind = "global_avg_pool"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, ops.AvgPool)
        (height, width), is_padded = node.op.window.kernel, node.op.window.padded
        is_global = node.output.shape[1] == 1 and width == node.inputs[0].shape[2] and not is_padded
        return is_global and height * width <= LARGEST_AVERAGE.get(node.output.dtype, 0)

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    def cycles(self) -> float:
        return self.routine.call_cycles(self.target)

    @cached_property
    def routine(self) -> Routine:
        code, (batch, _, width, channels) = Code(vectors=4), self.x.shape
        pixels, size = self.op.window.kernel[0] * width, self.x.dtype.itemsize
        output = OutputRange(8 * size, 0, *self.op.bounds(self.x.dtype), fits_16_bits=True)

        def four_channels(start: int, partial: bool) -> None:
            total, shift = code.load("vldrh.s32", SOURCE + 2 * start), pixels.bit_length()
            with code.loop(pixels - 1, {SOURCE: 2 * channels}):
                code(f"vadd.i32 {total}, {total}, {code.load('vldrh.s32', SOURCE + 2 * (start + channels))}")
            _divide(code, total, code.number((1 << 31 - SUM_HEADROOM + shift) // pixels + 1), code.number(-shift))
            code.store(narrow_to(code, total, None, output), total, TARGET + 2 * start, predicated=partial)

        def eight_channels(start: int, partial: bool) -> None:
            halves: list[str] = []
            for first in range(0, pixels, TALLEST_SUM):
                source = SOURCE + first * channels + start
                total = code.load("vldrb.s16", source)
                with code.loop(min(pixels - first, TALLEST_SUM) - 1, {SOURCE: channels}):
                    code(f"vadd.i16 {total}, {total}, {code.load('vldrb.s16', source + channels)}")
                for index, widen in enumerate(("vmovlb.s16", "vmovlt.s16")):
                    half = code.new(widen, total)
                    if first:
                        code(f"vadd.i32 {halves[index]}, {halves[index]}, {half}")
                    else:
                        halves.append(half)
            for half in halves:
                _divide(code, half, code.number(min((1 << 31) // pixels + 1, INT32_MAX)))
            code.store(narrow_to(code, halves[0], halves[1], output), halves[0], TARGET + start, predicated=partial)

        with code.loop(batch, {SOURCE: self.x.nbytes // batch, TARGET: channels * size}):
            some_channels = eight_channels if size == 1 else four_channels
            code.sweep(channels, 8 // size, {SOURCE: size, TARGET: size}, some_channels, unroll=1)
        return Routine(code)

    def emit(self, context: EmitContext) -> str:
        function = context.routine("global_average", "void *output, const void *input", self.routine.text)
        return f"{function}(output, input0);"
