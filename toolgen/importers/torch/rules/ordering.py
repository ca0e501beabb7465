"""Top-k, sorting, medians and non-maximum suppression. Each ranks the stored values, whatever their type."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer
from toolgen.floatgraph.values import Value
from toolgen.importers.torch.nms import just_above, padded_nms
from toolgen.importers.torch.rules.indexing import take_along
from toolgen.importers.torch.tracing import Unsupported, emit, rule, varies
from toolgen.ir.ops import ordering


@dataclass(eq=False)
class TopK(Layer):
    """Positions, in int32."""

    axis: int
    count: int
    largest: bool
    name = "top_k"

    def forward(self, x: Tensor) -> Tensor:
        return x.argsort(dim=self.axis, descending=self.largest, stable=True).narrow(self.axis, 0, self.count).int()

    def lower_float(self, build: Builder, x: Value) -> Value:
        return build.apply(ordering.TopK(x.order.index(self.axis), self.count, self.largest), x)


@dataclass(eq=False)
class Suppression(Layer):
    """Boxes [B or 1, N, 4] and scores [B, N] give positions [B, count], in int32."""

    iou_threshold: float
    count: int
    score_threshold: float
    vectorises = False

    def forward(self, boxes: Tensor, scores: Tensor) -> Tensor:
        return padded_nms(boxes, scores, self.iou_threshold, self.count, self.score_threshold).int()

    def lower_float(self, build: Builder, boxes: Value, scores: Value) -> Value:
        lowest = just_above(self.score_threshold)
        if scores.quant:
            limits = np.iinfo(scores.tensor.dtype)
            too_low = scores.quant.dequantize(np.arange(limits.min, limits.max + 1)) < lowest
            lowest = float(limits.min + too_low.sum())
        op = ordering.NonMaxSuppression(self.count, self.iou_threshold, lowest)
        kept = build.apply(op, build.arrange(boxes), build.arrange(scores))
        return Value(kept.tensor, (0, 1))


def ranked(x: Tensor, dim: int, count: int, largest: bool) -> Tensor:
    return emit(TopK(dim % x.ndim, count, largest), x)


@rule("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return x, torch.tensor(0)
    if k == 0:
        return x.narrow(dim, 0, 0), x.narrow(dim, 0, 0).long()
    positions = ranked(x, dim, k, largest)
    return take_along(x, dim, positions), positions.long()


@rule("sort", "argsort", with_op=True)
def sort(op: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    values, positions = topk(x, x.shape[dim] if x.ndim else 1, dim, descending)
    return positions if op.overloadpacket.__name__ == "argsort" else (values, positions)


@rule("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return x, torch.tensor(0)
    position = ranked(x, dim, k, False).narrow(dim, k - 1, 1)
    value = take_along(x, dim, position)
    return (value, position.long()) if keepdim else (value.squeeze(dim), position.squeeze(dim).long())


@rule("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of two middle values, PyTorch takes the lower."""
    if dim is None:
        return median(x.reshape(-1), 0)[0]
    return kthvalue(x, (x.shape[dim] + 1) // 2 if x.ndim else 1, dim, keepdim)


@rule("quantile")
def quantile(x: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, interpolation: str = "linear") -> Tensor:
    if varies(q):
        raise Unsupported("the quantile that it asks for depends on the input")
    shape = [1 if dim is None or axis == dim % x.ndim else n for axis, n in enumerate(x.shape)]
    lines = (x.reshape(-1) if dim is None else x.movedim(dim, 0)).sort(0).values
    rank = torch.as_tensor(q) * (len(lines) - 1)
    rank = {"lower": rank.floor(), "higher": rank.ceil(), "nearest": rank.round()}.get(interpolation, rank)
    weight = (rank.frac().ceil() / 2 if interpolation == "midpoint" else rank.frac()).reshape(
        -1, *[1] * (lines.ndim - 1)
    )
    below, above = (lines[whole.long().reshape(-1)] for whole in (rank.floor(), rank.ceil()))
    result = below * (1 - weight) + above * weight if weight.any() else below
    return result.reshape((*rank.shape, *(shape if keepdim else lines.shape[1:])))


@rule("bucketize")
def bucketize(x: Any, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, x, out_int32, right)


@rule("searchsorted")
def searchsorted(
    sequence: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: str | None = None, sorter: Any = None
) -> Tensor:
    """A value's place is the number of entries below it, in whichever order those lie."""
    x, entries = torch.as_tensor(x).unsqueeze(-1), sequence.unsqueeze(-2) if sequence.ndim > 1 else sequence
    below = x >= entries if right or side == "right" else x > entries
    return below.sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@rule("padded_nms")
def suppress(
    boxes: Tensor, scores: Tensor, iou_threshold: float, count: int, score_threshold: float = -math.inf
) -> Tensor:
    return emit(Suppression(iou_threshold, count, score_threshold), boxes, scores).long()
