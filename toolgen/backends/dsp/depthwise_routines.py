"""Depthwise convolution, on a line buffer with a plane for each channel, so that `smlad` can pair taps along a row.

A channel's lines follow each other, and then come the next channel's. So a new line overwrites the next channel's
oldest one. Outputs at even and at odd places pair their taps differently, and a word of weights serves both:

    words of the line    (x0 x1) (x2 x3)
    output 0              w0 w1   w2
    output 1                 w0   w1 w2          the word unpacks to (w0 w1) and (w1 w2)
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

from toolgen.asm import Code, OutOfRegisters, Pointer, Routine
from toolgen.backends.common.emitter import STORES
from toolgen.backends.common.line_buffer import Columns, Layout
from toolgen.backends.common.shapes import repeated
from toolgen.backends.dsp.gemm import FILTERS, OUTPUT, REGISTERS, TILES, WINDOWS
from toolgen.backends.dsp.kernel import WORD, in_batches, new_code
from toolgen.backends.dsp.requantisers import Requantiser, Sum

LONGEST_LOOP = 220  # instructions, so that a loop fits the 1 KB that small flash caches hold
UPPER_BYTES = 0xFF00FF00
TARGET, SOURCE = Pointer("r0"), Pointer("r1")


@dataclass(frozen=True)
class Planes(Layout):
    channels: int
    element_size: int  # in the input
    pixel_bytes: int  # in the input, from one column to the next
    zero_point: int
    scale_bits: int  # 0 or 8
    unroll: int  # pairs of pixels in a turn of the fill's loop

    def fill(self, columns: Columns, blank: bool) -> Routine:
        return _fill(self, columns, blank)


@cache
def _fill(planes: Planes, columns: Columns, blank: bool) -> Routine:
    """A word from each of two pixels becomes a word for each of their channels."""
    code, each = new_code(), WORD // planes.element_size
    real = range(0) if blank else range(columns.left, columns.left + columns.real)

    def pixel(column: int, first: int) -> str:
        if column not in real:
            return code.number(repeated(planes.zero_point, planes.element_size))
        return code.load("ldr", SOURCE + (column - real.start) * planes.pixel_bytes + first * planes.element_size)

    def pairs(channels: range, start: int, indices: range) -> None:
        places = [start + 2 * index for index in indices]
        is_padding = start not in real and start + 1 not in real
        loaded = {x: (pixel(x, channels.start), pixel(x + 1, channels.start)) for x in places if not is_padding}
        for x in places:
            for channel in channels:
                if is_padding:
                    word = code.number(repeated(planes.zero_point << planes.scale_bits, 2))
                elif (lane := channel - channels.start) % (each // 2) == 0:
                    a, b = loaded[x]
                    half = code.op("pkhtb", f"{b}, {a}, asr #16") if lane else code.op("pkhbt", f"{a}, {b}, lsl #16")
                    word = _bytes(code, half, False, planes) if planes.element_size == 1 else half
                else:
                    word = _bytes(code, half, True, planes)
                code.store("str", word, TARGET + channel * planes.plane + 2 * x)

    def batch(channels: range, start: int, indices: range) -> None:
        for first in range(0, len(indices), 2):  # the registers hold two pairs
            pairs(channels, start, indices[first : first + 2])

    def line(channels: range) -> None:
        for _, alike in groupby(range(0, columns.count, 2), lambda x: (x in real, x + 1 in real)):
            starts = list(alike)
            sizes = {TARGET: WORD, SOURCE: 2 * planes.pixel_bytes}
            in_batches(
                code,
                len(starts),
                min(planes.unroll, 2 if len(starts) < 8 else 4),
                sizes,
                partial(batch, channels, starts[0]),
            )

    in_batches(code, planes.channels, each, {TARGET: planes.plane, SOURCE: planes.element_size}, line)
    return Routine(code)


def _bytes(code: Code, word: str, odd: bool, planes: Planes) -> str:
    if not planes.scale_bits:
        return code.op("sxtb16", f"{word}, ror #8" if odd else word)
    return code.op("and", f"{word}, #{UPPER_BYTES}" if odd else f"{code.number(UPPER_BYTES)}, {word}, lsl #8")


@dataclass(frozen=True)
class _Product:
    word: int  # of the line
    pixel: int
    mnemonic: str
    pair: int  # which of the two that a word of weights unpacks to


@dataclass(frozen=True)
class Taps:
    """One row of the kernel."""

    count: int
    stride: int
    dilation: int
    both_parities: bool  # outputs lie at even and at odd places

    @property
    def words(self) -> list[tuple[int, int]]:
        """For each word of weights, the first tap of each of its pairs."""
        if self.both_parities and self.dilation == 1:
            return [(tap, tap + 1) for tap in range(0, max(self.count - 1, 1), 2)]
        return [(tap, tap + 2) for tap in range(0, self.count, 4)]

    def products(self, pixels: int) -> list[list[_Product]]:
        """For each word of weights."""
        found: list[list[_Product]] = [[] for _ in self.words]
        pairs = [(index, pair, tap) for index, word in enumerate(self.words) for pair, tap in enumerate(word)]
        for pixel in range(pixels):
            tap = 0
            while tap < self.count:
                word, half = divmod(pixel * self.stride + tap * self.dilation, 2)
                is_double = self.dilation == 1 and not half and tap + 1 < self.count
                index, pair, first = next(each for each in pairs if tap - each[2] in ((0,) if is_double else (0, 1)))
                mnemonic = "smlad" if is_double else f"smla{'bt'[half]}{'bt'[tap - first]}"
                found[index].append(_Product(word, pixel, mnemonic, pair))
                tap += 1 + is_double
        return found


@dataclass(frozen=True)
class Shape:
    taps: Taps
    height: int
    channels: int  # of the input
    multiplier: int
    line_bytes: int
    plane_bytes: int
    output_stride: int
    requantiser: Requantiser
    is_wide: bool  # its weights are halfwords, so that each pair has a word
    loops_over_rows: bool = False  # even if they are short

    @property
    def row_bytes(self) -> int:
        """Of the weights for one row of taps."""
        return WORD * len(self.taps.words) * (1 + self.is_wide)

    @property
    def filter_bytes(self) -> int:
        """Of one channel: its bias, its weights and its parameters."""
        return self.height * self.row_bytes + WORD * (1 + len(self.requantiser.varying))


@cache
def routine(shape: Shape, copies: int, pixels: int) -> Routine:
    for words_at_once in range(min(REGISTERS - 6 - pixels, 6), 1, -1):
        with suppress(OutOfRegisters):
            return Routine(_template(shape, pixels, copies, words_at_once, counts_in_register=True))
    return Routine(_template(shape, pixels, copies, 2, counts_in_register=False))


def _template(shape: Shape, pixels: int, copies: int, words_at_once: int, counts_in_register: bool) -> Code:
    """Each turn of its loop makes a tile of so many channels as there are `copies`."""
    code, requantiser, products = new_code(), shape.requantiser, shape.taps.products(pixels)
    size, plane, output_stride = requantiser.size, shape.plane_bytes, shape.output_stride
    row_size = sum(3 + len(each) + len({product.word for product in each}) for each in products)
    unrolled = shape.height if shape.height * row_size <= LONGEST_LOOP and not shape.loops_over_rows else 1

    def row(sums: list[str], begun: set[int], line: Pointer, weights: Pointer) -> None:
        for number, part in enumerate(products):
            both = range(1 + any(product.pair for product in part))
            at = weights + WORD * number * (1 + shape.is_wide)
            pairs = [code.load("ldr", at + WORD * pair) for pair in (both if shape.is_wide else range(1))]
            needed = sorted({product.word for product in part})
            for start in range(0, len(needed), words_at_once):
                words = {word: code.load("ldr", line + WORD * word) for word in needed[start : start + words_at_once]}
                if start == 0 and not shape.is_wide:
                    pairs.insert(0, code.op("sxtb16", pairs[0]))
                    if len(both) > 1:
                        code(f"sxtb16 {pairs[1]}, {pairs[1]}, ror #8")
                for each in sorted((each for each in part if each.word in words), key=lambda each: each.word):
                    so_far = sums[each.pixel if each.pixel in begun else -1]
                    code(f"{each.mnemonic} {sums[each.pixel]}, {words[each.word]}, {pairs[each.pair]}, {so_far}")
                    begun.add(each.pixel)

    def channel(index: int) -> None:
        # Straight code loads the bias once, into the sum that is begun last, and begins the others from it.
        filters, sums = FILTERS + index * shape.filter_bytes, [code.scalar() for _ in range(pixels)]
        begun = {pixels - 1} if unrolled == shape.height else set(range(pixels))
        for pixel in sorted(begun):
            code.load("ldr", filters, sums[pixel])
        with code.stack_loop(shape.height // unrolled, {WINDOWS: shape.line_bytes, FILTERS: shape.row_bytes}):
            for tap in range(unrolled):
                line = WINDOWS + index // shape.multiplier * plane + tap * shape.line_bytes
                row(sums, begun, line, filters + WORD + tap * shape.row_bytes)
        fetch = requantiser.fetcher(code, filters + WORD + shape.height * shape.row_bytes)
        for pixel, result in enumerate(requantiser.emit(code, [Sum(total) for total in sums], fetch)):
            code.store(STORES[size], result, OUTPUT + index * size + pixel * output_stride)

    inner_loop = code.loop if counts_in_register else code.stack_loop
    planes, outputs = (code.stack_loop, inner_loop) if shape.multiplier > 1 else (inner_loop, code.loop)
    step = copies * shape.multiplier
    with (
        code.stack_loop(TILES, {WINDOWS: 2 * pixels * shape.taps.stride, OUTPUT: pixels * output_stride}),
        planes(
            shape.channels // copies, {WINDOWS: copies * plane, FILTERS: step * shape.filter_bytes, OUTPUT: step * size}
        ),
        outputs(shape.multiplier, {FILTERS: shape.filter_bytes, OUTPUT: size}),
    ):
        for index in range(copies):
            channel(index)
    return code
