"""Reading and writing at positions that the data gives."""

from __future__ import annotations

from toolgen.backends.common.c_text import c_type, indent, loop_nest, plus
from toolgen.backends.common.shapes import split_at
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops import scatter
from toolgen.ir.tensor import FLOAT32

COMBINED = {
    "replace": "{new}",
    "add": "({type})({wrapping}{old} + {new})",
    "mul": "({type})({wrapping}{old} * {new})",
    "minimum": "{old} < {new} ? {old} : {new}",
    "maximum": "{old} > {new} ? {old} : {new}",
}


class GatherElements(Kernel[scatter.GatherElements]):
    serves = scatter.GatherElements

    def emit(self, context: EmitContext) -> str:
        (outer, extent, inner), count = split_at(self.x.shape, self.op.axis), self.y.shape[self.op.axis]

        def body(to: str, at: str) -> str:
            index = f"input1[{to}]"
            clamped = f"const int index = {index} < 0 ? 0 : {index} < {extent} ? (int){index} : {extent - 1};\n"
            return f"{clamped}output[{to}] = input0[{plus('index' if inner == 1 else f'index * {inner}', at)}];"

        return loop_nest([(outer, (count * inner, extent * inner)), (count, (inner, 0)), (inner, (1, 1))], 2, body)


class Scatter(Kernel[scatter.Scatter]):
    serves = scatter.Scatter

    def footprint(self) -> Footprint:
        """It can update x where it lies, unless x is another operand too."""
        return Footprint(overlaps={} if self.x in self.node.inputs[1:] else {0: 0})

    def emit(self, context: EmitContext) -> str:
        (outer, extent, inner), count = split_at(self.x.shape, self.op.axis), self.node.inputs[1].size
        kind, wrapping = c_type(self.y.dtype), "" if self.y.dtype == FLOAT32 else "(uint64_t)"

        def element(to: str, at: str) -> str:
            old, new = f"place[{to}]", f"update[{at}]"
            return f"{old} = {COMBINED[self.op.combination].format(old=old, new=new, type=kind, wrapping=wrapping)};"

        write = (
            f"{kind} *place = output + (int)input1[n] * {inner};\nconst {kind} *update = input2 + n * {inner};\n"
            + loop_nest([(outer, (extent * inner, count * inner)), (inner, (1, 1))], 2, element)
        )
        checked = f"if (input1[n] >= 0 && input1[n] < {extent}) {{\n{indent(write)}\n}}"
        copy = f"if (output != input0) {{\n    memmove(output, input0, {self.x.nbytes});\n}}\n"
        return f"{copy}for (int n = 0; n < {count}; n++) {{\n{indent(checked)}\n}}"
