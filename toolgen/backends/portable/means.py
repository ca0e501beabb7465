"""A mean that arrives as a linear layer, or a depthwise convolution, whose weights are all equal. They are not stored.

Each block of rows is added to a 32-bit total for each column. C then applies the weight, the bias and the factor.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from toolgen.asm import Routine
from toolgen.backends.common.c_text import indent, loop_nest, requantise
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Node, Rounding, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT64
from toolgen.target import Target

FEWEST_ROWS = 32
MOST_STACK_WORDS = 36
BLOCK_ROWS = 256  # of int8, whose sum fits 16 bits
BLOCK_LENGTH = 1 << 15  # of a single column. Each such block has a total of its own, so that none overflows


class Mean(Kernel[ops.Conv | ops.Linear]):
    serves = ops.Conv | ops.Linear
    kind = "mean"
    # From rows, columns and an element's size, the routine that adds a block to the totals.
    write: ClassVar[Callable[[int, int, int], Routine] | None] = None

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.columns, self.rows = len(self.op.weights), self.op.weights[0].size
        self.totals = self.columns if self.columns > 1 else -(-self.rows // BLOCK_LENGTH)

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        op, x = node.op, node.inputs[0]
        assert isinstance(op, ops.Conv | ops.Linear)
        count, channels = op.weights[0].size, len(op.weights)
        if isinstance(op, ops.Conv) and (op.window.padded or (*op.window.kernel, channels) != x.shape[1:]):
            return False
        takes_each_once = node.output.size * count == x.size and count >= FEWEST_ROWS
        fits = channels == 1 or (Interval.of_type(x.dtype) * count).fit(32)
        return takes_each_once and fits and bool(np.all(op.weights == op.weights.flat[0]))

    @property
    def words(self) -> int:
        """The totals, in whole vectors, and one more vector for the routine's own use."""
        return self.totals + -self.totals % 8 + 4

    def footprint(self) -> Footprint:
        return Footprint(4 * self.words * (self.words > MOST_STACK_WORDS), over_read=16 * bool(type(self).write))

    @cached_property
    def blocks(self) -> list[tuple[int, int, Routine | None]]:
        """How many there are, of how many rows."""
        write, most = type(self).write, BLOCK_ROWS if self.columns > 1 else BLOCK_LENGTH
        sizes = [(count, rows) for count, rows in ((self.rows // most, most), (1, self.rows % most)) if count * rows]
        return [(count, rows, write and write(rows, self.columns, self.x.dtype.itemsize)) for count, rows in sizes]

    def cycles(self) -> float:
        each = (n * (it.call_cycles(self.target) if it else 6 * rows * self.columns) for n, rows, it in self.blocks)
        return self.y.size // self.columns * (sum(each) + 20 + 40 * self.columns)

    def add_block(self, context: EmitContext, rows: int, routine: Routine | None) -> str:
        to = "totals" if self.columns > 1 else "totals + block++"
        if routine:
            call = f"{context.routine('add_columns', 'int32_t *totals, const void *rows', routine.text)}({to}, x);"
        else:
            loop = f"for (int at = n; at < {rows * self.columns}; at += {self.columns}) {{\n    sum += x[at];\n}}"
            body = f"int32_t sum = 0;\n{loop}\ntotals[{'n' if self.columns > 1 else 'block++'}] += sum;"
            call = f"for (int n = 0; n < {self.columns}; n++) {{\n{indent(body)}\n}}"
        return f"{call}\nx += {rows * self.columns};"

    def finish(self, context: EmitContext) -> str:
        requant, weight, bias = self.op.requant, int(self.op.centred_weights.flat[0]), self.op.bias.astype(INT64)
        bias = bias - weight * self.rows * self.op.input_zero_point
        context.include(C / "fixed_point.h")

        def each(label: str, values: np.ndarray) -> str:
            return f"{context.constant(label, values)}[n]" if np.ptp(values) else str(values[0])

        total = f"total * {weight} + {each('bias', bias)}"
        total = f"(int32_t)({total})" if requant.rounding is Rounding.DOUBLE else total
        result = requantise(total, requant, (each("multipliers", requant.multipliers), each("shifts", requant.shifts)))
        if self.columns > 1:
            body = f"const int64_t total = totals[n];\n*output++ = {result};"
            return f"for (int n = 0; n < {self.columns}; n++) {{\n{indent(body)}\n}}"
        blocks = " + ".join(f"totals[{block}]" for block in range(self.totals))
        return f"const int64_t total = (int64_t){blocks};\n*output++ = {result};"

    def emit(self, context: EmitContext) -> str:
        blocks = (
            loop_nest([(count, ())], 0, partial(self.add_block, context, rows, it)) for count, rows, it in self.blocks
        )
        start = "int block = 0;\n" * (self.columns == 1) + f"memset(totals, 0, {4 * self.totals});"
        body = "\n".join([start, *blocks, self.finish(context)])
        totals = "*totals = scratch" if self.footprint().scratch else f"totals[{self.words}]"
        names = f"int32_t {totals};\nconst {self.x.dtype}_t *x = input0;\n"
        return names + loop_nest([(self.y.size // self.columns, ())], 0, lambda: body)
