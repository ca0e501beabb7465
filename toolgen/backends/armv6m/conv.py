"""Convolutions and linear layers: which routine, on which layout of the input, and the filters packed for it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from toolgen.backends.armv6m import depthwise
from toolgen.backends.armv6m.gemm import TILE, Bytes, Gemm, Pairs, Windows
from toolgen.backends.armv6m.lines import Sheared
from toolgen.backends.armv6m.rescaling import WORD, Parameters
from toolgen.backends.common.c_text import plus
from toolgen.backends.common.convolution import Convolution, Encoding, InPlace, Line
from toolgen.backends.common.line_buffer import Buffered
from toolgen.backends.common.shapes import ConvLayer, has_symmetric_weights, round_up
from toolgen.backends.common.tiling import Tiling, best_tiling
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Array, Node
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import INT8, INT32, UINT8
from toolgen.target import Target

UNROLLS = (1, 2, 4)
MOST_WIDE_WEIGHTS = 4096  # in a layer. Flash is what these chips have least of
FEWEST_PIXELS_TO_WIDEN = 3


@lru_cache(maxsize=16)
def parameters_of(node: Node) -> Parameters | None:
    """Each candidate for a node asks."""
    op = ConvLayer.of(node).op
    return Parameters.of(op.requant, node.sums) if has_symmetric_weights(node) else None


@dataclass(frozen=True)
class Run(Tiling):
    """Its routine makes a whole run of pixels."""

    counts_tiles: bool = False
    reads_filters_once: bool = False
    widened_at: int | None = None  # in the scratch, if the routine widens filters there

    def cycles(self, pixels: int, target: Target) -> float:
        stalls = target.weights.data_stalls(self.filter_bytes, 1 if self.reads_filters_once else pixels)
        return stalls + self.render(pixels).call_cycles(target)

    def emit(
        self, context: EmitContext, stem: str, pixels: int, windows: str, output: str, filters: str,
        strides: tuple[int, int] = (0, 0), extra: tuple[str, str] | None = None,
    ) -> str:  # fmt: skip
        if self.widened_at is not None:
            extra = "void *widened", plus("(int8_t *)scratch", self.widened_at)
        return super().emit(context, stem, pixels, windows, output, filters, strides, extra)


class Armv6mConvolution(Convolution):
    largest_tile = 1

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return parameters_of(node) is not None and super().accepts(node, target)

    @cached_property
    def parameters(self) -> Parameters:
        parameters = parameters_of(self.node)
        assert parameters
        return parameters

    def best(self, tilings: Iterable[Tiling], channels: int, line: Line) -> Tiling:
        pixels = min(self.schedule.segment or line.width, line.width)
        return best_tiling(tilings, pixels, line.rows * line.width // pixels * self.channels // channels, self.target)


class OnGemm(Armv6mConvolution):
    @abstractmethod
    def windows(self) -> Windows: ...

    @property
    def can_share(self) -> bool:  # type: ignore[override]
        return self.schedule.encoding is Encoding.INT8

    def spread(self, weights: Array) -> Array:
        """The weights as they lie over a window: [channels, runs, length]."""
        return weights.reshape(len(weights), 1, -1)

    def gemm(self, channels: int) -> Gemm:
        shape = self.windows(), self.parameters.rescaling, channels, self.channels * self.y.dtype.itemsize
        encoding = self.schedule.encoding
        if encoding is Encoding.INT8:
            return Bytes(*shape, has_headers_apart=self.schedule.shared)
        return Pairs(*shape, widens=encoding is Encoding.PAIRED)

    def run_of(self, gemm: Gemm) -> Run:
        return Run(1, TILE, gemm.filter_bytes, gemm.routine)

    def tiling(self, channels: int, line: Line) -> Tiling:
        gemm = self.gemm(channels)
        return self.best((self.run_of(replace(gemm, unroll=unroll)) for unroll in UNROLLS), channels, line)

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        op, gemm = self.layer.op, self.gemm(channels.stop - channels.start)
        factors = self.parameters.multipliers[channels], self.parameters.shifts[channels]
        weights, bias = self.spread(wide(op.weights[channels])), wide(op.folded_bias[channels])
        return gemm.pack(weights, bias, factors, self.schedule.shared)


class Direct(OnGemm, InPlace):
    """Where each window is one run of the input."""

    kind = "direct"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        window = ConvLayer.of(node).op.window
        return window.span == window.kernel and super().accepts(node, target)

    def windows(self) -> Windows:
        size = self.x.dtype.itemsize
        return Windows(size, self.op.weights[0].size, 1, 0, self.window_strides[0] * size, is_offset=False)


class InLines(Armv6mConvolution, Buffered):
    @property
    def in_pairs(self) -> bool:
        return self.schedule.encoding is not Encoding.INT8

    @property
    def runs_in_a_window(self) -> int:
        return self.window.kernel[1] if self.window.dilation[1] > 1 else 1

    @cached_property
    def layout(self) -> Sheared:
        depth, groups, size = self.op.weights.shape[-1], self.layer.groups, self.x.dtype.itemsize
        element, alignment = (2, WORD) if self.in_pairs else (size, size)
        column = self.height * depth * element
        if self.column_stride % 2 or (self.runs_in_a_window > 1 and self.window.dilation[1] % 2):
            column = round_up(column, alignment)  # where each run starts
        plane = round_up(self.columns * column, alignment)
        form = size, element, self.in_pairs and depth % 2 == 0, groups, self.pixel_bytes, self.op.input_zero_point
        return Sheared(depth * element, column, plane, groups * plane, *form)


class Windowed(OnGemm, InLines):
    """Any convolution, grouped ones included."""

    @property
    def kind(self) -> str:
        return ("pointwise" if self.layer.is_pointwise else "conv") + "_pairs" * self.in_pairs

    def encodings(self) -> list[Encoding]:
        """Two products of -128 by -128 would overflow their half of a word."""
        lowest = np.moveaxis(self.layer.op.weights, 1, 2).ravel() == -128
        if self.x.dtype != INT8 or np.any(lowest[1:] & lowest[:-1]):
            return [Encoding.INT8]
        widened = [Encoding.PAIRED] * (self.y.size >= FEWEST_PIXELS_TO_WIDEN * self.channels)
        return [Encoding.INT8, *widened, *[Encoding.INT16] * (self.op.weights.size <= MOST_WIDE_WEIGHTS)]

    @property
    def longest_period(self) -> int:
        keeps_words = self.window.stride[0] * self.layout.drift % WORD == 0
        return self.layer.output[1] if keeps_words or not self.in_pairs else 1

    @property
    def buffer_bytes(self) -> int:
        gemm = self.gemm(min(self.panel_channels, TILE))
        return super().buffer_bytes + (gemm.wide_bytes(gemm.channels) if isinstance(gemm, Pairs) and gemm.widens else 0)

    def run_of(self, gemm: Gemm) -> Run:
        run = super().run_of(gemm)
        is_widened = self.schedule.encoding is Encoding.PAIRED
        return replace(run, reads_filters_once=True, widened_at=super().buffer_bytes) if is_widened else run

    def windows(self) -> Windows:
        layout, runs = self.layout, self.runs_in_a_window
        run_bytes = (self.window.kernel[1] // runs - 1) * layout.column + self.height * layout.drift
        strides = self.window.dilation[1] * layout.column * (runs > 1), self.window_strides[0]
        return Windows(layout.element_size, run_bytes // layout.element_size, runs, *strides, not layout.is_paired)

    def spread(self, weights: Array) -> Array:
        layout, windows = self.layout, self.windows()
        row, column, channel = np.indices(weights.shape[1:])
        across = windows.length if windows.runs > 1 else layout.column // windows.size
        spread = np.zeros((len(weights), windows.runs * windows.length), weights.dtype)
        spread[:, column * across + row * layout.drift // windows.size + channel] = weights
        return spread.reshape(len(weights), windows.runs, -1)


class Depthwise(InLines):
    spans_groups = True
    can_share = False

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return ConvLayer.of(node).op.weights.shape[3] == 1 and super().accepts(node, target)

    @cached_property
    def shape(self) -> depthwise.Depthwise:
        layout, groups = self.layout, self.layer.groups
        return depthwise.Depthwise(
            layout.element_size, self.window.kernel, (layout.drift, self.window.dilation[1] * layout.column),
            *self.window_strides, groups, self.channels // groups, self.parameters.rescaling, tile=1, unrolls=False,
        )  # fmt: skip

    def tiling(self, channels: int, line: Line) -> Tiling:
        tiles = range(1, min(len(depthwise.SUMS), line.width) + 1)
        shapes = (replace(self.shape, tile=tile, unrolls=unrolls) for tile, unrolls in product(tiles, (False, True)))
        size = channels * self.shape.channel_bytes
        return self.best((Run(1, 1, size, each.routine, reads_filters_once=True) for each in shapes), channels, line)

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        op, parameters = self.layer.op, self.parameters
        weights = op.weights.reshape(self.channels, -1)
        bias = wide(op.folded_bias) - (wide(weights).sum(1) << 8 * self.x.dtype.itemsize - 1)
        words = np.stack([bias.astype(INT32), parameters.multipliers], 1)
        rows = np.concatenate([words.view(UINT8), parameters.shifts, weights.astype(UINT8)], 1)
        return [np.pad(rows, ((0, 0), (0, self.shape.channel_bytes - rows.shape[1])))]
