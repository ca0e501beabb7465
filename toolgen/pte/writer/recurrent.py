"""Our own operators, for what nothing stock can express."""

from __future__ import annotations

from toolgen.ir import Tensor, ops
from toolgen.pte.writer.emitter import Emitter, write


@write.register
def recurrent(op: ops.Recurrent, emit: Emitter, x: Tensor, *tensors: Tensor) -> None:
    values, parts = [emit.view(tensor) for tensor in tensors], len(tensors) // 2
    projections = (
        [emit.constant(data) for data in (side.weights, side.multipliers, side.shifts, side.bias)]
        for side in (op.from_input, op.from_hidden)
    )
    requant = op.requant.zero_point, *op.requant.factor, op.requant.low, op.requant.high
    state_format = op.hidden_bits, op.cell_bits, op.reverse
    emit.call(f"toolgen::{op.cell}.out", x, values[:parts], *projections, *requant, *state_format, values[parts:])
