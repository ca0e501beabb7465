"""Render gemm.py's loops as assembly: for each tile of pixels, for each tile of channels, products and a finish."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property, partial
from itertools import product

from toolgen.asm import OutOfRegisters, Pointer
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.common.emitter import LOADS, STORES
from toolgen.backends.dsp.filters import PAIRED_FLIP
from toolgen.backends.dsp.gemm import FILTERS, OUTPUT, REGISTERS, TILES, WINDOWS, Gemm
from toolgen.backends.dsp.kernel import WORD, new_code
from toolgen.backends.dsp.requantisers import Shift, Short, Sum

Results = dict[int, str]  # registers, by their offset from the tile's first output


class Template:
    """Registers that the products leave over go to the counters and the output pointer, unless it is `thrifty`."""

    def __init__(self, gemm: Gemm, pixels: int, channels: int, unroll: int, copies: int, thrifty: bool) -> None:
        self.gemm, self.pixels, self.unroll, self.code = gemm, range(pixels), unroll, new_code()
        sums = pixels * channels * (1 + gemm.requantiser.is_wide)
        free = REGISTERS - 2 - sums - channels - (gemm.encoding is Encoding.INT8)
        wanted = 2 * pixels if gemm.windows.are_int8 or (pixels == 1 and gemm.phases == 2) else pixels
        self.inputs_at_once = min(free, wanted)
        if self.inputs_at_once < (wanted if gemm.windows.are_int8 else 1):
            raise OutOfRegisters
        spare = 0 if thrifty else free - self.inputs_at_once
        self.depth_in_register, spare = spare > 0, spare - self.has_depth_loop
        self.output_slot = None if spare > 1 else self.code.slot(OUTPUT.register)
        self.fifth = self.code.slot(self.code.fifth_argument()) if gemm.residual or gemm.has_parameters_apart else None
        operands = enumerate(gemm.requantiser.operands if gemm.has_header else ())
        self.header = {index: self.from_header(at) for at, index in operands}
        self.adder = [self.from_header(len(self.header) + at) for at in range(3 if gemm.residual else 0)]
        self.last_filters: Pointer | None = None  # until the turn's first loads have fetched it
        self.is_thrifty, self.counts_channels = thrifty, spare > 0  # in a register
        self.stride = gemm.weight_bytes + gemm.parameter_bytes * (not gemm.has_parameters_apart)

        size = gemm.channel_step
        whole, rest = divmod(gemm.channels, channels)
        with self.code.stack_loop(
            TILES, {WINDOWS: pixels * gemm.windows.pixel_stride, OUTPUT: pixels * gemm.output_stride}
        ):
            if gemm.has_parameters_apart:
                self.parameter_slot = self.code.slot(self.start.register)
            advance = {FILTERS: copies * channels * self.stride, OUTPUT: copies * channels * size}
            with self.channel_loop(whole // copies, advance):
                for copy in range(copies):
                    self.tile(copy * channels, channels, copy * channels, copy == copies - 1)
            if rest:
                self.tile(whole * channels, rest, 0, True)
            if self.output_slot and (skip := pixels * gemm.output_stride - gemm.channels * size):
                self.move_output(self.code.load("ldr", self.output_slot), skip)

    @cached_property
    def has_depth_loop(self) -> bool:
        return self.gemm.windows.steps // self.unroll > 1

    @property
    def start(self) -> Pointer:
        """Of the header."""
        return Pointer(self.code.load("ldr", self.fifth)) if self.fifth and self.gemm.has_parameters_apart else FILTERS

    def from_header(self, word: int) -> Pointer:
        return self.code.slot(self.code.load("ldr", self.start + WORD * word))

    def loop(self, count: int, advance: dict[Pointer, int], in_register: bool) -> AbstractContextManager[None]:
        return (self.code.loop if in_register else self.code.stack_loop)(count, advance)

    @contextmanager
    def channel_loop(self, count: int, advance: dict[Pointer, int]) -> Iterator[None]:
        """Without a register to count in, a turn begins by comparing its filters' address, if the flags will last."""
        gemm, code = self.gemm, self.code
        keeps_flags = isinstance(gemm.requantiser, Short) and gemm.windows.runs == 1 and not self.has_depth_loop
        if self.counts_channels or count < 2 or not keeps_flags or not isinstance(gemm.residual, Shift | Short | None):
            with self.loop(count, advance, self.counts_channels):
                yield
            return
        code(f"mov {(last := code.scalar())}, {FILTERS.register}", access=FILTERS)
        code.add(last, (count - 1) * advance[FILTERS])
        self.last_filters = code.slot(last)
        with code.until_equal(advance, count):
            yield

    def move_output(self, register: str, amount: int) -> None:
        assert self.output_slot
        self.code.add(register, amount)
        self.code.store("str", register, self.output_slot)

    def tile(self, first: int, channels: int, ahead: int, moves_on: bool) -> None:
        """An output pointer on the stack lies `ahead` channels before these, and then `moves_on` past them or stays."""
        gemm, code, windows, is_apart = self.gemm, self.code, self.gemm.windows, self.gemm.has_parameters_apart
        filters = FILTERS + first * self.stride + gemm.header_bytes * (not is_apart)
        bias_bytes, step_bytes = WORD * channels * gemm.has_bias, WORD if gemm.filter_stride else WORD * channels
        weights = filters + bias_bytes * (not is_apart)

        def apart() -> Pointer:
            return Pointer(code.load("ldr", self.parameter_slot), gemm.header_bytes)

        iterations, rest = divmod(windows.steps, self.unroll)
        is_wide, biases = gemm.requantiser.is_wide, apart() if is_apart and gemm.has_bias else filters
        sums = [[Sum(code.scalar(), code.scalar() * is_wide) for _ in self.pixels] for _ in range(channels)]
        # A first step outside any loop loads each bias once, into the sum that is begun last.
        shares_bias = gemm.has_bias and windows.runs == 1 and (rest > 0 or iterations == 1)
        for channel, column in enumerate(sums):
            for total in column[-1:] if shares_bias else column:
                if gemm.has_bias:
                    code.load("ldr", biases + WORD * channel, total.low)
                else:
                    for register in filter(None, (total.low, total.high)):
                        code(f"mov {register}, #0")

        def steps(indices: range) -> None:
            for index in indices:
                window = WINDOWS + index * gemm.step_bytes
                self.step(sums, window, weights + index * step_bytes, begins=shares_bias and index == 0)

        with code.stack_loop(windows.runs, {WINDOWS: windows.run_stride, FILTERS: windows.steps * step_bytes}):
            steps(range(rest))
            advance = {WINDOWS: self.unroll * gemm.step_bytes, FILTERS: self.unroll * step_bytes}
            with self.loop(iterations, advance, self.depth_in_register):
                steps(range(rest, rest + self.unroll))
        parameters = apart() + bias_bytes if is_apart else weights + channels * gemm.weight_bytes
        size = gemm.channel_step
        output = self.finish(sums, OUTPUT + first * size, ahead * size, parameters)
        if self.output_slot and moves_on:
            self.move_output(output, (ahead + channels) * size)
        if is_apart:
            code.add(parameters.register, channels * gemm.parameter_bytes)
            code.store("str", parameters.register, self.parameter_slot)

    def step(self, sums: list[list[Sum]], window: Pointer, filters: Pointer, begins: bool) -> None:
        """Its phases are the two halves of a word of int8 weights."""
        gemm, code = self.gemm, self.code
        words = [code.load("ldr", filters + channel * (gemm.filter_stride or WORD)) for channel in range(len(sums))]
        wanted, unpacked = list(product(range(gemm.phases), self.pixels)), set()

        def weights(phase: int, word: str) -> str:
            if phase == 0:
                return code.op("sxtb16", word) if gemm.encoding is Encoding.INT8 else word
            if word not in unpacked:
                code(f"sxtb16 {word}, {word}{', ror #8' * (gemm.encoding is Encoding.INT8)}")
                unpacked.add(word)
            return word

        for start in range(0, len(wanted), self.inputs_at_once):
            last, self.last_filters = self.last_filters and code.load("ldr", self.last_filters), None
            inputs = self.inputs(window, wanted[start : start + self.inputs_at_once])
            if last:
                code(f"cmp {FILTERS.register}, {last}", access=FILTERS)
            for phase in sorted({phase for phase, _ in inputs}):
                for column, word in zip(sums, words, strict=True):
                    operand = weights(phase, word)
                    for pixel in (pixel for each, pixel in inputs if each == phase):
                        total, x = column[pixel], inputs[phase, pixel]
                        if total.high:
                            code(f"smlald {total.low}, {total.high}, {x}, {operand}")
                        else:
                            so_far = column[-1] if begins and phase == 0 else total
                            code(f"smlad {total.low}, {x}, {operand}, {so_far.low}")

    def inputs(self, window: Pointer, wanted: Sequence[tuple[int, int]]) -> dict[tuple[int, int], str]:
        """By phase and pixel."""
        gemm, code = self.gemm, self.code
        if not gemm.windows.are_int8:
            return {
                key: code.load("ldr", window + key[1] * gemm.windows.pixel_stride + key[0] * WORD) for key in wanted
            }
        words = [code.load("ldr", window + pixel * gemm.windows.pixel_stride) for pixel in self.pixels]
        inputs = {(0, pixel): code.op("sxtb16", word) for pixel, word in enumerate(words)}
        for pixel, word in enumerate(words):
            code(
                f"eor {word}, {word}, #{PAIRED_FLIP}"
                if gemm.encoding is Encoding.PAIRED
                else f"sxtb16 {word}, {word}, ror #8"
            )
            inputs[1, pixel] = word
        return inputs

    def finish(self, sums: list[list[Sum]], output: Pointer, ahead: int, parameters: Pointer) -> str:
        """Returns the register that points at the output."""
        gemm, code, requantiser = self.gemm, self.code, self.gemm.requantiser
        size, varying, shared = requantiser.size, requantiser.varying, cache(code.temporary)
        early: dict[tuple[int, int], str] = {}

        def fetch(channel: int, index: int) -> str:
            if found := early.get((-1 if index in self.header else channel, index)):
                return found
            if index in self.header:
                return code.load("ldr", self.header[index])
            if (constant := requantiser.constants[index]) is not None:
                return shared(constant) if requantiser.keeps_constants else code.temporary(constant)
            return code.load("ldr", parameters + WORD * (varying.index(index) * len(sums) + channel))

        @cache
        def place() -> Pointer:
            return Pointer(code.load("ldr", self.output_slot), ahead) if self.output_slot else output

        def requantised(channel: int) -> Results:
            results = requantiser.emit(code, sums[channel], partial(fetch, channel))
            return {pixel * gemm.output_stride + channel * gemm.channel_step: x for pixel, x in enumerate(results)}

        # Loads in a row are quicker, so as many channels' parameters as the registers hold come at once.
        if isinstance(requantiser, Short) and not self.is_thrifty:
            spare = REGISTERS - 3 - self.counts_channels - len(sums) * len(self.pixels) - len(self.header)
            spare -= requantiser.temporaries
            if channels := range(min(max(spare, 0) // max(len(varying), 1), len(sums))):
                keys = [*((-1, index) for index in self.header), *product(channels, varying)]
                early |= {key: fetch(*key) for key in keys}
                place()
        batches: Iterable[Results] = map(requantised, range(len(sums)))  # lazily, so that each is stored at once
        if gemm.residual:
            batches = [self.add_residual({offset: x for batch in batches for offset, x in batch.items()}, place())]
        for batch in batches:
            for offset, result in batch.items():
                code.store(STORES[size], result, place() + offset)
        return place().register

    def add_residual(self, results: Results, output: Pointer) -> Results:
        code, requantiser = self.code, self.gemm.residual
        assert requantiser and self.fifth
        source = code.load("ldr", self.fifth)
        offset, left = (code.load("ldr", slot) for slot in self.adder[:2])
        code(f"add {source}, {source}, {output.register}", access=None if self.output_slot else output)
        ahead = output.offset if self.output_slot else 0
        for x in results.values():
            code(f"mla {x}, {x}, {left}, {offset}")
        right, places = code.load("ldr", self.adder[2]), list(results)
        held = 5 + self.counts_channels  # windows, filters, output, source and right
        at_once = max(REGISTERS - held - len(results), 1)
        for part in (places[index : index + at_once] for index in range(0, len(places), at_once)):
            residuals = [code.op(LOADS[requantiser.size], f"[{source}, #{ahead + place}]") for place in part]
            for place, residual in zip(part, residuals, strict=True):
                code(f"mla {results[place]}, {residual}, {right}, {results[place]}")
        return dict(zip(places, requantiser.apply(code, list(results.values()), code.temporary), strict=True))
