"""The product of two activations in 16-bit lanes: with int16 on any side, or rounded once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from toolgen.asm import Code, OutOfRegisters, Pointer, Routine
from toolgen.backends.common.shapes import is_classic
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.scaling import Factors, OutputRange, narrow_to, scale_long_sums
from toolgen.backends.helium.vectors import (
    VECTOR_BYTES,
    accumulate,
    dot_products,
    load_as,
    store_requantised,
    to_lanes,
)
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable import layers as portable
from toolgen.ir import Node, Rounding, ops
from toolgen.ir.fixed_point import INT32_MAX, wide
from toolgen.ir.footprint import Footprint
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT16
from toolgen.target import Target

PARAMETERS = "const void *left, void *result, const void *right"
LEFT, RESULT, RIGHT = Pointer("r0"), Pointer("r1"), Pointer("r2")
WORDS = (("r4", "r5"), ("r6", "r7"), ("r8", "r9"), ("r10", "r11"))  # the low and high ones of 64-bit sums
LANES = 8
MOST_RESIDENT_CHUNKS = 2

Row = Callable[[int], str]  # gives the n-th chunk


def _largest_sum(node: Node) -> int:
    op = node.op
    assert isinstance(op, ops.MatMul)
    left, right = map(Interval.of_type, (x.dtype for x in node.inputs), (op.left_zero_point, op.right_zero_point))
    return int((left * right * op.rows(*(x.shape for x in node.inputs))[0].length).largest[0])


def _has_long_sums(node: Node) -> bool:
    assert isinstance(node.op, ops.MatMul)
    return node.op.requant.rounding is Rounding.SINGLE and _largest_sum(node) > INT32_MAX


class WideMatMul(HeliumKernel[ops.MatMul], portable.MatMul):
    kind = "wide_matmul"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        op = node.op
        assert isinstance(op, ops.MatMul)
        sides = zip(node.inputs, (op.left_zero_point, op.right_zero_point), strict=True)
        if is_classic(node) or any(x.dtype == INT16 and zero_point for x, zero_point in sides):  # too wide for a lane
            return False
        factors = Factors.of_long_sums(op.requant, wide(_largest_sum(node)))
        return not _has_long_sums(node) or (factors is not None and not factors.left.any())

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    def emit(self, context: EmitContext) -> str:
        try:
            routine = Routine(self.product(together=4))
        except OutOfRegisters:  # zero points need registers too
            routine = Routine(self.product(together=2))
        function = context.routine("matmul", PARAMETERS, routine.text)
        return self.for_each_matrix(context, f"{function}(left, result, right);")

    def product(self, together: int) -> Code:
        """`together` is how many columns with 64-bit sums share a pass over the row."""
        op, code, (left, right, result) = self.op, Code(), self.placement
        (left_size, right_size), result_size = (x.dtype.itemsize for x in self.node.inputs), self.y.dtype.itemsize
        chunks, mask = -(-left.length // LANES), ""
        if left.length % LANES:  # the lanes of the last chunk that lie within a row
            mask = code.new("vmov.i8", "#0")
            code.first_lanes(left.length % LANES, 16)
            code(f"vdup.16 {mask}, {code.temporary(-1)}", predicated=True)

        long_factors = self.long_factors(code) if _has_long_sums(self.node) else []

        def load(row: Pointer, size: int, zero_point: int, chunk: int) -> str:
            x = code.load(load_as(size, 16), row + chunk * LANES * size)
            if zero_point:
                code(f"vsub.i16 {x}, {x}, {code.number(zero_point)}")
            return x

        def load_left(chunk: int) -> str:
            x = load(LEFT, left_size, op.left_zero_point, chunk)
            if mask and chunk == chunks - 1:
                code(f"vand {x}, {x}, {mask}")
            return x

        def four_columns(first: int, is_partial: bool) -> None:
            starts = (RIGHT + index * right.stride * right_size for index in range(first, min(first + 4, right.count)))
            columns = [partial(load, start, right_size, op.right_zero_point) for start in starts]
            advance, target = {LEFT: LANES * left_size, RIGHT: LANES * right_size}, RESULT + first * result_size
            if long_factors:
                scaled, high = _long_products(code, row, columns, chunks, advance, together)
                scale_long_sums(code, scaled, high, *long_factors)
                store = narrow_to(code, scaled, None, OutputRange.of(op.requant), op.requant.zero_point)
                code.store(store, scaled, target, predicated=is_partial)
            else:
                sums = dot_products(code, row, columns, chunks, advance, 16)
                store_requantised(code, sums, op.requant, target, is_partial)

        with code.loop(left.count, {LEFT: left.stride * left_size, RESULT: result.stride * result_size}):
            row: Row = load_left
            if chunks <= MOST_RESIDENT_CHUNKS:
                row = [load_left(chunk) for chunk in range(chunks)].__getitem__
            code.sweep(right.count, 4, {RIGHT: right.stride * right_size, RESULT: result_size}, four_columns, unroll=1)
        return code

    def long_factors(self, code: Code) -> list[str]:
        factors = Factors.of_long_sums(self.op.requant, wide(_largest_sum(self.node)))
        assert factors
        return [code.new("vdup.32", code.temporary(int(each[0]))) for each in (factors.multipliers, -factors.right)]


def _long_products(
    code: Code, row: Row, columns: Sequence[Row], chunks: int, advance: dict[Pointer, int], together: int
) -> tuple[str, str]:
    """The products of a row with up to four columns, as vectors of their low and their high words."""
    low, high, passes = code.vector(), code.vector(), 4 // together
    for first in range(min(len(columns), passes)):
        lanes = dict(zip(range(first, len(columns), passes), WORDS, strict=False))
        accumulate(
            code, "s16", row, [(", ".join(words), columns[lane]) for lane, words in lanes.items()], chunks, advance
        )
        for word, vector in enumerate((low, high)):
            to_lanes(code, {lane: words[word] for lane, words in lanes.items()}, vector)
    return low, high
