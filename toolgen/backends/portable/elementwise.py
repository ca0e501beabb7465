"""Elementwise operators: a loop nest round one C expression."""

from __future__ import annotations

from abc import abstractmethod

from toolgen.backends.common.c_text import c_type, literal, loop_nest, minus, requantise
from toolgen.backends.common.formulas import FORMULA_OPS, formula_of
from toolgen.backends.common.shapes import elementwise_footprint, elementwise_loops
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.backends.portable.translator import CText, cycles_in_c, in_c
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.formula import steps_of
from toolgen.ir.ops.activation import ROOT_BITS
from toolgen.ir.tensor import BOOL, FLOAT32, INT64, limits_of
from toolgen.target import Target

SHORT_FORMULA = 10  # terms
CALL_CYCLES = 30
SLOW = {ops.WideDiv: 38, ops.FloatDiv: 80, ops.NewtonDiv: 117, ops.InverseRoot: 340}  # cycles an element
# Functions of integers of up to 64 bits. Sums and products are unsigned, so that they wrap as PyTorch's do.
FUNCTIONS = {
    "add": "({u}){0} + ({u}){1}", "sub": "({u}){0} - ({u}){1}", "mul": "({u}){0} * ({u}){1}", "neg": "0 - ({u}){0}",
    "abs": "{0} > 0 ? ({u}){0} : 0 - ({u}){0}", "sign": "{0} > 0 ? 1 : {0} ? -1 : 0", "where": "{0} ? {1} : {2}",
    "minimum": "{0} < {1} ? {0} : {1}", "maximum": "{0} > {1} ? {0} : {1}",
    "eq": "{0} == {1}", "ne": "{0} != {1}", "lt": "{0} < {1}", "le": "{0} <= {1}",
    "gt": "{0} > {1}", "ge": "{0} >= {1}",
    "logical_not": "!{0}", "logical_and": "{0} && {1}", "logical_or": "{0} || {1}",
    "bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}",
}  # fmt: skip


class Elementwise(Kernel[ops.Op]):
    unrolling = ""

    def footprint(self) -> Footprint:
        return elementwise_footprint(self.node)

    @abstractmethod
    def text(self, context: EmitContext, *operands: str) -> CText: ...

    def emit(self, context: EmitContext) -> str:
        loops, starts = elementwise_loops(self.node, context)
        context.include(C / "fixed_point.h")

        def body(*indices: str) -> str:
            text = self.text(context, *(names := "abc"[: len(starts)]))
            operands = zip(self.node.inputs, names, starts, indices, strict=False)
            loads = "".join(f"const {c_type(x.dtype)} {name} = {start}[{at}];\n" for x, name, start, at in operands)
            if "[channel]" in text.statements + text.value:
                loads += f"const int channel = ({indices[-1]}) % {self.y.shape[-1]};\n"
            return f"{loads}{text.statements}output[{indices[-1]}] = ({c_type(self.y.dtype)})({text.value});"

        outer, loop, rest = loop_nest(loops, len(starts) + 1, body).rpartition("for (int ")
        return outer + self.unrolling * bool(loop) + loop + rest


class Formula(Elementwise):
    serves = FORMULA_OPS

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        formula = formula_of(node)
        assert formula
        self.formula, self.terms = formula, steps_of(formula)
        self.is_float = FLOAT32 in [term.dtype for term in self.terms]
        if self.is_float and len(self.terms) <= SHORT_FORMULA:
            self.unrolling = "FOUR_A_TURN "  # a turn of a loop costs as much as a short formula

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return formula_of(node) is not None

    def cycles(self) -> float:
        return CALL_CYCLES + self.y.size * (cycles_in_c(self.formula) + (1 if self.unrolling else 4))

    def text(self, context: EmitContext, *operands: str) -> CText:
        if self.is_float:
            context.include(C / "float32.h")
        names = [
            f"(int32_t){name}" if x.dtype == INT64 else name for name, x in zip(operands, self.node.inputs, strict=True)
        ]
        read = {term.number for term in self.terms if term.primitive == "input"}
        unread = "".join(f"(void){name};\n" for position, name in enumerate(operands) if position not in read)
        text = in_c(self.formula, names, context)
        return CText(unread + text.statements, text.values)


class Expression(Elementwise):
    """What no formula can say: it divides integers, or has more than 32 bits."""

    serves = (
        ops.Function | ops.IntegerFunction | ops.Cast | ops.FloatDiv | ops.NewtonDiv | ops.WideDiv | ops.InverseRoot
    )

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return formula_of(node) is None

    def cycles(self) -> float:
        return CALL_CYCLES + self.y.size * SLOW.get(type(self.op), 10)

    def text(self, context: EmitContext, *operands: str) -> CText:
        header, value = self._expression(*operands)
        if header:
            context.include(C / header)
        return CText("", [value])

    def _expression(self, a: str, b: str = "", *rest: str) -> tuple[str, str]:
        """The header that it needs, and its text."""
        op, target = self.op, self.y.dtype
        if isinstance(op, ops.FloatDiv | ops.NewtonDiv | ops.WideDiv):
            a, b = minus(a, op.left_zero_point), minus(b, op.right_zero_point)
        match op:
            case ops.Function(name) | ops.IntegerFunction(name) if name in FUNCTIONS:
                return "", FUNCTIONS[name].format(a, b, *rest, u="uint64_t" if target == INT64 else "uint32_t")
            case ops.Function("remainder"):
                return "remainder.h", f"floor_remainder({a}, {b})"
            case ops.IntegerFunction(name):
                return "integer.h", f"integer_{name}({a}, {b})"
            case ops.Cast() if target == BOOL:
                return "", f"{a} != 0"
            case ops.Cast() if self.x.dtype == FLOAT32 != target:
                return "", f"fabsf({a}) < 0x1p63f ? (int64_t){a} : 0"
            case ops.FloatDiv():
                quotient = f"{b} ? roundf((float){a} / (float){b} * {literal(float(op.factor))}) : 0.0f"
                return "quantize.h", f"saturate({quotient}, {op.zero_point}, {literal(limits_of(target))[1:-1]})"
            case ops.NewtonDiv(requant=requant):
                steps = f"newton_divide({a}, {b}, {requant.factor[0]}, {requant.factor[1]})"
                return "newton.h", f"to_{target}({steps}, {requant.zero_point}, {requant.low}, {requant.high})"
            case ops.WideDiv():
                return "wide_quotient.h", requantise(f"wide_quotient({a}, {b})", op.requant)
            case ops.InverseRoot():
                steps = minus(a, op.input_zero_point)
                root = requantise(f"scaled_inverse_root({steps}, {ROOT_BITS})", op.requant)
                return "newton.h", f"{steps} > 0 ? {root} : {op.requant.high}"
        return "", a
