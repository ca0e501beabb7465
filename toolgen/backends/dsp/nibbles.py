"""A linear layer of few rows whose weights have four bits. Each is used too seldom to unpack into RAM first.

A word holds eight weights, each plus 8. One `and`, with a shift, gives a pair of them for `smlad`, and every sum
starts from -8 times the sum of the inputs.
"""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.affine_add import AffineAdd
from toolgen.backends.common.convolution import Encoding, Line
from toolgen.backends.common.emitter import STORES
from toolgen.backends.common.shapes import ConvLayer, is_narrow
from toolgen.backends.common.tiling import Tiling
from toolgen.backends.dsp import gemm
from toolgen.backends.dsp.conv import Windowed
from toolgen.backends.dsp.filters import filters_of
from toolgen.backends.dsp.gemm import FILTERS, OUTPUT, TILES, WINDOWS
from toolgen.backends.dsp.kernel import WORD, in_batches, new_code
from toolgen.backends.dsp.requantisers import Requantiser, Sum
from toolgen.ir import Array, Node
from toolgen.ir.tensor import INT32
from toolgen.target import Target

MOST_ROWS = 4
TILE, UNROLL = 4, 4  # channels, and words of each in one turn of the loop
PAIRS = 4  # in a word
MINUS_EIGHTS, PAIR = 0xFFF8FFF8, 0x000F000F


class NibbleRows(Windowed):
    kind = "nibbles"
    reads_nibbles = True
    can_share = False

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        has_few_rows = node.output.size <= MOST_ROWS * node.output.shape[-1]
        if not (is_narrow(node) and has_few_rows and ConvLayer.of(node).is_pointwise):
            return False
        scaling = filters_of(node, target).plain
        return scaling is not None and not scaling.requantiser.is_wide

    def encodings(self) -> list[Encoding]:
        return [Encoding.INT8]  # for its inputs and its sums

    def variants(self) -> list[NibbleRows]:
        return [self]

    def takes(self, residual: AffineAdd) -> bool:
        return False

    @property
    def buffer_bytes(self) -> int:
        return super().buffer_bytes + PAIRS * WORD  # the last word's inputs may lie beyond the row

    @cached_property
    def words(self) -> int:
        return -(-self.op.weights.shape[-1] // (2 * PAIRS))

    def tiling(self, channels: int, line: Line) -> Tiling:
        requantiser = self.arithmetic.scaling.requantiser
        size = channels * WORD * (self.words + 1 + len(requantiser.varying))
        return Tiling(1, TILE, size, lambda _: _routine(self.words, channels, self.window_strides[0], requantiser))

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        weights, scaling = self.filters.weights.reshape(self.channels, -1), self.arithmetic.scaling
        pairs = np.pad(weights, ((0, 0), (0, -weights.shape[1] % (2 * PAIRS)))).reshape(self.channels, -1, PAIRS, 2) + 8
        words = (pairs << 4 * np.arange(PAIRS)[:, None] + np.array([0, 16])).sum((2, 3)).astype(INT32)
        bias = self.filters.folded_bias * (not scaling.requantiser.adds_bias)
        return [gemm.pack([bias.astype(INT32)[:, None], words, scaling.parameters], TILE)]


@cache
def _routine(words: int, channels: int, row_bytes: int, requantiser: Requantiser) -> Routine:
    code, stride = new_code(), WORD * (1 + words + len(requantiser.varying))
    with code.stack_loop(TILES, {WINDOWS: row_bytes, OUTPUT: channels * requantiser.size}):
        start, (whole, rest) = _sum_of_inputs(code, words), divmod(channels, TILE)
        with code.stack_loop(whole, {FILTERS: TILE * stride, OUTPUT: TILE * requantiser.size}):
            _tile(code, words, TILE, start, FILTERS, OUTPUT, requantiser)
        if rest:
            first = whole * TILE
            _tile(code, words, rest, start, FILTERS + first * stride, OUTPUT + first * requantiser.size, requantiser)
    return Routine(code)


def _sum_of_inputs(code: Code, words: int) -> Pointer:
    """Times -8, on the stack."""
    total, factors = code.temporary(0), code.temporary(MINUS_EIGHTS)

    def batch(indices: range) -> None:
        for pair in [code.load("ldr", WINDOWS + WORD * index) for index in indices]:
            code(f"smlad {total}, {pair}, {factors}, {total}")

    in_batches(code, PAIRS * words, 2 * PAIRS, {WINDOWS: WORD}, batch, on_stack=True)
    return code.slot(total)


def _tile(
    code: Code, words: int, count: int, start: Pointer, filters: Pointer, output: Pointer, requantiser: Requantiser
) -> None:
    sums, correction = [code.load("ldr", filters + WORD * at) for at in range(count)], code.load("ldr", start)
    for total in sums:
        code(f"add {total}, {total}, {correction}")
    mask = code.temporary(PAIR)

    def batch(indices: range) -> None:
        for index in indices:
            held = [code.load("ldr", filters + WORD * (count * (1 + index) + at)) for at in range(count)]
            for pair in range(PAIRS):
                inputs = code.load("ldr", WINDOWS + WORD * (PAIRS * index + pair))
                for total, word in zip(sums, held, strict=True):
                    weights = code.op("and", f"{mask}, {word}{f', lsr #{4 * pair}' * (pair > 0)}")
                    code(f"smlad {total}, {inputs}, {weights}, {total}")

    in_batches(code, words, UNROLL, {WINDOWS: WORD * PAIRS, FILTERS: WORD * count}, batch, on_stack=True)
    for channel, total in enumerate(sums):
        fetch = requantiser.fetcher(code, filters + WORD * (count * (1 + words) + channel), count)
        (result,) = requantiser.emit(code, [Sum(total, "")], fetch)
        code.store(STORES[requantiser.size], result, output + channel * requantiser.size)
