"""Softmax and layer normalisation of int16: two routines a row, with the portable 64-bit step between them."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.c_text import define, indent
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import AnOp, EmitContext
from toolgen.backends.portable.sources import C
from toolgen.ir import Node, ops
from toolgen.ir.fixed_point import LOWEST
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.normalisation import WIDE_AFFINE_BITS
from toolgen.ir.ops.softmax import EXPONENT_BITS, POWER_OF_TWO
from toolgen.target import Target

FIRST, SECOND, THIRD, FOURTH = (Pointer(f"r{number}") for number in range(4))


class RowWise(HeliumKernel[AnOp]):
    cycles_between: int

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return True

    @property
    def length(self) -> int:
        return self.x.shape[-1]

    @abstractmethod
    def passes(self) -> tuple[Code, Code]: ...

    @cached_property
    def routines(self) -> list[Routine]:
        return list(map(Routine, self.passes()))

    def cycles(self) -> float:
        row = self.cycles_between + sum(routine.call_cycles(self.target) for routine in self.routines)
        return self.x.size // self.length * row

    def for_each_row(self, body: str) -> str:
        return f"for (int start = 0; start < {self.x.size}; start += {self.length}) {{\n{indent(body)}\n}}"


def _store_saturated(code: Code, x: str, target: Pointer, partial: bool) -> None:
    code(f"vqmovnb.s32 {x}, {x}")
    code.store("vstrh.32", x, target, predicated=partial)


class WideSoftmax(RowWise[ops.WideSoftmax]):
    serves = ops.WideSoftmax
    cycles_between = 100

    def footprint(self) -> Footprint:
        return Footprint(scratch=4 * (self.length + 3), over_read=VECTOR_BYTES, overlaps={0: 0})

    def passes(self) -> tuple[Code, Code]:
        return self.exponentials(), self.shares()

    def exponentials(self) -> Code:
        code, x, kept, (leading, second, *rest) = Code(), FIRST, SECOND, POWER_OF_TWO
        new, largest = code.new, code.temporary(LOWEST)

        def find(start: int, partial: bool) -> None:
            code(f"vmaxv.s16 {largest}, {code.load('vldrh.16', x + 2 * start)}", predicated=partial)

        def one(start: int, partial: bool) -> None:
            exponent = new("vsub.i32", f"{top}, {code.load('vldrh.s32', x + 2 * start)}")
            code(f"vmin.s32 {exponent}, {exponent}, {reach}")
            code(f"vmul.i32 {exponent}, {exponent}, {code.number(self.op.multiplier)}")
            fraction = new("vshr.u32", f"{new('vshl.i32', f'{exponent}, #{32 - EXPONENT_BITS}')}, #1")
            power = new("vqrdmulh.s32", f"{fraction}, {code.number(leading)}")
            code(f"vadd.i32 {power}, {power}, {code.number(second)}")
            for coefficient in rest:
                code(f"vqrdmlash.s32 {power}, {fraction}, {code.number(coefficient)}")
            code(f"vshr.s32 {exponent}, {exponent}, #{EXPONENT_BITS}")
            code(f"vneg.s32 {exponent}, {exponent}")
            code(f"vshl.s32 {power}, {power}, {exponent}")
            code.store("vstrw.32", power, kept + 4 * start)
            code(f"vaddlva.u32 r4, r5, {power}", predicated=partial)

        code.sweep(self.length, 8, {x: 2}, find, unroll=1)
        top = new("vdup.32", largest)
        reach = new("vdup.32", code.temporary(self.op.reach))
        code("movw r4, #0")
        code("movw r5, #0")
        code.sweep(self.length, 4, {x: 2, kept: 4}, one)
        code.store("strd", "r4, r5", THIRD)
        return code

    def shares(self) -> Code:
        code, kept, y = Code(vectors=4), FIRST, SECOND

        def one(start: int, partial: bool) -> None:
            share = code.load("vldrw.32", kept + 4 * start)
            code(f"vqrdmulh.s32 {share}, {share}, r2")
            code(f"vrshr.s32 {share}, {share}, #{30 - self.op.bits}")
            _store_saturated(code, share, y + 2 * start, partial)

        code.sweep(self.length, 4, {kept: 4, y: 2}, one)
        return code

    def emit(self, context: EmitContext) -> str:
        context.include(C / "softmax_s16.h")
        parameters = "const int16_t *row, void *exponentials, uint64_t *total"
        first = context.routine("exponentials", parameters, self.routines[0].text)
        parameters = "const void *exponentials, int16_t *row, int32_t inverse"
        second = context.routine("shares", parameters, self.routines[1].text)
        return self.for_each_row(
            f"uint64_t total;\n{first}(input0 + start, scratch, &total);\n"
            f"{second}(scratch, output + start, softmax_s16_inverse(total));"
        )


class WideNorm(RowWise[ops.WideNorm]):
    serves = ops.WideNorm
    cycles_between = 90

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES, overlaps={0: 0})

    def passes(self) -> tuple[Code, Code]:
        return self.moments(), self.affine()

    def moments(self) -> Code:
        code = Code(vectors=4)
        for register in ("r12", "r4", "r5"):
            code(f"movw {register}, #0")

        def one(start: int, partial: bool) -> None:
            x = code.load("vldrh.16", FIRST + 2 * start, predicated=partial)
            if self.op.centred:
                code(f"vaddva.s16 r12, {x}")
            code(f"vmlaldava.s16 r4, r5, {x}, {x}")

        code.sweep(self.length, 8, {FIRST: 2}, one)
        code.store("str", "r12", SECOND)
        code.store("strd", "r4, r5", THIRD)
        return code

    def affine(self) -> Code:
        code, x, y, parameters = Code(), FIRST, SECOND, THIRD
        minus_total, shift, root = (code.load("ldr", FOURTH + 4 * index) for index in range(3))
        length = code.new("vdup.32", code.temporary(self.length))

        def one(start: int, partial: bool) -> None:
            value = code.load("vldrh.s32", x + 2 * start)
            code(f"vmlas.s32 {value}, {length}, {minus_total}")
            code(f"vshl.s32 {value}, {shift}")
            code(f"vqrdmulh.s32 {value}, {value}, {root}")
            code(f"vqrdmulh.s32 {value}, {value}, {code.load('vldrw.32', parameters + 8 * start)}")
            code(f"vadd.i32 {value}, {value}, {code.load('vldrw.32', parameters + 8 * start + VECTOR_BYTES)}")
            code(f"vshr.s32 {value}, {value}, #{WIDE_AFFINE_BITS}")
            _store_saturated(code, value, y + 2 * start, partial)

        code.sweep(self.length, 4, {x: 2, y: 2, parameters: 8}, one, unroll=4)
        return code

    def emit(self, context: EmitContext) -> str:
        op = self.op
        context.include(C / "norm_s16.h")
        packed = np.pad([op.gains, op.offsets], ((0, 0), (0, -self.length % 4))).reshape(2, -1, 4).swapaxes(0, 1)
        parameters = "const int16_t *row, int32_t *total, int64_t *squares"
        first = context.routine("moments", parameters, self.routines[0].text)
        parameters = "const int16_t *row, int16_t *output, const int32_t *gains_and_offsets, const int32_t line[3]"
        second = context.routine("normalise", parameters, self.routines[1].text)
        return define("struct norm_s16", "layer", variance_floor=op.variance_floor) + self.for_each_row(
            f"int32_t total;\nint64_t squares;\nint shift;\n{first}(input0 + start, &total, &squares);\n"
            f"const int32_t root = norm_s16_root(&layer, {self.length}, total, squares, &shift);\n"
            "const int32_t line[3] = {-total, shift, root};\n"
            f"{second}(input0 + start, output + start, {context.constant('affine', packed)}, line);"
        )
