"""Column sums, and the decoding of boxes."""

from __future__ import annotations

from toolgen.backends.common.c_text import indent, loop_nest, plus, requantise
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import ops
from toolgen.ir.ops import boxes


class ColumnSum(Kernel[ops.ColumnSum]):
    serves = ops.ColumnSum
    cycles_per_mac, cycles_per_element = 3, 8

    def emit(self, context: EmitContext) -> str:
        op, (batch, rows, columns) = self.op, self.x.shape
        context.include(C / "fixed_point.h")
        starts = context.constant("bias", op.folded_bias(rows))
        start = f"{starts}[{'column' if op.folded_bias(rows).size > 1 else 0}]"
        weight = "" if op.weights is None else f" * {context.constant('weights', op.weights)}[at]"

        def one(source: str, target: str) -> str:
            body = (
                f"uint32_t sum = (uint32_t){start};\n"
                f"for (int at = column; at < {rows * columns}; at += {columns}) {{\n"
                f"    sum += (uint32_t)(input0[{plus('at', source)}]{weight});\n}}\n"
                f"output[{plus('column', target)}] = {requantise('(int32_t)sum', op.requant)};"
            )
            return f"for (int column = 0; column < {columns}; column++) {{\n{indent(body)}\n}}"

        return loop_nest([(batch, (rows * columns, columns))], 2, one)


class DecodeBoxes(Kernel[boxes.DecodeBoxes]):
    serves = boxes.DecodeBoxes

    def emit(self, context: EmitContext) -> str:
        context.include(C / "decode_boxes.h")
        divisors = f"static const double divisors[4] = {{{', '.join(map(repr, map(float, self.op.divisors)))}}};\n"

        def extent(at: str, axis: str) -> str:
            return f"decode_extent(input0 + {at}, input1 + {at}, divisors + {axis}, output + {at});"

        return divisors + loop_nest([(self.x.shape[0], (4, 0)), (2, (1, 1))], 2, extent)
