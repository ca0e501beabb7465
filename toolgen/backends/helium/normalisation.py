"""Softmax and layer normalisation of int8, four rows at a time.

Each row is first reduced to a few statistics. Then one pass of vector arithmetic, with a row in each lane, turns those
into factors: on short rows that step would otherwise cost the most. Last, each row is scaled by its own.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.scaling import OutputRange, narrow_to
from toolgen.backends.helium.vectors import VECTOR_BYTES, narrow
from toolgen.backends.kernel import AnOp, EmitContext
from toolgen.ir import ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.normalisation import AFFINE_BITS, INVERSE_ROOTS, VARIANCE_BITS
from toolgen.ir.ops.softmax import SUM_HEADROOM
from toolgen.ir.tensor import INT32, UINT8, limits_of

PARAMETERS = "const int8_t *input, void *output, const void *constants, void *statistics"
X, Y, CONSTANTS, STATISTICS = (Pointer(f"r{number}") for number in range(4))
FIRST, SECOND, THIRD = (STATISTICS + index * VECTOR_BYTES for index in range(3))  # each has a word for each row
ROWS = 4


class FourRows(HeliumKernel[AnOp]):
    @property
    def length(self) -> int:
        return self.x.shape[-1]

    def footprint(self) -> Footprint:
        overlaps = {0: 0} if self.y.dtype == self.x.dtype else {}
        return Footprint(scratch=3 * VECTOR_BYTES, over_read=VECTOR_BYTES, overlaps=overlaps)

    @abstractmethod
    def constants(self, context: EmitContext) -> str: ...

    @abstractmethod
    def reduce_row(self, code: Code, x: Pointer) -> None: ...

    @abstractmethod
    def find_factors(self, code: Code) -> None: ...

    @abstractmethod
    def scale_row(self, code: Code, x: Pointer, y: Pointer) -> None: ...

    def cycles(self) -> float:
        return self.routine.call_cycles(self.target)

    @cached_property
    def routine(self) -> Routine:
        code, (batches, rest) = Code(), divmod(self.x.size // self.length, ROWS)
        size = self.y.dtype.itemsize
        next_row = {X: self.length, Y: self.length * size, STATISTICS: 4}
        for count, rows, start in ((batches, ROWS, 0), (rest > 0, rest, batches * ROWS * self.length)):
            with code.loop(count, {X: ROWS * next_row[X], Y: ROWS * next_row[Y]}):
                with code.loop(rows, next_row):
                    self.reduce_row(code, X + start)
                self.find_factors(code)
                with code.loop(rows, next_row):
                    self.scale_row(code, X + start, Y + start * size)
        return Routine(code)

    def emit(self, context: EmitContext) -> str:
        function = context.routine(self.op.name, PARAMETERS, self.routine.text)
        return f"{function}(input0, output, {self.constants(context)}, scratch);"


class Softmax(FourRows[ops.Softmax]):
    """The table of exponentials is moved to end at a row's largest element, so that the elements index it."""

    serves = ops.Softmax

    @property
    def has_long_total(self) -> bool:
        return self.length >= 1 << SUM_HEADROOM + 1

    def constants(self, context: EmitContext) -> str:
        return f"{context.constant('exponentials', self.op.exponentials[::-1])} + 255"

    def exponentials(self, code: Code, x: Pointer, table: str, partial: bool = False) -> str:
        code(
            f"vldrw.u32 {(values := code.vector())}, [{table}, {code.load('vldrb.s32', x)}, uxtw #2]",
            predicated=partial,
        )
        return values

    def reduce_row(self, code: Code, x: Pointer) -> None:
        """Leaves the total, the table, and by how many bits a long total was shifted to fit a word."""
        largest, table, bits = code.temporary(-128), code.scalar(), 16 if self.length <= 8 else 8
        total = "r4, r5" if self.has_long_total else code.accumulator()

        def find(start: int, partial: bool) -> None:
            code(f"vmaxv.s{bits} {largest}, {code.load(f'vldrb.s{bits}', x + start)}", predicated=partial)

        def add(start: int, partial: bool) -> None:
            term = code.new("vrshr.s32", f"{self.exponentials(code, x + start, table, partial)}, #{SUM_HEADROOM}")
            code(f"{'vaddlva' if self.has_long_total else 'vaddva'}.u32 {total}, {term}")

        code.sweep(self.length, 128 // bits, {X: 1}, find, unroll=1)
        code(f"sub {table}, {CONSTANTS.register}, {largest}, lsl #2")
        for word in total.split(", "):
            code(f"movw {word}, #0")
        code.sweep(self.length, 4, {X: 1}, add)
        code.store("str", table, SECOND)
        if self.has_long_total:
            code(f"clz {(excess := code.scalar())}, r5")
            code(f"rsb {excess}, {excess}, #32")
            code(f"asrl {total}, {excess}")
            code.store("str", excess, THIRD)
        code.store("str", total.split(", ")[0], FIRST)

    def find_factors(self, code: Code) -> None:
        """The total's reciprocal, by the reference's three Newton steps, and a left shift."""
        new, total = code.new, code.load("vldrw.32", FIRST)
        zeros = new("vclz.i32", total)
        half = new("vshr.u32", f"{new('vshl.u32', f'{total}, {zeros}')}, #1")
        estimate = new("vqrdmulh.s32", f"{half}, {code.temporary(-1010580540)}")
        code(f"vadd.i32 {estimate}, {estimate}, {code.temporary(1515870810)}")
        one, four = new("vmov.i32", f"#{1 << 29}"), code.temporary(4)
        for _ in range(3):
            error = new("vsub.i32", f"{one}, {new('vqrdmulh.s32', f'{half}, {estimate}')}")
            code(f"vmla.s32 {estimate}, {new('vqrdmulh.s32', f'{estimate}, {error}')}, {four}")
        code.store("vstrw.32", new("vqshl.s32", f"{estimate}, #1"), FIRST)
        if self.has_long_total:
            code(f"vsub.i32 {zeros}, {zeros}, {code.load('vldrw.32', THIRD)}")
        code.store("vstrw.32", new("vsub.i32", f"{zeros}, {code.temporary(31 + SUM_HEADROOM - self.op.bits)}"), THIRD)

    def scale_row(self, code: Code, x: Pointer, y: Pointer) -> None:
        reciprocal, table, shift = (code.load("ldr", place) for place in (FIRST, SECOND, THIRD))
        size, (low, high) = self.y.dtype.itemsize, limits_of(self.y.dtype)
        output = OutputRange(8 * size, low, low, high, fits_16_bits=self.op.bits < 15)

        def one(start: int, partial: bool) -> None:
            share = self.exponentials(code, x + start, table, partial)
            code(f"vqrdmulh.s32 {share}, {share}, {reciprocal}")
            code(f"vrshl.s32 {share}, {shift}")
            code.store(narrow_to(code, share, None, output, low), share, y + start * size, predicated=partial)

        code.sweep(self.length, 4, {X: 1, Y: size}, one)


def _shifted_product(code: Code, a: str, b: str, shift: int) -> str:
    """The low word of a * b >> shift, for signed lanes."""
    high = code.new("vshl.i32", f"{code.new('vmulh.s32', f'{a}, {b}')}, #{32 - shift}")
    code(f"vsri.32 {high}, {code.new('vmul.i32', f'{a}, {b}')}, #{shift}")
    return high


class Norm(FourRows[ops.Norm]):
    """Its constants are the table of inverse roots, and then for each four elements their gains and their offsets."""

    serves = ops.Norm
    ROOTS = np.array([0] * 8 + INVERSE_ROOTS, UINT8)  # by the mantissa's top five bits

    def constants(self, context: EmitContext) -> str:
        padded = np.pad([self.op.gains, self.op.offsets], ((0, 0), (0, -self.length % 4)))
        return context.constant("affine", np.append(self.ROOTS.view(INT32), padded.reshape(2, -1, 4).swapaxes(0, 1)))

    def reduce_row(self, code: Code, x: Pointer) -> None:
        total, squares = code.accumulator(), code.accumulator()
        for register in (total, squares):
            code(f"movw {register}, #0")

        def one(start: int, partial: bool) -> None:
            values = code.load("vldrb.8", x + start, predicated=partial)
            code(f"vaddva.s8 {total}, {values}")
            code(f"vmlava.s8 {squares}, {values}, {values}")

        code.sweep(self.length, 16, {X: 1}, one)
        code.store("str", total, FIRST)
        code.store("str", squares, SECOND)

    def find_factors(self, code: Code) -> None:
        """A gain and an offset that normalise a stored value. Follows the reference line by line."""
        op, new, zero_point = self.op, code.new, self.op.input.zero_point
        total, squares = code.load("vldrw.32", FIRST), code.load("vldrw.32", SECOND)
        inverse_length = new("vdup.32", code.temporary(op.inverse_length))
        if op.centred:
            centre = _shifted_product(code, total, inverse_length, 8)
        else:
            centre = new("vdup.32", code.temporary(zero_point << 23))
            code(f"vmla.s32 {squares}, {total}, {code.temporary(-2 * zero_point)}")
            code(f"vadd.i32 {squares}, {squares}, {code.temporary(zero_point**2 * self.length)}")
        variance = _shifted_product(code, squares, inverse_length, 31 - VARIANCE_BITS)
        if op.centred:
            code(f"vqsub.u32 {variance}, {variance}, {new('vmulh.s32', f'{centre}, {centre}')}")
        code(f"vadd.i32 {variance}, {variance}, {code.temporary(op.variance_floor)}")
        halved = new("vshr.u32", f"{new('vclz.i32', variance)}, #1")
        mantissa = new("vshl.u32", f"{variance}, {new('vshl.i32', f'{halved}, #1')}")
        code(f"vldrb.u32 {(root := code.vector())}, [r2, {new('vshr.u32', f'{mantissa}, #27')}]", access=CONSTANTS)
        code(f"vshl.i32 {root}, {root}, #22")
        for _ in range(2):
            product = new("vmulh.u32", f"{mantissa}, {new('vmulh.u32', f'{root}, {root}')}")
            code(f"vsub.i32 {product}, {new('vmov.i32', f'#{3 << 26}')}, {product}")
            root = _shifted_product(code, root, product, 27)
        gain = new("vshl.u32", f"{root}, {new('vsub.i32', f'{halved}, {code.temporary(16)}')}")
        code.store("vstrw.32", gain, FIRST)
        code.store("vstrw.32", new("vneg.s32", _shifted_product(code, centre, gain, 23)), SECOND)

    def scale_row(self, code: Code, x: Pointer, y: Pointer) -> None:
        gain, offset = code.new("vdup.32", code.load("ldr", FIRST)), code.load("ldr", SECOND)

        def one(start: int, partial: bool) -> None:
            value, parameters = code.load("vldrb.s32", x + start), CONSTANTS + self.ROOTS.size + 8 * start
            code(f"vmlas.s32 {value}, {gain}, {offset}")
            code(f"vqrdmulh.s32 {value}, {value}, {code.load('vldrw.32', parameters)}")
            code(f"vadd.i32 {value}, {value}, {code.load('vldrw.32', parameters + VECTOR_BYTES)}")
            code(f"vshr.s32 {value}, {value}, #{AFFINE_BITS}")  # not vqshrn, which binutils 2.40 makes round
            code.store(narrow(code, value, None, -128, 127), value, y + start, predicated=partial)

        code.sweep(self.length, 4, {X: 1, Y: 1, CONSTANTS: 8}, one, unroll=8 if self.length <= 32 else 4)
