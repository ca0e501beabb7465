"""LSTM and GRU: a routine for each projection, four gates to a vector."""

from __future__ import annotations

from functools import partial

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.lanes import translate
from toolgen.backends.helium.vectors import VECTOR_BYTES, dot_products
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable import recurrent as portable
from toolgen.ir import Array, Tensor, ops
from toolgen.ir.ops.recurrent import GATE_LIMIT
from toolgen.ir.tensor import INT8

WEIGHTS, X, SUMS = Pointer("r3"), Pointer("r1"), Pointer("r5")  # of a projection's routine


class Recurrent(portable.Recurrent):
    translate, over_read = translate, VECTOR_BYTES
    cycles_per_mac, cycles_per_element = 0.33, 1.5

    def project(self, context: EmitContext, side: ops.Projection, operand: Tensor, source: str, gates: str) -> str:
        return _project(context, side, 8 * operand.dtype.itemsize, source, gates)


def _project(context: EmitContext, projection: ops.Projection, bits: int, x: str, gates: str) -> str:
    """The C call that multiplies `x`, of `bits` an element, by a projection's weights.

    The weights are packed four rows at a time: their chunks interleaved, then a vector for each stage of scaling.
    """
    lanes, code, (count, depth) = 128 // bits, Code(), projection.weights.shape
    rows = np.pad(projection.weights, ((0, -count % 4), (0, -depth % lanes)))
    weights = rows.reshape(len(rows) // 4, 4, -1, lanes).swapaxes(1, 2)
    groups, chunks = weights.shape[:2]
    stages: dict[str, Array] = {"vshl": projection.shifts} if projection.shifts.any() else {}
    stages |= {"vqrdmulh": projection.multipliers, "vqadd": projection.bias}
    parameters = [np.pad(values, (0, -count % 4)).astype("<i4").view(INT8) for values in stages.values()]
    packed = np.hstack([part.reshape(groups, -1) for part in (weights, *parameters)])

    def row(index: int, chunk: int) -> str:
        return code.load(f"vldrb.s{bits}", WEIGHTS + (4 * chunk + index) * lanes)

    def operand(chunk: int) -> str:
        return code.load("vldrb.8", X + chunk * VECTOR_BYTES)

    code(f"mov {WEIGHTS.register}, r0")
    code(f"mov {SUMS.register}, r2")
    top, bottom = (code.new("vdup.32", code.temporary(limit)) for limit in (GATE_LIMIT, -GATE_LIMIT))
    with code.loop(groups, {WEIGHTS: packed.shape[1], SUMS: VECTOR_BYTES}):
        advance = {WEIGHTS: 4 * lanes, X: VECTOR_BYTES}
        sums = dot_products(code, operand, [partial(row, index) for index in range(4)], chunks, advance, bits)
        for index, mnemonic in enumerate(stages):
            values = code.load("vldrw.32", WEIGHTS + weights[0].size + index * VECTOR_BYTES)
            code(f"{mnemonic}.s32 {sums}, {sums}, {values}")
        code(f"vmin.s32 {sums}, {sums}, {top}")
        code(f"vmax.s32 {sums}, {sums}, {bottom}")
        code.store("vstrw.32", sums, SUMS)
    signature = f"const int8_t *weights, const int{bits}_t *x, void *gates"
    function = context.routine(f"project_s{bits}", signature, Routine(code).text)
    return f"{function}({context.constant('weights', packed)}, {x}, {gates});"
