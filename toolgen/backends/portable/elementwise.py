"""Elementwise operators: a loop nest round one C expression."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from toolgen.backends.c_text import c_type, literal, loop_nest, minus, requantise
from toolgen.backends.kernel import AnOp, EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.backends.shapes import elementwise_footprint, elementwise_loops
from toolgen.ir import Requant, Rounding, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.plain import FLOAT_FUNCTIONS
from toolgen.ir.tensor import BOOL, FLOAT32, INT8, INT16, INT32

# The other functions are <math.h>'s of the same name.
FORMULAS = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}",
    "abs": "{0} > 0 ? {0} : 0 - {0}", "sign": "({0} > 0) - (0 - {0} > 0)", "where": "{0} ? {1} : {2}",
    "minimum": "{0} < {1} ? {0} : {1}", "maximum": "{0} > {1} ? {0} : {1}",
    "eq": "{0} == {1}", "ne": "{0} != {1}", "lt": "{0} < {1}", "le": "{0} <= {1}",
    "gt": "{0} > {1}", "ge": "{0} >= {1}",
    "logical_not": "!{0}", "logical_and": "{0} && {1}", "logical_or": "{0} || {1}",
    "reciprocal": "1.0f / {0}", "rsqrt": "1.0f / sqrtf({0})", "sigmoid": "1.0f / (1.0f + expf(-{0}))",
    "round": "rintf({0})", "remainder": "{0} - floorf({0} / {1}) * {1}",
}  # fmt: skip


class Elementwise(Kernel[AnOp]):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"portable_{self.op.name}"

    def footprint(self) -> Footprint:
        return elementwise_footprint(self.node)

    @property
    def has_channel_factors(self) -> bool:
        return isinstance(self.op, ops.Add | ops.Mul) and not self.op.requant.uniform

    def requantised(self, context: EmitContext, total: str, requant: Requant) -> str:
        if not self.has_channel_factors:
            return requantise(total, requant)
        multipliers, shifts = (
            context.constant("multipliers", requant.multipliers),
            context.constant("shifts", requant.shifts),
        )
        return requantise(total, requant, (f"{multipliers}[channel]", f"{shifts}[channel]"))

    @abstractmethod
    def formula(self, context: EmitContext, *operands: str) -> str: ...

    def emit(self, context: EmitContext) -> str:
        loops, starts = elementwise_loops(self.node, context)
        names = "abc"[: len(starts)]
        formula = self.formula(context, *names)
        context.include(C / "fixed_point.h")

        def body(*indices: str) -> str:
            operands = zip(self.node.inputs, names, starts, indices, strict=False)
            loads = "".join(f"const {c_type(x.dtype)} {name} = {start}[{at}];\n" for x, name, start, at in operands)
            if self.has_channel_factors:
                loads += f"const int channel = ({indices[-1]}) % {self.y.shape[-1]};\n"
            return f"{loads}output[{indices[-1]}] = ({c_type(self.y.dtype)})({formula});"

        return loop_nest(loops, len(starts) + 1, body)


class Add(Elementwise[ops.Add]):
    serves = ops.Add

    def formula(self, context: EmitContext, *operands: str) -> str:
        left, right = (
            f"{minus(x, side.zero_point)} * {factor}"
            if (factor := self.op.whole_factor(side)) is not None
            else f"rescale({minus(x, side.zero_point)} * (1 << {self.op.headroom}), {side.multiplier}, {side.shift})"
            for x, side in zip(operands, (self.op.left, self.op.right), strict=True)
        )
        return self.requantised(context, f"(int32_t)((uint32_t)({left}) + (uint32_t)({right}))", self.op.requant)


class Mul(Elementwise[ops.Mul]):
    serves = ops.Mul

    def formula(self, context: EmitContext, *operands: str) -> str:
        op, (a, b) = self.op, operands
        product = f"{minus(a, op.left_zero_point)} * {minus(b, op.right_zero_point)}"
        if all(x.dtype == INT16 for x in self.node.inputs):  # with zero points, it may not fit 32 bits
            product = f"{'(int32_t)' * (op.requant.rounding is Rounding.DOUBLE)}((int64_t){product})"
        return self.requantised(context, product, op.requant)


class ReciprocalDiv(Elementwise[ops.ReciprocalDiv]):
    serves = ops.ReciprocalDiv

    def formula(self, context: EmitContext, *operands: str) -> str:
        op, (a, b) = self.op, operands
        reciprocals = context.constant("reciprocals", op.reciprocals.astype(INT32))
        return requantise(f"{minus(a, op.left.zero_point)} * {reciprocals}[{b} + 128]", op.requant)


class FloatDiv(Elementwise[ops.FloatDiv]):
    serves = ops.FloatDiv

    def formula(self, context: EmitContext, *operands: str) -> str:
        op, limits = self.op, np.iinfo(self.y.dtype)
        a, b = minus(operands[0], op.left_zero_point), minus(operands[1], op.right_zero_point)
        context.include(C / "quantize.h")
        quotient = f"{b} ? roundf((float){a} / (float){b} * {literal(float(op.factor))}) : 0.0f"
        return f"saturate({quotient}, {op.zero_point}, {limits.min}, {limits.max})"


class Table(Elementwise[ops.Table]):
    serves = ops.Table

    def formula(self, context: EmitContext, *operands: str) -> str:
        return f"{context.constant('table', self.op.entries)}[{operands[0]}{' + 128' * (self.x.dtype == INT8)}]"


class InterpolatedTable(Elementwise[ops.InterpolatedTable]):
    serves = ops.InterpolatedTable

    def formula(self, context: EmitContext, *operands: str) -> str:
        context.include(C / "interpolate.h")
        return f"interpolate({context.constant('table', self.op.entries)}, {operands[0]})"


class Rescale(Elementwise[ops.Rescale]):
    serves = ops.Rescale

    def formula(self, context: EmitContext, *operands: str) -> str:
        op, limits, (multiplier, shift) = self.op, np.iinfo(self.y.dtype), self.op.factor
        scaled = f"rescale({minus(operands[0], op.source.zero_point)}, {multiplier}, {shift})"
        return f"clamp({minus(scaled, -op.target.zero_point)}, {limits.min}, {limits.max})"


class Quantize(Elementwise[ops.Quantize]):
    serves = ops.Quantize

    def formula(self, context: EmitContext, *operands: str) -> str:
        quant, limits = self.op.quant, np.iinfo(self.y.dtype)
        context.include(C / "quantize.h")
        steps = f"rintf({operands[0]} * {literal(np.float32(1) / np.float32(quant.scale))})"
        return f"saturate({steps}, {quant.zero_point}, {limits.min}, {limits.max})"


class Dequantize(Elementwise[ops.Dequantize]):
    serves = ops.Dequantize

    def formula(self, context: EmitContext, *operands: str) -> str:
        return f"(float){minus(operands[0], self.op.quant.zero_point)} * {literal(self.op.quant.scale)}"


class Cast(Elementwise[ops.Cast]):
    serves = ops.Cast

    def formula(self, context: EmitContext, *operands: str) -> str:
        if self.y.dtype == BOOL:
            return f"{operands[0]} != 0"
        return f"(int64_t){operands[0]}" if self.x.dtype == FLOAT32 != self.y.dtype else operands[0]


class Function(Elementwise[ops.Function]):
    serves = ops.Function
    stack_bytes = 1024  # the C library reduces a large angle on the stack

    def formula(self, context: EmitContext, *operands: str) -> str:
        function = self.op.function
        if function == "remainder" and self.y.dtype.kind != "f":  # with the divisor's sign, and 0 for a divisor of 0
            return "{1} ? ({0} % {1} + {1}) % {1} : 0".format(*operands)
        assert function in FORMULAS or function in FLOAT_FUNCTIONS
        return FORMULAS[function].format(*operands) if function in FORMULAS else f"{function}f({', '.join(operands)})"
