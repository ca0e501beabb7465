"""Top-k and non-maximum suppression, both by a heap."""

from __future__ import annotations

import math

from toolgen.backends.common.c_text import define, loop_nest, plus
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Tensor
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops import ordering


def _element(x: Tensor) -> str:
    return "ELEMENT_" + {"float32": "FLOAT", "bool": "UINT8"}.get(x.dtype.name, x.dtype.name.upper())


def _line(start: str, x: Tensor, length: int, stride: int, largest_first: bool) -> str:
    return f"const struct line line = {{{start}, {_element(x)}, {length}, {stride}, {int(largest_first)}}};\n"


class TopK(Kernel[ordering.TopK]):
    serves = ordering.TopK

    def emit(self, context: EmitContext) -> str:
        op, shape = self.op, self.x.shape
        outer, extent, inner = math.prod(shape[: op.axis]), shape[op.axis], math.prod(shape[op.axis + 1 :])
        context.include(C / "ranking.h")

        def body(to: str, at: str) -> str:
            line = _line(plus("input0", at), self.x, extent, inner, op.largest)
            return f"{line}top_k(line, {op.count}, {plus('output', to)});"

        return loop_nest([(outer, (op.count * inner, extent * inner)), (inner, (1, 1))], 2, body)


class NonMaxSuppression(Kernel[ordering.NonMaxSuppression]):
    serves = ordering.NonMaxSuppression

    def footprint(self) -> Footprint:
        return Footprint(scratch=4 * self.x.shape[1])

    def emit(self, context: EmitContext) -> str:
        op, (boxes, scores) = self.op, self.node.inputs
        rows, length = scores.shape
        context.include(C / "suppression.h")
        thresholds = {"lowest_key": op.lowest_key(scores.dtype), "iou": float(op.iou_threshold)}
        rule = define(
            "struct suppression", "rule", box_type=_element(boxes), count=op.count, **thresholds, iou_steps=op.iou_steps
        )

        def body(box: str, score: str, to: str) -> str:
            line = _line(plus("input1", score), scores, length, 1, True)
            return f"{line}suppress(rule, {plus('input0', box)}, line, scratch, {plus('output', to)});"

        return rule + loop_nest([(rows, (4 * length * (boxes.shape[0] > 1), length, op.count))], 3, body)
