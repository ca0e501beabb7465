"""Bring filters from flash to the scratch: as they are, or from a compact form. All layers share these routines."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from toolgen.asm import Pointer, Routine
from toolgen.backends.common.convolution import STAGING_UNIT
from toolgen.backends.common.tiling import Call
from toolgen.backends.dsp.kernel import WORD, new_code
from toolgen.ir import Array
from toolgen.ir.tensor import INT8, INT32

TARGET, SOURCE, COUNT = Pointer("r0"), Pointer("r1"), "r2"
LOADS_IN_A_ROW = 6


def copy(size: int) -> Call:
    return Call(_copy(), tiles=-(-size // STAGING_UNIT), is_shared=True)


@cache
def _copy() -> Routine:
    code = new_code()
    with code.until_equal({TARGET: STAGING_UNIT, SOURCE: STAGING_UNIT}, None):
        for at, word in [(at, code.load("ldr", SOURCE + at)) for at in range(0, STAGING_UNIT, WORD)]:
            code.store("str", word, TARGET + at)
        code(f"subs {COUNT}, {COUNT}, #1")
    return Routine(code)


@dataclass(frozen=True)
class CompactFilter:
    """From a depthwise channel's bias, parameters and int8 weights to the filter that its routine reads."""

    taps: tuple[int, ...]  # for each weight of the expanded filter, the stored one, or -1 where none is read
    weight_size: int
    parameters: int
    gain: int | None  # of the weights, in bits. If the channels' differ, each has its own in a last byte

    def stored(self, words: Array, weights: Array, gains: Array) -> Array:
        own = [gains[:, None].astype(INT8)] if self.gain is None else []
        return np.hstack([np.ascontiguousarray(words, INT32).view(INT8), weights.astype(INT8), *own])

    def call(self, channels: int) -> Call:
        return Call(_expand(self), tiles=channels, is_shared=True)


@cache
def _expand(expansion: CompactFilter) -> Routine:
    code, taps, size, count = new_code(), expansion.taps, expansion.weight_size, max(expansion.taps) + 1
    weights, parameters = SOURCE + WORD * (1 + expansion.parameters), TARGET + WORD + size * len(taps)
    places = [TARGET, *(parameters + WORD * index for index in range(expansion.parameters))]
    steps = {SOURCE: weights.offset + count + (expansion.gain is None), TARGET: WORD * len(places) + size * len(taps)}
    with code.until_equal(steps, None):
        gain = code.load("ldrb", weights + count) if expansion.gain is None else f"#{expansion.gain}"
        for place, word in [(place, code.load("ldr", SOURCE + WORD * at)) for at, place in enumerate(places)]:
            code.store("str", word, place)
        for first in range(0, count, LOADS_IN_A_ROW):
            for tap, x in [(tap, code.load("ldrsb", weights + tap)) for tap in range(count)[first:][:LOADS_IN_A_ROW]]:
                if expansion.gain != 0:
                    code(f"lsl {x}, {x}, {gain}")
                for at in np.flatnonzero(np.equal(taps, tap)).tolist():
                    code.store("strh" if size > 1 else "strb", x, TARGET + WORD + size * at)
        code(f"subs {COUNT}, {COUNT}, #1")
    return Routine(code)
