"""Reductions along one axis, for any element type."""

from __future__ import annotations

from abc import abstractmethod

from toolgen.backends.common.c_text import c_type, indent, literal, loop_nest, plus
from toolgen.backends.common.shapes import split_at
from toolgen.backends.kernel import AnOp, EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Node, ops
from toolgen.ir.tensor import FLOAT32
from toolgen.target import Target

EXTREMES = {"amax": ">", "argmax": ">", "amin": "<", "argmin": "<"}  # how an element beats the best so far
UPDATES = {"prod": "total *= {};", "any": "total = total || {};"}  # the others add
FLOAT_UPDATES = {
    "prod": "total = multiply(total, {});", "cumsum": "total = add(total, {});",
    "any": "total = total || !equal({}, 0.0f);",
}  # fmt: skip


class AlongAxis(Kernel[AnOp]):
    """Treats each line of elements along the operator's axis on its own."""

    cycles_per_element = 11

    @property
    def axis(self) -> int:
        return int(getattr(self.op, "axis"))  # noqa: B009  each operator here has one

    @property
    def length(self) -> int:
        return self.x.shape[self.axis]

    def at(self, line: str, position: str) -> str:
        stride = split_at(self.x.shape, self.axis)[2]
        return f"{line}[{position}{f' * {stride}' * (stride > 1)}]"

    def each_position(self, statements: str, first: int = 0) -> str:
        return f"for (int n = {first}; n < {self.length}; n++) {{\n{indent(statements)}\n}}"

    @abstractmethod
    def one_line(self) -> str:
        """Statements that read from `line` and write to `result`."""

    def emit(self, context: EmitContext) -> str:
        outer, length, inner = split_at(self.x.shape, self.axis)
        if self.x.dtype == FLOAT32:
            context.include(C / "float_total.h")

        def body(to: str, at: str) -> str:
            return (
                f"const {c_type(self.x.dtype)} *line = {plus('input0', at)};\n"
                f"{c_type(self.y.dtype)} *result = {plus('output', to)};\n{self.one_line()}"
            )

        return loop_nest([(outer, (self.y.shape[self.axis] * inner, length * inner)), (inner, (1, 1))], 2, body)


class Extreme(AlongAxis[ops.Reduce]):
    """The first of the largest or smallest elements, or its position."""

    serves = ops.Reduce

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name in EXTREMES

    def one_line(self) -> str:
        x, best, order = self.at("line", "n"), self.at("line", "best"), EXTREMES[self.op.function]
        beats = f"beats({x}, {best}, {int(order == '>')})" if self.x.dtype == FLOAT32 else f"{x} {order} {best}"
        search = self.each_position(f"best = {beats} ? n : best;", 1)
        return f"int best = 0;\n{search}\n*result = {'best' if self.op.function.startswith('arg') else best};"


class Total(AlongAxis[ops.Reduce]):
    """Sums, means, products, `any`, and running sums."""

    serves = ops.Reduce

    def cycles(self) -> float:
        return self.x.size * (4 + 20 / self.length)

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name not in EXTREMES

    def one_line(self) -> str:
        function, is_float = self.op.function, self.x.dtype == FLOAT32
        if is_float and function in ("sum", "mean"):
            total = f"total_f32(line, {self.length}, {split_at(self.x.shape, self.axis)[2]})"
            return f"*result = {f'divide({total}, {literal(float(self.length))})' if function == 'mean' else total};"
        kind = "int" if function == "any" else "float" if is_float else "uint64_t"  # unsigned, so that it may wrap
        start = f"{kind} total = {int(function == 'prod')};"
        update = (FLOAT_UPDATES if is_float else UPDATES).get(function, "total += {};").format(self.at("line", "n"))
        if function == "cumsum":
            running = f"{update}\n{self.at('result', 'n')} = total;"
            return f"{start}\n{self.each_position(running)}"
        return f"{start}\n{self.each_position(update)}\n*result = total;"
