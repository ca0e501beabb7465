"""Max pools that also say where each maximum was, and the unpooling that puts it back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from toolgen.importers.torch.rules.assignment import write
from toolgen.importers.torch.rules.indexing import take, take_along
from toolgen.importers.torch.rules.pooling import adaptive_pool, adaptive_spans, dimensions_of
from toolgen.importers.torch.rules.volumes import adaptive_max_pool3d
from toolgen.importers.torch.tracing import is_used, rule

aten = torch.ops.aten
Windows = Sequence[Sequence[int]]  # along one axis: for each result, the positions that it covers


def _positions(x: Tensor, windows: Sequence[Windows]) -> Tensor:
    """Pool the last axes one by one, from the innermost. That finds the first maximum, as PyTorch does."""
    found, step = None, 1
    for axis, spans in zip(range(x.ndim - 1, -1, -1), reversed(windows), strict=False):
        taps = max(map(len, spans))
        table = torch.tensor([[*span, *[span[-1]] * (taps - len(span))] for span in spans])
        seen, rows = take(x, axis, table), torch.arange(len(spans)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        along = take(table.reshape(-1), 0, seen.argmax(axis + 1) + rows * taps)
        found = along if found is None else along * step + take_along(found, axis, along)
        x, step = seen.amax(axis + 1), step * x.shape[axis]
    assert found is not None
    return found


@rule("max_pool1d_with_indices", "max_pool2d_with_indices", "max_pool3d_with_indices", with_op=True)
def max_pool_with_indices(
    op: Any, x: Tensor, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> tuple[Tensor, Tensor | None]:
    count = dimensions_of(op)
    values = getattr(aten, f"max_pool{count}d")(x, kernel, stride, padding, dilation, ceil_mode)
    if not is_used(1):
        return values, None
    settings = (torch.tensor(given).expand(count).tolist() for given in (kernel, stride or kernel, padding, dilation))
    windows = [
        [[at for tap in range(taps) if 0 <= (at := index * step - pad + tap * gap) < extent] for index in range(made)]
        for extent, made, taps, step, pad, gap in zip(x.shape[-count:], values.shape[-count:], *settings, strict=True)
    ]
    return values, _positions(x, windows)


@rule("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", with_op=True)
def adaptive_max_pool(op: Any, x: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor | None]:
    if len(size) == 3:
        values = adaptive_max_pool3d(x, size, lambda x, size: adaptive_pool(aten.adaptive_max_pool2d.default, x, size))
    else:
        values = adaptive_pool(op, x, size)
    windows = [adaptive_spans(extent, count) for extent, count in zip(x.shape[-len(size) :], size, strict=True)]
    return values, _positions(x, windows) if is_used(1) else None


@rule("max_unpool2d", "max_unpool3d")
def max_unpool(x: Tensor, positions: Tensor, size: Sequence[int], *window: Any) -> Tensor:
    maps, area = x.shape[: -len(size)], math.prod(size)
    starts = area * torch.arange(math.prod(maps)).reshape(*maps, *[1] * len(size))
    empty = torch.zeros((), dtype=x.dtype).expand(math.prod(maps) * area)
    return write(empty, 0, positions + starts, x.reshape(-1)).reshape(*maps, *size)
