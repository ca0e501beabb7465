"""Softmax and layer normalisation, in C with intrinsics. Layers whose rows are equally long share a function."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from toolgen.backends.common.c_text import define, type_suffix
from toolgen.backends.dsp.kernel import DspKernel
from toolgen.backends.kernel import AnOp, EmitContext
from toolgen.backends.portable import normalisation as portable
from toolgen.ir import Node, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops import WideNorm, WideSoftmax
from toolgen.ir.tensor import INT32
from toolgen.target import Target

LONGEST_SOFTMAX = 8191  # whose total fits 32 bits
FEWEST_ELEMENTS = 34  # that repay its longer code; a classifier's one short row is left to plain C
CYCLES = {"softmax": (32, 62), "softmax_s16": (45, 112), "norm": (19, 52), "norm_s16": (22, 57)}  # an element, a row


class Rows(DspKernel[AnOp], portable.RowWise[AnOp]):
    source: str

    def cycles(self) -> float:
        element, row = CYCLES[self.source]
        return self.x.size * (element + row / self.x.shape[-1])

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.size >= FEWEST_ELEMENTS

    def call(self, context: EmitContext, arguments: str) -> str:
        length, stem = self.x.shape[-1], f"{self.source.removesuffix('_s16')}_{type_suffix(self.x.dtype)}"
        context.include(Path(__file__).with_name("c") / f"{self.source}.h", length=str(length))
        return f"{stem}_of_{length}({arguments}, {self.x.size // length});"


class Softmax(Rows[ops.Softmax]):
    serves = ops.Softmax
    source = "softmax"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return super().accepts(node, target) and node.output.shape[-1] <= LONGEST_SOFTMAX

    def emit(self, context: EmitContext) -> str:
        exponentials = context.constant("exponentials", self.op.exponentials[::-1])
        return self.call(context, f"{exponentials}, {self.op.bits}, input0, output")


class Softmax16(Rows[WideSoftmax]):
    serves = WideSoftmax
    source = "softmax_s16"

    def footprint(self) -> Footprint:
        return portable.Softmax16(self.node, self.target).footprint()

    def emit(self, context: EmitContext) -> str:
        return portable.softmax_structure(self.op) + self.call(context, "&layer, input0, output, scratch")


class Norm(Rows[ops.Norm | WideNorm]):
    serves = ops.Norm | WideNorm

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.source = "norm" if isinstance(self.op, ops.Norm) else "norm_s16"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        """The gains are stored doubled."""
        assert isinstance(node.op, ops.Norm | WideNorm)
        return super().accepts(node, target) and bool(np.abs(wide(node.op.gains)).max() < 1 << 30)

    def emit(self, context: EmitContext) -> str:
        op = self.op
        fields = {"variance_floor": op.variance_floor, "centred": op.centred}
        if isinstance(op, ops.Norm):
            fields |= {"inverse_length": op.inverse_length, "zero_point": op.input.zero_point}
        affine = context.constant("affine", np.column_stack([2 * op.gains, op.offsets]).astype(INT32))
        structure = define(f"struct {self.source}", "layer", **fields)
        return structure + self.call(context, f"&layer, {affine}, input0, output")
