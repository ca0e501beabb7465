"""Softmax and layer normalisation: two routines a row, with the portable scalar step between them."""

from __future__ import annotations

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.c_text import define, indent
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES, narrow
from toolgen.backends.kernel import AnOp, EmitContext
from toolgen.backends.portable.sources import C
from toolgen.ir import ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.normalisation import AFFINE_BITS, SUM_HEADROOM

FIRST, SECOND, THIRD, FOURTH = (Pointer(f"r{number}") for number in range(4))


class RowWise(HeliumKernel[AnOp]):
    @property
    def length(self) -> int:
        return self.x.shape[-1]

    def for_each_row(self, body: str) -> str:
        return f"for (int start = 0; start < {self.x.size}; start += {self.length}) {{\n{indent(body)}\n}}"


class Softmax(RowWise[ops.Softmax]):
    serves = ops.Softmax
    name = "helium_softmax_s8"

    def footprint(self) -> Footprint:
        return Footprint(scratch=4 * (self.length + 3), over_read=VECTOR_BYTES, overlaps={0: 0})

    def exponentials(self) -> Code:
        """The table ends at the row's largest element, so that the elements themselves index it."""
        code, x, table, kept = Code(vectors=4), FIRST, SECOND, THIRD
        largest = code.temporary(-128)

        def find(start: int, partial: bool) -> None:
            code(f"vmaxv.s8 {largest}, {code.load('vldrb.8', x + start)}", predicated=partial)

        def look_up(start: int, partial: bool) -> None:
            index, value = code.load("vldrb.s32", x + start), code.vector()
            code(f"vldrw.u32 {value}, [{table.register}, {index}, uxtw #2]", predicated=partial)
            code.store("vstrw.32", value, kept + 4 * start)
            code(f"vaddlva.u32 r4, r5, {code.new('vrshr.s32', f'{value}, #{SUM_HEADROOM}')}")

        code.sweep(self.length, 16, {x: 1}, find, unroll=1)
        code(f"sub {table.register}, {table.register}, {largest}, lsl #2")
        code("movw r4, #0")
        code("movw r5, #0")
        code.sweep(self.length, 4, {x: 1, kept: 4}, look_up)
        code.store("strd", "r4, r5", FOURTH)
        return code

    def shares(self) -> Code:
        code, kept, y = Code(vectors=4), FIRST, SECOND

        def one(start: int, partial: bool) -> None:
            share = code.load("vldrw.32", kept + 4 * start)
            code(f"vqrdmulh.s32 {share}, {share}, r2")
            code(f"vrshl.s32 {share}, r3")
            code(f"vadd.i32 {share}, {share}, {code.number(-128)}")
            code.store(narrow(code, share, None, -128, 127), share, y + start, predicated=partial)

        code.sweep(self.length, 4, {kept: 4, y: 1}, one)
        return code

    def emit(self, context: EmitContext) -> str:
        context.include(C / "softmax_scale.h")
        parameters = "const int8_t *row, const int32_t *table_end, void *exponentials, uint64_t *total"
        first = context.routine("exponentials", parameters, Routine(self.exponentials()).text)
        parameters = "const void *exponentials, int8_t *row, int32_t scale, int left_shift"
        second = context.routine("shares", parameters, Routine(self.shares()).text)
        table = context.constant("exponentials", self.op.exponentials[::-1])
        return self.for_each_row(
            "uint64_t total;\nint shift;\n"
            f"{first}(input0 + start, {table} + 255, scratch, &total);\n"
            f"const int32_t scale = softmax_scale(total, {self.op.bits}, &shift);\n"
            f"{second}(scratch, output + start, scale, -shift);"
        )


class Norm(RowWise[ops.Norm]):
    serves = ops.Norm
    name = "helium_norm_s8"

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES, overlaps={0: 0})

    def moments(self) -> Code:
        code = Code(vectors=4)
        code("movw r2, #0")
        code("movw r12, #0")

        def one(start: int, partial: bool) -> None:
            x = code.load("vldrb.8", FIRST + start, predicated=partial)
            code(f"vaddva.s8 r2, {x}")
            code(f"vmlava.s8 r12, {x}, {x}")

        code.sweep(self.length, 16, {FIRST: 1}, one)
        code.store("strd", "r2, r12", SECOND)
        return code

    def affine(self) -> Code:
        code, x, y, parameters = Code(), FIRST, SECOND, THIRD
        gain, centre = code.new("vdup.32", code.load("ldr", FOURTH)), code.load("ldr", FOURTH + 4)

        def one(start: int, partial: bool) -> None:
            value = code.load("vldrb.s32", x + start)
            code(f"vmlas.s32 {value}, {gain}, {centre}")
            code(f"vqrdmulh.s32 {value}, {value}, {code.load('vldrw.32', parameters + 8 * start)}")
            code(f"vadd.i32 {value}, {value}, {code.load('vldrw.32', parameters + 8 * start + VECTOR_BYTES)}")
            code(f"vshr.s32 {value}, {value}, #{AFFINE_BITS}")  # not vqshrn, which binutils 2.40 makes round
            code.store(narrow(code, value, None, -128, 127), value, y + start, predicated=partial)

        code.sweep(self.length, 4, {x: 1, y: 1, parameters: 8}, one, unroll=4)
        return code

    def emit(self, context: EmitContext) -> str:
        op = self.op
        context.include(C / "norm_scale.h")
        packed = np.pad([op.gains, op.offsets], ((0, 0), (0, -self.length % 4))).reshape(2, -1, 4).swapaxes(0, 1)
        first = context.routine("moments", "const int8_t *row, int32_t sums[2]", Routine(self.moments()).text)
        parameters = "const int8_t *row, int8_t *output, const int32_t *gains_and_offsets, const uint32_t line[2]"
        second = context.routine("normalise", parameters, Routine(self.affine()).text)
        structure = define(
            "struct norm", "layer", inverse_length=op.inverse_length, variance_floor=op.variance_floor,
            centred=op.centred, zero_point=op.input.zero_point,
        )  # fmt: skip
        return structure + self.for_each_row(
            f"int32_t sums[2];\nuint32_t centre;\n{first}(input0 + start, sums);\n"
            f"const int32_t gain = norm_gain(&layer, {self.length}, sums[0], sums[1], &centre);\n"
            "const uint32_t line[2] = {(uint32_t)gain, 0u - centre};\n"
            f"{second}(input0 + start, output + start, {context.constant('affine', packed)}, line);"
        )
