"""Fourier transforms, magnitudes and filter banks. A vector holds two complex numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.asm.floating import respell
from toolgen.backends.common.emitter import Source
from toolgen.backends.common.spectra import SLACK, SPECTRAL_OPS, SpectralKernel, bank_weights
from toolgen.backends.helium.lanes import LANES, Lanes, fitted, float_routine
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Array, Node
from toolgen.ir.float32 import fft
from toolgen.ir.formula import as_term, variable
from toolgen.ir.ops import FilterBank, Magnitude
from toolgen.ir.tensor import FLOAT32, INT16, INT32
from toolgen.target import Target

Y, X, TABLE = Pointer("r0"), Pointer("r1"), Pointer("r2")
PARAMETERS = "float *y, const float *x, const void *table"
PAIR = 8  # bytes


@dataclass(frozen=True)
class Pairs:
    code: Code
    register: str
    conjugator: str = ""  # 1, -1, 1, -1

    def _new(self, mnemonic: str, *operands: str) -> Pairs:
        return Pairs(self.code, self.code.new(mnemonic, ", ".join([self.register, *operands])), self.conjugator)

    def __add__(self, other: Pairs) -> Pairs:
        return self._new("vadd.f32", other.register)

    def __sub__(self, other: Pairs) -> Pairs:
        return self._new("vsub.f32", other.register)

    def conjugate(self) -> Pairs:
        return self._new("vmul.f32", self.conjugator)

    def scaled(self, factor: float) -> Pairs:
        return self._new("vmul.f32", self.code.number(as_term(factor).number))

    def plus_turned(self, other: Pairs, sign: int) -> Pairs:
        return self._new("vcadd.f32", other.register, "#90" if sign > 0 else "#270")

    def plus_scaled(self, *terms: tuple[Pairs, float]) -> Pairs:
        total = self._new("vorr", self.register)
        for term, factor in terms:
            self.code(f"vfma.f32 {total.register}, {term.register}, {self.code.number(as_term(factor).number)}")
        return total

    def times(self, other: Pairs) -> Pairs:
        product = self._new("vcmul.f32", other.register, "#0")
        self.code(f"vcmla.f32 {product.register}, {self.register}, {other.register}, #90")
        return product

    def weighted(self, other: Pairs) -> Pairs:
        return self._new("vmul.f32", other.register)


def _further_pointers(code: Code, base: Pointer, count: int, step: int, first: int) -> list[Pointer]:
    """A register for each of several streams, from r`first` up, so that each load can step its own."""
    for index in range(1, count):
        code(f"add r{first + index - 1}, {base.register}, {code.temporary(index * step)}")
    return [base, *(Pointer(f"r{first + index - 1}") for index in range(1, count))]


class _PassWriter:
    """The table holds what each turn loads, in its order: any window, and the twiddle factors."""

    def __init__(self, step: fft.Pass, window: Array | None) -> None:
        self.step, self.code = step, Code()
        self.window = None if window is None else window.reshape(step.radix, -1, 2)
        self.columns: list[Array] = []  # each [groups, 2]
        self.inputs = _further_pointers(self.code, X, step.radix, PAIR * step.groups * step.stride, 3)

    def _from_table(self, column: Array, at: int) -> Pairs:
        self.columns.append(column)
        return Pairs(self.code, self.code.load("vldrw.u32", TABLE + at + 16 * (len(self.columns) - 1)))

    def turn(self, first: int, table: int, target: Pointer, halves: int = 0) -> None:
        """Butterflies `first` and the next. With `halves`, they are of different groups, and so many are stored."""
        step, code, self.columns = self.step, self.code, []

        def point(index: int) -> Pairs:
            z = Pairs(code, code.load("vldrw.u32", self.inputs[index] + PAIR * first))
            return z if self.window is None else z.weighted(self._from_table(self.window[index], table))

        for index, result in step.results(point, lambda index: self._from_table(step.twiddles[:, index], table)):
            if not halves:
                code.store("vstrw.32", result.register, target + PAIR * index * step.stride)
            for half in range(halves):
                code(f"vstr_half {result.register}[{half}], [{Y.register}, #{PAIR * (index + half * step.radix)}]")

    def write(self) -> Array:
        """Returns the table."""
        step, code = self.step, self.code
        turn_bytes = 16 * ((step.radix - 1) * (step.groups > 1) + step.radix * (self.window is not None))
        if step.stride == 1:
            turns = step.groups // 2
            with code.loop(turns, dict.fromkeys(self.inputs, 16) | {TABLE: turn_bytes}):
                self.turn(0, 0, Y, halves=2)
                code(f"add {Y.register}, {Y.register}, #{2 * PAIR * step.radix}")
            if step.groups % 2:
                self.turn(2 * turns, turns * turn_bytes, Y, halves=1)
        else:
            row = PAIR * step.stride
            unroll = step.stride // 2 if step.stride <= 4 else 1
            with (
                code.loop(step.groups, dict.fromkeys(self.inputs, row) | {TABLE: turn_bytes, Y: step.radix * row}),
                code.loop(step.stride // 2 // unroll, dict.fromkeys([*self.inputs, Y], 16)),
            ):
                for index in range(unroll):
                    self.turn(2 * index, 0, Y + 16 * index)
        table = np.array(self.columns, FLOAT32).reshape(-1, step.groups, 2)
        table = np.pad(table, [(0, 0), (0, step.groups % 2), (0, 0)]) if step.stride == 1 else table.repeat(2, 1)
        return table.reshape(len(table), table.shape[1] // 2, 4).swapaxes(0, 1)


class Spectra(SpectralKernel):
    serves = SPECTRAL_OPS
    over_read = SLACK
    cycles_per_element = 5

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        """After its first pass, an odd length would have the two numbers of a vector in different groups."""
        return cls(node, target).length % 2 == 0

    def _call(self, context: EmitContext, stem: str, routine: str, y: str, x: str, table: Array) -> str:
        function = context.routine(stem, PARAMETERS, routine)
        return f"{function}({y}, {x}, {context.constant(stem, table) if table.size else 'NULL'});"

    def to_float(self, count: int, context: EmitContext, y: str, x: str) -> str:
        routine = float_routine(variable(0, INT16).to_float, [INT16], count, self.target)
        return f"{context.routine('to_float', 'float *y, const int16_t *x', routine)}({y}, {x});"

    def fft_pass(self, step: fft.Pass, window: Array | None, context: EmitContext, y: str, x: str) -> str:
        writer = _PassWriter(step, window)
        table = writer.write()
        return self._call(context, f"radix{step.radix}", respell(Routine(writer.code).text), y, x, table)

    def untangle(self, length: int, inverse: bool, context: EmitContext, y: str, x: str) -> str:
        """The upper bins run backwards, so they move a half at a time. The table starts with the conjugating signs."""
        code, twiddles = Code(), fft.untangling_twiddles(length, inverse)
        for register, base in (("r3", Y), ("r4", X)):
            code(f"add {register}, {base.register}, {code.temporary(PAIR * (length - 1))}")
        signs = code.load("vldrw.u32", TABLE)

        def turn(start: int, halves: int) -> None:
            low, twiddle = (code.load("vldrw.u32", at + PAIR * start) for at in (X + PAIR, TABLE + 16))
            high = code.vector()
            for half in range(2):
                code(f"vldr_half {high}[{half}], [r4, #{-PAIR * half}]")
            lower, upper = fft.untangle(*(Pairs(code, register, signs) for register in (low, high, twiddle)))
            if halves == 1:
                code.first_lanes(2, 32)
            code.store("vstrw.32", lower.register, Y + PAIR * (1 + start), predicated=halves == 1)
            for half in range(halves):
                code(f"vstr_half {upper.register}[{half}], [r3, #{-PAIR * half}]")
            for register in ("r3", "r4"):
                code(f"sub {register}, {register}, #16")

        with code.loop(len(twiddles) // 2, dict.fromkeys((X, Y, TABLE), 16)):
            turn(0, 2)
        if len(twiddles) % 2:
            turn(len(twiddles) - 1, 1)
        table = np.concatenate([np.array([[1, -1]] * 2, FLOAT32), twiddles, np.zeros((1, 2), FLOAT32)])
        return self._call(context, "untangle", respell(Routine(code).text), y, x, table)

    def magnitude(self, op: Magnitude, count: int, context: EmitContext, y: str, x: str) -> str:
        def write(lanes: Lanes) -> None:
            code = lanes.code
            places = code.load("vldrw.u32", TABLE)
            code(f"add r3, {X.register}, #4")

            def part(pointer: str) -> Source:
                def gather(start: int) -> str:
                    code(
                        f"vldrw.u32 {(x := code.vector())}, [{pointer}, {places}]",
                        access=Pointer(pointer, PAIR * start),
                    )
                    return x

                return gather

            def body(starts: Sequence[int], used: int) -> None:
                results = lanes.compute(op.formula, [part(X.register), part("r3")], starts, used)
                for start, result in zip(starts, results, strict=True):
                    code.store("vstrw.32", result, Y + 4 * start, predicated=lanes.limit(used))

            lanes.sweep(count, {X: PAIR, Pointer("r3"): PAIR, Y: 4}, body)

        return self._call(context, "magnitude", fitted(write).text, y, x, PAIR * np.arange(LANES, dtype=INT32))

    def filter_bank(self, bank: FilterBank, context: EmitContext, y: str, x: str) -> str:
        """A lane is a band, which gathers its own bins. Each group's part of the table starts with their places."""
        code, at = Code(vectors=4), TABLE
        for group, length in enumerate(bank.lengths.tolist()):
            places, sums = code.load("vldrw.u32", at), code.load("vldrw.u32", at + 16)
            with code.loop(length, {TABLE: 16}):
                bins = code.new("vldrw.u32", f"[{X.register}, {places}, uxtw #2]")
                code(f"vadd.i32 {places}, {places}, {code.number(1)}")
                code(f"vfma.f32 {sums}, {bins}, {code.load('vldrw.u32', at + 32)}")
            if is_partial := (bands := bank.bias.size - LANES * group) < LANES:
                code.first_lanes(bands, 32)
            code.store("vstrw.32", sums, Y + 16 * group, predicated=is_partial)
            at += 16 * (2 + length)
        firsts = (bank.lengths + 1).cumsum() - bank.lengths - 1
        table = np.insert(bank_weights(bank).view(INT32), firsts, bank.starts, axis=0)
        return self._call(context, "filter_bank", Routine(code).text, y, x, table)
