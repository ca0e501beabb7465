"""The routine behind every convolution and linear layer: dot products of windows with packed filters.

A window is a few 16-byte chunks at fixed offsets from its pixel. The routine walks a row of pixels, a tile of them at a
time, and for each tile streams through the filters, four channels to a vector. Which tile is fastest depends on the
shape, so several are rendered and timed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from toolgen.asm import Code, OutOfRegisters, Pointer, Routine
from toolgen.backends.helium.vectors import VECTOR_BYTES, narrow, to_lanes
from toolgen.ir import Array
from toolgen.ir.tensor import INT8

PARAMETERS = "const int8_t *input, int8_t *output, const int8_t *filters"
LARGEST_TILE = 4  # pixels
LONGEST_UNROLLED_WINDOW = 10  # chunks
FINALISTS = 4
CYCLES_PER_INSTRUCTION_OF_CODE = 0.05  # so that a tile twice as long must be a little faster
LANE_ORDER = (0, 2, 1, 3)  # lanes 0 and 2 are filled together, so their filters are neighbours

OUTPUTS, INPUTS, FILTERS = (Pointer("r1"), Pointer("r3")), (Pointer("r5"), Pointer("r7")), Pointer("r9")


@dataclass(frozen=True)
class Gemm:
    chunks: tuple[int, ...]
    channels: int
    pixels: int
    pixel_stride: int
    output_stride: int
    zero_point: int
    low: int
    high: int
    shifts_left: bool
    shifts_right: bool
    sharing: int = 0  # so many channels read one window, and the next ones `plane` further on; 0 for all
    plane: int = 0

    def window(self, channel: int) -> int:
        return channel // self.sharing * self.plane if self.sharing else 0

    @property
    def parameter_vectors(self) -> int:
        return 2 + self.shifts_left + self.shifts_right


@dataclass(frozen=True)
class Tile:
    pixels: int
    channels: int  # 4, or 8: two vectors whose lanes interleave as they narrow
    resident: int  # input chunks that stay in registers while the filters stream past

    @property
    def name(self) -> str:
        return f"{self.pixels}x{self.channels}"


def _batches(gemm: Gemm, tile: Tile) -> Iterator[list[range]]:
    """The channels of each vector, for each store."""
    whole = gemm.channels - gemm.channels % tile.channels
    for first in range(0, whole, tile.channels):
        yield [range(first + part, first + tile.channels, tile.channels // 4) for part in range(tile.channels // 4)]
    for first in range(whole, gemm.channels, 4):
        yield [range(first, min(first + 4, gemm.channels))]


def _lanes(channels: range) -> list[int]:
    return [lane for lane in LANE_ORDER if lane < len(channels)]


def pack(gemm: Gemm, filters: Array, bias: Array, multipliers: Array, shifts: Array) -> Array:
    """Filters [channels, chunks, 16] and their parameters, as the bytes that the routine reads, in its order."""
    columns = [
        bias,
        *[np.maximum(shifts, 0)] * gemm.shifts_left,
        multipliers,
        *[np.minimum(shifts, 0)] * gemm.shifts_right,
    ]
    parameters, parts = np.array(columns, "<i4"), []
    for batch in _batches(gemm, choose(gemm)[0]):
        for channels in batch:
            padded = np.zeros((len(parameters), 4), "<i4")
            padded[:, : len(channels)] = parameters[:, channels]
            parts += [
                filters[[channels[lane] for lane in _lanes(channels)]].swapaxes(0, 1).ravel(),
                padded.view(INT8).ravel(),
            ]
    return np.concatenate(parts)


@cache
def choose(gemm: Gemm) -> tuple[Tile, Routine]:
    candidates = []
    for pixels, channels in product(range(min(LARGEST_TILE, gemm.pixels), 0, -1), (8, 4)):
        if channels > max(gemm.channels, 4) or (gemm.sharing and channels % gemm.sharing):
            continue
        can_stay = not gemm.sharing and len(gemm.chunks) <= LONGEST_UNROLLED_WINDOW
        for resident in range(min(pixels * len(gemm.chunks), 4) if can_stay else 0, -1, -1):
            with suppress(OutOfRegisters):
                tile = Tile(pixels, channels, resident)
                candidates.append((tile, Routine(_Template(gemm, tile).code)))
                break
    candidates.sort(key=lambda pair: pair[1].least_cycles + CYCLES_PER_INSTRUCTION_OF_CODE * pair[1].size)
    return min(candidates[:FINALISTS], key=lambda pair: pair[1].cycles + CYCLES_PER_INSTRUCTION_OF_CODE * pair[1].size)


def _runs(chunks: Sequence[int]) -> Iterator[range]:
    """Split the chunks' indices where their offsets stop being adjacent."""
    start = 0
    for index in range(1, len(chunks) + 1):
        if index == len(chunks) or chunks[index] != chunks[index - 1] + VECTOR_BYTES:
            yield range(start, index)
            start = index


class _Template:
    def __init__(self, gemm: Gemm, tile: Tile) -> None:
        self.gemm, self.tile, self.code = gemm, tile, Code()
        self.resident: dict[tuple[int, int], str] = {}
        code = self.code
        code(f"mov {FILTERS.register}, r2")
        for pointer, argument in ((OUTPUTS[1], "r1"), (INPUTS[0], "r0"), (INPUTS[1], "r0")):
            code(f"mov {pointer.register}, {argument}")
        if gemm.channels % 4:
            code.first_lanes(gemm.channels % 4, 32)
        tiles = gemm.pixels // tile.pixels
        advance = dict.fromkeys(INPUTS, tile.pixels * gemm.pixel_stride)
        with code.loop(tiles, advance | dict.fromkeys(OUTPUTS, tile.pixels * gemm.output_stride)):
            self.all_channels(range(tile.pixels))
        if rest := range(tiles * tile.pixels, gemm.pixels):
            self.all_channels(rest)

    def input(self, pixel: int, lane: int, channel: int, chunk: int, into: str | None = None) -> str:
        if (pixel, chunk) in self.resident:
            return self.resident[pixel, chunk]
        gemm = self.gemm
        pointer = INPUTS[lane // 2 if gemm.sharing else pixel % self.tile.pixels % 2]
        return self.code.load(
            "vldrb.8", pointer + pixel * gemm.pixel_stride + gemm.window(channel) + gemm.chunks[chunk], into
        )

    def all_channels(self, pixels: range) -> None:
        gemm, tile = self.gemm, self.tile
        self.resident = {}
        staying = list(product(range(len(gemm.chunks)), pixels))[: tile.resident]
        self.resident = {(pixel, chunk): self.input(pixel, 0, 0, chunk) for chunk, pixel in staying}
        batches, turns = list(_batches(gemm, tile)), gemm.channels // tile.channels
        size = VECTOR_BYTES * tile.channels * len(gemm.chunks) + 4 * tile.channels * gemm.parameter_vectors
        if turns * len(gemm.chunks) * len(pixels) <= 8:
            turns = 0  # short enough to unroll
        advance = (
            {FILTERS: size} | dict.fromkeys(OUTPUTS, tile.channels) | dict.fromkeys(INPUTS, gemm.window(tile.channels))
        )
        if turns:
            with self.code.loop(turns, advance):
                self.batch(pixels, batches[0], FILTERS)
        filters = FILTERS + turns * size
        for batch in batches[turns:]:
            filters = self.batch(pixels, batch, filters)

    def batch(self, pixels: range, batch: list[range], filters: Pointer) -> Pointer:
        gemm, code, vectors = self.gemm, self.code, []
        for channels in batch:
            sums, lanes = {pixel: code.vector() for pixel in pixels}, _lanes(channels)
            # A single pixel has accumulators to spare for four channels at once.
            for together in (
                [lanes] if len(pixels) == 1 else [lanes[: (len(lanes) + 1) // 2], lanes[(len(lanes) + 1) // 2 :]]
            ):
                if together:
                    self.products(sums, channels, together, filters)
            filters += VECTOR_BYTES * len(lanes) * len(gemm.chunks)
            self.requantise(list(sums.values()), filters)
            filters += VECTOR_BYTES * gemm.parameter_vectors
            vectors.append(sums)
        for pixel in pixels:
            even, odd = vectors[0][pixel], vectors[1][pixel] if len(vectors) > 1 else None
            target = OUTPUTS[pixel % self.tile.pixels % 2] + pixel * gemm.output_stride + batch[0].start
            code.store(narrow(code, even, odd, gemm.low, gemm.high), even, target, predicated=len(batch[0]) < 4)
        return filters

    def products(self, sums: dict[int, str], channels: range, lanes: list[int], filters: Pointer) -> None:
        """Fill some lanes of each pixel's sums."""
        gemm, code, order, first_pixel = self.gemm, self.code, _lanes(channels), min(sums)
        totals = {pixel: {lane: code.accumulator() for lane in lanes} for pixel in sums}
        chunk_bytes = VECTOR_BYTES * len(order)

        def step(chunk: int, ahead: str | None = None, fetch_next: bool = False) -> None:
            """`ahead` already holds the first input, which lets a loop alternate loads and products throughout."""
            weights: dict[int, str] = {}
            inputs = {(first_pixel, gemm.window(channels[lanes[0]])): ahead} if ahead else {}
            for pixel in sums:
                for lane in lanes:
                    if (key := (pixel, gemm.window(channels[lane]))) not in inputs:
                        inputs[key] = self.input(pixel, lane, channels[lane], chunk)
                    if lane not in weights:
                        weights[lane] = code.load(
                            "vldrb.8", filters + chunk * chunk_bytes + VECTOR_BYTES * order.index(lane)
                        )
                    code(f"vmlav{'a' * (chunk > 0)}.s8 {totals[pixel][lane]}, {inputs[key]}, {weights[lane]}")
                if chunk == len(gemm.chunks) - 1:
                    to_lanes(code, totals[pixel], sums[pixel])
            if fetch_next:
                self.input(first_pixel, lanes[0], channels[lanes[0]], chunk + 1, into=ahead)

        for run in _runs(gemm.chunks):
            if len(gemm.chunks) <= LONGEST_UNROLLED_WINDOW or len(run) < 4:
                for chunk in run:
                    step(chunk)
                continue
            step(run[0])
            ahead = self.input(first_pixel, lanes[0], channels[lanes[0]], run[1])
            with code.loop(len(run) - 2, {FILTERS: chunk_bytes} | dict.fromkeys(INPUTS, VECTOR_BYTES)):
                step(run[1], ahead, fetch_next=True)
            step(run[-1], ahead)

    def requantise(self, sums: list[str], parameters: Pointer) -> None:
        gemm, code = self.gemm, self.code
        offsets = iter(range(0, 4 * VECTOR_BYTES, VECTOR_BYTES))

        def apply(instruction: str) -> None:
            operand = code.load("vldrw.32", parameters + next(offsets))
            for x in sums:
                code(instruction.format(x=x, operand=operand))

        apply("vadd.i32 {x}, {x}, {operand}")
        if gemm.shifts_left:
            apply("vshl.s32 {x}, {x}, {operand}")
        zero_point = code.number(gemm.zero_point)
        if not gemm.shifts_right:
            return apply(f"vqrdmlash.s32 {{x}}, {{operand}}, {zero_point}")
        apply("vqrdmulh.s32 {x}, {x}, {operand}")
        shifts = code.load("vldrw.32", parameters + next(offsets))
        for x in sums:
            if gemm.low < gemm.zero_point:  # otherwise whatever is negative is clamped, however its ties round
                sign = code.new("vand", f"{x}, {shifts}")
                code(f"vshr.s32 {sign}, {sign}, #31")
                code(f"vqadd.s32 {x}, {x}, {sign}")
            code(f"vrshl.s32 {x}, {x}, {shifts}")
            code(f"vqadd.s32 {x}, {x}, {zero_point}")
