"""Floats to 8 bits without float arithmetic: a binary search among the least floats that give each result."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable.elementwise import Elementwise
from toolgen.backends.portable.translator import CText
from toolgen.ir import Array, Node, ops
from toolgen.ir.fixed_point import INT32_MAX, wide
from toolgen.ir.tensor import FLOAT32, INT32, limits_of
from toolgen.target import Cost, Feature, Target

INFINITY = 0x7F800000
ELEMENT_CYCLES, CODE_BYTES = 75, 160


class Thresholds(Elementwise):
    """A float's bits, with a negative one's magnitude inverted, are an integer key that sorts as the floats do."""

    serves = ops.Quantize | ops.DividingQuantize

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype.itemsize == 1 and not target.cpu.has(Feature.FPU)

    def _quantised(self, keys: Array) -> Array:
        return wide(self.op.compute((keys ^ keys >> 31 & INT32_MAX).astype(INT32).view(FLOAT32)))

    @cached_property
    def thresholds(self) -> Array:
        """For each result but the lowest, the least key that reaches it."""
        low, high = limits_of(self.y.dtype)
        results = np.arange(low + 1, high + 1)
        below, reaching = np.full(len(results), ~INFINITY), np.full(len(results), INFINITY)
        while np.any(reaching - below > 1):
            reaches = self._quantised(middle := below + reaching >> 1) >= results
            below, reaching = np.where(reaches, below, middle), np.where(reaches, middle, reaching)
        return reaching.astype(INT32)

    def cycles(self) -> float:
        """The first few steps find their line of the table in a cache, if there is one."""
        return self.y.size * (ELEMENT_CYCLES + self.target.weights.wait_states * 6)

    @cached_property
    def cost(self) -> Cost:
        return Cost(self.cycles(), CODE_BYTES, 255 * INT32.itemsize)

    def text(self, context: EmitContext, *operands: str) -> CText:
        table, (of_nan,) = context.constant("thresholds", self.thresholds), self._quantised(wide([INT32_MAX]))
        statements = (
            f"int32_t bits;\nmemcpy(&bits, &{operands[0]}, sizeof bits);\n"
            f"const int32_t key = bits < 0 ? bits ^ INT32_MAX : bits, *next = {table};\n"
            + "".join(f"next += key >= next[{step - 1}] ? {step} : 0;\n" for step in (128, 64, 32, 16, 8, 4, 2, 1))
        )
        found = f"next - {table} + {limits_of(self.y.dtype)[0]}"
        return CText(statements, [f"(bits & INT32_MAX) > {INFINITY:#x} ? {of_nan} : {found}"])
