"""The largest or smallest value along an axis."""

from __future__ import annotations

import math
from functools import cached_property

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import UNITS, VECTOR_BYTES, load_as, store_from
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import QUANTISED, limits_of
from toolgen.target import Target

TARGET, SOURCE = Pointer("r0"), Pointer("r1")


class Extreme(HeliumKernel[ops.Reduce]):
    serves = ops.Reduce

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.size, self.bits = self.x.dtype.itemsize, 8 * self.x.dtype.itemsize
        self.mnemonic = f"v{self.op.name[1:]}"
        self.length, self.inner = self.x.shape[self.op.axis], math.prod(self.x.shape[self.op.axis + 1 :])

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name in ("amax", "amin") and node.output.dtype in QUANTISED

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    def load(self, code: Code, element: int) -> str:
        return code.load(load_as(self.size, self.bits), SOURCE + element * self.size)

    def across_lanes(self, code: Code) -> None:
        best = code.temporary(limits_of(self.x.dtype)[self.op.name == "amin"])

        def one(start: int, partial: bool) -> None:
            code(f"{self.mnemonic}v.s{self.bits} {best}, {self.load(code, start)}", predicated=partial)

        code.sweep(self.length, 128 // self.bits, {SOURCE: self.size}, one, unroll=1)
        code.store(f"str{UNITS[self.size]}", best, TARGET)

    def lane_by_lane(self, code: Code) -> None:
        def one(start: int, partial: bool) -> None:
            best = self.load(code, start)
            with code.loop(self.length - 1, {SOURCE: self.inner * self.size}):
                code(f"{self.mnemonic}.s{self.bits} {best}, {best}, {self.load(code, start + self.inner)}")
            code.store(store_from(self.size, self.bits), best, TARGET + start * self.size, predicated=partial)

        code.sweep(self.inner, 128 // self.bits, {SOURCE: self.size, TARGET: self.size}, one, unroll=1)

    def cycles(self) -> float:
        return self.routine.call_cycles(self.target)

    @cached_property
    def routine(self) -> Routine:
        code, inner_bytes = Code(vectors=4), self.inner * self.size
        with code.loop(self.y.size // self.inner, {SOURCE: self.length * inner_bytes, TARGET: inner_bytes}):
            (self.across_lanes if self.inner == 1 else self.lane_by_lane)(code)
        return Routine(code)

    def emit(self, context: EmitContext) -> str:
        function = context.routine(self.op.name, "void *output, const void *input", self.routine.text)
        return f"{function}(output, input0);"
