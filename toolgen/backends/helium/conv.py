"""Convolutions of every kind, and linear layers, on the one GEMM routine."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from toolgen.backends.common import refit
from toolgen.backends.common.affine_add import AffineAdd
from toolgen.backends.common.convolution import Convolution, InPlace, Line
from toolgen.backends.common.line_buffer import Buffered
from toolgen.backends.common.shapes import ConvLayer, has_symmetric_weights, repeated
from toolgen.backends.common.tiling import Tiling
from toolgen.backends.helium import gemm, gemm_tiling
from toolgen.backends.helium.addition import Residual
from toolgen.backends.helium.gemm_routine import LONGEST_UNROLLED_WINDOW
from toolgen.backends.helium.lines import WORD_BYTES, Sheared
from toolgen.backends.helium.scaling import Factors, Scaling
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.ir import Array, Node, Rounding, ops
from toolgen.ir.fixed_point import INT32_MAX
from toolgen.ir.tensor import INT8
from toolgen.target import Target

# Larger filters are taken a panel at a time, so that those in slow memory are reused from the cache.
PANEL_BYTES = 16 * 1024
LARGEST_STRIDED_BUFFER = 16 * 1024


@lru_cache(maxsize=4)
def rescaling(node: Node) -> tuple[Factors, Scaling, bool] | None:
    """With whether the sums need 64 bits. Each candidate for a node asks."""
    op, largest = node.op, node.sums.largest
    assert isinstance(op, ops.Conv | ops.Linear)
    is_long = op.requant.rounding is Rounding.SINGLE and bool(largest.max() > INT32_MAX)
    factors = Factors.of_long_sums(op.requant, largest) if is_long else Factors.of(op.requant)
    return (factors, Scaling.of(op.requant, factors, largest), is_long) if factors else None


@lru_cache(maxsize=256)
def shortest_rescaling(node: Node) -> tuple[Factors, Scaling, bool]:
    """For a node that has a `rescaling`, and whose results go straight to memory."""
    op, found = node.op, rescaling(node)
    assert found and isinstance(op, ops.Conv | ops.Linear)
    is_long = found[1].shifts_right or not found[1].output.fits_16_bits
    is_worth_it = is_long and node.output.size >= refit.FEWEST_PIXELS * node.output.shape[-1]
    fit = Scaling.refitted(op.requant, node.sums) if is_worth_it else None
    return (*fit, False) if fit else found


class OnGemm(Convolution):
    largest_tile = gemm_tiling.LARGEST_TILE
    over_read = VECTOR_BYTES

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return has_symmetric_weights(node) and rescaling(node) is not None and super().accepts(node, target)

    @property
    @abstractmethod
    def byte_strides(self) -> tuple[int, int, int]:
        """From one tap to the one below, to the one beside it, and from one pixel's window to the next."""

    @cached_property
    def rescaling(self) -> tuple[Factors, Scaling, bool]:
        found = rescaling(self.node) if self.residual else shortest_rescaling(self.node)
        assert found
        return found

    @property
    def can_share(self) -> bool:  # type: ignore[override]
        return not self.rescaling[2]  # long sums leave no register

    def takes(self, residual: AffineAdd) -> bool:
        return self.can_share and not self.schedule.shared

    def unstaged(self) -> list[Self]:
        weights, is_reused = self.op.weights, self.y.size > self.largest_tile * self.channels
        if self.schedule.panel or self.layer.groups > 1 or not is_reused or weights.size <= 2 * PANEL_BYTES:
            return super().unstaged()
        panel = min(max(PANEL_BYTES // weights[0].size // 8 * 8, 8), self.channels)
        return self.variant(replace(self.schedule, panel=panel)).unstaged()

    @property
    def element_bytes(self) -> int:
        """From one element of a window to the next."""
        return self.x.dtype.itemsize

    @cached_property
    def places(self) -> Array:
        """Where each weight of a filter lies in a window, in elements, by columns."""
        (_, height, width, depth), (down, across, _) = self.layer.op.weights.shape, self.byte_strides
        taps = (np.arange(width)[:, None] * across + np.arange(height) * down) // self.element_bytes
        return np.ravel(taps[..., None] + np.arange(depth))

    @property
    def chunk_elements(self) -> int:
        return gemm.chunk_elements(self.x.dtype.itemsize, self.rescaling[2])

    @cached_property
    def _covering(self) -> list[int]:
        """The starts of the fewest chunks that cover a window."""
        starts, lanes = [0], self.chunk_elements
        while (beyond := np.searchsorted(self.places, starts[-1] + lanes)) < self.places.size:
            starts.append(int(self.places[beyond]))
        return starts

    @property
    def has_odd_tap(self) -> bool:
        """Whether a depthwise window's last tap would be alone in a chunk, as the 9th is at 16 bits."""
        is_depthwise = self.spans_groups and self.channels == self.layer.groups and not self.rescaling[2]
        return is_depthwise and self._covering[-1] == self.places[-1] > 0

    @property
    def starts(self) -> list[int]:
        return self._covering[: -1 if self.has_odd_tap else None]

    @cached_property
    def shape(self) -> gemm.Gemm:
        (_, scaling, long_sums), size, residual = self.rescaling, self.x.dtype.itemsize, None
        if self.residual:
            scaling, residual = Residual.after(scaling, self.residual)
        elif self.y.size == self.channels and not long_sums:  # one pixel waits for its loads, so it is spared some
            is_uniform = self.op.requant.uniform
            scaling = replace(
                scaling, has_idle_multiplier=True, is_uniform=is_uniform, addend=scaling.addend * (not is_uniform)
            )
        elif len(self.starts) <= gemm_tiling.LONGEST_PIPELINED_WINDOW and scaling.shifts_right:
            scaling = replace(scaling, has_idle_multiplier=True)
        groups = (self.channels // self.layer.groups, self.window_strides[1]) if self.spans_groups else (0, 0)
        is_half = self.places[-1] - self.starts[-1] < gemm.HALF_CHUNK < self.chunk_elements and not self.spans_groups
        return gemm.Gemm(
            tuple(start * size for start in self.starts), self.panel_channels, 0, self.byte_strides[2],
            self.channels * self.y.dtype.itemsize, scaling, size, long_sums, *groups, residual, self.schedule.shared,
            ends_in_half=bool(is_half), odd_tap=int(self.places[-1]) * size * self.has_odd_tap,
        )  # fmt: skip

    def tiling(self, channels: int, line: Line) -> Tiling:
        pixels = min(self.schedule.segment or line.width, line.width)
        runs = line.rows * (line.width // pixels) * (self.channels // channels)
        return gemm_tiling.choose(replace(self.shape, channels=channels, pixels=pixels), runs, self.tile_target)

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        weights, starts = self.layer.op.weights[channels], np.array(self._covering)
        chunk_of = np.searchsorted(starts, self.places, side="right") - 1
        filters = np.zeros((len(weights), len(starts), self.shape.chunk_weights), INT8)
        filters[:, chunk_of, self.places - starts[chunk_of]] = weights.swapaxes(1, 2).reshape(len(weights), -1)
        parameters = [each[channels] for each in self._parameters]
        if self.has_odd_tap:
            filters, parameters = filters[:, :-1], [filters[:, -1, 0].astype("<i4"), *parameters]
        tile = gemm.Tile(tiling.pixels, tiling.channels)
        return gemm.pack(replace(self.shape, channels=len(weights)), tile, filters, parameters)

    @cached_property
    def _parameters(self) -> list[Array]:
        return gemm.channel_parameters(self.shape, self.op.folded_bias, self.rescaling[0])


class Direct(OnGemm, InPlace):
    @property
    def tile_pixels(self) -> int:
        return self.panels(self.lines[0])[0].tiling.pixels

    @property
    def byte_strides(self) -> tuple[int, int, int]:
        pixel = self.layer.input[3] * self.x.dtype.itemsize
        return 0, self.window.dilation[1] * pixel, self.window.stride[1] * pixel


class Windowed(OnGemm, Buffered):
    """Any other convolution, depthwise and grouped ones included, reads through a line buffer."""

    keeps_skipped_rows = True
    refill_reluctance = 12  # each length of segment also needs routines of its own
    largest_tile = gemm_tiling.LARGEST_DEPTHWISE_TILE

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return not InPlace.accepts(node, target) and super().accepts(node, target)

    @property
    def spans_groups(self) -> bool:  # type: ignore[override]
        return self.layer.groups > 1 and self.channels // self.layer.groups in (1, 2, 4)

    @property
    def planes(self) -> tuple[int, int, int, int]:
        """How many there are, the elements of a pixel in each, an element's bytes, and the element that pads."""
        return self.layer.groups, self.layer.op.weights.shape[3], self.x.dtype.itemsize, self.op.input_zero_point

    @cached_property
    def layout(self) -> Sheared:
        edges = self.segment(self.row_line, 0, self.row_line.width).columns if self.holds_whole_rows else None
        return Sheared.of(*self.planes, self.height, self.columns, self.pixel_bytes, edges, self.column_gap)

    @property
    def column_gap(self) -> int:
        """A spare byte after each column lets pixels of three bytes be copied as words, if it adds no chunk."""
        (height, width), (groups, depth, size, _) = self.window.kernel, self.planes
        spare = -height * width * depth % self.chunk_elements
        return int(
            (groups, depth, size) == (1, 3, 1) and height > 1 and self.window.dilation == (1, 1) and width - 1 <= spare
        )

    @property
    def byte_strides(self) -> tuple[int, int, int]:
        down, across = self.window.dilation
        return down // self.row_step * self.layout.drift, across * self.layout.column, self.window_strides[0]

    @property
    def fitting_pixels(self) -> int:
        """How many neighbours' windows lie within the first one's chunks."""
        lanes = self.chunk_elements
        if self.starts != list(range(0, len(self.starts) * lanes, lanes)) or len(self.starts) > LONGEST_UNROLLED_WINDOW:
            return 1
        spare = max(self.starts[-1] + lanes - 1 - int(self.places[-1]), 0)
        return 1 + spare * self.element_bytes // self.byte_strides[2]

    @cached_property
    def shape(self) -> gemm.Gemm:
        shape = super().shape
        shares = shape.group_channels == 1 and not shape.long_sums and self.capacity > 3  # or it saves no load
        return replace(shape, neighbours=min(self.fitting_pixels, 2)) if shares else shape


class Interleaved(Windowed):
    """A small depthwise window over int8. A plane holds four channels, so the buffer is filled a word at a time."""

    largest_tile = 3  # the windows take four vectors, and the filters pass through one
    element_bytes = WORD_BYTES

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        if not super().accepts(node, target) or node.inputs[0].dtype != INT8:
            return False
        layer = ConvLayer.of(node)
        is_depthwise = layer.groups == layer.input[3] == layer.output[3] > 1
        has_short_sums = bool((found := rescaling(node)) and not found[2])
        return is_depthwise and has_short_sums and math.prod(layer.op.window.span) <= VECTOR_BYTES

    def takes(self, residual: AffineAdd) -> bool:
        return False

    def unstaged(self) -> list[Self]:
        """With a stride, LaneWiseDepthwise needs no buffer. Where one would be large, segments keep it to a row."""
        if self.window.stride[0] == 1 or self.buffer_bytes <= LARGEST_STRIDED_BUFFER:
            return super().unstaged()
        return [
            self.variant(replace(self.schedule, segment=max(self.capacity // (self.height + 1), self.largest_tile)))
        ]

    @property
    def planes(self) -> tuple[int, int, int, int]:
        return -(-self.channels // WORD_BYTES), 1, WORD_BYTES, repeated(self.op.input_zero_point, 1)

    @property
    def buffer_bytes(self) -> int:
        """With room for what the last load takes beyond its windows."""
        window = (int(self.places[-1]) + 1) * WORD_BYTES
        return super().buffer_bytes + max(WORD_BYTES * VECTOR_BYTES - window - self.over_read, 0)

    @cached_property
    def shape(self) -> gemm.Gemm:
        neighbours = min(self.fitting_pixels, self.largest_tile, self.capacity)
        return replace(super().shape, group_channels=gemm.LANES, neighbours=neighbours, is_interleaved=True)
