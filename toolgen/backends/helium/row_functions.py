"""TFLM's softmax from int8 to int16. The exponentials are found as for int8."""

from __future__ import annotations

from dataclasses import replace

from toolgen.asm import Code, Routine
from toolgen.backends.helium.normalisation import FIRST, SECOND, RowWise, Softmax
from toolgen.backends.helium.requant import OutputRange, narrow_to
from toolgen.backends.kernel import EmitContext, Target
from toolgen.backends.portable.sources import C
from toolgen.ir import Node
from toolgen.ir.fixed_point import HIGHEST, LOWEST
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops import row_functions


class SoftmaxToInt16(RowWise[row_functions.SoftmaxToInt16]):
    serves = row_functions.SoftmaxToInt16
    name = "helium_softmax_s8_s16"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return True

    @property
    def narrow(self) -> Softmax:
        return Softmax(replace(self.node, op=self.op.softmax), self.target)

    def footprint(self) -> Footprint:
        return replace(self.narrow.footprint(), overlaps={})

    def shares(self) -> Code:
        code, kept, y = Code(vectors=4), FIRST, SECOND

        def one(start: int, partial: bool) -> None:
            share = code.load("vldrw.32", kept + 4 * start)
            code(f"vqrdmulh.s32 {share}, {share}, r2")
            code(f"vrshl.s32 {share}, r3")
            store = narrow_to(code, share, None, OutputRange(16, LOWEST, LOWEST, HIGHEST), LOWEST)
            code.store(store, share, y + 2 * start, predicated=partial)

        code.sweep(self.length, 4, {kept: 4, y: 2}, one)
        return code

    def emit(self, context: EmitContext) -> str:
        context.include(C / "softmax_scale.h")
        parameters = "const int8_t *row, const int32_t *table_end, void *exponentials, uint64_t *total"
        first = context.routine("exponentials", parameters, Routine(self.narrow.exponentials()).text)
        parameters = "const void *exponentials, int16_t *row, int32_t scale, int left_shift"
        second = context.routine("shares", parameters, Routine(self.shares()).text)
        table = context.constant("exponentials", self.op.softmax.exponentials[::-1])
        return self.for_each_row(
            "uint64_t total;\nint shift;\n"
            f"{first}(input0 + start, {table} + 255, scratch, &total);\n"
            "const int32_t scale = softmax_scale(total, 16, &shift);\n"
            f"{second}(scratch, output + start, scale, -shift);"
        )
