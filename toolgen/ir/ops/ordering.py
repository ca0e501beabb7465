"""Operators that rank values and give their positions. Of equal values, the first ranks first."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from toolgen.ir.ops.base import Op
from toolgen.ir.tensor import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, Tensor, TensorType, require

IOU_BITS = 24  # the fraction bits of the threshold, for boxes in integers
NONE = -1  # the position after the last box that is kept


def sort_keys(x: Array) -> Array:
    """Integers in the values' order. NaN is the largest value, as in PyTorch."""
    if x.dtype != FLOAT32:
        return x.astype(INT64)
    magnitude = np.abs(x).view(INT32).astype(INT64)
    return np.where(np.isnan(x), np.iinfo(np.int32).max, np.where(np.signbit(x), -magnitude, magnitude))


@dataclass(frozen=True, eq=False)
class TopK(Op):
    """The positions of the `count` largest or smallest values along an axis, in that order."""

    axis: int
    count: int
    largest: bool

    def result(self, x: Tensor) -> TensorType:
        require(0 <= self.axis < len(x.shape), f"{x} has no axis {self.axis}")
        require(0 < self.count <= x.shape[self.axis], f"axis {self.axis} of {x} has no {self.count} values")
        return TensorType((*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]), INT32)

    def compute(self, x: Array) -> Array:
        order = np.argsort(~sort_keys(x) if self.largest else sort_keys(x), self.axis, kind="stable")
        return order.take(range(self.count), self.axis).astype(INT32)


@dataclass(frozen=True, eq=False)
class NonMaxSuppression(Op):
    """Boxes [B or 1, N, 4] and scores [B, N] give the positions [B, count] of the boxes kept, best first, then NONE.

    A box is its lower corner and then its upper one. It is dropped if its score is under `lowest_score`, or if its
    intersection over union with a better box that was kept exceeds `iou_threshold`. That ratio needs no scale.
    """

    count: int
    iou_threshold: float
    lowest_score: float = -math.inf  # as stored

    @property
    def iou_steps(self) -> int:
        return round(min(self.iou_threshold, 1) * (1 << IOU_BITS))

    def lowest_key(self, scores: np.dtype[np.generic]) -> int:
        if scores == FLOAT32:
            with np.errstate(over="ignore"):
                return int(sort_keys(np.array([self.lowest_score], FLOAT32))[0])
        return math.ceil(min(max(self.lowest_score, -(1 << 16)), 1 << 16))

    def result(self, boxes: Tensor, scores: Tensor) -> TensorType:
        require(boxes.dtype in (INT8, INT16, FLOAT32), f"the boxes are {boxes.dtype}")
        require(scores.dtype in (INT8, UINT8, INT16, FLOAT32) and len(scores.shape) == 2, f"the scores are {scores}")
        require(boxes.shape in ((*scores.shape, 4), (1, scores.shape[1], 4)), f"{boxes} are no boxes for {scores}")
        require(self.iou_threshold >= 0 and not math.isnan(self.lowest_score), "a threshold is out of range")
        return TensorType((scores.shape[0], self.count), INT32)

    def compute(self, boxes: Array, scores: Array) -> Array:
        kept = np.full((len(scores), self.count), NONE, INT32)
        boxes = np.broadcast_to(boxes if boxes.dtype == FLOAT32 else boxes.astype(INT64), (*scores.shape, 4))
        for row, keys in enumerate(sort_keys(scores)):
            waiting = np.argsort(~keys, kind="stable")[: np.count_nonzero(keys >= self.lowest_key(scores.dtype))]
            for place in range(self.count):
                if not len(waiting):
                    break
                kept[row, place], waiting = waiting[0], waiting[1:]
                waiting = waiting[~self._overlap(boxes[row, kept[row, place]], boxes[row, waiting])]
        return kept

    def _overlap(self, box: Array, others: Array) -> Array:
        with np.errstate(all="ignore"):
            low = np.where(box[:2] > others[:, :2], box[:2], others[:, :2])
            high = np.where(box[2:] < others[:, 2:], box[2:], others[:, 2:])
            shared = (high - low).prod(-1)
            union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(-1) - shared
            if box.dtype == FLOAT32:
                exceeds = shared / union > np.float32(self.iou_threshold)
            else:
                exceeds = shared << IOU_BITS > union * self.iou_steps
            return np.asarray((high > low).all(-1) & exceeds)
