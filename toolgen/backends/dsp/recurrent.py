"""LSTM and GRU: both projections on the GEMM routine, which scales the gates too."""

from __future__ import annotations

import numpy as np

from toolgen.backends.common.convolution import Encoding
from toolgen.backends.dsp import gemm, gemm_tiling
from toolgen.backends.dsp.elementwise import translate
from toolgen.backends.dsp.filters import to_words
from toolgen.backends.dsp.kernel import WORD
from toolgen.backends.dsp.scaling import gate_scaling
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable import recurrent as portable
from toolgen.ir import Tensor, ops
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT8


class Recurrent(portable.Recurrent):
    translate, over_read = translate, 2 * WORD
    cycles_per_mac, cycles_per_element = 2, 8

    def project(self, context: EmitContext, side: ops.Projection, operand: Tensor, source: str, gates: str) -> str:
        rows, depth = side.weights.shape
        scaling = gate_scaling(side, Interval.of_type(operand.dtype).dot(side.weights))
        reads_int8 = operand.dtype == INT8
        words = to_words(np.pad(side.weights, ((0, 0), (0, -depth % 4))), splits_inputs=reads_int8)
        windows = gemm.Windows(words.shape[1], 0, are_int8=reads_int8)
        shape = gemm.Gemm(Encoding.INT8, windows, rows, WORD * rows, scaling.requantiser)
        tiling = gemm_tiling.choose(shape, 1, self.y.size // self.y.shape[2], self.target)
        filters = context.constant("filters", gemm.pack([words, scaling.parameters], tiling.channels))
        return tiling.emit(context, "gates", 1, source, gates, filters)
