"""The matrix product behind every convolution and linear layer: its shape, and the packing of its filters.

A pixel's window is a few chunks: 16-byte vectors at fixed offsets from the pixel. An output is the sum of each chunk's
dot product with the matching chunk of a filter. gemm_tiling.py chooses the tile, and gemm_routine.py renders:

    for each tile of pixels
        for each block of 4 or 8 channels        the packed filters are read once, in order
            dot products into scalar registers, four at a time, and from there into the lanes of vectors
            requantise, add any residual, narrow, store

A depthwise window leaves lanes of its chunks unused, and those hold the next pixels' taps. So neighbours can share one
load of the input. Each loads its filter from a little earlier, which brings the zeros before it into the first lanes:

    input            a0 b0 c0 a1 b1 c1 a2 b2 c2 a3 b3 c3 a4 b4 c4 a5
    first pixel      w0 w1 w2 w3 w4 w5 w6 w7 w8  0  0  0  0  0  0  0
    second pixel      0  0  0 w0 w1 w2 w3 w4 w5 w6 w7 w8  0  0  0  0
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toolgen.backends.common.shapes import round_up
from toolgen.backends.helium.addition import Residual
from toolgen.backends.helium.scaling import Factors, Scaling
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.ir import Array
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import INT8

LANES = 4  # sums in a vector
ACCUMULATORS = 7  # the even registers
HALF_CHUNK = VECTOR_BYTES // 2
LANE_ORDER = (0, 2, 1, 3)  # one instruction fills lanes 0 and 2, so their filters are neighbours


def chunk_elements(input_size: int, long_sums: bool) -> int:
    """There is no 64-bit sum of 8-bit lanes, so for those the input is widened."""
    return VECTOR_BYTES // (2 if long_sums else input_size)


@dataclass(frozen=True)
class Gemm:
    """Offsets and strides are in bytes."""

    chunks: tuple[int, ...]  # the offset of each from its pixel
    channels: int
    pixels: int
    pixel_stride: int
    output_stride: int
    scaling: Scaling
    input_size: int = 1  # of an element
    long_sums: bool = False  # 64 bits
    group_channels: int = 0  # so many channels read one window, and the next ones `group_stride` further on; 0 for all
    group_stride: int = 0
    residual: Residual | None = None
    has_parameters_apart: bool = False  # from the weights, with a pointer of their own
    neighbours: int = 1  # pixels that share a load of the input
    is_interleaved: bool = False  # each tap is a word of four depthwise channels, which the load separates
    ends_in_half: bool = False  # the last chunk has only 8 bytes, so two filters share its vector of weights
    odd_tap: int = 0  # the offset of a depthwise tap that lies in no chunk, and is gathered from four channels at once

    @property
    def neighbour_step(self) -> int:
        """In weights, from one pixel's window to the next."""
        return self.pixel_stride // (LANES if self.is_interleaved else self.input_size)

    @property
    def margin(self) -> int:
        """The zeros before each vector's first filter. The others have those that end the filter before them."""
        return round_up((self.neighbours - 1) * self.neighbour_step, 4)

    @property
    def chunk_weights(self) -> int:
        return chunk_elements(self.input_size, self.long_sums)

    @property
    def lane_bits(self) -> int:
        return 8 * VECTOR_BYTES // self.chunk_weights

    @property
    def whole_chunks(self) -> int:
        return len(self.chunks) - self.ends_in_half

    def weight_bytes(self, channels: int) -> int:
        return (channels * self.whole_chunks + -(-channels // 2) * self.ends_in_half) * self.chunk_weights

    @property
    def output_size(self) -> int:
        return self.scaling.output.bits // 8

    @property
    def parameter_bytes(self) -> int:
        """Of four channels' biases and factors."""
        return VECTOR_BYTES * (1 + bool(self.odd_tap) + self.long_sums + self.scaling.operand_count - self.header_words)

    @property
    def header_words(self) -> int:
        """A uniform factor is stored once, before all the parameters."""
        return self.scaling.operand_count * self.scaling.is_uniform

    @property
    def filter_bytes(self) -> int:
        """Of all the channels, with their parameters."""
        vectors = -(-self.channels // LANES)
        return self.weight_bytes(self.channels) + vectors * (self.margin + self.parameter_bytes) + 4 * self.header_words

    def window_offset(self, channel: int) -> int:
        return channel // self.group_channels * self.group_stride if self.group_channels else 0


@dataclass(frozen=True)
class Tile:
    pixels: int
    channels: int  # 4, or 8: two vectors whose lanes interleave as they narrow
    resident: int = 0  # input chunks that stay in registers while the filters stream past
    pipelined: bool = False  # a block is requantised while the next one's products start


Block = list[range]  # the channels that are stored together: a range for each vector


def blocks(gemm: Gemm, tile: Tile) -> Iterator[Block]:
    whole, vectors = gemm.channels - gemm.channels % tile.channels, tile.channels // LANES
    for first in range(0, whole, tile.channels):
        yield [range(first + vector, first + tile.channels, vectors) for vector in range(vectors)]
    for first in range(whole, gemm.channels, LANES):
        yield [range(first, min(first + LANES, gemm.channels))]


def passes(gemm: Gemm, tile: Tile, channels: range) -> list[list[int]]:
    """The lanes of a vector that are made together, in each pass over the windows."""
    lanes = [lane for lane in LANE_ORDER if lane < len(channels)]
    if tile.pixels == 1:  # there are accumulators to spare
        return [lanes]
    size = 1 if gemm.group_channels == 1 else 2  # depthwise filters share no input
    return [lanes[start : start + size] for start in range(0, len(lanes), size)]


def channel_parameters(gemm: Gemm, bias: Array, factors: Factors) -> list[Array]:
    """Arrays with a value for each channel, in the order in which the routine loads them."""
    operands = [np.broadcast_to(values, len(bias)).astype("<i4") for values in gemm.scaling.operands(factors)]
    return [(bias + wide(factors.offsets)).astype("<i8" if gemm.long_sums else "<i4"), *operands]


def _in_pairs(halves: Array) -> Array:
    """Two filters' weights alternate. The input is widened, so `vmlav` meets the one and `vmladavx` the other."""
    return np.pad(halves, ((0, len(halves) % 2), (0, 0))).reshape(-1, 2, HALF_CHUNK).swapaxes(1, 2).ravel()


def pack(gemm: Gemm, tile: Tile, filters: Array, parameters: list[Array]) -> list[Array]:
    """For each vector of channels: a margin, each pass's filters [channels, chunks, weights] by chunks, parameters."""
    parts: list[Array] = []
    apart = [] if gemm.has_parameters_apart else parts
    if gemm.header_words:
        parameters, header = parameters[: -gemm.header_words], parameters[-gemm.header_words :]
        apart += [values[:1] for values in header]
    for block in blocks(gemm, tile):
        for channels in block:
            parts.append(np.zeros(gemm.margin, INT8))
            for lanes in passes(gemm, tile, channels):
                own = filters[[channels[lane] for lane in lanes]]
                parts.append(own[:, : gemm.whole_chunks].swapaxes(0, 1).ravel())
                parts += [_in_pairs(own[:, -1, :HALF_CHUNK])] if gemm.ends_in_half else []
            for values in parameters:
                apart.append(vector := np.zeros(LANES, values.dtype))
                vector[: len(channels)] = values[channels]
    arrays = (parts, apart) if gemm.has_parameters_apart else (parts,)
    return [np.concatenate([part.view(INT8) for part in array]) for array in arrays]
