"""Reading and writing at positions that are known only on the device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.ops.base import Op
from toolgen.ir.tensor import BOOL, INT32, INT64, Array, Shape, Tensor, TensorType, require

COMBINATIONS = ("replace", "add", "mul", "minimum", "maximum")


def _around(x: Tensor, axis: int) -> tuple[Shape, Shape]:
    require(0 <= axis < len(x.shape), f"{x} has no axis {axis}")
    return x.shape[:axis], x.shape[axis + 1 :]


@dataclass(frozen=True, eq=False)
class GatherElements(Op):
    """Each line along the axis has indices of its own, as in torch.gather. Indices out of range are clamped."""

    axis: int
    moves_only = True

    def result(self, x: Tensor, indices: Tensor) -> TensorType:
        require(indices.dtype in (INT32, INT64), f"the indices are {indices.dtype}")
        require(_around(x, self.axis) == _around(indices, self.axis), f"the indices {indices} do not fit {x}")
        return TensorType(indices.shape, x.dtype)

    def compute(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, indices.clip(0, x.shape[self.axis] - 1), self.axis)


@dataclass(frozen=True, eq=False)
class Scatter(Op):
    """A copy of x in which slice i of the updates has gone to slice indices[i], for each i in turn.

    An index out of range writes nothing. Integers wrap.
    """

    axis: int
    combination: str = "replace"

    @property
    def moves_only(self) -> bool:  # type: ignore[override]
        return self.combination == "replace"

    def result(self, x: Tensor, indices: Tensor, updates: Tensor) -> TensorType:
        require(self.combination in COMBINATIONS, f"there is no combination {self.combination}")
        require(self.moves_only or x.dtype != BOOL, "there is no arithmetic on bool")
        require(indices.dtype in (INT32, INT64) and len(indices.shape) == 1, f"the indices are {indices}")
        outer, inner = _around(x, self.axis)
        require(updates.storage == ((*outer, indices.size, *inner), x.dtype), f"the updates {updates} do not fit {x}")
        return x.type

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        slices, valid = np.moveaxis(result, self.axis, 0), (indices >= 0) & (indices < x.shape[self.axis])
        indices, updates = indices[valid], np.moveaxis(updates, self.axis, 0)[valid]
        if self.combination == "replace":
            last = len(indices) - 1 - np.unique(indices[::-1], return_index=True)[1]
            slices[indices[last]] = updates[last]
        else:
            with np.errstate(all="ignore"):
                getattr(np, self.combination.replace("mul", "multiply")).at(slices, indices, updates)
        return result
