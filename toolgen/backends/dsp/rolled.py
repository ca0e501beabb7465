"""A GEMM routine for the least flash. Layers of any shape share it, since it reads their shapes from a header.

It makes two pixels by two channels at a time, from PAIRED weights. After each two channels' weights come their biases
and multipliers, and nothing else: the sums are multiples of 256, so a bias has its lowest byte free for the shift.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.common.emitter import LOADS, STORES
from toolgen.backends.common.tiling import Call, Tiling
from toolgen.backends.dsp import gemm
from toolgen.backends.dsp.addition import Adder
from toolgen.backends.dsp.filters import PAIRED_BITS, PAIRED_FLIP, Arithmetic, Filters
from toolgen.backends.dsp.gemm import FILTERS, OUTPUT, TILES, WINDOWS
from toolgen.backends.dsp.kernel import WORD, new_code
from toolgen.backends.dsp.requantisers import Clamp, Shift, Short
from toolgen.backends.dsp.scaling import Scaling, short_scaling
from toolgen.ir import Array
from toolgen.ir.tensor import INT32

HEADER = "pairs", "turns", "pixel_stride", "output_stride", "halves", "rest"
RESIDUAL_HEADER = "offset", "left", "right", "shift"


@dataclass(frozen=True)
class Form:
    """All that shapes the code."""

    reads_int8: bool
    unroll: int
    clamp: Clamp
    tie_bit: int | None
    residual: Clamp | None
    is_indirect: bool  # its windows are a table, with a pointer for each tap of each pixel. It makes just those two


class _Tiling(Tiling):
    def calls(self, pixels: int) -> list[Call]:
        """The routine is given the pixels, and makes an odd one twice."""
        return [Call(self.render(pixels), tiles=-(-pixels // 2), argument=pixels, is_shared=True)]


@dataclass(frozen=True, eq=False)
class Rolled:
    form: Form
    header: dict[str, int]
    scaling: Scaling
    taps: int

    @classmethod
    def of(cls, windows: gemm.Windows, filters: Filters, adder: Adder | None, taps: int = 1) -> Rolled | None:
        """None if the routine cannot do this layer."""
        channels, zero_point = len(filters.weights), filters.requant.zero_point
        if not (scaling := short_scaling(filters.requant, filters.bounds, PAIRED_BITS)):
            return None
        short, last = scaling.requantiser, adder.requantiser if adder else None
        if not isinstance(short, Short) or short.left_shift or short.rounds or not isinstance(last, Shift | None):
            return None
        addends, rights = (scaling.column(index, channels).astype(int) for index in (1, 2))
        halves = 2 * (zero_point - short.clamp.origin) + 1
        rests = set((addends - (halves << rights >> 1)).tolist())
        if rights.min() < 1 or len(rests) > 1 or channels % 2 or windows.runs > 1:
            return None
        unroll = math.gcd(windows.steps, 4 if taps > 1 else 2)
        stride = taps if taps > 1 else windows.pixel_stride
        values = [channels // 2, windows.steps // unroll, stride, channels * short.size, halves, *rests]
        values += [adder.offset, adder.left, adder.right, last.shift] if adder and last else []
        form = Form(windows.are_int8, unroll, short.clamp, short.tie_bit, last.clamp if last else None, taps > 1)
        return cls(form, dict(zip(HEADER + RESIDUAL_HEADER, values, strict=False)), scaling, taps)

    @property
    def tiling(self) -> Tiling:
        pairs, turns = self.header["pairs"], self.header["turns"]
        size = WORD * (len(self.header) + 2 * pairs * (self.taps * turns * self.form.unroll + 2))
        return _Tiling(2, 2, size, lambda _: _routine(self.form, pairs, self.taps, turns))

    def pack(self, filters: Filters, rows: Array) -> Array:
        """A bias grows by less than 256, which the routine then clears from the sum."""
        arithmetic = Arithmetic(Encoding.PAIRED, self.scaling, np.full(len(rows), PAIRED_BITS))
        bias, words = filters.packed(arithmetic, slice(None), rows, True)
        multipliers, rights = (self.scaling.column(index, len(rows))[:, None] for index in (0, 2))
        tagged = bias[:, None] + (rights - 1 - bias[:, None]) % 256  # one short, since the clamp shifts too
        body = gemm.pack([words, tagged.astype(INT32), multipliers.astype(INT32)], 2)
        return np.concatenate([np.array(list(self.header.values())).astype(INT32), body])


@cache
def _routine(form: Form, pairs: int, taps: int, turns: int) -> Routine:
    """The counts serve only to time it."""
    code, names = new_code(), HEADER + RESIDUAL_HEADER * bool(form.residual)
    slots = {"to_residual": code.slot(code.fifth_argument())} if form.residual else {}
    slots |= {
        name: code.slot(each)
        for name, each in (("windows", WINDOWS.register), ("output", OUTPUT.register), ("pixels", TILES))
    }
    slots |= {name: code.slot(code.op("ldr", f"[r2, #{WORD * index}]")) for index, name in enumerate(names)}
    slots["filters"] = code.slot(code.op("add", f"r2, #{WORD * len(names)}"))

    def get(name: str) -> str:
        return code.load("ldr", slots[name])

    with code.until_equal({}, None):
        zero = code.op("lsrs", f"{get('pixels')}, #1")
        for name in ("pixel_stride", "output_stride")[form.is_indirect :]:  # a last odd pixel is both of its tile's
            code(f"str {zero}, [sp, #{slots[name].offset}]", when="eq")
        code.load("ldr", slots["filters"], FILTERS.register)
        slots |= {"place": code.slot(get("output")), "pairs_left": code.slot(get("pairs"))}
        with code.until_equal({}, pairs):
            sums = [[code.op("mov", "#0") for _ in range(2)] for _ in range(2)]
            if form.is_indirect:  # the header has the taps in place of the stride
                cursor = code.slot(get("windows"))
                with code.stack_loop(get("pixel_stride"), {}, timed_as=taps):
                    table, counter = code.load("ldr", cursor), get("turns")
                    windows = [code.op("ldr", f"[{table}, #{WORD * pixel}]") for pixel in range(2)]
                    code.store("str", code.op("add", f"{table}, #{2 * WORD}"), cursor)
                    _products(code, form, sums, windows, counter, turns)
            else:
                *windows, counter = map(get, ("windows", "pixel_stride", "turns"))
                code(f"add {windows[1]}, {windows[1]}, {windows[0]}")
                _products(code, form, sums, windows, counter, turns)
            _finish(code, form, sums, slots)
            code(f"subs {(left := get('pairs_left'))}, {left}, #1")
            code.store("str", left, slots["pairs_left"])
        for name, stride in (("windows", "pixel_stride"), ("output", "output_stride")):
            code.store("str", code.op("add", f"{get(name)}, {get(stride)}, lsl #1"), slots[name])
        code(f"sub {(left := get('pixels'))}, {left}, #2")
        code(f"usat {left}, #31, {left}")
        code.store("str", left, slots["pixels"])
        code(f"cmp {left}, #0")
    return Routine(code)


def _products(code: Code, form: Form, sums: list[list[str]], windows: list[str], counter: str, turns: int) -> None:
    """The sums are by channel and pixel."""
    step_bytes = WORD if form.reads_int8 else 2 * WORD
    with code.until_equal({}, turns):
        for step in range(form.unroll):
            words = [code.op("ldr", f"[r2, #{WORD * (2 * step + channel)}]") for channel in range(2)]
            loaded = [
                [code.op("ldr", f"[{window}, #{step * step_bytes + at}]") for window in windows]
                for at in range(0, step_bytes, WORD)
            ]
            if form.reads_int8:
                loaded.insert(0, [code.op("sxtb16", x) for x in loaded[0]])
                for x in loaded[1]:
                    code(f"eor {x}, {x}, #{PAIRED_FLIP}")
            for phase, inputs in enumerate(loaded):
                for column, word in zip(sums, words, strict=True):
                    if phase:
                        code(f"sxtb16 {word}, {word}")
                    for total, x in zip(column, inputs, strict=True):
                        code(f"smlad {total}, {x}, {word}, {total}")
        for pointer, size in zip((*windows, FILTERS.register), (step_bytes, step_bytes, 2 * WORD), strict=True):
            code.add(pointer, form.unroll * size)
        code(f"subs {counter}, {counter}, #1")


def _finish(code: Code, form: Form, sums: list[list[str]], slots: dict[str, Pointer]) -> None:
    def get(*names: str) -> list[str]:
        return [code.load("ldr", slots[name]) for name in names]

    size, (halves, rest) = form.clamp.dtype.itemsize, get("halves", "rest")
    parameters = [[code.op("ldr", f"[r2, #{WORD * (channel + at)}]") for at in (0, 2)] for channel in range(2)]
    code.add(FILTERS.register, 4 * WORD)
    for column, (bias, multiplier) in zip(sums, parameters, strict=True):
        addend = code.op("lsl", f"{halves}, {bias}")  # a shift by a register goes by its lowest byte
        code(f"add {addend}, {addend}, {rest}")
        for x in column:
            code(f"add {x}, {x}, {bias}")
            code(f"bic {x}, {x}, #255")
            sign = "" if form.tie_bit is None else code.op("asr", f"{x}, #31")
            code(f"smmla {x}, {x}, {multiplier}, {addend}")
            if sign:
                code(f"add {x}, {x}, {sign}, lsl #{form.tie_bit}")
            code(f"asr {x}, {x}, {bias}")
            form.clamp.emit(code, x, 1)
    places = get("place", "output_stride")
    code(f"add {places[1]}, {places[1]}, {places[0]}")
    results = [
        (x, place, channel * size)
        for channel, column in enumerate(sums)
        for x, place in zip(column, places, strict=True)
    ]
    if form.residual:
        distance, offset, left, right, shift = get("to_residual", *RESIDUAL_HEADER)
        for x, place, at in results:
            residual = code.op(LOADS[size], f"[{code.op('add', f'{place}, {distance}')}, #{at}]")
            code(f"mla {x}, {x}, {left}, {offset}")
            code(f"mla {x}, {residual}, {right}, {x}")
            code(f"asr {x}, {x}, {shift}")
            form.residual.emit(code, x)
    for x, place, at in results:
        code(f"{STORES[size]} {x}, [{place}, #{at}]")
    code.add(places[0], 2 * size)
    code.store("str", places[0], slots["place"])
