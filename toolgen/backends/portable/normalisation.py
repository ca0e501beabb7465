"""Softmax and normalisation of int8 and int16."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from toolgen.backends.common.c_text import define
from toolgen.backends.kernel import AnOp, EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.softmax import POWER_OF_TWO
from toolgen.target import Target


class RowWise(Kernel[AnOp]):
    """Works along the last axis, and reads an element before it writes in its place."""

    cycles_per_row: ClassVar[float] = 0

    def cycles(self) -> float:
        return self.x.size * (self.cycles_per_element + self.cycles_per_row / self.x.shape[-1])

    def footprint(self) -> Footprint:
        return Footprint(overlaps={0: 0})

    @property
    def extent(self) -> str:
        return f"{self.x.size // self.x.shape[-1]}, {self.x.shape[-1]}"


class Softmax(RowWise[ops.Softmax]):
    serves = ops.Softmax
    cycles_per_element, cycles_per_row = 61, 96

    def emit(self, context: EmitContext) -> str:
        context.include(C / "softmax.h")
        exponentials = context.constant("exponentials", self.op.exponentials)
        return f"softmax_s8({exponentials}, {self.op.bits}, input0, output, {self.extent});"


class PairSoftmax(RowWise[ops.Softmax]):
    """Of two classes, as a detector has for each anchor. The results depend on the difference alone."""

    serves = ops.Softmax
    kind = "pair_softmax"
    cycles_per_element = 9

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.shape[-1] == 2

    def emit(self, context: EmitContext) -> str:
        leads = np.arange(-255, 256)
        table = context.constant("shares", self.op.compute(np.column_stack([leads, 0 * leads]))[:, 0])
        return (
            f"for (int i = 0; i < {self.x.size}; i += 2) {{\n    const int lead = input0[i] - input0[i + 1];\n"
            f"    output[i] = {table}[255 + lead];\n    output[i + 1] = {table}[255 - lead];\n}}"
        )


class Norm(RowWise[ops.Norm]):
    serves = ops.Norm
    cycles_per_element, cycles_per_row = 36, 80

    def emit(self, context: EmitContext) -> str:
        op = self.op
        context.include(C / "norm.h")
        structure = define(
            "struct norm", "layer",
            gains=context.constant("gains", op.gains), offsets=context.constant("offsets", op.offsets),
            inverse_length=op.inverse_length, variance_floor=op.variance_floor, centred=op.centred,
            zero_point=op.input.zero_point,
        )  # fmt: skip
        return f"{structure}norm_s8(&layer, input0, output, {self.extent});"


def softmax_structure(op: ops.WideSoftmax) -> str:
    return define(
        "struct softmax_s16", "layer", multiplier=op.multiplier, reach=op.reach, power_of_two=POWER_OF_TWO,
        bits=op.bits,
    )  # fmt: skip


class Softmax16(RowWise[ops.WideSoftmax]):
    serves = ops.WideSoftmax
    cycles_per_element, cycles_per_row = 106, 147

    def footprint(self) -> Footprint:
        return Footprint(scratch=4 * self.x.shape[-1], overlaps={0: 0})

    def emit(self, context: EmitContext) -> str:
        context.include(C / "softmax_s16.h")
        return f"{softmax_structure(self.op)}softmax_s16(&layer, input0, output, scratch, {self.extent});"


class Norm16(RowWise[ops.WideNorm]):
    serves = ops.WideNorm
    cycles_per_element, cycles_per_row = 50, 93

    def emit(self, context: EmitContext) -> str:
        op = self.op
        context.include(C / "norm_s16.h")
        structure = define(
            "struct norm_s16", "layer", gains=context.constant("gains", op.gains),
            offsets=context.constant("offsets", op.offsets), variance_floor=op.variance_floor, centred=op.centred,
        )  # fmt: skip
        return f"{structure}norm_s16(&layer, input0, output, {self.extent});"
