"""TFLM's functions of a row: a loop over the rows round one C function."""

from __future__ import annotations

from abc import abstractmethod

from toolgen.backends.common.c_text import define, loop_nest, plus, type_suffix
from toolgen.backends.kernel import AnOp, EmitContext
from toolgen.backends.portable.normalisation import RowWise
from toolgen.backends.portable.sources import C
from toolgen.ir import curves, ops
from toolgen.ir.footprint import Footprint

LOG_CONSTANTS = {"centre": curves.LOG_CENTRE, "log_two": curves.LOG_TWO}
LOG_CONSTANTS |= zip(("cubic", "quadratic", "constant", "linear"), curves.LOG_TERMS, strict=True)


class RowFunction(RowWise[AnOp]):
    stem: str
    cycles_per_element, cycles_per_row = 62, 110

    @property
    def function(self) -> str:
        return f"{self.stem}_{type_suffix(self.x.dtype, self.y.dtype)}"

    def footprint(self) -> Footprint:
        return Footprint(overlaps={0: 0} if self.x.dtype == self.y.dtype else {})

    def definitions(self, context: EmitContext) -> str:
        return ""

    @abstractmethod
    def arguments(self, context: EmitContext) -> str:
        """Those before the row."""

    def emit(self, context: EmitContext) -> str:
        context.include(C / "row_functions.h", **{name: str(value) for name, value in LOG_CONSTANTS.items()})
        length, arguments = self.x.shape[-1], self.arguments(context)

        def call(at: str) -> str:
            return f"{self.function}({arguments}, {plus('input0', at)}, {plus('output', at)}, {length});"

        return self.definitions(context) + loop_nest([(self.x.size // length, (length,))], 1, call)


class SoftmaxToInt16(RowFunction[ops.SoftmaxToInt16]):
    serves = ops.SoftmaxToInt16
    stem = "softmax"

    def arguments(self, context: EmitContext) -> str:
        return context.constant("exponentials", self.op.softmax.exponentials)


class TableSoftmax(RowFunction[ops.TableSoftmax]):
    serves = ops.TableSoftmax
    stem = "softmax"

    def arguments(self, context: EmitContext) -> str:
        op = self.op
        exponential = context.constant("exponential", op.exponential.entries)
        return f"{exponential}, {context.constant('reciprocal', op.reciprocal.entries)}, {op.multiplier}, {op.shift}"


class LogSoftmax(RowFunction[ops.LogSoftmax]):
    serves = ops.LogSoftmax
    stem = "log_softmax"
    cycles_per_element, cycles_per_row = 76, 284

    def definitions(self, context: EmitContext) -> str:
        op, inner = self.op, self.op.softmax
        return define(
            "struct log_softmax", "layer", exponentials=context.constant("exponentials", inner.exponentials),
            multiplier=inner.multiplier, shift=inner.shift, diff_min=inner.diff_min,
            inverse_multiplier=op.multiplier, inverse_shift=op.shift,
        )  # fmt: skip

    def arguments(self, context: EmitContext) -> str:
        return "&layer"


class L2Norm(RowFunction[ops.L2Norm]):
    serves = ops.L2Norm
    stem = "l2_norm"
    cycles_per_element, cycles_per_row = 29, 348

    def arguments(self, context: EmitContext) -> str:
        return str(self.op.input_zero_point)
