"""The kernel for a formula in assembly: a routine for the two innermost loops, and C loops for any others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from toolgen.backends.common.c_text import Loop, c_type, loop_nest, plus
from toolgen.backends.common.emitter import ARGUMENT_REGISTERS, Operand, Sweep, Translation, Untranslatable
from toolgen.backends.common.formulas import FORMULA_OPS, formula_of
from toolgen.backends.common.shapes import elementwise_footprint, elementwise_loops
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import INT64
from toolgen.target import Target

LARGEST_COPIED_TABLE = 256  # bytes of stack
COPY_CYCLES = 250


def call(context: EmitContext, stem: str, translation: Translation, pointers: Sequence[str], copy: str = "") -> str:
    """The C statement that runs a routine on these pointers, and on its tables or a `copy` of its only one."""
    tables = [plus(copy or context.constant("table", table.entries), table.origin) for table in translation.tables]
    parameters = ["void *output", *(f"const void *{name}" for name in "abcd"[: len(pointers) + len(tables) - 1])]
    function = context.routine(stem, ", ".join(parameters), translation.text)
    return f"{function}({', '.join([*pointers, *tables])});"


def table_stalls(translation: Translation, elements: int, target: Target) -> float:
    """A table is read at random, so a lookup misses the cache as often as the table outgrows it."""
    flash, lookups = target.weights, elements * translation.lookups
    size = sum(map(len, {table.data for table in translation.tables}))
    misses = size / flash.line_bytes + lookups * max(1 - flash.data_cache / max(size, 1), 0)
    return flash.wait_states * min(misses, lookups)


def call_cycles(translation: Translation, sweep: Sweep, target: Target) -> float:
    return translation.routine.call_cycles(target) + table_stalls(translation, sweep.rows * sweep.length, target)


class FormulaKernel(Kernel[ops.Op]):
    """A back end gives it a translator."""

    serves = FORMULA_OPS
    translate: ClassVar[Callable[[Sweep, Target], Translation]]
    over_read: ClassVar[int] = 0

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        if len(node.inputs) >= ARGUMENT_REGISTERS or INT64 in [x.dtype for x in node.inputs] or not formula_of(node):
            return False
        try:
            cls(node, target).inner(elementwise_loops(node)[0])
        except Untranslatable:
            return False
        return True

    def inner(self, loops: Sequence[Loop]) -> tuple[Sequence[Loop], Sweep, Translation]:
        """The loops that are left to C, and the rest. One pixel's channels are too few to pay for a call."""
        formula, tensors = formula_of(self.node), (*self.node.inputs, self.y)
        assert formula
        *outer, (rows, row_steps), (length, steps) = (1, (0,) * len(tensors)), *loops
        *inputs, output = (
            Operand(argument, x.dtype, step if length > 1 else 1, row_step)
            for argument, x, step, row_step in zip([*range(1, len(tensors)), 0], tensors, steps, row_steps, strict=True)
        )
        sweep = Sweep((formula,), (output,), tuple(inputs), length, rows)
        try:
            return outer, sweep, type(self).translate(sweep, self.target)
        except Untranslatable:
            return loops[:-1], (sweep := replace(sweep, rows=1)), type(self).translate(sweep, self.target)

    def copies_table(self, translation: Translation, elements: int) -> bool:
        """To the stack, where reading it from flash for so many elements would cost more."""
        is_small = len(translation.tables) == 1 and len(translation.tables[0].data) <= LARGEST_COPIED_TABLE
        return is_small and table_stalls(translation, elements, self.target) > 2 * COPY_CYCLES

    def cycles(self) -> float:
        (outer, _, translation), size = self.inner(elementwise_loops(self.node)[0]), self.y.size
        stalls = COPY_CYCLES if self.copies_table(translation, size) else table_stalls(translation, size, self.target)
        stalls += sum(
            self.target.weights.data_stalls(x.nbytes, size / x.size) for x in self.node.constants if x.size > 1
        )
        return math.prod(count for count, _ in outer) * translation.routine.call_cycles(self.target) + stalls

    def footprint(self) -> Footprint:
        return elementwise_footprint(self.node, self.over_read)

    def emit(self, context: EmitContext) -> str:
        loops, starts = elementwise_loops(self.node, context)
        outer, _, translation = self.inner(loops)
        start = copy = ""
        if self.copies_table(translation, math.prod(count for count, _ in loops)):
            copy, entries = "table", translation.tables[0].entries
            start = f"_Alignas(4) {c_type(entries.dtype)} table[{entries.size}];\n"
            start += f"memcpy(table, {context.constant('table', entries)}, sizeof table);\n"

        def body(*offsets: str) -> str:
            pointers = [plus("output", offsets[-1]), *map(plus, starts, offsets)]
            return call(context, self.op.name, translation, pointers, copy)

        return start + loop_nest(outer, len(starts) + 1, body)
