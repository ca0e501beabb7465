"""From a single-shot detector's offsets to the corners of its boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.float32.arithmetic import flush, narrow
from toolgen.ir.ops.base import Op
from toolgen.ir.tensor import FLOAT32, Array, Tensor, TensorType, require


@dataclass(frozen=True, eq=False)
class DecodeBoxes(Op):
    """Offsets and anchors are [N, 4]: y, x, height, width. The result has y and x of the low corner, then the high.

    As in TFLM, centres and sizes are found in float64, and the corners in float32. The device's exp may differ from
    NumPy's in the last bit of a float64, which reaches a float32 about once in 2^29 values.
    """

    takes = (FLOAT32,)

    divisors: tuple[float, float, float, float]  # of the offsets

    def result(self, offsets: Tensor, anchors: Tensor) -> TensorType:
        require(offsets.shape == anchors.shape and anchors.shape[1:] == (4,), f"{offsets} does not fit {anchors}")
        require(all(1e-30 < abs(divisor) < 1e30 for divisor in self.divisors), "a box's scale is out of range")
        return offsets.type

    def compute(self, offsets: Array, anchors: Array) -> Array:
        with np.errstate(all="ignore"):
            scaled, anchors = flush(offsets) / np.array(self.divisors), flush(anchors)
            centres = narrow(scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float64)
            halves = narrow(0.5 * np.exp(scaled[:, 2:]) * anchors[:, 2:])
            return narrow(np.hstack([centres - halves, centres + halves]))
