"""LSTM and GRU: the portable loop over time, with its matrix products on Helium."""

from __future__ import annotations

from functools import partial

import numpy as np

from toolgen.ir import Array
from toolgen.ir.footprint import Footprint
from toolgen.kernels.helium.assembler import Code, Pointer, Routine
from toolgen.kernels.helium.vectors import VECTOR_BYTES, dot_products
from toolgen.kernels.kernel import Site
from toolgen.kernels.portable import recurrent as portable

WEIGHTS, X, SUMS = Pointer("r3"), Pointer("r1"), Pointer("r5")


class Recurrent(portable.Recurrent):
    family = "helium"

    def footprint(self) -> Footprint:
        return Footprint(scratch=super().footprint().scratch + VECTOR_BYTES, over_read=VECTOR_BYTES)

    def products(self, site: Site, weights: Array, bits: int) -> tuple[str, Array]:
        """Four rows at a time, their chunks interleaved and padded with zeros."""
        lanes, code = 128 // bits, Code(vectors=4)
        padded = np.pad(weights, ((0, -len(weights) % 4), (0, -weights.shape[1] % lanes)))
        packed = padded.reshape(len(padded) // 4, 4, -1, lanes).swapaxes(1, 2)
        groups, chunks = packed.shape[:2]

        def row(index: int, chunk: int) -> str:
            return code.load(f"vldrb.s{bits}", WEIGHTS + (4 * chunk + index) * lanes)

        code(f"mov {WEIGHTS.register}, r0")
        code(f"mov {SUMS.register}, r2")
        with code.loop(groups, {WEIGHTS: packed[0].size, SUMS: VECTOR_BYTES}):
            rows, advance = [partial(row, index) for index in range(4)], {WEIGHTS: 4 * lanes, X: VECTOR_BYTES}
            sums = dot_products(
                code, lambda chunk: code.load("vldrb.8", X + chunk * VECTOR_BYTES), rows, chunks, advance, bits
            )
            code.store("vstrw.32", sums, SUMS)
        parameters = f"const int8_t *weights, const int{bits}_t *x, int32_t *sums, int rows, int depth"
        return site.routine(f"products_s{bits}", parameters, Routine(code).text), packed
