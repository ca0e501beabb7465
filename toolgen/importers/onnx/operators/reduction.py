"""Sums, extremes and orderings along axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from toolgen.importers.onnx.operators import OPERATORS as operator
from toolgen.importers.replay import common
from toolgen.importers.replay.common import axis_of, listed, single
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder

REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int], bool], Tensor]] = {
    "Sum": common.total,
    "Mean": common.mean,
    "Prod": common.product,
    "Max": common.largest,
    "Min": common.smallest,
    "L1": lambda x, axes, keep: common.total(x.abs(), axes, keep),
    "L2": lambda x, axes, keep: common.total(x.square(), axes, keep).sqrt().to(x.dtype),
    "SumSquare": lambda x, axes, keep: common.total(x.square(), axes, keep),
    "LogSum": lambda x, axes, keep: common.total(x, axes, keep).log(),
    "LogSumExp": lambda x, axes, keep: x.logsumexp(tuple(axes), keep) if axes else x,
}


def _reduce(
    function: Any, recorder: Recorder, x: Value, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    rank = len(x.shape)
    if axes is None or axes == []:
        axes = [] if noop_with_empty_axes else list(range(rank))
    return recorder.call(function, x, tuple(sorted({axis_of(axis, rank) for axis in listed(axes)})), bool(keepdims))


def _position(function: Any, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


for name, reduction in REDUCTIONS.items():
    operator(f"Reduce{name}")(partial(_reduce, reduction))
operator("ArgMax")(partial(_position, torch.argmax))
operator("ArgMin")(partial(_position, torch.argmin))
operator("CumSum")(common.cumulative_sum)


@operator("TopK")
def top_k(x: Tensor, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return common.top_k(x, single(k), axis, bool(largest))
