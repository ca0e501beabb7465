"""Float pools: the portable loops, with a routine that takes in all the channels of a pixel."""

from __future__ import annotations

from toolgen.backends.helium.lanes import float_routine
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable import float_layers
from toolgen.ir import ops
from toolgen.ir.formula import select, variable
from toolgen.ir.tensor import FLOAT32


class FloatPool(float_layers.FloatPool):
    over_read = VECTOR_BYTES
    cycles_per_element = 1.5

    def fold(self, context: EmitContext) -> str:
        so_far, x = variable(0), variable(1)
        larger = select(so_far.equals(so_far), select(so_far >= x, so_far, x), so_far)
        formula = so_far + x if isinstance(self.op, ops.AvgPool) else larger
        routine = float_routine(formula, [FLOAT32] * 2, self.x.shape[3], self.target)
        return context.routine(self.op.name, "float *output, const float *a, const float *b", routine)
