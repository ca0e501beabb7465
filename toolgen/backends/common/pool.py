"""Pools for scalar cores. A routine gets a table of the rows under the window, so they may be a ring."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from toolgen.asm import Pointer, Routine
from toolgen.backends.common.c_text import plus
from toolgen.backends.common.shapes import image_row, top_row, window_reads, window_stretches
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.ir.tensor import INT32, QUANTISED
from toolgen.target import Target

PARAMETERS = "void *output, const void **rows, const void **end, int32_t divisor"
OUTPUT, ROWS, END, DIVISOR = Pointer("r0"), "r1", "r2", "r3"
MOST_SUMS = (1 << 16) - 1
POINTER_BYTES = 4
ROW_CYCLES = 30  # in C


class RowPool(Kernel[ops.AvgPool | ops.MaxPool]):
    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.channels, self.size = self.x.shape[3], self.x.dtype.itemsize
        self.low, self.high = self.op.bounds(self.x.dtype)

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, ops.AvgPool | ops.MaxPool)
        return node.output.dtype in QUANTISED and int(np.prod(node.op.window.kernel)) <= MOST_SUMS

    @abstractmethod
    def routine(self, columns: range, pixels: int) -> Routine:
        """For pixels whose windows are equally wide and lie a stride apart, the first of them over `columns`."""

    @property
    def over_read(self) -> int:
        return 0

    def reciprocal(self, context: EmitContext, columns: int, bits: int) -> str:
        """The C for 2^bits over the window's size. It is just too large, which sends ties away from zero."""
        counts = columns * np.arange(1, self.op.window.kernel[0] + 1)
        reciprocals = ((1 << bits) // counts + 1).astype(INT32)
        if self.op.window.before[0] or self.op.window.after[0]:
            return f"{context.constant('reciprocals', reciprocals)}[count - 1]"
        return str(reciprocals[-1])

    def divisor(self, context: EmitContext, columns: int) -> str:
        return "0"

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape))
        return Footprint(POINTER_BYTES * self.op.window.kernel[0], self.over_read, rows, whole=False)

    @cached_property
    def stretches(self) -> list[tuple[int, int, Routine]]:
        """Each one's first pixel, the width of its windows, and its routine."""
        found = window_stretches(self.op.window, self.x.shape, self.y.shape)
        return [(pixels[0], len(columns), self.routine(columns, len(pixels))) for pixels, columns in found]

    def cycles(self) -> float:
        taken = [len(rows) for rows in window_reads(self.op.window, self.x.shape, self.y.shape)]
        calls = sum(routine.call_cycles(self.target, rows) for rows in taken for *_, routine in self.stretches)
        return calls + ROW_CYCLES * (len(taken) + sum(taken) / 3)

    def emit(self, context: EmitContext) -> str:
        window, height, calls = self.op.window, self.x.shape[1], []
        for first, width, routine in self.stretches:
            function = context.routine(self.op.name, PARAMETERS, routine.text)
            output, divisor = plus("output", first * self.channels), self.divisor(context, width)
            calls.append(f"{function}({output}, rows, rows + count, {divisor});")
        return (
            f"const int top = {top_row(self.node, window)};\n"
            "const void **rows = scratch;\nint count = 0;\n"
            f"for (int y = top > 0 ? top : 0; y < top + {window.kernel[0]} && y < {height}; y++) {{\n"
            f"    rows[count++] = {image_row(self.node, context, 'y')};\n}}\n"
        ) + "\n".join(calls)
