"""The largest or smallest value along an axis."""

from __future__ import annotations

import math

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import EmitContext, Target
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import INT8

TARGET, SOURCE = Pointer("r0"), Pointer("r1")


class Extreme(HeliumKernel[ops.Reduce]):
    serves = ops.Reduce

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.name, self.mnemonic = f"helium_{self.op.name}_s8", f"v{self.op.name[1:]}"
        self.length, self.inner = self.x.shape[self.op.axis], math.prod(self.x.shape[self.op.axis + 1 :])

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name in ("amax", "amin") and node.output.dtype == INT8

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    def across_lanes(self, code: Code) -> None:
        best = code.temporary(-128 if self.op.name == "amax" else 127)

        def one(start: int, partial: bool) -> None:
            code(f"{self.mnemonic}v.s8 {best}, {code.load('vldrb.8', SOURCE + start)}", predicated=partial)

        code.sweep(self.length, VECTOR_BYTES, {SOURCE: 1}, one, unroll=1)
        code.store("strb", best, TARGET)

    def lane_by_lane(self, code: Code) -> None:
        def one(start: int, partial: bool) -> None:
            best = code.load("vldrb.8", SOURCE + start)
            with code.loop(self.length - 1, {SOURCE: self.inner}):
                code(f"{self.mnemonic}.s8 {best}, {best}, {code.load('vldrb.8', SOURCE + start + self.inner)}")
            code.store("vstrb.8", best, TARGET + start, predicated=partial)

        code.sweep(self.inner, VECTOR_BYTES, {SOURCE: 1, TARGET: 1}, one, unroll=1)

    def emit(self, context: EmitContext) -> str:
        code = Code(vectors=4)
        with code.loop(self.y.size // self.inner, {SOURCE: self.length * self.inner, TARGET: self.inner}):
            (self.across_lanes if self.inner == 1 else self.lane_by_lane)(code)
        function = context.routine(self.op.name, "int8_t *output, const int8_t *input", Routine(code).text)
        return f"{function}(output, input0);"
