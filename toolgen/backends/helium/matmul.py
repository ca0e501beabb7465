"""The product of two activations, as in attention. Zero points become one term a row and one a column."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES, dot_products, store_requantised
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable import layers as portable
from toolgen.ir import ops
from toolgen.ir.footprint import Footprint

PARAMETERS = "const int8_t *left, int8_t *result, const int8_t *right, void *column_terms"
LEFT, RESULT, TERMS, RIGHTS = Pointer("r5"), Pointer("r1"), Pointer("r3"), (Pointer("r7"), Pointer("r9"))
MOST_RESIDENT_CHUNKS = 3


class MatMul(HeliumKernel[ops.MatMul], portable.MatMul):
    def footprint(self) -> Footprint:
        return Footprint(scratch=4 * (self.placement[1].count + 3), over_read=VECTOR_BYTES)

    def emit(self, context: EmitContext) -> str:
        terms = context.routine("column_terms", PARAMETERS, Routine(self.column_terms()).text)
        product = context.routine("matmul", PARAMETERS, Routine(self.product()).text)
        return self.for_each_matrix(
            context, "\n".join(f"{name}(left, result, right, scratch);" for name in (terms, product))
        )

    @property
    def chunks(self) -> int:
        return -(-self.placement[0].length // VECTOR_BYTES)

    def start(self) -> Code:
        code = Code()
        for pointer, argument in ((LEFT, "r0"), (RIGHTS[0], "r2"), (RIGHTS[1], "r2")):
            code(f"mov {pointer.register}, {argument}")
        return code

    def last_chunk_mask(self, code: Code, byte: int) -> str:
        """`byte` in the lanes that the last chunk of a row fills, and 0 beyond its end."""
        mask = code.new("vmov.i8", "#0")
        code.first_lanes((self.placement[0].length - 1) % VECTOR_BYTES + 1, 8)
        code(f"vdup.8 {mask}, {code.temporary(byte)}", predicated=True)
        return mask

    def columns(self, code: Code, left: Callable[[int], str], finish: Callable[[str, int, bool], None]) -> None:
        """The products of one row with every column, four at a time."""
        right = self.placement[1]

        def column(index: int, chunk: int) -> str:
            return code.load("vldrb.8", RIGHTS[index % 2] + index * right.stride + chunk * VECTOR_BYTES)

        def four(first: int, is_partial: bool) -> None:
            columns = [partial(column, index) for index in range(first, min(first + 4, right.count))]
            finish(
                dot_products(code, left, columns, self.chunks, dict.fromkeys((LEFT, *RIGHTS), VECTOR_BYTES)),
                first,
                is_partial,
            )

        sizes = dict.fromkeys(RIGHTS, right.stride) | {RESULT: 1, TERMS: 4}
        code.sweep(right.count, 4, sizes, four, unroll=2 if self.chunks <= 2 else 1)

    def column_terms(self) -> Code:
        op, code = self.op, self.start()
        ones, last = code.new("vmov.i8", "#1"), self.last_chunk_mask(code, 1)

        def finish(sums: str, first: int, _: bool) -> None:
            code(f"vsub.i32 {sums}, {sums}, {code.number(self.placement[0].length * op.right_zero_point)}")
            code(f"vmul.i32 {sums}, {sums}, {code.number(-op.left_zero_point)}")
            code.store("vstrw.32", sums, TERMS + 4 * first)

        self.columns(code, lambda chunk: last if chunk == self.chunks - 1 else ones, finish)
        return code

    def product(self) -> Code:
        op, code, (left, _, result) = self.op, self.start(), self.placement
        mask = self.last_chunk_mask(code, 0xFF) if left.length % VECTOR_BYTES else None

        def load(chunk: int) -> str:
            x = code.load("vldrb.8", LEFT + chunk * VECTOR_BYTES)
            if mask and chunk == self.chunks - 1:
                code(f"vand {x}, {x}, {mask}")
            return x

        with code.loop(left.count, {LEFT: left.stride, RESULT: result.stride}):
            row = (
                [load(chunk) for chunk in range(self.chunks)].__getitem__
                if self.chunks <= MOST_RESIDENT_CHUNKS
                else load
            )
            if op.right_zero_point:
                code(f"vaddv.s8 {(total := code.accumulator())}, {row(self.chunks - 1)}")
                for chunk in range(self.chunks - 1):
                    code(f"vaddva.s8 {total}, {row(chunk)}")
                row_term = code.new("vdup.32", total)
                code(f"vmul.i32 {row_term}, {row_term}, {code.temporary(-op.right_zero_point)}")

            def finish(sums: str, first: int, is_partial: bool) -> None:
                code(f"vadd.i32 {sums}, {sums}, {code.load('vldrw.32', TERMS + 4 * first)}")
                if op.right_zero_point:
                    code(f"vadd.i32 {sums}, {sums}, {row_term}")
                store_requantised(code, sums, op.requant, RESULT + first, is_partial)

            self.columns(code, row, finish)
        return code
