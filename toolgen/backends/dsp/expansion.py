"""A pointwise layer that writes straight into the line buffer of the depthwise layer after it.

That buffer holds each value in the upper byte of a halfword. Its lower bytes and its padding never change, so they are
set once. Each result is then stored only once, and no routine has to fill the lines.
"""

from __future__ import annotations

from collections import Counter
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

from toolgen.asm import Pointer, Routine
from toolgen.backends.common.c_text import indent, plus
from toolgen.backends.common.convolution import STAGING_UNIT, Line, Products, Schedule
from toolgen.backends.common.line_buffer import Columns
from toolgen.backends.common.shapes import ConvLayer, repeated, round_up
from toolgen.backends.common.tiling import Call
from toolgen.backends.dsp import gemm
from toolgen.backends.dsp.conv import Windowed
from toolgen.backends.dsp.depthwise import Depthwise
from toolgen.backends.dsp.kernel import LARGEST_OFFSET, WORD, DspKernel, new_code
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Node
from toolgen.ir.chain import PointwiseDepthwise
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import INT8
from toolgen.target import Cost, Target

LARGEST_PLANE = LARGEST_OFFSET // 5  # so that offsets reach a tile's channels


class _Pointwise(Windowed):
    staged_name = "staged_pointwise"
    output_step = 2
    plane = 0

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return False  # it is only a part

    def variant(self, schedule: Schedule) -> Self:
        (other := super().variant(schedule)).plane = self.plane
        return other

    def variants(self) -> list[Self]:
        plain = [self.variant(Schedule(encoding)) for encoding in self.encodings()]
        return [*plain, *(each for one in plain for each in one.staged() if not each.schedule.panel)]

    @property
    def lines(self) -> list[Line]:
        return [self.row_line]

    @cached_property
    def shape(self) -> gemm.Gemm:
        return replace(super().shape, output_stride=self.output_step, channel_stride=self.plane)


class _Depthwise(Depthwise):
    source: tuple[_Pointwise, Products]

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return False

    @cached_property
    def edges(self) -> Columns:
        return self.segment(self.row_line, 0, self.row_line.width).columns

    @property
    def buffer_bytes(self) -> int:
        return round_up(super().buffer_bytes, STAGING_UNIT)

    def unstaged(self) -> list[Self]:
        return [self] if self.arithmetic.input_bits else []

    def other_calls(self) -> Counter[Call]:
        blank = {Call(self.layout.fill(self.edges, True)): self.window.span[0] - 1} if self.layer.pads_rows else {}
        return Counter(blank | {Call(_set_words(), tiles=self.buffer_bytes // STAGING_UNIT, is_shared=True): 1})

    def bring_in(self, context: EmitContext, columns: Columns, line: str, row: str, offset: str) -> str:
        pointwise, products = self.source
        widen = pointwise.bring_in(context, Columns(0, columns.real, 0), "widened", row, offset)
        return f"{widen}\n{products(columns.real, 'widened', plus(line, 2 * columns.left + 1))}"


class Expansion(DspKernel[PointwiseDepthwise]):
    serves = PointwiseDepthwise
    pointwise: _Pointwise
    depthwise: _Depthwise

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, PointwiseDepthwise)
        first, second = node.op.nodes
        if first.output.dtype != INT8 or not (Windowed.accepts(first, target) and Depthwise.accepts(second, target)):
            return False
        depthwise, window = _Depthwise(second, target), ConvLayer.of(second).op.window
        takes_whole_rows = depthwise.edges.real == first.output.shape[2] and window.dilation[0] == 1
        return takes_whole_rows and window.kernel[0] > 1 and depthwise.layout.plane <= LARGEST_PLANE

    def variants(self) -> list[Self]:
        pointwise, depthwise = _Pointwise(self.op.nodes[0], self.target), _Depthwise(self.op.nodes[1], self.target)
        pointwise.plane, found = depthwise.layout.plane, []
        for first in pointwise.variants():
            for second in depthwise.variants():
                found.append(both := copy(self))
                both.pointwise, both.depthwise = first, second
        return found

    def cycles(self) -> float:
        return self.cost.cycles

    @cached_property
    def cost(self) -> Cost:
        rows, window = self.y.shape[1], self.depthwise.window
        again = (-(-rows // self.depthwise.period) - 1) * max(window.kernel[0] - window.stride[0], 0) / self.x.shape[1]
        total = self.pointwise.cost + self.depthwise.cost + Cost(again * self.pointwise.cost.cycles)
        return replace(total, scratch=self.depthwise.scratch_bytes + self.pointwise.scratch_bytes)

    def footprint(self) -> Footprint:
        footprint = self.depthwise.footprint()
        return replace(footprint, scratch=self.cost.scratch, over_read=self.pointwise.over_read, keeps_scratch=True)

    def emit(self, context: EmitContext) -> str:
        pointwise, depthwise = copy(self.pointwise), copy(self.depthwise)
        pointwise.scratch_start = depthwise.scratch_bytes
        start, products = pointwise.prepare(context)
        depthwise.source = pointwise, products
        function = context.routine("set_words", "void *target, uint32_t word, int count", _set_words().text)
        padding = repeated(depthwise.op.input_zero_point << 8, 2)
        clear = f"{function}(scratch, {padding:#010x}u, {depthwise.buffer_bytes // STAGING_UNIT});"
        widened = f"int8_t *widened = (int8_t *)scratch + {pointwise.scratch_start};\n"
        return f"{widened}{start}if (row == 0) {{\n{indent(clear)}\n}}\n{depthwise.emit(context)}"


@cache
def _set_words() -> Routine:
    code, target = new_code(), Pointer("r0")
    with code.until_equal({target: STAGING_UNIT}, None):
        for at in range(0, STAGING_UNIT, WORD):
            code.store("str", "r1", target + at)
        code("subs r2, r2, #1")
    return Routine(code)
