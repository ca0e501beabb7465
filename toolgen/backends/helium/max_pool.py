"""A low max pool in one pass, as the formula that takes the largest of a window's values."""

from __future__ import annotations

from functools import cached_property, reduce

from toolgen.backends.common.c_text import plus
from toolgen.backends.common.elementwise import call
from toolgen.backends.common.emitter import ARGUMENT_REGISTERS, Operand, Sweep
from toolgen.backends.common.shapes import image_row, top_row, window_reads, window_stretches
from toolgen.backends.helium.lanes import translate
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint, RowAccess, row_count
from toolgen.ir.formula import variable
from toolgen.ir.tensor import QUANTISED
from toolgen.target import Target

WIDEST = 4
ROW_CYCLES = 12  # in C


class MaxPool(Kernel[ops.MaxPool]):
    """Each row under the window is an argument. One in the padding is replaced by its neighbour."""

    serves = ops.MaxPool
    kind = "direct_max_pool"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, ops.MaxPool)
        height, width = node.op.window.kernel
        return node.output.dtype in QUANTISED and height < ARGUMENT_REGISTERS and width <= WIDEST

    def footprint(self) -> Footprint:
        return Footprint(
            0, VECTOR_BYTES, RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape)), whole=False
        )

    @cached_property
    def sweeps(self) -> dict[int, Sweep]:
        """By their first pixel."""
        window, dtype, channels, sweeps = self.op.window, self.x.dtype, self.x.shape[3], {}
        for pixels, columns in window_stretches(window, self.x.shape, self.y.shape):
            inputs = tuple(
                Operand(1 + row, dtype, 1, window.stride[1] * channels, column * channels)
                for row in range(window.kernel[0])
                for column in columns
            )
            largest = reduce(lambda a, b: a.with_("int_max", b), (variable(n, dtype) for n in range(len(inputs))))
            rows, length = (1, len(pixels) * channels) if window.stride[1] == 1 else (len(pixels), channels)
            formula = largest.clamp(*self.op.bounds(dtype))
            sweeps[pixels[0]] = Sweep((formula,), (Operand(0, dtype, 1, channels),), inputs, length, rows)
        return sweeps

    def cycles(self) -> float:
        calls = (translate(sweep, self.target).routine.call_cycles(self.target) for sweep in self.sweeps.values())
        return row_count(self.y) * (ROW_CYCLES + sum(calls))

    def emit(self, context: EmitContext) -> str:
        window, (_, height, _, channels) = self.op.window, self.x.shape
        lines = [f"const int top = {top_row(self.node, window)};"] if context.kept_rows(0) > 1 else []
        for tap in range(window.kernel[0]):
            y = plus("top", tap)
            y = f"{y} < 0 ? 0 : {y}" if tap < window.before[0] else y
            y = f"top + {tap} >= {height} ? {height - 1} : {y}" if window.kernel[0] - tap <= window.after[0] else y
            lines.append(f"const void *line{tap} = {image_row(self.node, context, f'({y})')};")
        for first, sweep in self.sweeps.items():
            pointers = [plus("output", first * channels), *(f"line{tap}" for tap in range(window.kernel[0]))]
            lines.append(call(context, "max_pool", translate(sweep, self.target), pointers))
        return "\n".join(lines)
