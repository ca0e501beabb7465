"""Float convolutions, matrix products, softmax and norm."""

from __future__ import annotations

import math
from dataclasses import asdict

from toolgen.backends.common.c_text import define, indent, literal, plus
from toolgen.backends.common.float_products import Blocks, ProductKernel, Products
from toolgen.backends.common.shapes import window_fields, window_reads
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.normalisation import RowWise
from toolgen.backends.portable.sources import C
from toolgen.backends.portable.translator import in_c
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.ir.formula import Term, select, variable
from toolgen.ir.tensor import FLOAT32
from toolgen.target import Target

TAP_CYCLES = 35  # for each pixel under a window


class FloatProducts(ProductKernel):
    serves = ops.FloatConv | ops.FloatMatMul
    cycles_per_mac, cycles_per_element = 6, 4

    def block_channels(self, products: Products, channels: int) -> int:
        return min(channels, 4)

    def preamble(self, context: EmitContext, products: Products) -> str:
        context.include(C / "float_products.h")
        return define("struct products", "layer", **asdict(products))

    def row(self, context: EmitContext, products: Products, blocks: Blocks) -> str:
        output, weights, offset = (
            plus(start, f"block * {step}" if step and blocks.count > 1 else 0)
            for start, step in (
                (blocks.output, blocks.channels),
                (blocks.weights, blocks.weight_step),
                (blocks.offset, blocks.offset_step),
            )
        )
        call = f"products_f32(&layer, {blocks.channels}, {output}, {weights}, {blocks.lines}, {offset});"
        return (
            f"for (int block = 0; block < {blocks.count}; block++) {{\n{indent(call)}\n}}" if blocks.count > 1 else call
        )


class FloatPool(Kernel[ops.AvgPool | ops.MaxPool]):
    serves = ops.AvgPool | ops.MaxPool
    over_read = 0
    cycles_per_element = 13.0

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype == FLOAT32

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape))
        return Footprint(over_read=self.over_read, rows=rows, whole=False)

    def cycles(self) -> float:
        taps = self.y.size * math.prod(self.op.window.kernel)
        return taps * (self.cycles_per_element + TAP_CYCLES / self.x.shape[3])

    def fold(self, context: EmitContext) -> str:
        """The name of a routine for c/pool_f32.h."""
        return "NULL"

    def emit(self, context: EmitContext) -> str:
        context.include(C / "pool_f32.h")
        fields = window_fields(self.op.window, self.x.shape, self.y.shape, context.kept_rows(0))
        call = f"pool_f32(&window, {int(isinstance(self.op, ops.AvgPool))}, {self.fold(context)}, input0, output, row);"
        return define("struct window", "window", **fields) + call


def _each_element(length: int, target: str, formula: Term, *inputs: str) -> str:
    text = in_c(formula, inputs)
    return f"for (int i = 0; i < {length}; i++) {{\n{indent(f'{text.statements}{target} = {text.value};')}\n}}\n"


def _each_row(context: EmitContext, size: int, length: int, body: str) -> str:
    context.include(C / "float_total.h")
    return f"for (int n = 0; n < {size // length}; n++, input0 += {length}, output += {length}) {{\n{indent(body)}}}"


class FloatSoftmax(RowWise[ops.FloatSoftmax]):
    serves = ops.FloatSoftmax
    cycles_per_element = 75

    def emit(self, context: EmitContext) -> str:
        length, (a, b) = self.x.shape[-1], map(variable, range(2))
        body = (
            "float largest = input0[0];\n"
            + _each_element(length, "largest", select(a > b, a, b), "input0[i]", "largest")
            + _each_element(length, "output[i]", self.op.exponential(a, b), "input0[i]", "largest")
            + f"const float share = divide(1.0f, total_f32(output, {length}, 1));\n"
            + _each_element(length, "output[i]", a * b, "output[i]", "share")
        )
        return _each_row(context, self.x.size, length, body)


class FloatNorm(RowWise[ops.FloatNorm]):
    serves = ops.FloatNorm
    cycles_per_element, cycles_per_row = 37, 17

    def emit(self, context: EmitContext) -> str:
        op, length, terms = self.op, self.x.shape[-1], [variable(index) for index in range(5)]
        gamma, beta = context.constant("gamma", op.gamma), context.constant("beta", op.beta)
        mean = f"divide(total_f32(input0, {length}, 1), {literal(float(length))})" if op.centred else "0.0f"
        gain = in_c(op.gain(terms[0]), ["add(add(squares[0], squares[1]), add(squares[2], squares[3]))"])
        square = op.square(*terms[:2])
        body = (
            f"const float mean = {mean};\nfloat squares[4] = {{0.0f}};\n"
            + _each_element(length, "squares[i % 4]", terms[2] + square, "input0[i]", "mean", "squares[i % 4]")
            + f"{gain.statements}const float gain = {gain.value};\n"
            + _each_element(
                length, "output[i]", op.normalised(*terms), "input0[i]", "mean", "gain", f"{gamma}[i]", f"{beta}[i]"
            )
        )
        return _each_row(context, self.x.size, length, body)
