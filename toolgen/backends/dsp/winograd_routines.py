"""Winograd's F(4, 3) along a row: four outputs of three taps from six products, where there were twelve.

    inputs d0..d5                weights                 24 times the outputs, from the products m0..m5
    4 d0 - 5 d2 + d4             w0                      6 m0 - 4 (m1 + m2) +   (m3 + m4)
    (d4 - 4 d2) + (d3 - 4 d1)    w0 + w1 + w2                 - 4 (m1 - m2) + 2 (m3 - m4)
    (d4 - 4 d2) - (d3 - 4 d1)    w0 - w1 + w2                 - 4 (m1 + m2) + 4 (m3 + m4)
    (d4 - d2) + 2 (d3 - d1)      w0 + 2 w1 + 4 w2             - 4 (m1 - m2) + 8 (m3 - m4) + 24 m5
    (d4 - d2) - 2 (d3 - d1)      w0 - 2 w1 + 4 w2
    4 d1 - 5 d3 + d5             w2

Both factors fit halfwords. Each of the six is summed over the channels and the kernel's rows by `smlad`. It is exact:
a product with the inverse of 3, modulo 2^32, turns 24 times a sum into 8 times it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.emitter import LOADS, STORES
from toolgen.backends.common.line_buffer import Columns, Layout
from toolgen.backends.common.shapes import repeated
from toolgen.backends.dsp.addition import Adder
from toolgen.backends.dsp.gemm import FILTERS, OUTPUT, REGISTERS, TILES, WINDOWS
from toolgen.backends.dsp.kernel import WORD, new_code
from toolgen.backends.dsp.requantisers import Requantiser, Sum

OUTPUTS, PRODUCTS, LEAST_BITS = 4, 6, 3  # of a quad, which is what one transform serves
WEIGHTS = np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]])
THIRD = pow(3, -1, 1 << 32)
TARGET, SOURCE = Pointer("r0"), Pointer("r1")


@dataclass(frozen=True)
class Transformed(Layout):
    """A sheared buffer with six columns of halfwords for each quad. Each four channels lie as 0, 2, 1, 3."""

    depth: int
    zero_point: int

    @property
    def product_stride(self) -> int:
        return self.column * OUTPUTS // PRODUCTS

    def fill(self, columns: Columns, blank: bool) -> Routine:
        return _fill(self, columns, blank)


def _add(code: Code, a: str, b: str, mnemonic: str = "qadd16") -> str:
    return code.op(mnemonic, f"{a}, {b}")


def _times_four(code: Code, x: str) -> str:
    code(f"qadd16 {(twice := _add(code, x, x))}, {twice}, {twice}")
    return twice


@cache
def _fill(lines: Transformed, columns: Columns, blank: bool) -> Routine:
    code, real = new_code(), range(0) if blank else range(columns.left, columns.left + columns.real)
    add, subtract = partial(_add, code), partial(_add, code, mnemonic="qsub16")

    def two_channels(first: int, half: int) -> None:
        def store(product: int, x: str) -> None:
            code.store("str", x, TARGET + first * lines.column + product * lines.product_stride + WORD * half)

        places = range(first, first + PRODUCTS)
        if not (loaded := {x: code.load("ldr", SOURCE + (x - real.start) * lines.depth) for x in places if x in real}):
            for product in range(PRODUCTS):
                store(product, code.number(repeated(-6 * lines.zero_point * (product == 1), 2)))
            return
        for x in loaded.values():
            code(f"sxtb16 {x}, {x}{', ror #8' * half}")
        d0, d1, d2, d3, d4, d5 = (loaded.get(x) or code.temporary(repeated(lines.zero_point, 2)) for x in places)
        store(0, add(_times_four(code, subtract(d0, d2)), even := subtract(d4, d2)))
        odd = subtract(d3, d1)
        code(f"qadd16 {odd}, {odd}, {odd}")
        store(5, subtract(subtract(subtract(d5, d3), odd), odd))
        store(3, add(even, odd))
        store(4, subtract(even, odd))
        even, odd = subtract(d4, _times_four(code, d2)), subtract(d3, _times_four(code, d1))
        store(1, add(even, odd))
        store(2, subtract(even, odd))

    quads = range(0, columns.count - 2, OUTPUTS)
    for _, alike in groupby(quads, lambda first: [x in real for x in range(first, first + PRODUCTS)]):
        firsts = list(alike)
        with (
            code.stack_loop(len(firsts), {TARGET: OUTPUTS * lines.column, SOURCE: OUTPUTS * lines.depth}),
            code.loop(lines.depth // WORD, {TARGET: 2 * WORD, SOURCE: WORD}),
        ):
            for half in range(2):
                two_channels(firsts[0], half)
    return Routine(code)


@cache
def transform_filters(steps: int, parameter_words: int) -> Routine:
    """Of two channels. They are stored as a word of each channel for each tap, for every four inputs."""
    code = new_code()
    with code.loop(steps // 2, {TARGET: 4 * WORD, SOURCE: 6 * WORD}):
        for channel in range(2):
            words = [code.load("ldr", SOURCE + WORD * (2 * tap + channel)) for tap in range(3)]
            for half in range(2):
                w0, w1, w2 = (code.op("sxtb16", word + ", ror #8" * half) for word in words)

                def store(product: int, x: str, at: Pointer = TARGET + WORD * (2 * half + channel)) -> None:
                    code.store("str", x, at + product * steps * 2 * WORD)

                store(0, w0)
                store(5, w2)
                store(1, _add(code, outer := _add(code, w0, w2), w1))
                store(2, _add(code, outer, w1, "qsub16"))
                outer, middle = _add(code, w0, _times_four(code, w2)), _add(code, w1, w1)
                store(3, _add(code, outer, middle))
                store(4, _add(code, outer, middle, "qsub16"))
    for index in range(parameter_words):
        word = code.load("ldr", SOURCE + WORD * (3 * steps + index))
        code.store("str", word, TARGET + WORD * (2 * PRODUCTS * steps + index))
    return Routine(code)


@dataclass(frozen=True)
class Shape:
    """Each stride is a pair, in bytes: that of the windows, and that of the output."""

    steps: int  # pairs of inputs, for each product
    channels: int
    product_stride: int
    pixel_bytes: int  # in the output
    quad_stride: tuple[int, int]
    requantiser: Requantiser
    adder: Adder | None
    # If its quads lie one below the other: the tiles in such a column, and the stride to the next column.
    column: tuple[int, tuple[int, int]] | None = None

    @property
    def parameter_bytes(self) -> int:
        """Of one channel: the factor that divides by 3, the bias, and the requantiser's."""
        return WORD * (2 + len(self.requantiser.varying))

    @property
    def pair_bytes(self) -> int:
        return 2 * (PRODUCTS * self.steps * WORD + self.parameter_bytes)


@cache
def products(shape: Shape, quads: int, outputs: int, unroll: int) -> Routine:
    """For tiles of so many quads by two channels. Only so many of each quad's outputs are stored."""
    code, size = new_code(), shape.requantiser.size
    output, to_residual = code.slot(OUTPUT.register), code.slot(code.fifth_argument()) if shape.adder else None
    first_sum, code.stack_words = WORD * code.stack_words, code.stack_words + PRODUCTS * 2 * quads
    tile_stride = quads * shape.quad_stride[0], quads * shape.quad_stride[1]
    tiles, next_stride = shape.column or (1, tile_stride)

    def move(slot: Pointer, amount: int) -> None:
        if amount:
            code.add(pointer := code.load("ldr", slot), amount)
            code.store("str", pointer, slot)

    with code.stack_loop(TILES, {WINDOWS: next_stride[0]}):
        with code.stack_loop(tiles, {WINDOWS: tile_stride[0]}):
            with code.stack_loop(shape.channels // 2, {FILTERS: shape.pair_bytes}):
                cursor = code.slot(code.op("add", f"sp, #{first_sum}"))
                with code.stack_loop(PRODUCTS, {WINDOWS: shape.product_stride, FILTERS: shape.steps * 2 * WORD}):
                    sums, at = _sums(code, shape, quads, unroll), code.load("ldr", cursor)
                    for index, total in enumerate(sums):
                        code(f"str {total}, [{at}, #{WORD * index}]")
                    code.store("str", code.op("add", f"{at}, #{WORD * len(sums)}"), cursor)
                at, place = code.op("add", f"sp, #{first_sum}"), code.load("ldr", output)
                with code.stack_loop(2, {FILTERS: shape.parameter_bytes}):
                    with code.loop(quads, {}):
                        _finish(code, shape, outputs, Pointer(at, WORD * len(sums)), place, to_residual)
                        code.add(at, WORD)
                        code.add(place, shape.quad_stride[1])
                    code.add(place, size - tile_stride[1])
                code.store("str", place, output)
            move(output, tile_stride[1] - shape.channels * size)
        move(output, next_stride[1] - tiles * tile_stride[1])
    return Routine(code)


def _sums(code: Code, shape: Shape, quads: int, unroll: int) -> list[str]:
    """By channel and quad."""
    sums = [[code.scalar() for _ in range(quads)] for _ in range(2)]
    at_once, (turns, rest) = min(quads, REGISTERS - 4 - 2 * quads), divmod(shape.steps, unroll)

    def step(index: int, begins: bool = False) -> None:
        words = [code.load("ldr", FILTERS + WORD * (2 * index + channel)) for channel in range(2)]
        for part in (range(first, min(first + at_once, quads)) for first in range(0, quads, at_once)):
            inputs = {quad: code.load("ldr", WINDOWS + quad * shape.quad_stride[0] + WORD * index) for quad in part}
            for column, word in zip(sums, words, strict=True):
                for total, x in ((column[quad], x) for quad, x in inputs.items()):
                    code(f"smuad {total}, {x}, {word}" if begins else f"smlad {total}, {x}, {word}, {total}")

    for total in sums[0] + sums[1] if not rest else ():
        code(f"mov {total}, #0")
    for index in range(rest):
        step(index, begins=index == 0)
    with (code.loop if quads < 4 else code.stack_loop)(turns, {WINDOWS: WORD * unroll, FILTERS: 2 * WORD * unroll}):
        for index in range(rest, rest + unroll):
            step(index)
    return sums[0] + sums[1]


def _finish(code: Code, shape: Shape, outputs: int, sums: Pointer, place: str, to_residual: Pointer | None) -> None:
    """One quad of one channel. Its sums lie `sums.offset` apart."""
    requantiser, parameters = shape.requantiser, FILTERS + 2 * PRODUCTS * shape.steps * WORD
    m0, m1, m2, m3, m4, m5 = (code.op("ldr", f"[{sums.register}, #{index * sums.offset}]") for index in range(PRODUCTS))
    factor, bias = (code.load("ldr", parameters + WORD * index) for index in range(2))
    for line in (
        f"add {m1}, {m1}, {m2}", f"sub {m2}, {m1}, {m2}, lsl #1",  # each two become their sum and their difference
        f"add {m3}, {m3}, {m4}", f"sub {m4}, {m3}, {m4}, lsl #1",
        f"add {m0}, {m0}, {m0}, lsl #1", f"add {m0}, {m3}, {m0}, lsl #1", f"sub {m0}, {m0}, {m1}, lsl #2",
        f"add {m5}, {m5}, {m5}, lsl #1", f"add {m5}, {m5}, {m4}", f"rsb {m5}, {m2}, {m5}, lsl #1",
        f"sub {m4}, {m4}, {m2}, lsl #1", f"sub {m3}, {m3}, {m1}",
    ):  # fmt: skip
        code(line)
    results = [m0, m4, m3, m5][:outputs]  # 24, 12, 6 and 6 times the outputs
    for index, x in enumerate(results):
        if index in (1, 2):
            code(f"lsl {factor}, {factor}, #1")
        code(f"mla {x}, {x}, {factor}, {bias}")
    results = requantiser.emit(code, list(map(Sum, results)), requantiser.fetcher(code, parameters + 2 * WORD))
    if (adder := shape.adder) and to_residual:
        source, factor, offset = code.load("ldr", to_residual), *map(code.temporary, (adder.left, adder.offset))
        code(f"add {source}, {source}, {place}")
        for x in results:
            code(f"mla {x}, {x}, {factor}, {offset}")
        factor = code.temporary(adder.right)
        for index, x in enumerate(results):
            residual = code.op(LOADS[requantiser.size], f"[{source}, #{index * shape.pixel_bytes}]")
            code(f"mla {x}, {residual}, {factor}, {x}")
        results = adder.requantiser.apply(code, results, code.temporary)
    for index, x in enumerate(results):
        code(f"{STORES[requantiser.size]} {x}, [{place}, #{index * shape.pixel_bytes}]")
