"""A window on a stream. Only the planner makes these: see plan/streams.py."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.ops.base import Op
from toolgen.ir.ops.movement import Concat
from toolgen.ir.tensor import Array, Tensor, TensorType


@dataclass(frozen=True, eq=False)
class Slide(Op):
    """As Concat, of a state's history and what is new. The result lies in a ring, where the history already is."""

    axis: int
    moves_only = True

    def result(self, history: Tensor, new: Tensor) -> TensorType:
        return Concat(self.axis).result(history, new)

    def compute(self, history: Array, new: Array) -> Array:
        return np.concatenate([history, new], self.axis)

    @staticmethod
    def period(history: Tensor, new: Tensor) -> int:
        """The ring's length in elements: whole steps, and at least the window."""
        return history.size + new.size + -history.size % new.size
