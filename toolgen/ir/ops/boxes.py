"""From a single-shot detector's offsets to the corners of its boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.ops.base import Op
from toolgen.ir.tensor import FLOAT32, Array, Tensor, TensorType, require


@dataclass(frozen=True, eq=False)
class DecodeBoxes(Op):
    """Offsets and anchors are [N, 4]: y, x, height, width. The result has y and x of the low corner, then the high.

    As in TFLM, centres and sizes are found in float64, and the corners in float32.
    """

    takes = (FLOAT32,)

    divisors: tuple[float, float, float, float]  # of the offsets

    def result(self, offsets: Tensor, anchors: Tensor) -> TensorType:
        require(offsets.shape == anchors.shape and anchors.shape[1:] == (4,), f"{offsets} does not fit {anchors}")
        require(all(1e-30 < abs(divisor) < 1e30 for divisor in self.divisors), "a box's scale is out of range")
        return offsets.type

    def compute(self, offsets: Array, anchors: Array) -> Array:
        with np.errstate(all="ignore"):
            scaled, sizes = offsets / np.array(self.divisors), anchors[:, 2:]
            centres = (scaled[:, :2] * sizes + anchors[:, :2]).astype(FLOAT32)
            halves = (0.5 * np.exp(scaled[:, 2:]) * sizes).astype(FLOAT32)
            return np.hstack([centres - halves, centres + halves])
