"""Render gemm.py's loops as assembly.

Each block has a start, its dot products, and a finish, which requantises and stores them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, product

from toolgen.asm import Code, Pointer
from toolgen.backends.helium.gemm import ACCUMULATORS, LANES, Gemm, Tile, blocks, passes
from toolgen.backends.helium.scaling import narrow_to, scale_long_sums, shift_long_sums
from toolgen.backends.helium.vectors import VECTOR_BYTES, load_as, to_lanes, words_vector

RESIDUAL = Pointer("r3")  # it arrives as the distance from the output, and then becomes a pointer
PARAMETERS = Pointer("r3")  # if they lie apart from the weights; then there is no residual
LONGEST_UNROLLED_WINDOW = 12  # chunks
LONGEST_UNROLLED_CHANNELS = 8  # blocks times chunks times pixels
FEWEST_TILES_FOR_A_COMPACT_REST = 2  # the pixels left over after so many tiles get short code, not fast code


def render(gemm: Gemm, tile: Tile) -> Code:
    return (_LongSums if gemm.long_sums else _Interleaved if gemm.is_interleaved else _Template)(gemm, tile).code


def _adjacent_runs(chunks: Sequence[int], length: int) -> Iterator[range]:
    """Split the chunks' indices where their offsets stop being adjacent."""
    start = 0
    for index in range(1, len(chunks) + 1):
        if index == len(chunks) or chunks[index] != chunks[index - 1] + length:
            yield range(start, index)
            start = index


Sums = list[list[str]]  # the vectors of a block, by their place in it and then by pixel
Totals = dict[int, dict[int, str]]  # the scalar accumulators, by pixel and then by lane


class _Template:
    """Pointers lie in odd registers, since only even ones can accumulate.

    Neighbouring pixels use different pointers, which keeps each step within reach of a post-increment.
    """

    def __init__(self, gemm: Gemm, tile: Tile) -> None:
        self.gemm, self.tile, self.code = gemm, tile, Code()
        self.is_hot = True  # whether the code being rendered is worth pipelining
        self.resident: dict[tuple[int, int], str] = {}  # by pixel and chunk
        header = PARAMETERS.register if gemm.has_parameters_apart else "r2"
        self.factor = [self.code.op("ldr", f"[{header}], #4") for _ in range(gemm.header_words)]
        self.inputs, self.outputs, self.filters = self.pointers()
        self.with_outputs = [*self.outputs, RESIDUAL] if gemm.residual else self.outputs  # the pointers that keep step
        if gemm.channels % LANES:
            self.code.first_lanes(gemm.channels % LANES, 32)
        self.blocks = list(blocks(gemm, tile))
        steps = sorted({block[0].step for block in self.blocks}) if gemm.odd_tap else ()
        self.gathers = {
            step: words_vector(self.code, [lane * step * gemm.group_stride for lane in range(LANES)]) for step in steps
        }
        self.looped = gemm.channels // tile.channels  # so many blocks run in a loop; the others are unrolled
        if self.looped * len(gemm.chunks) * tile.pixels <= LONGEST_UNROLLED_CHANNELS or self.looped == 1:
            self.looped = 0
        tiles, sums = gemm.pixels // tile.pixels, self.new_sums(tile.pixels)

        def pixels(index: int) -> range:
            return range(index * tile.pixels, min((index + 1) * tile.pixels, gemm.pixels))

        advance = dict.fromkeys(self.inputs, tile.pixels * gemm.pixel_stride)
        advance |= dict.fromkeys(self.with_outputs, tile.pixels * gemm.output_stride)
        if self.looped:
            with self.code.loop(tiles, advance):
                self.all_channels(pixels(0))
        elif tiles:
            self.repeat(
                tiles, advance, lambda index: self.all_but_the_last_finish(pixels(index), sums),
                lambda index: self.finish(pixels(index), len(self.blocks) - 1, sums),
            )  # fmt: skip
        if pixels(tiles):
            self.is_hot = tiles < FEWEST_TILES_FOR_A_COMPACT_REST
            self.all_channels(pixels(tiles))

    def repeat(
        self, times: int, advance: dict[Pointer, int], start: Callable[[int], None], finish: Callable[[int], None]
    ) -> None:
        """start(0), finish(0), start(1) and so on. Pipelined, an iteration is one finish and the next start.

        Finishing leaves the multiplier idle and starting leaves the ALU idle, so the scheduler overlaps the two.
        """
        if not (self.tile.pipelined and self.is_hot) or times < 3:
            with self.code.loop(times, advance):
                start(0)
                finish(0)
            return
        start(0)
        with self.code.loop(times - 1, advance):
            finish(0)
            start(1)
        finish(times - 1)

    def pointers(self) -> tuple[list[Pointer], list[Pointer], Pointer]:
        """Four for inputs, outputs and any residual. Narrowing stores and widening loads take only r0 to r7."""
        filters, last = ("r9", "r7") if self.gemm.input_size == 1 else ("r7", "r9")
        registers = ["r1", "r3", "r5", last]
        if self.gemm.residual or self.gemm.has_parameters_apart:
            registers.remove(RESIDUAL.register)
        if self.gemm.residual:
            self.code(f"add {RESIDUAL.register}, {RESIDUAL.register}, r1")
        if self.gemm.group_channels:
            is_depthwise = self.gemm.group_channels == 1 and self.tile.pixels > 1
            input_count = 1 if is_depthwise or self.gemm.is_interleaved else 2
        else:
            input_count = min(self.tile.pixels, len(registers) - 1)
        outputs, inputs = registers[: min(len(registers) - input_count, self.tile.pixels)], registers[-input_count:]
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
        load = load_as(gemm.input_size, gemm.lane_bits) if chunk < gemm.whole_chunks else "vldrb.u16"
        return self.code.load(load, pointer + offset, into)

    def new_sums(self, pixels: int) -> Sums:
        return [[self.code.vector() for _ in range(pixels)] for _ in range(self.tile.channels // LANES)]

    def all_channels(self, pixels: range) -> None:
        sums = self.new_sums(len(pixels))
        self.all_but_the_last_finish(pixels, sums)
        if self.looped < len(self.blocks):
            self.finish(pixels, len(self.blocks) - 1, sums)

    def all_but_the_last_finish(self, pixels: range, sums: Sums) -> None:
        """Every block of a tile. If the last one is unrolled, it is left unfinished in `sums`."""
        gemm, tile = self.gemm, self.tile
        staying = list(product(range(len(gemm.chunks)), pixels))[: tile.resident]
        self.resident = {}  # so that `input` loads them
        self.resident = {(pixel, chunk): self.input(pixel, 0, 0, chunk) for chunk, pixel in staying}
        if self.looped:
            advance = {self.filters: self.filters_of(1).offset - gemm.margin}
            advance |= {PARAMETERS: self.parameters_of(1, 0).offset} if gemm.has_parameters_apart else {}
            advance |= dict.fromkeys(self.with_outputs, tile.channels * gemm.output_size)
            advance |= dict.fromkeys(self.inputs, gemm.window_offset(tile.channels))
            self.repeat(
                self.looped, advance, partial(self.start, pixels, sums=sums), partial(self.finish, pixels, sums=sums)
            )
        for index in range(self.looped, len(self.blocks)):
            self.start(pixels, index, sums)
            if index < len(self.blocks) - 1:
                self.finish(pixels, index, sums)

    def filters_of(self, block: int, vector: int = 0) -> Pointer:
        """Only the very last vector can have fewer than four channels."""
        gemm = self.gemm
        size = gemm.margin + gemm.weight_bytes(LANES) + gemm.parameter_bytes * (not gemm.has_parameters_apart)
        return self.filters + gemm.margin + (self.blocks[block][0].start // LANES + vector) * size

    def parameters_of(self, block: int, vector: int) -> Pointer:
        if self.gemm.has_parameters_apart:
            return PARAMETERS + (self.blocks[block][0].start // LANES + vector) * self.gemm.parameter_bytes
        return self.filters_of(block, vector) + self.gemm.weight_bytes(len(self.blocks[block][vector]))

    def start(self, pixels: range, block: int, sums: Sums) -> None:
        """A block's dot products. Each vector but the last is scaled too."""
        for vector, channels in enumerate(self.blocks[block]):
            if vector:
                self.scale(pixels, block, vector - 1, sums[vector - 1])
            self.accumulate(dict(zip(pixels, sums[vector], strict=True)), channels, self.filters_of(block, vector))

    def finish(self, pixels: range, block: int, sums: Sums) -> None:
        gemm, code, vectors, output = self.gemm, self.code, self.blocks[block], self.gemm.scaling.output
        offset = self.scale(pixels, block, len(vectors) - 1, sums[len(vectors) - 1])
        results = [(even, sums[1][index] if len(vectors) > 1 else None) for index, even in enumerate(sums[0])]
        places = [pixel * gemm.output_stride + vectors[0].start * gemm.output_size for pixel in pixels]
        if gemm.residual:
            stores = gemm.residual.add(code, output, results, [RESIDUAL + place for place in places])
        else:
            stores = ((narrow_to(code, even, odd, output, offset), even) for even, odd in results)
        for pixel, place, (store, x) in zip(pixels, places, stores, strict=True):
            code.store(store, x, self.pointer_for(pixel, self.outputs) + place, predicated=len(vectors[0]) < LANES)

    def scale(self, pixels: range, block: int, vector: int, sums: list[str]) -> int:
        """Returns what is still to be added for the zero point."""
        parameters, offsets = self.parameters_of(block, vector), count(0, VECTOR_BYTES)

        def next_parameter() -> str:
            return self.code.load("vldrw.32", parameters + next(offsets))

        if self.gemm.odd_tap:
            self.add_odd_taps(dict(zip(pixels, sums, strict=True)), self.blocks[block][vector], next_parameter())
        bias = next_parameter()
        for x in sums:
            self.code(f"vadd.i32 {x}, {x}, {bias}")
        return self.gemm.scaling.apply(self.code, sums, iter(self.factor).__next__ if self.factor else next_parameter)

    def add_odd_taps(self, sums: dict[int, str], channels: range, weights: str) -> None:
        gemm, code, gather = self.gemm, self.code, self.gathers[channels.step]
        for pixel, x in sums.items():
            source = self.inputs[0] + pixel * gemm.pixel_stride + gemm.window_offset(channels[0]) + gemm.odd_tap
            operands = f"{(taps := code.vector())}, [{source.register}, {gather}]"
            code(f"{load_as(gemm.input_size, 32)} {operands}", predicated=len(channels) < LANES, access=source)
            code(f"vmul.i32 {taps}, {taps}, {weights}")
            code(f"vadd.i32 {x}, {x}, {taps}")

    def accumulate(self, sums: dict[int, str], channels: range, filters: Pointer) -> None:
        """Fill each pixel's vector."""
        code, pixels = self.code, list(sums)
        waiting: Totals = {pixel: {} for pixel in pixels}
        is_crowded = self.gemm.group_channels == 1 and len(self.gemm.chunks) > 1
        # These have no register to wait in, since a loop's counter may take one.
        hurried = pixels[: max(2 * len(pixels) + 1 - ACCUMULATORS, 0) * is_crowded]

        def move_to_lanes(pixel: int, totals: dict[int, str]) -> None:
            """One instruction fills lanes 0 and 2, or 1 and 3, so a total may wait for its partner."""
            waiting[pixel] |= totals
            is_paired = all(lane ^ 2 in waiting[pixel] or lane ^ 2 >= len(channels) for lane in waiting[pixel])
            if is_paired or pixel in hurried:
                to_lanes(code, waiting[pixel], sums[pixel])
                waiting[pixel] = {}

        for lanes in passes(self.gemm, self.tile, channels):
            totals = {pixel: {lane: code.accumulator() for lane in lanes} for pixel in pixels}
            self.dot_products(totals, channels, filters, move_to_lanes)
            filters += self.gemm.weight_bytes(len(lanes))

    def multiply(self, total: str, x: str, weights: str, is_first: bool, is_crossed: bool = False) -> None:
        mnemonic = f"vmladav{'a' * (not is_first)}x" if is_crossed else f"vmlav{'a' * (not is_first)}"
        self.code(f"{mnemonic}.s{self.gemm.lane_bits} {total}, {x}, {weights}")

    def dot_products(
        self, totals: Totals, channels: range, filters: Pointer, done: Callable[[int, dict[int, str]], None]
    ) -> None:
        """Accumulate whole windows. `done` gets each pixel's totals as soon as they are complete."""
        gemm, code, first_pixel = self.gemm, self.code, min(totals)
        order = list(totals[first_pixel])
        first_lane, chunk_bytes = order[0], gemm.chunk_weights * len(order)

        def first_input(chunk: int, into: str | None = None) -> str:
            return self.input(first_pixel, first_lane, channels[first_lane], chunk, into)

        def step(chunk: int, preloaded: str | None = None) -> None:
            weights: dict[int, str] = {}
            inputs = {(first_pixel, gemm.window_offset(channels[first_lane])): preloaded} if preloaded else {}
            for pixel, lanes in totals.items():
                lag = (pixel - first_pixel) % gemm.neighbours  # behind the pixel whose load it shares
                for lane, total in lanes.items():
                    if (window := (pixel - lag, gemm.window_offset(channels[lane]))) not in inputs:
                        inputs[window] = self.input(pixel - lag, lane, channels[lane], chunk)
                    vector, is_second = divmod(order.index(lane), 1 if chunk < gemm.whole_chunks else 2)
                    place = chunk * chunk_bytes + vector * gemm.chunk_weights - lag * gemm.neighbour_step
                    if place not in weights:
                        weights[place] = code.load(load_as(1, gemm.lane_bits), filters + place)
                    self.multiply(total, inputs[window], weights[place], chunk == 0, bool(is_second))
                if chunk == len(gemm.chunks) - 1:
                    done(pixel, lanes)

        length = gemm.chunk_weights * gemm.input_size
        for run in _adjacent_runs(gemm.chunks[: gemm.whole_chunks], length):
            if len(gemm.chunks) <= LONGEST_UNROLLED_WINDOW or len(run) < 4:
                for chunk in run:
                    step(chunk)
                continue
            # Each iteration loads the next one's first input, so that loads and products alternate throughout.
            step(run[0])
            preloaded = first_input(run[1])
            with code.loop(len(run) - 2, {self.filters: chunk_bytes} | dict.fromkeys(self.inputs, length)):
                step(run[1], preloaded)
                first_input(run[2], into=preloaded)
            step(run[-1], preloaded)
        if gemm.ends_in_half:
            step(gemm.whole_chunks)


class _Interleaved(_Template):
    """A tile's pixels are all neighbours, so one `vld4` brings their windows, each channel's in a vector."""

    WINDOWS = ("q0", "q1", "q2", "q3")

    def accumulate(self, sums: dict[int, str], channels: range, filters: Pointer) -> None:
        gemm, code = self.gemm, self.code
        source = self.inputs[0] + min(sums) * gemm.pixel_stride + gemm.window_offset(channels[0])
        for part in range(LANES):
            code.load(f"vld4{part}.8", source, into=f"{{{', '.join(self.WINDOWS)}}}")
        lanes = [lane for each in passes(gemm, self.tile, channels) for lane in each]
        for lag, vector in enumerate(sums.values()):
            totals = {lane: code.accumulator() for lane in lanes}
            for index, lane in enumerate(lanes):
                weights = code.load("vldrb.8", filters + (index * VECTOR_BYTES - lag * gemm.neighbour_step))
                self.multiply(totals[lane], self.WINDOWS[lane], weights, is_first=True)
            to_lanes(code, totals, vector)


class _LongSums(_Template):
    """One pixel at a time, since four 64-bit sums take eight registers. Each starts as its channel's bias."""

    WORDS = (("r4", "r5"), ("r6", "r7"), ("r8", "r9"), ("r10", "r11"))  # low and high, for each lane

    def pointers(self) -> tuple[list[Pointer], list[Pointer], Pointer]:
        return [Pointer("r0")], [Pointer("r1")], Pointer("r2")

    def multiply(self, total: str, x: str, weights: str, is_first: bool, is_crossed: bool = False) -> None:
        self.code(f"vmlaldava.s16 {total}, {x}, {weights}")

    def scale(self, pixels: range, block: int, vector: int, sums: list[str]) -> int:
        return 0  # `accumulate` has done it

    def accumulate(self, sums: dict[int, str], channels: range, filters: Pointer) -> None:
        code, biases, ((pixel, low),) = self.code, filters + self.gemm.weight_bytes(len(channels)), sums.items()
        totals = {lane: ", ".join(self.WORDS[lane]) for lane in passes(self.gemm, self.tile, channels)[0]}
        for lane in sorted(totals):
            code.load("ldrd", biases + 8 * lane, into=totals[lane])
        self.dot_products({pixel: totals}, channels, filters, lambda *_: None)
        high = code.vector()
        for word, vector in enumerate((low, high)):
            to_lanes(code, {lane: self.WORDS[lane][word] for lane in totals}, vector)
        factors = (code.load("vldrw.32", biases + index * VECTOR_BYTES) for index in count(2))
        if self.gemm.scaling.shifts_left:
            shift_long_sums(code, low, high, next(factors))
        scale_long_sums(code, low, high, next(factors), next(factors))
        if zero_point := self.gemm.scaling.output.zero_point:  # no other register is free to hold it
            code(f"movw r4, #{zero_point & 0xFFFF}")
            code("sxth r4, r4")
            code(f"vqadd.s32 {low}, {low}, r4")
