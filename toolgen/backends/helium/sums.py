"""Column sums."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.c_text import c_type
from toolgen.backends.helium.vectors import VECTOR_BYTES, load_as, store_requantised
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable import means
from toolgen.ir import ops
from toolgen.ir.footprint import Footprint

OUTPUT, INPUT, BIAS, WEIGHTS = (Pointer(f"r{number}") for number in range(4))
STAGE = Pointer("r2")


class ColumnSum(Kernel[ops.ColumnSum]):
    serves = ops.ColumnSum

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    def cycles(self) -> float:
        stalls = (
            0 if self.op.weights is None else self.target.weights.data_stalls(self.op.weights.nbytes, self.x.shape[0])
        )
        return self.routine.call_cycles(self.target) + stalls

    @cached_property
    def routine(self) -> Routine:
        code, op, (batch, rows, columns) = Code(vectors=4), self.op, self.x.shape
        size, output_size, bias = self.x.dtype.itemsize, self.y.dtype.itemsize, op.folded_bias(rows)

        def four_columns(start: int, partial: bool) -> None:
            total = code.load("vldrw.32", BIAS + 4 * start * (bias.size > 1))
            with code.loop(rows, {INPUT: size * columns, WEIGHTS: 8}):
                term = code.load(load_as(size, 32), INPUT + size * start)
                if op.weights is not None:
                    code(f"vmul.i32 {term}, {term}, {code.load('vldrh.s32', WEIGHTS + 2 * rows * start)}")
                code(f"vadd.i32 {total}, {total}, {term}")
            store_requantised(code, total, op.requant, OUTPUT + output_size * start, partial)

        with code.loop(batch, {INPUT: size * rows * columns, OUTPUT: output_size * columns}):
            sizes = {INPUT: size, OUTPUT: output_size, BIAS: 4 * (bias.size > 1), WEIGHTS: 2 * rows}
            code.sweep(columns, 4, sizes, four_columns, unroll=1)
        return Routine(code)

    def emit(self, context: EmitContext) -> str:
        op, (_, rows, columns), bias = self.op, self.x.shape, self.op.folded_bias(self.x.shape[1])
        arguments = ["output", "input0", context.constant("bias", np.resize(bias, bias.size + -bias.size % 4))]
        parameters = f"{c_type(self.y.dtype)} *output, const {c_type(self.x.dtype)} *input, const int32_t *bias"
        if op.weights is not None:  # four columns at a time, in the order of use
            packed = np.pad(op.weights, ((0, 0), (0, -columns % 4))).reshape(rows, -1, 4).swapaxes(0, 1)
            arguments.append(context.constant("weights", packed))
            parameters += ", const int16_t *weights"
        return f"{context.routine('column_sum', parameters, self.routine.text)}({', '.join(arguments)});"


def _add_row(length: int, size: int) -> Routine:
    code = Code(vectors=4)
    code.load("ldr", OUTPUT, total := code.accumulator())

    def one(start: int, partial: bool) -> None:
        x = code.load(load_as(size, 8 * size), INPUT + start * size, predicated=partial)
        code(f"vaddva.s{8 * size} {total}, {x}")

    code.sweep(length, VECTOR_BYTES // size, {INPUT: size}, one, unroll=4)
    code.store("str", total, OUTPUT)
    return Routine(code)


def _add_columns(rows: int, columns: int, size: int) -> Routine:
    """In lanes twice as wide as the elements. Sums of int8 are widened once more on their way to the totals."""
    if columns == 1:
        return _add_row(rows, size)
    code, lanes = Code(), 8 // size

    def some_columns(starts: range) -> None:
        sums = [code.load(load_as(size, 16 * size), INPUT + start * size) for start in starts]
        with code.loop(rows - 1, {INPUT: columns * size}):
            for start, total in zip(starts, sums, strict=True):
                x = code.load(load_as(size, 16 * size), INPUT + (columns + start) * size)
                code(f"vadd.i{16 * size} {total}, {total}, {x}")
        for start, total in zip(starts, sums, strict=True):
            if size == 1:
                code.store("vstrh.16", total, STAGE)
            for half in range(0, lanes, 4):
                part = code.load("vldrh.s32", STAGE + 2 * half) if size == 1 else total
                place = OUTPUT + 4 * (start + half)
                code.store("vstrw.32", code.new("vadd.i32", f"{code.load('vldrw.32', place)}, {part}"), place)

    code(f"add {STAGE.register}, r0, {code.temporary(4 * (columns + -columns % 8))}")
    with code.loop(columns // (2 * lanes), {INPUT: 2 * lanes * size, OUTPUT: 8 * lanes}):
        some_columns(range(0, 2 * lanes, lanes))
    if rest := range(columns - columns % (2 * lanes), columns, lanes):
        some_columns(rest)
    return Routine(code)


class Mean(means.Mean):
    family, write = "helium", _add_columns
