"""Run many calls side by side, since PyTorch spends longer on starting a small layer than on computing it.

Every value gets a leading axis, with a lane for each call. One that is the same in all lanes has an extent of 1 there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Lanes = Any  # a tensor, or a tuple of them where a layer has several results


def each(function: Callable[..., Tensor], *values: Lanes) -> Lanes:
    return function(*values) if isinstance(values[0], Tensor) else tuple(map(function, *values))


def stack(values: Sequence[Lanes]) -> Lanes:
    return each(lambda *parts: torch.stack(parts), *values)


def spread(x: Tensor, count: int) -> Tensor:
    return x.expand(count, *x.shape[1:])


def where(chosen: Tensor, first: Lanes, second: Lanes) -> Lanes:
    """`chosen` has a truth value for each lane."""
    return each(lambda a, b: torch.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), first, second)


def one_by_one(function: Callable[..., Lanes], operands: Sequence[Tensor]) -> Lanes:
    count = max(map(len, operands))
    return stack([function(*row) for row in zip(*(spread(x, count) for x in operands), strict=True)])


def vectorised(function: Callable[..., Lanes], operands: Sequence[Tensor]) -> Lanes:
    axes = tuple(0 if len(x) > 1 else None for x in operands)
    arguments = (x if len(x) > 1 else x[0] for x in operands)
    return torch.vmap(function, axes)(*arguments) if 0 in axes else each(lambda y: y[None], function(*arguments))


def as_one_batch(function: Callable[..., Tensor], maps: Tensor, *shared: Tensor) -> Tensor:
    """For a function of [N, C, ...]. With the channels last in memory, those of few channels are much quicker."""
    batch = maps.flatten(0, 1).movedim(1, -1).contiguous().movedim(-1, 1)
    return function(batch, *(x[0] for x in shared)).unflatten(0, maps.shape[:2])
