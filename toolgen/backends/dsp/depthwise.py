"""Depthwise convolution through a line buffer. depthwise_routines.py has its layout and its products."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from toolgen.asm import OutOfRegisters
from toolgen.backends.common.convolution import Encoding, Line
from toolgen.backends.common.line_buffer import Buffered
from toolgen.backends.common.shapes import ConvLayer, round_up
from toolgen.backends.common.tiling import Call, Tiling, best_tiling
from toolgen.backends.dsp.conv import DspConvolution
from toolgen.backends.dsp.depthwise_routines import Planes, Shape, Taps, routine
from toolgen.backends.dsp.filters import Arithmetic, filters_of, to_words
from toolgen.backends.dsp.kernel import WORD
from toolgen.backends.dsp.staging import CompactFilter
from toolgen.backends.dsp.whole_window import WholeWindow
from toolgen.ir import Array, Node, ops
from toolgen.ir.tensor import INT8
from toolgen.target import Cost, Target

TILE, LARGEST_TILE = 6, 7  # pixels; an odd tile would leave the next one unaligned, so it must be the last
WIDEST_KERNEL = 64  # a row of taps is straight code
SHORTEST_PERIOD = 16
MOST_EXPANDED_TAPS = 49
FEWEST_PIXELS_TO_WIDEN = 16
PAIR_BYTES = 80  # of the code that fills two columns


class Depthwise(DspConvolution, Buffered):
    kind = "depthwise"
    largest_tile = LARGEST_TILE
    spans_groups, can_share = True, False

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        _, _, width, depth = ConvLayer.of(node).op.weights.shape
        if not isinstance(node.op, ops.Conv) or depth > 1 or width > WIDEST_KERNEL or WholeWindow.accepts(node, target):
            return False
        plain = filters_of(node, target).plain
        return plain is not None and not plain.requantiser.is_wide

    def encodings(self) -> list[Encoding]:
        return [Encoding.INT8, *[Encoding.INT16] * (self.y.size > FEWEST_PIXELS_TO_WIDEN * self.channels)]

    @cached_property
    def arithmetic(self) -> Arithmetic:
        """A byte is as cheaply put in a halfword's upper half, and that spares a shift of each sum."""
        offers = (self.filters.arithmetic(self.schedule.encoding, bits) for bits in (8, 0)[self.x.dtype != INT8 :])
        return min(filter(None, offers), key=lambda each: each.scaling.requantiser.length)

    @property
    def over_read(self) -> int:
        return -self.x.shape[3] * self.x.dtype.itemsize % WORD

    @cached_property
    def layout(self) -> Planes:
        line, channels, size = round_up(2 * self.columns, WORD), self.x.shape[3], self.x.dtype.itemsize
        unroll = min((1, 2, 4), key=lambda n: self.target.objective(Cost(0.75 * self.x.size / n, PAIR_BYTES * n)))
        strides = line, 2, self.height * line, channels * self.height * line
        return Planes(
            *strides, channels, size, self.pixel_bytes, self.filters.zero_point, self.arithmetic.input_bits, unroll
        )

    @property
    def longest_period(self) -> int:
        """Each row drifts by a line, which is much beside the planes of a few channels."""
        return max(2 * self.x.shape[3] // self.window.stride[0], SHORTEST_PERIOD)

    @cached_property
    def shape(self) -> Shape:
        both_parities, channels = self.column_stride % 2 == 1 and self.capacity > 1, self.x.shape[3]
        taps = Taps(self.window.kernel[1], self.column_stride, self.window.dilation[1], both_parities)
        requantiser, is_wide = self.arithmetic.scaling.requantiser, self.schedule.encoding is Encoding.INT16
        strides = self.layout.drift, self.layout.plane, self.channels * requantiser.size
        return Shape(taps, self.height, channels, self.channels // channels, *strides, requantiser, is_wide)

    def tiling(self, channels: int, line: Line) -> Tiling:
        return _tiling(self.shape, line, self.tile_target)

    def _spread(self, weights: Array, absent: int) -> Array:
        """A row for each channel, with the pairs of taps that its words hold."""
        padded = np.pad(weights, ((0, 0), (0, 0), (0, 4)), constant_values=absent)
        taps = [[first, first + 1, second, second + 1] for first, second in self.shape.taps.words]
        return padded[:, :, taps].reshape(len(weights), -1)

    @cached_property
    def expansion(self) -> CompactFilter:
        taps = self._spread(np.arange(self.op.weights[0].size).reshape(1, *self.window.kernel), -1)
        order = taps[0] if self.shape.is_wide else to_words(taps).view(INT8)[0]
        gains, parameters = set(self._gains.tolist()), len(self.shape.requantiser.varying)
        return CompactFilter(
            tuple(order.tolist()), 1 + self.shape.is_wide, parameters, None if len(gains) > 1 else min(gains)
        )

    @property
    def _gains(self) -> Array:
        return self.arithmetic.scale_bits - self.arithmetic.input_bits

    def staged(self) -> Iterator[Self]:
        yield from super().staged()
        if self.op.weights[0].size <= MOST_EXPANDED_TAPS:
            yield self.variant(replace(self.schedule, staged=True, compact=True))

    def stage(self, size: int) -> Call:
        return self.expansion.call(self.channels) if self.schedule.compact else super().stage(size)

    def stored_bytes(self, tiling: Tiling) -> int:
        return self.pack(slice(None), tiling)[0].size if self.schedule.compact else tiling.filter_bytes

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        weights, parameters = self.filters.weights[..., 0], self.arithmetic.scaling.parameters
        bias, words = self.filters.packed(self.arithmetic, channels, self._spread(weights, 0), False)
        if not self.schedule.compact:
            return [np.column_stack([bias, words, parameters])]
        return [self.expansion.stored(np.column_stack([bias, parameters]), weights.reshape(len(bias), -1), self._gains)]


@cache
def _tiling(shape: Shape, line: Line, target: Target) -> Tiling:
    def fitting(shape: Shape, tile: int, copies: int) -> list[Tiling]:
        size = shape.channels * shape.multiplier * shape.filter_bytes
        tiling = Tiling(tile, copies, size, lambda n: routine(shape, copies if n == tile else 1, n), stretches=True)
        with suppress(OutOfRegisters):
            return [tiling] if tiling.calls(line.width) else []
        return []

    tiles = {line.width if line.width <= LARGEST_TILE else TILE, min(4, line.width), *[2] * (line.width % 4 == 2)}
    best = best_tiling(
        [each for tile in sorted(tiles) for each in fitting(shape, tile, 1)], line.width, line.rows, target
    )
    cost, others = best.cost(line.width, line.rows, target), []
    if target.objective(replace(cost, cycles=0)) > cost.cycles / 10:  # so its size matters more than its loop
        others = [each for tile in sorted(tiles) for each in fitting(replace(shape, loops_over_rows=True), tile, 1)]
    elif shape.multiplier == 1 and shape.channels % 2 == 0:
        others = fitting(shape, best.pixels, 2)
    return best_tiling([best, *others], line.width, line.rows, target)
