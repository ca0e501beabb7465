"""Recurrent layers. Their products are tuned. A cell needs more than eight registers, and so stays in C."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from toolgen.backends.armv6m.gemm import TILE, Bytes, Windows
from toolgen.backends.armv6m.rescaling import WORD, Parameters
from toolgen.backends.common.tiling import Tiling
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable import lstm, recurrent
from toolgen.ir import Requant, Tensor, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.intervals import Interval
from toolgen.ir.ops.recurrent import GATE_LIMIT

LARGEST_TERM = (1 << 30) - 1  # so that a scaled sum and a bias cannot overflow


class Lstm(lstm.Lstm):
    instruction_bytes = 2


class Recurrent(recurrent.Recurrent):
    instruction_bytes = 2
    cycles_per_mac, cycles_per_element = 4.1, 60

    def project(self, context: EmitContext, side: ops.Projection, operand: Tensor, source: str, gates: str) -> str:
        (rows, depth), sums = side.weights.shape, Interval.of_type(operand.dtype).dot(side.weights)
        scaled = np.ldexp(sums.largest * side.multipliers.astype(float), side.shifts - 31) + 1
        found = Parameters.of(Requant(side.multipliers, side.shifts, 0), sums)
        if not found or max(scaled.max(), np.abs(wide(side.bias)).max()) > LARGEST_TERM:
            return super().project(context, side, operand, source, gates)
        rescaling = replace(found.rescaling, size=WORD, low=-LARGEST_TERM, high=LARGEST_TERM)
        gemm = Bytes(Windows(operand.dtype.itemsize, depth, 1, 0, 0, False), rescaling, rows, WORD * rows, unroll=2)
        (filters,) = gemm.pack(wide(side.weights)[:, None], np.zeros(rows, int), (found.multipliers, found.shifts))
        tiling = Tiling(1, TILE, gemm.filter_bytes, gemm.routine, counts_tiles=False)
        call = tiling.emit(context, "gates", 1, source, gates, context.constant("filters", filters))
        gate, bias = f"({gates})[n]", context.constant("bias", side.bias)
        clamp = f"{gate} = clamp({gate} + {bias}[n], -{GATE_LIMIT}, {GATE_LIMIT});"
        return f"{call}\nfor (int n = 0; n < {rows}; n++) {{\n    {clamp}\n}}"
