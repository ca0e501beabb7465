"""Resizing and padding that read a tensor at given positions along its axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.replay.budget import require_size
from toolgen.importers.replay.quantized import selects
from toolgen.ir.tensor import Array


def take(x: Tensor, axis: int, positions: Array) -> Tensor:
    """Positions beyond an end read that end."""
    indices = np.clip(positions, 0, x.shape[axis] - 1).astype(np.int64)
    return x if np.array_equal(indices, np.arange(x.shape[axis])) else x.index_select(axis, torch.tensor(indices))


def extend(x: Tensor, before: Sequence[int], after: Sequence[int], mode: Any) -> Tensor:
    """Pad every axis with the tensor's own elements, in one of numpy.pad's modes."""
    require_size([sum(parts) for parts in zip(x.shape, before, after, strict=True)])
    for axis, amounts in enumerate(zip(before, after, strict=True)):
        x = take(x, axis, np.pad(np.arange(x.shape[axis]), amounts, mode))
    return x


def half_pixel(count: int, scale: float) -> Array:
    return (np.arange(count) + 0.5) / scale - 0.5


def corners_aligned(count: int, extent: int) -> Array:
    return np.arange(count) * (extent - 1) / max(count - 1, 1)


def triangle(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


@selects
def nearest(x: Tensor, positions: dict[int, Array]) -> Tensor:
    for axis in sorted(positions, reverse=True):
        x = take(x, axis, positions[axis])
    return x


def linear(x: Tensor, positions: dict[int, Array]) -> Tensor:
    """Interpolate along these axes. torch's own function, which has a fast kernel, serves where it reads the same."""
    if x.ndim in (3, 4) and min(positions, default=0) >= 2:
        lines = [(positions.get(axis, np.arange(x.shape[axis])), x.shape[axis]) for axis in range(2, x.ndim)]
        for aligned in (False, True):
            if all(_is_torchs(wanted, extent, aligned) for wanted, extent in lines):
                size, mode = [len(wanted) for wanted, _ in lines], "linear" if x.ndim == 3 else "bilinear"
                return F.interpolate(x, size, mode=mode, align_corners=aligned)
    for axis, wanted in positions.items():
        x = filtered(x, axis, wanted, triangle, 1)
    return x


def filtered(
    x: Tensor, axis: int, positions: Array, kernel: Callable[[Array], Array], radius: float, repeats_edge: bool = True
) -> Tensor:
    """Weigh the elements about each position by a kernel of their distance, as a product with a matrix."""
    extent, reach = x.shape[axis], int(np.ceil(radius))
    require_size([len(positions), extent + 2 * reach])
    taps = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    inside = taps.clip(0, extent - 1)
    weights = kernel(np.abs(taps - positions[:, None])) * (repeats_edge or taps == inside)
    matrix = np.zeros((len(positions), extent), np.float32)
    np.add.at(matrix, (np.arange(len(positions))[:, None], inside.astype(int)), weights / weights.sum(1)[:, None])
    return F.linear(x.movedim(axis, -1), torch.tensor(matrix)).movedim(-1, axis)


def _is_torchs(positions: Array, extent: int, aligned: bool) -> bool:
    count = len(positions)
    own = corners_aligned(count, extent) if aligned else half_pixel(count, count / extent)
    return np.allclose(own.clip(0, extent - 1), positions.clip(0, extent - 1), rtol=0, atol=1e-4)
