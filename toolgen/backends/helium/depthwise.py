"""Depthwise convolution with a channel in each lane, reading the input rows where they lie.

conv.py's way needs fewer instructions for each tap, but must first transpose every input element into its line buffer.
So this one wins with a long stride, with few output pixels, and where the buffer would cost too much RAM.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, groupby

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.c_text import minus
from toolgen.backends.common.shapes import ConvLayer, image_row, top_row, window_reads
from toolgen.backends.helium.conv import rescaling, shortest_rescaling
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.scaling import Scaling, narrow_to, splat
from toolgen.backends.helium.vectors import VECTOR_BYTES, fill_call, load_as
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Array, Node, Window, ops
from toolgen.ir.fixed_point import HIGHEST, wide
from toolgen.ir.footprint import Footprint, RowAccess, row_bytes, row_count
from toolgen.ir.tensor import INT8
from toolgen.target import Target

PARAMETERS = "const void *const rows[], void *output, const int8_t *filters"
ROW_LIST, OUTPUT, FILTERS = Pointer("r0"), Pointer("r1"), Pointer("r2")
ROWS = tuple(Pointer(f"r{number}") for number in range(3, 8))  # a widening load takes no higher register
LANES = 8
MOST_UNROLLED_TAPS = 400  # over the pixels that have code of their own
ROW_CYCLES = 8  # of the C that finds an input row


@dataclass(frozen=True)
class Shape:
    window: Window
    width: int
    output_width: int
    channels: int
    input_size: int
    zero_point: int
    scaling: Scaling
    terms: tuple[range, ...]  # runs of taps whose sum cannot leave 16 bits


class LaneWiseDepthwise(HeliumKernel[ops.Conv]):
    serves = ops.Conv
    kind = "lanewise_depthwise"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        op, channels = node.op, node.output.shape[3]
        assert isinstance(op, ops.Conv)
        if op.weights.shape[3] != 1 or node.inputs[0].shape[3] != channels or op.window.kernel[0] > len(ROWS):
            return False
        runs = _pixel_runs(op.window, node.inputs[0].shape[2], node.output.shape[2])
        found = rescaling(node)
        return len(runs) * op.weights[0].size <= MOST_UNROLLED_TAPS and found is not None and not found[2]

    def cycles(self) -> float:
        row = _routine(self.shape).call_cycles(self.target) + ROW_CYCLES * self.op.window.kernel[0]
        stalls = self.target.weights.data_stalls(self.op.weights.size, self.y.size / self.y.shape[3])
        return row_count(self.y) * row + stalls + self.pads_rows * row_bytes(self.x) / 8

    @property
    def pads_rows(self) -> bool:
        return ConvLayer.of(self.node).pads_rows

    @cached_property
    def shape(self) -> Shape:
        op, (*_, width, channels), found = self.op, self.x.shape, shortest_rescaling(self.node)
        terms = _terms(op.weights.reshape(channels, -1)) if self.x.dtype == INT8 else ()
        size = self.x.dtype.itemsize
        return Shape(op.window, width, self.y.shape[2], channels, size, op.input_zero_point, found[1], terms)

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape))
        return Footprint(row_bytes(self.x) * self.pads_rows, VECTOR_BYTES, rows, whole=False)

    def emit(self, context: EmitContext) -> str:
        op, factors = self.op, shortest_rescaling(self.node)[0]
        bias, operands = op.folded_bias + wide(factors.offsets), self.shape.scaling.operands(factors)
        function = context.routine("depthwise", PARAMETERS, _routine(self.shape).text)
        filters = context.constant("filters", _pack(op.weights.reshape(len(op.weights), -1), bias, operands))
        return f"{self.padding_row(context)}{self.row_list(context)}{function}(rows, output, {filters});"

    def padding_row(self, context: EmitContext) -> str:
        """The scratch stands in for the rows above and below the input."""
        if not self.pads_rows:
            return ""
        fill = fill_call(context, "scratch", self.op.input_zero_point, self.x.dtype.itemsize, row_bytes(self.x))
        return f"if (row == 0) {{\n    {fill}\n}}\n"

    def row_list(self, context: EmitContext) -> str:
        window, height = self.op.window, self.x.shape[1]
        top = f"(unsigned){top_row(self.node, window)}"
        lines = [f"MAYBE_UNUSED const unsigned top = {top};", f"const void *const rows[{window.kernel[0]}] = {{"]
        for tap in range(window.kernel[0]):
            y = minus("top", -tap * window.dilation[0])
            pointer = image_row(self.node, context, y)
            lines.append(f"    {y} < {height} ? {pointer} : scratch," if self.pads_rows else f"    {pointer},")
        return "\n".join([*lines, "};\n"])


def _terms(weights: Array) -> tuple[range, ...]:
    largest, starts = 128 * np.abs(wide(weights)), [0]
    for tap in range(1, weights.shape[1]):
        if largest[:, starts[-1] : tap + 1].sum(axis=1).max() > HIGHEST:
            starts.append(tap)
    return tuple(map(range, starts, [*starts[1:], weights.shape[1]]))


def _pack(weights: Array, bias: Array, operands: list[Array]) -> Array:
    """For each eight channels: the even ones' biases, the odd ones', the taps, then each half's factors."""
    channels = len(weights)

    def halves(values: Array) -> Array:
        padded = np.pad(np.broadcast_to(values, channels), (0, -channels % LANES)).astype("<i4")
        return np.ascontiguousarray(padded.reshape(-1, LANES // 2, 2).swapaxes(1, 2)).view(INT8)

    taps = np.pad(weights, ((0, -channels % LANES), (0, 0))).reshape(-1, LANES, weights.shape[1]).swapaxes(1, 2)
    parts = halves(bias), taps, np.concatenate([halves(values) for values in operands], axis=2)
    return np.hstack([part.reshape(len(taps), -1) for part in parts])


def _pixel_runs(window: Window, width: int, output_width: int) -> list[range]:
    """Neighbouring output pixels that have the same taps on the padding, and so share a loop."""

    def taps_inside(pixel: int) -> list[bool]:
        return [0 <= _column(window, pixel, tap) < width for tap in range(window.kernel[1])]

    runs = (list(pixels) for _, pixels in groupby(range(output_width), taps_inside))
    return [range(pixels[0], pixels[-1] + 1) for pixels in runs]


def _column(window: Window, pixel: int, tap: int) -> int:
    return pixel * window.stride[1] + tap * window.dilation[1] - window.before[1]


@cache
def _routine(shape: Shape) -> Routine:
    return Routine(_Template(shape).code)


class _Template:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.code, window = shape, Code(), shape.window
        code, rows, output_size = self.code, ROWS[: window.kernel[0]], shape.scaling.output.bits // 8
        for index, row in enumerate(rows):
            code.load("ldr", ROW_LIST + 4 * index, into=row.register)
        # Of one channel: its taps, its bias and its factors.
        self.filter_bytes = window.kernel[0] * window.kernel[1] + 4 * (1 + shape.scaling.operand_count)
        pixel_steps = dict.fromkeys(rows, window.stride[1] * shape.channels * shape.input_size)
        channel_steps = dict.fromkeys(rows, shape.input_size) | {OUTPUT: output_size, FILTERS: self.filter_bytes}
        for pixels in _pixel_runs(window, shape.width, shape.output_width):
            self.pixel = pixels[0]
            with code.loop(len(pixels), pixel_steps | {OUTPUT: shape.channels * output_size}):
                is_hot = len(pixels) > 1 and shape.channels <= 2 * LANES  # unrolled, so that this loop is the free one
                code.sweep(shape.channels, LANES, channel_steps, self.eight_channels, unroll=2 if is_hot else 1)

    def eight_channels(self, first: int, partial: bool) -> None:
        shape, code, filters = self.shape, self.code, FILTERS + first * self.filter_bytes
        even, odd = (code.load("vldrw.32", filters + half * VECTOR_BYTES) for half in range(2))
        weights, taps = filters + 2 * VECTOR_BYTES, shape.window.kernel[0] * shape.window.kernel[1]

        def operands(tap: int) -> str:
            return f"{self.input(tap, first)}, {code.load('vldrb.s16', weights + tap * LANES)}"

        for term in shape.terms:
            total = code.new("vmul.i16", operands(term[0]))
            for tap in term[1:]:
                code(f"vadd.i16 {total}, {total}, {code.new('vmul.i16', operands(tap))}")
            code(f"vqdmlah.s32 {odd}, {total}, {code.number(1 << 15)}")  # adds the upper half of each word
            code(f"vmovlb.s16 {total}, {total}")
            code(f"vadd.i32 {even}, {even}, {total}")
        for tap in range(0 if shape.terms else taps):
            pair = operands(tap)
            for sums, mnemonic in ((even, "vmullb.s16"), (odd, "vmullt.s16")):
                code(f"vadd.i32 {sums}, {sums}, {code.new(mnemonic, pair)}")

        offsets = count(taps * LANES, VECTOR_BYTES)
        for sums in (even, odd):
            offset = shape.scaling.apply(code, [sums], lambda: code.load("vldrw.32", weights + next(offsets)))
        target = OUTPUT + (self.pixel * shape.channels + first) * (shape.scaling.output.bits // 8)
        code.store(narrow_to(code, even, odd, shape.scaling.output, offset), even, target, predicated=partial)

    def input(self, tap: int, channel: int) -> str:
        shape, (row, across) = self.shape, divmod(tap, self.shape.window.kernel[1])
        if not 0 <= (column := _column(shape.window, self.pixel, across)) < shape.width:
            return splat(self.code, shape.zero_point, 16)
        source = ROWS[row] + (column * shape.channels + channel) * shape.input_size
        return self.code.load(load_as(shape.input_size, 16), source)
