"""Pools, in two passes: down the window's rows into one line, then across it."""

from __future__ import annotations

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.c_text import minus, plus
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES, limit, narrow
from toolgen.backends.kernel import EmitContext, Target
from toolgen.backends.shapes import row_pointer, window_reads
from toolgen.ir import Node, ops
from toolgen.ir.fixed_point import INT32_MAX
from toolgen.ir.footprint import Footprint, RowAccess, row_bytes
from toolgen.ir.tensor import INT8, INT32

TARGET, SOURCE, THIRD = Pointer("r0"), Pointer("r1"), Pointer("r2")
TALLEST_SUM = 256  # rows whose sum fits 16 bits
LARGEST_AVERAGE = 2800  # up to here, multiplying by a reciprocal that is just too large rounds as dividing does
WIDEST_UNROLLED = 5


class Pool(HeliumKernel[ops.AvgPool | ops.MaxPool]):
    serves = ops.AvgPool | ops.MaxPool

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        window, (_, _, self.width, self.channels) = self.op.window, self.x.shape
        self.name, self.averages = f"helium_{self.op.name}_s8", isinstance(self.op, ops.AvgPool)
        self.direct = window.kernel[0] == 1 and not window.padded  # the input row is the line
        self.size = 2 if self.averages and not self.direct else 1  # of the line's elements
        self.line_bytes = (window.before[1] + self.width + window.after[1]) * self.channels * self.size

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, ops.AvgPool | ops.MaxPool)
        height, width = node.op.window.kernel
        exact = isinstance(node.op, ops.MaxPool) or (height <= TALLEST_SUM and height * width <= LARGEST_AVERAGE)
        return node.output.dtype == INT8 and exact

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape), buffered=not self.direct)
        return Footprint(0 if self.direct else self.line_bytes, VECTOR_BYTES, rows, whole=False)

    def down(self, first: bool) -> Code:
        """Start the line with a row, or take one more into it."""
        code, bits, unit = Code(vectors=4), 8 * self.size, "h" if self.averages else "b"
        code("mov r2, r0")

        def one(start: int, partial: bool) -> None:
            x = code.load(f"vldrb.s{bits}", SOURCE + start)
            if not first:
                so_far = code.load(f"vldr{unit}.{bits}", THIRD + start * self.size)
                code(f"{'vadd.i16' if self.averages else 'vmax.s8'} {x}, {x}, {so_far}")
            code.store(f"vstr{unit}.{bits}", x, TARGET + start * self.size, predicated=partial)

        code.sweep(row_bytes(self.x), 128 // bits, {SOURCE: 1, TARGET: self.size, THIRD: self.size}, one)
        return code

    def across(self) -> Code:
        op, code, pixel, taps = self.op, Code(vectors=4), self.channels * self.size, self.op.window.kernel[1]
        load = ("vldrb.s32" if self.direct else "vldrh.s32") if self.averages else "vldrb.8"
        combine = "vadd.i32" if self.averages else "vmax.s8"

        def one(start: int, partial: bool) -> None:
            source = SOURCE + start * self.size
            x, looped = code.load(load, source), taps > WIDEST_UNROLLED
            with code.loop(taps - 1 if looped else 1, {SOURCE: pixel}):
                for tap in range(1, 2 if looped else taps):
                    code(f"{combine} {x}, {x}, {code.load(load, source + tap * pixel)}")
            if self.averages:
                code(f"vqrdmulh.s32 {x}, {x}, {reciprocal}")
                code.store(narrow(code, x, None, op.low, op.high), x, TARGET + start, predicated=partial)
            else:
                limit(code, x, op.low, op.high)
                code.store("vstrb.8", x, TARGET + start, predicated=partial)

        advance = {SOURCE: op.window.stride[1] * pixel, TARGET: self.channels, THIRD: 4 * op.window.padded}
        with code.loop(self.y.shape[2], advance):
            reciprocal = code.load("ldr", THIRD) if self.averages else ""
            code.sweep(self.channels, 4 if self.averages else 16, {SOURCE: self.size, TARGET: 1}, one)
        return code

    def reciprocals(self, context: EmitContext) -> str:
        """Of the number of pixels in each window of the row."""
        window, width = self.op.window, self.y.shape[2]
        starts = np.arange(width) * window.stride[1] - window.before[1]
        counts = np.outer(
            range(1, window.kernel[0] + 1), np.minimum(starts + window.kernel[1], self.width) - np.maximum(starts, 0)
        )
        table = np.minimum((1 << 31) // (counts if window.padded else counts[-1, :1]) + 1, INT32_MAX).astype(INT32)
        return plus(context.constant("reciprocals", table), f"(end - first - 1) * {width}" if window.padded else 0)

    def emit(self, context: EmitContext) -> str:
        window, height, rows = self.op.window, self.x.shape[1], self.y.shape[1]
        parameters = "int8_t *output, const void *line, const int32_t *reciprocals"
        across = context.routine(self.op.name, parameters, Routine(self.across()).text)
        reciprocals = self.reciprocals(context) if self.averages else "NULL"
        top = minus(f"row % {rows} * {window.stride[0]}", window.before[0])

        def input_row(y: str) -> str:
            return row_pointer(self.node, context, 0, y if self.x.shape[0] == 1 else f"(row / {rows} * {height} + {y})")

        if self.direct:
            return f"{across}(output, {input_row(top)}, {reciprocals});"
        start, add = (
            context.routine("pool_row", "void *line, const int8_t *row", Routine(self.down(first)).text)
            for first in (True, False)
        )
        line = plus("(int8_t *)scratch", window.before[1] * self.channels * self.size)
        padding = f"if (row == 0) {{\n    memset(scratch, {0 if self.averages else 0x80}, {self.line_bytes});\n}}\n"
        return (
            f"const int top = {top}, bottom = top + {window.kernel[0]};\n"
            f"const int first = top > 0 ? top : 0, end = bottom < {height} ? bottom : {height};\n"
            f"{padding if window.before[1] or window.after[1] else ''}"
            "for (int y = first; y < end; y++) {\n"
            f"    (y == first ? {start} : {add})({line}, {input_row('y')});\n"
            "}\n"
            f"{across}(output, scratch, {reciprocals});"
        )
