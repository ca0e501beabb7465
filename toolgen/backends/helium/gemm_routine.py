"""Render gemm.py's loops as assembly. The fastest tile depends on the shape, so several are rendered and timed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count, islice, product

from toolgen.asm import Code, OutOfRegisters, Pointer, Routine
from toolgen.backends.helium.gemm import LANES, Block, Gemm, Tile, blocks, passes
from toolgen.backends.helium.requant import narrow_to, scale_long_sums
from toolgen.backends.helium.vectors import VECTOR_BYTES, load_as, to_lanes

PARAMETERS = "const void *input, void *output, const int8_t *filters"
LARGEST_TILE = 4  # pixels
LARGEST_DEPTHWISE_TILE = 5
MOST_RESIDENT_CHUNKS = 6
LONGEST_UNROLLED_WINDOW = 10  # chunks
LONGEST_UNROLLED_CHANNELS = 8  # blocks times chunks times pixels
FINALISTS = 6  # only these are scheduled, which is the slow part
CYCLES_PER_INSTRUCTION_OF_CODE = 0.05  # so that a tile twice as long must be a little faster


@dataclass(frozen=True)
class Choice:
    tile: Tile
    routine: Routine


@cache
def choose(gemm: Gemm) -> Choice:
    choices: list[Choice] = []
    largest = 1 if gemm.long_sums else LARGEST_DEPTHWISE_TILE if gemm.group_channels == 1 else LARGEST_TILE
    for pixels, channels in product(range(min(largest, gemm.pixels), 0, -1), (8, 4)):
        if channels > max(gemm.channels, LANES) or (gemm.group_channels and channels % gemm.group_channels):
            continue
        can_stay = not gemm.group_channels and len(gemm.chunks) <= LONGEST_UNROLLED_WINDOW
        most = min(pixels * len(gemm.chunks), MOST_RESIDENT_CHUNKS) if can_stay else 0
        # The most chunks that fit may leave the scheduler no freedom, so one fewer is tried as well.
        choices += islice(_fitting(gemm, (Tile(pixels, channels, resident) for resident in range(most, -1, -1))), 2)
    choices.sort(key=lambda each: each.routine.least_cycles + CYCLES_PER_INSTRUCTION_OF_CODE * each.routine.size)
    finalists = choices[:FINALISTS]
    return min(finalists, key=lambda each: each.routine.cycles + CYCLES_PER_INSTRUCTION_OF_CODE * each.routine.size)


def _fitting(gemm: Gemm, tiles: Iterator[Tile]) -> Iterator[Choice]:
    for tile in tiles:
        with suppress(OutOfRegisters):
            yield Choice(tile, Routine((_LongSums if gemm.long_sums else _Template)(gemm, tile).code))


def _adjacent_runs(chunks: Sequence[int]) -> Iterator[range]:
    """Split the chunks' indices where their offsets stop being adjacent."""
    start = 0
    for index in range(1, len(chunks) + 1):
        if index == len(chunks) or chunks[index] != chunks[index - 1] + VECTOR_BYTES:
            yield range(start, index)
            start = index


Totals = dict[int, dict[int, str]]  # the scalar accumulators, by pixel and then by lane


class _Template:
    """Pointers lie in odd registers, since only even ones can accumulate.

    Neighbouring pixels use different pointers, which keeps each step within reach of a post-increment.
    """

    def __init__(self, gemm: Gemm, tile: Tile) -> None:
        self.gemm, self.tile, self.code = gemm, tile, Code()
        self.resident: dict[tuple[int, int], str] = {}  # by pixel and chunk
        self.inputs, self.outputs, self.filters = self.pointers()
        if gemm.channels % LANES:
            self.code.first_lanes(gemm.channels % LANES, 32)
        tiles = gemm.pixels // tile.pixels
        advance = dict.fromkeys(self.inputs, tile.pixels * gemm.pixel_stride)
        with self.code.loop(tiles, advance | dict.fromkeys(self.outputs, tile.pixels * gemm.output_stride)):
            self.all_channels(range(tile.pixels))
        if rest := range(tiles * tile.pixels, gemm.pixels):
            self.all_channels(rest)

    def pointers(self) -> tuple[list[Pointer], list[Pointer], Pointer]:
        """Four to share between inputs and outputs. Narrowing stores and widening loads take only r0 to r7."""
        filters, last = ("r9", "r7") if self.gemm.input_size == 1 else ("r7", "r9")
        if self.gemm.group_channels:
            input_count = 1 if self.gemm.group_channels == 1 and self.tile.pixels > 1 else 2
        else:
            input_count = min(self.tile.pixels, 3)
        registers = ["r1", "r3", "r5", last]
        outputs, inputs = registers[: min(4 - input_count, self.tile.pixels)], registers[-input_count:]
        self.code(f"mov {filters}, r2")
        for register in outputs[1:] + inputs:
            self.code(f"mov {register}, {'r1' if register in outputs else 'r0'}")
        return list(map(Pointer, inputs)), list(map(Pointer, outputs)), Pointer(filters)

    def pointer_for(self, pixel: int, pointers: list[Pointer]) -> Pointer:
        return pointers[pixel % self.tile.pixels * len(pointers) // self.tile.pixels]

    def input(self, pixel: int, lane: int, channel: int, chunk: int, into: str | None = None) -> str:
        if (pixel, chunk) in self.resident:
            return self.resident[pixel, chunk]
        gemm = self.gemm
        pointer = (
            self.inputs[lane * len(self.inputs) // LANES]
            if gemm.group_channels
            else self.pointer_for(pixel, self.inputs)
        )
        offset = pixel * gemm.pixel_stride + gemm.window_offset(channel) + gemm.chunks[chunk]
        return self.code.load(load_as(gemm.input_size, 8 * gemm.input_size), pointer + offset, into)

    def all_channels(self, pixels: range) -> None:
        gemm, tile = self.gemm, self.tile
        staying = list(product(range(len(gemm.chunks)), pixels))[: tile.resident]
        self.resident = {}
        self.resident = {(pixel, chunk): self.input(pixel, 0, 0, chunk) for chunk, pixel in staying}
        every_block, looped = list(blocks(gemm, tile)), gemm.channels // tile.channels
        if looped * len(gemm.chunks) * len(pixels) <= LONGEST_UNROLLED_CHANNELS:
            looped = 0
        block_bytes = tile.channels // LANES * (self.filter_bytes(LANES) + gemm.parameter_bytes)
        advance = {self.filters: block_bytes} | dict.fromkeys(self.outputs, tile.channels * gemm.output_size)
        if looped:
            with self.code.loop(looped, advance | dict.fromkeys(self.inputs, gemm.window_offset(tile.channels))):
                self.block(pixels, every_block[0], self.filters)
        filters = self.filters + looped * block_bytes
        for block in every_block[looped:]:
            filters = self.block(pixels, block, filters)

    def filter_bytes(self, channels: int) -> int:
        return channels * self.gemm.chunk_weights * len(self.gemm.chunks)

    def block(self, pixels: range, block: Block, filters: Pointer) -> Pointer:
        """Make and store these channels of these pixels. Returns where the next block's filters start."""
        gemm, code, vectors = self.gemm, self.code, []
        for channels in block:
            scaled, offset = self.scaled_sums(pixels, channels, filters)
            vectors.append(scaled)
            filters += self.filter_bytes(len(channels)) + gemm.parameter_bytes
        for pixel in pixels:
            even, odd = vectors[0][pixel], vectors[1][pixel] if len(vectors) > 1 else None
            target = self.pointer_for(pixel, self.outputs) + pixel * gemm.output_stride
            store = narrow_to(code, even, odd, gemm.scaling.output, offset)
            code.store(store, even, target + block[0].start * gemm.output_size, predicated=len(block[0]) < LANES)
        return filters

    def scaled_sums(self, pixels: range, channels: range, filters: Pointer) -> tuple[dict[int, str], int]:
        """A vector for each pixel, and what is still to be added to it for the zero point."""
        code, sums, parameters = self.code, {pixel: self.code.vector() for pixel in pixels}, filters
        waiting: Totals = {pixel: {} for pixel in pixels}

        def finish(pixel: int, totals: dict[int, str]) -> None:
            """One instruction fills lanes 0 and 2, or 1 and 3, so a total may wait for its partner."""
            waiting[pixel] |= totals
            if all(lane ^ 2 in waiting[pixel] or lane ^ 2 >= len(channels) for lane in waiting[pixel]):
                to_lanes(code, waiting[pixel], sums[pixel])
                waiting[pixel] = {}

        for lanes in passes(self.gemm, self.tile, channels):
            totals = {pixel: {lane: code.accumulator() for lane in lanes} for pixel in pixels}
            self.dot_products(totals, channels, parameters, finish)
            parameters += self.filter_bytes(len(lanes))
        offsets = count(0, VECTOR_BYTES)

        def next_parameter() -> str:
            return code.load("vldrw.32", parameters + next(offsets))

        bias = next_parameter()
        for x in sums.values():
            code(f"vadd.i32 {x}, {x}, {bias}")
        return sums, self.gemm.scaling.apply(code, list(sums.values()), next_parameter)

    def multiply(self, total: str, x: str, weights: str, is_first: bool) -> None:
        self.code(f"{'vmlav' if is_first else 'vmlava'}.s{8 * self.gemm.input_size} {total}, {x}, {weights}")

    def dot_products(
        self, totals: Totals, channels: range, filters: Pointer, finish: Callable[[int, dict[int, str]], None]
    ) -> None:
        """Accumulate whole windows. `finish` gets each pixel's totals as soon as they are complete."""
        gemm, code, first_pixel = self.gemm, self.code, min(totals)
        order = list(totals[first_pixel])
        first_lane, chunk_bytes = order[0], gemm.chunk_weights * len(order)

        def first_input(chunk: int, into: str | None = None) -> str:
            return self.input(first_pixel, first_lane, channels[first_lane], chunk, into)

        def step(chunk: int, preloaded: str | None = None) -> None:
            weights: dict[int, str] = {}
            inputs = {(first_pixel, gemm.window_offset(channels[first_lane])): preloaded} if preloaded else {}
            for pixel, lanes in totals.items():
                for lane, total in lanes.items():
                    if (window := (pixel, gemm.window_offset(channels[lane]))) not in inputs:
                        inputs[window] = self.input(pixel, lane, channels[lane], chunk)
                    if lane not in weights:
                        source = filters + chunk * chunk_bytes + gemm.chunk_weights * order.index(lane)
                        weights[lane] = code.load(load_as(1, 8 * gemm.input_size), source)
                    self.multiply(total, inputs[window], weights[lane], chunk == 0)
                if chunk == len(gemm.chunks) - 1:
                    finish(pixel, lanes)

        for run in _adjacent_runs(gemm.chunks):
            if len(gemm.chunks) <= LONGEST_UNROLLED_WINDOW or len(run) < 4:
                for chunk in run:
                    step(chunk)
                continue
            # Each iteration loads the next one's first input, so that loads and products alternate throughout.
            step(run[0])
            preloaded = first_input(run[1])
            with code.loop(len(run) - 2, {self.filters: chunk_bytes} | dict.fromkeys(self.inputs, VECTOR_BYTES)):
                step(run[1], preloaded)
                first_input(run[2], into=preloaded)
            step(run[-1], preloaded)


class _LongSums(_Template):
    """One pixel at a time, since four 64-bit sums take eight registers. Each starts as its channel's bias."""

    WORDS = (("r4", "r5"), ("r6", "r7"), ("r8", "r9"), ("r10", "r11"))  # low and high, for each lane

    def pointers(self) -> tuple[list[Pointer], list[Pointer], Pointer]:
        return [Pointer("r0")], [Pointer("r1")], Pointer("r2")

    def multiply(self, total: str, x: str, weights: str, is_first: bool) -> None:
        self.code(f"vmlaldava.s16 {total}, {x}, {weights}")

    def scaled_sums(self, pixels: range, channels: range, filters: Pointer) -> tuple[dict[int, str], int]:
        code, biases = self.code, filters + self.filter_bytes(len(channels))
        totals = {lane: ", ".join(self.WORDS[lane]) for lane in passes(self.gemm, self.tile, channels)[0]}
        for lane in sorted(totals):
            code.load("ldrd", biases + 8 * lane, into=totals[lane])
        self.dot_products({pixels[0]: totals}, channels, filters, lambda *_: None)
        low, high = code.vector(), code.vector()
        for word, vector in enumerate((low, high)):
            to_lanes(code, {lane: self.WORDS[lane][word] for lane in totals}, vector)
        factors = (code.load("vldrw.32", biases + index * VECTOR_BYTES) for index in (2, 3))
        scale_long_sums(code, low, high, *factors)
        if zero_point := self.gemm.scaling.output.zero_point:  # no other register is free to hold it
            code(f"movw r4, #{zero_point & 0xFFFF}")
            code("sxth r4, r4")
            code(f"vqadd.s32 {low}, {low}, r4")
        return {pixels[0]: low}, 0
