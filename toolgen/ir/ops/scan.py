"""Running sums of quantised values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.fixed_point import Requant, wide
from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.tensor import QUANTISED, Array, Tensor, TensorType, require


@dataclass(frozen=True, eq=False)
class CumulativeSum(Op):
    takes = QUANTISED

    axis: int
    zero_point: int
    requant: Requant

    def result(self, x: Tensor) -> TensorType:
        require(0 <= self.axis < len(x.shape), f"{x} has no axis {self.axis}")
        require(self.requant.uniform, "a running sum has one multiplier")
        require_zero_point(self.zero_point, dtype=x.dtype)
        return self.requant.result(x.shape)

    def compute(self, x: Array) -> Array:
        return self.requant.apply(np.cumsum(wide(x) - self.zero_point, self.axis))
