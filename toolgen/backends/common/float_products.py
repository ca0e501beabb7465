"""Float convolutions and matrix products, as every back end sees them: a row of pixels by a block of channels."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from toolgen.backends.common.c_text import define, loop_nest, plus
from toolgen.backends.common.shapes import own_row, window_fields, window_reads
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import Array, Window, ops
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.ir.ops.convolution import alternates

LINES = Path(__file__).parents[1] / "portable/c/float_lines.h"
LONGEST_CLIPPED_KERNEL = 7
POINTER_BYTES = 8  # at most, since the same C runs on a host


@dataclass(frozen=True)
class Products:
    """Each sum takes `runs` runs of `length` inputs from each of its lines. Strides count floats."""

    lines: int
    runs: int
    length: int
    run_stride: int
    input_stride: int  # within a run
    weight_stride: int  # 0 where each block's weights are packed
    width: int  # pixels in the row
    pixel_stride: int
    output_stride: int
    has_bias: bool  # in front of each block's weights
    alternates: bool  # see toolgen.ir.ops.convolution.alternates
    padding: int = 0  # where lines come without their padding: the floats that are missing in front,
    extent: int = 0  # and the floats that are there

    def is_padding(self, pixel: int, k: int) -> bool:
        return (
            bool(self.extent)
            and not 0 <= pixel * self.pixel_stride + k * self.input_stride - self.padding < self.extent
        )

    def tiles(self, most_pixels: int) -> list[Tiles]:
        """The row in tiles of nearly equal size. Neighbours that are alike, and clear of the padding, are one item."""
        size = -(-self.width // -(-self.width // most_pixels))
        found: list[Tiles] = []
        for first in range(0, self.width, size):
            pixels = min(size, self.width - first)
            at_edge = self.is_padding(first, 0) or self.is_padding(first + pixels - 1, self.length - 1)
            if found and found[-1].pixels == pixels and not (at_edge or found[-1].at_edge):
                found[-1].count += 1
            else:
                found.append(Tiles(first, pixels, at_edge))
        return found


@dataclass
class Tiles:
    first: int  # pixel
    pixels: int
    at_edge: bool
    count: int = 1


@dataclass(frozen=True)
class Blocks:
    """Equal blocks of channels. The three places are C expressions; each moves by its step from block to block."""

    count: int
    channels: int
    output: str
    weights: str
    offset: str  # into each line
    weight_step: int
    offset_step: int
    lines: str = "lines"


class ProductKernel(Kernel[ops.FloatConv | ops.FloatMatMul]):
    lanes = 1  # a block's weights are padded to a multiple of so many channels
    over_read = 0

    @abstractmethod
    def block_channels(self, products: Products, channels: int) -> int:
        """How many of a group's output channels a block has."""

    @abstractmethod
    def row(self, context: EmitContext, products: Products, blocks: Blocks) -> str:
        """Statements that make these channels of a row."""

    def preamble(self, context: EmitContext, products: Products) -> str:
        return ""

    def row_copier(self, context: EmitContext) -> str:
        """The name of a function that is quicker than memcpy for one input row."""
        return "NULL"

    @property
    def spans_groups(self) -> bool:
        """Whether the channels of a block each read their own input channel."""
        return False

    @property
    def is_depthwise(self) -> bool:
        op = self.op
        return isinstance(op, ops.FloatConv) and op.weights.shape[3] == 1 and self.x.shape[3] == self.y.shape[3]

    @property
    def clips(self) -> bool:
        """Whether its code takes zeros for the padding at the sides. With so few MACs, a padded copy costs too much."""
        op = self.op
        return isinstance(op, ops.FloatConv) and self.is_depthwise and op.window.span[1] <= LONGEST_CLIPPED_KERNEL

    def footprint(self) -> Footprint:
        if not isinstance(self.op, ops.FloatConv):
            return Footprint(over_read=self.over_read)
        window = self.op.window
        length, slots = self._line_buffer(window)
        scratch = POINTER_BYTES * window.kernel[0] + 4 * (slots + (1 + slots) * length) + self.over_read
        rows = RowAccess(window_reads(window, self.x.shape, self.y.shape))
        is_pointwise = window == Window((1, 1))
        return Footprint(0 if is_pointwise else scratch, self.over_read, rows, whole=is_pointwise)

    def _line_buffer(self, window: Window) -> tuple[int, int]:
        """The floats in a padded line, and the number of rows that are kept as padded copies."""
        _, height, width, channels = self.x.shape
        sides = 0 if self.clips else window.before[1] + window.after[1]
        return (width + sides) * channels * window.padded, min(window.span[0], height) if sides else 0

    def emit(self, context: EmitContext) -> str:
        return self._conv(context, self.op) if isinstance(self.op, ops.FloatConv) else self._matmul(context)

    def _matmul(self, context: EmitContext) -> str:
        (batch, rows, depth), columns = self.x.shape, self.y.shape[2]
        products = Products(1, 1, depth, 0, 1, columns, rows, depth, columns, False, alternates(self.y.shape[1:]))
        size = self.block_channels(products, columns)

        def matrix(left: str, right: str, output: str) -> str:
            lines = f"(const float *const[]){{{plus('input0', left)}}}"
            blocks = Blocks(0, size, plus("output", output), plus("input1", right), "0", size, 0, lines)
            return self._channels(context, products, columns, blocks)

        matrices = (batch, (rows * depth, depth * columns, rows * columns))
        return self.preamble(context, products) + loop_nest([matrices], 3, matrix)

    def _conv(self, context: EmitContext, op: ops.FloatConv) -> str:
        window, depth, channels, outputs = op.window, op.weights.shape[3], self.x.shape[3], self.y.shape[3]
        by_turns, tap_stride = alternates(self.y.shape) and depth > 1, channels * window.dilation[1]
        runs, length, input_stride = window.kernel[1], depth, 1
        if depth == 1 or (tap_stride == depth and not (by_turns and depth % 2)):  # the taps of a line join up
            runs, length, input_stride = 1, runs * depth, tap_stride if depth == 1 else 1
        products = Products(
            window.kernel[0], runs, length, tap_stride, input_stride, 0,
            self.y.shape[2] if context.by_rows else math.prod(self.y.shape[:3]), channels * window.stride[1], outputs,
            True, by_turns,
        )  # fmt: skip
        if window.padded and self.clips:
            products = replace(products, padding=window.before[1] * channels, extent=self.x.shape[2] * channels)
        groups = 1 if self.spans_groups else channels // depth
        per_group = outputs // groups
        size = self.block_channels(products, per_group)
        rows = np.column_stack([op.bias, op.weights.reshape(outputs, -1)]).reshape(groups, per_group, -1)
        blocks = [self._packed(rows[:, start : start + size]) for start in range(0, per_group, size)]
        weights = context.constant("weights", packed := np.concatenate(blocks, axis=1))

        def group(offset: str, at: str, output: str) -> str:
            first = Blocks(
                0, size, plus("output", output), plus(weights, at), offset, blocks[0].shape[1], size * self.spans_groups
            )
            return self._channels(context, products, per_group, first)

        calls = loop_nest([(groups, (depth, packed.shape[1], per_group))], 3, group)
        return self.preamble(context, products) + self._lines(context, window) + calls

    def _channels(self, context: EmitContext, products: Products, channels: int, first: Blocks) -> str:
        """The full blocks, and then a narrower one."""
        full, rest = divmod(channels, first.channels)
        last = replace(
            first, count=1, channels=rest, output=plus(first.output, full * first.channels),
            weights=plus(first.weights, full * first.weight_step), offset=plus(first.offset, full * first.offset_step),
        )  # fmt: skip
        return "\n".join(
            self.row(context, products, each) for each in (replace(first, count=full), last) if each.channels
        )

    def _packed(self, block: Array) -> Array:
        """From [group][channel][bias and weights] to, for each group, the channels side by side."""
        padded = np.pad(block, [(0, 0), (0, -block.shape[1] % self.lanes), (0, 0)])
        return padded.swapaxes(1, 2).reshape(len(block), -1)

    def _lines(self, context: EmitContext, window: Window) -> str:
        if window == Window((1, 1)):
            return f"const float *const lines[] = {{{own_row(self.node, context)}}};\n"
        context.include(LINES)
        length, slots = self._line_buffer(window)
        fields = window_fields(window, self.x.shape, self.y.shape, context.kept_rows(0))
        arguments = f"&window, {length}, {slots}, input0, scratch, row, {self.row_copier(context) if slots else 'NULL'}"
        return f"{define('struct window', 'window', **fields)}const float *const *lines = lines_f32({arguments});\n"
