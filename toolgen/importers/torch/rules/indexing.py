"""Look-ups and assignments, as slices and concatenations where those serve, and otherwise as `Gather`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from toolgen.importers.torch.tracing import Unsupported, emit, rule, varies
from toolgen.quantize.layers.movement import Gather

MAX_SLICES = 3


def take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """`x` indexed along one axis."""
    axis %= x.ndim
    if varies(indices):
        if indices.dtype not in (torch.int32, torch.int64):
            indices = indices.long()
        return emit(Gather(axis), x, indices)
    extent = x.shape[axis]
    indices = indices.long() % extent
    flat, shape = indices.reshape(-1), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    times = len(flat) // extent
    if times and torch.equal(flat, torch.arange(extent).repeat_interleave(times)):
        return x.unsqueeze(axis + 1).expand(*x.shape[: axis + 1], times, *x.shape[axis + 1 :]).reshape(shape)
    runs = flat.tensor_split((flat.diff() != 1).nonzero().reshape(-1) + 1)
    if len(runs) <= MAX_SLICES:
        return torch.cat([x.narrow(axis, int(run[0]), len(run)) for run in runs], axis).reshape(shape)
    return emit(Gather(axis), x, flat).reshape(shape)


@rule("embedding")
def embedding(weight: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return take(weight, 0, indices)


@rule("embedding_bag")
def embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, _: bool = False, mode: int = 0, *options: Any
) -> tuple[Tensor, None, None, None]:
    if varies(offsets) or any(option not in (None, False) for option in options):
        raise Unsupported("give it ids of two dimensions, with no offsets, weights or padding index")
    reduce = (Tensor.sum, Tensor.mean, Tensor.amax)[mode]
    bags = take(weight, 0, indices).tensor_split(offsets[1:].tolist())
    return torch.stack([reduce(bag, 0) for bag in bags]), None, None, None


@rule("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return take(x, dim, index.reshape(-1))


@rule("index", "_unsafe_index")
def index_one_axis(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if any(index.dtype == torch.bool and varies(index) for _, index in given):
        raise Unsupported("the size of its result depends on the data")
    if any(index.dtype == torch.bool for _, index in given) or given[-1][0] - given[0][0] >= len(given):
        return NotImplemented
    (first, flat), *rest = given
    if rest and not any(varies(index) for _, index in given):
        return NotImplemented
    for axis, index in rest:
        flat = flat * x.shape[axis] + index
    return take(x.flatten(first, given[-1][0]), first, flat)


@rule("gather")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if not varies(index):
        return NotImplemented
    positions = torch.arange(x.numel()).reshape(x.shape)
    starts = positions.gather(dim, torch.zeros(index.shape, dtype=torch.int64))
    return take(x.reshape(-1), 0, index * positions.stride(dim) + starts)


@rule("unfold")
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    return take(x, dim, torch.arange(x.shape[dim]).unfold(0, size, step)).movedim(dim % x.ndim + 1, -1)


@rule("im2col")
def im2col(x: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Tensor:
    x = torch.constant_pad_nd(x, [padding[1], padding[1], padding[0], padding[0]])
    for axis, side in ((x.ndim - 1, 1), (x.ndim - 2, 0)):
        windows = torch.arange(x.shape[axis]).unfold(0, (kernel[side] - 1) * dilation[side] + 1, stride[side])
        x = take(x, axis, windows[:, :: dilation[side]].T)
    return x.transpose(-3, -2).flatten(-5, -3).flatten(-2)


@rule("flip", "roll", "index", "_unsafe_index", "gather", "diagonal", "repeat_interleave", "as_strided", with_op=True)
@rule("reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d", "_pad_circular", with_op=True)
@rule(
    "upsample_nearest1d", "upsample_nearest2d", "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", with_op=True
)
def rearrangement(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Find out what the operator does by letting it move the elements' own positions."""
    if any(varies(item) for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])):
        return NotImplemented
    positions = torch.arange(x.numel(), dtype=torch.float64).reshape(x.shape)
    moved = op(positions, *args, **kwargs).long()
    if moved.ndim == x.ndim:
        coordinates = torch.unravel_index(moved, x.shape)
        lines = [along.movedim(axis, -1).reshape(-1, moved.shape[axis]) for axis, along in enumerate(coordinates)]
        if all((line == line[0]).all() for line in lines):  # each axis is treated on its own
            for axis, line in reversed(list(enumerate(lines))):
                x = take(x, axis, line[0])
            return x
    return take(x.reshape(-1), 0, moved)


@rule("pad")
def circular_pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    return torch.ops.aten._pad_circular(x, pad) if mode == "circular" else NotImplemented


@rule("copy")
def copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(destination.dtype).expand(destination.shape)


@rule("slice_scatter")
def slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    written = range(x.shape[dim])[start:end:step]
    if step > 1 or not written:
        return index_copy(x, dim, torch.tensor(written, dtype=torch.int64), source)
    before, after = x.narrow(dim, 0, written.start), x.narrow(dim, written.stop, x.shape[dim] - written.stop)
    return torch.cat([before, source.to(x.dtype), after], dim)


@rule("select_scatter")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int | Tensor) -> Tensor:
    if isinstance(index, Tensor):
        return index_copy(x, dim, index, source.unsqueeze(dim))
    index %= x.shape[dim]
    return slice_scatter(x, source.unsqueeze(dim), dim, index, index + 1)


@rule("index_copy")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    dim %= x.ndim
    positions, index = torch.arange(x.shape[dim]), index.reshape(-1)
    if not varies(index):
        positions[index] = x.shape[dim] + torch.arange(len(index))
        return take(torch.cat([x, source], dim), dim, positions)
    for row in range(len(index)):
        written = (positions == index[row]).reshape(-1, *[1] * (x.ndim - 1 - dim))
        x = torch.where(written, source.narrow(dim, row, 1), x)
    return x


@rule("index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if accumulate or len(given) != 1:
        return NotImplemented
    axis, index = given[0]
    if index.dtype != torch.bool:
        written = values.expand(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        return index_copy(x, axis, index, written.reshape(*x.shape[:axis], index.numel(), *x.shape[axis + 1 :]))
    if math.prod(values.shape) > 1:
        return NotImplemented
    return torch.where(index.reshape(*index.shape, *[1] * (x.ndim - axis - index.ndim)), values.reshape(()), x)


@rule("one_hot")
def one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    return take(torch.eye(num_classes, dtype=torch.bool), 0, x).long() if num_classes > 0 else NotImplemented


@rule("tril", "triu", with_op=True)
def triangle(op: Any, x: Tensor, diagonal: int = 0) -> Tensor:
    return torch.where(op(torch.ones(x.shape[-2:], dtype=torch.bool), diagonal), x, torch.zeros((), dtype=x.dtype))
