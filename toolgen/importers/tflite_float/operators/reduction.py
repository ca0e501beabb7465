"""Sums, extremes and orderings along axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from toolgen.importers.replay import common
from toolgen.importers.replay.common import axis_of, listed, single
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder, torch_type
from toolgen.importers.tflite import file
from toolgen.importers.tflite_float.operators import OPERATORS as operator

REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int], bool], Tensor]] = {
    "SUM": common.total,
    "MEAN": common.mean,
    "REDUCE_PROD": common.product,
    "REDUCE_MAX": common.largest,
    "REDUCE_MIN": common.smallest,
    "REDUCE_ANY": lambda x, axes, keep: x.any(tuple(axes), keep) if axes else x,
    "REDUCE_ALL": lambda x, axes, keep: x.all(tuple(axes), keep) if axes else x,
}


def _reduce(function: Any, recorder: Recorder, x: Value, axes: Known, *, keep_dims: bool = False) -> Value:
    return recorder.call(function, x, tuple(sorted({axis_of(axis, len(x.shape)) for axis in listed(axes)})), keep_dims)


def _position(function: Any, x: Tensor, axis: Known, *, stated: file.Tensor) -> Tensor:
    return function(x, single(axis)).to(torch_type(stated.dtype))


for name, reduction in REDUCTIONS.items():
    operator(name)(partial(_reduce, reduction))
operator("ARG_MAX")(partial(_position, torch.argmax))
operator("ARG_MIN")(partial(_position, torch.argmin))
operator("CUMSUM")(common.cumulative_sum)


@operator("TOPK_V2")
def top_k(x: Tensor, count: Known) -> tuple[Tensor, Tensor]:
    values, indices = common.top_k(x, single(count), -1, True)
    return values, indices.int()
