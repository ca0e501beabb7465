"""Writing into a tensor. Where the positions are constant, that is a look-up; otherwise the device scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer
from toolgen.floatgraph.values import Value
from toolgen.importers.torch.rules.indexing import Subscript, take
from toolgen.importers.torch.tracing import Unsupported, emit, rule, varies
from toolgen.ir.ops import scatter

MAX_SUMMANDS = 4  # for a constant pattern of sums: how many terms, as a multiple of those that are not padding
COMBINATIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "maximum", "amin": "minimum"}


@dataclass(eq=False)
class Scatter(Layer):
    axis: int
    combination: str
    vectorises = False

    @property
    def selects(self) -> bool:  # type: ignore[override]
        return self.combination in ("replace", "minimum", "maximum")

    def forward(self, *operands: Tensor) -> Tensor:
        return torch.from_numpy(scatter.Scatter(self.axis, self.combination).compute(*(x.numpy() for x in operands)))

    def lower_float(self, build: Builder, x: Value, indices: Value, updates: Value) -> Value:
        x, updates = build.align(*(build.common(x, updates) if self.selects else map(build.float32, (x, updates))))
        return build.apply(
            scatter.Scatter(x.order.index(self.axis), self.combination), x, indices, updates, quant=x.quant
        )


def write(x: Tensor, axis: int, index: Tensor, updates: Tensor, combination: str = "replace") -> Tensor:
    """Slice i of the updates goes to slice index[i] of x."""
    axis, index, updates = axis % x.ndim, index.reshape(-1), updates.to(x.dtype)
    if not len(index):
        return x
    if x.dtype == torch.bool and combination != "replace":
        return write(x.int(), axis, index, updates, combination).bool()
    if not varies(index) and combination == "replace":
        sources = scatter.Scatter(0).compute(
            torch.arange(x.shape[axis]).numpy(), index.numpy(), x.shape[axis] + torch.arange(len(index)).numpy()
        )
        return take(torch.cat([x, updates], axis), axis, torch.from_numpy(sources))
    if not varies(index) and combination == "add" and x.is_floating_point():
        total = summed_at(updates, axis, index, x.shape[axis])
        return total + x if varies(x) or x.any() else total
    if len(index) == 1:
        chosen = (torch.arange(x.shape[axis]) == index).reshape(-1, *[1] * (x.ndim - 1 - axis))
        return torch.where(chosen, updates if combination == "replace" else getattr(torch, combination)(x, updates), x)
    return emit(Scatter(axis, combination), x, index if index.dtype == torch.int32 else index.long(), updates)


def summed_at(updates: Tensor, axis: int, index: Tensor, extent: int) -> Tensor:
    """For each of `extent` places, the sum of the slices whose constant index it is."""
    counts = index.bincount(minlength=extent)
    if extent * int(counts.max()) > MAX_SUMMANDS * max(len(index), extent):
        return (updates.movedim(axis, -1) @ (index[:, None] == torch.arange(extent)).float()).movedim(-1, axis)
    places, order = index.sort(stable=True)
    terms = torch.full((extent, int(counts.max())), len(index))  # what is not filled below reads a zero
    terms[places, torch.arange(len(index)) - (counts.cumsum(0) - counts)[places]] = order
    if (terms == len(index)).any():
        updates = torch.constant_pad_nd(updates, [0, 0] * (updates.ndim - 1 - axis) + [0, 1])
    return take(updates, axis, terms).sum(axis + 1)


@rule("copy")
def copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(destination.dtype).expand(destination.shape)


@rule("slice_scatter")
def slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    if isinstance(start, Tensor):  # x[position : position + count] = source
        return write(x, dim, start + step * torch.arange(source.shape[dim]), source)
    written = range(x.shape[dim])[start:end:step]
    if step > 1 or not written:
        return write(x, dim, torch.tensor(written, dtype=torch.int64), source)
    before, after = x.narrow(dim, 0, written.start), x.narrow(dim, written.stop, x.shape[dim] - written.stop)
    return torch.cat([before, source.to(x.dtype), after], dim)


@rule("select_scatter")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int | Tensor) -> Tensor:
    if isinstance(index, Tensor):
        return index_put(x, [*[None] * (dim % x.ndim), index], source)
    index %= x.shape[dim]
    return slice_scatter(x, source.unsqueeze(dim), dim, index, index + 1)


@rule("diagonal_scatter", "as_strided_scatter", with_op=True)
def view_scatter(op: Any, x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    view = getattr(torch, op.overloadpacket.__name__.removesuffix("_scatter"))
    positions = view(torch.arange(x.numel()).reshape(x.shape), *args, **kwargs)
    return write(x.reshape(-1), 0, positions, source.reshape(-1)).reshape(x.shape)


@rule("index_copy")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return write(x, dim, index, source)


@rule("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    return write(x, dim, index, source if alpha == 1 else source * alpha, "add")


@rule("index_fill")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    return index_put(x, [*[None] * (dim % x.ndim), index], torch.as_tensor(value).to(x.dtype))


@rule("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, mask = given[0]
    if len(given) == 1 and mask.dtype == torch.bool:
        rest = x.ndim - axis - mask.ndim
        if math.prod(values.shape[: max(values.ndim - rest, 0)]) == 1:  # the same value for every place chosen
            value = values.to(x.dtype).reshape(values.shape[max(values.ndim - rest, 0) :])
            return torch.where(mask.reshape((*mask.shape, *[1] * rest)), x + value if accumulate else value, x)
    at = Subscript.of(x.shape, indices)
    updates = at.from_result(values.expand(at.result_shape))
    return at.unflatten(write(at.flatten(x), at.axis, at.index, updates, "add" if accumulate else "replace"))


@rule("scatter", "scatter_add", "scatter_reduce", with_op=True)
def scatter_elements(
    op: Any, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    how = "sum" if op.overloadpacket.__name__ == "scatter_add" else reduce
    if how == "mean":
        total = scatter_elements(op, x, dim, index, source, "sum", include_self)
        count = torch.scatter_reduce(
            torch.ones_like(x), dim, index, torch.ones_like(source), "sum", include_self=include_self
        )
        return total / count if x.is_floating_point() else total // count
    if not isinstance(source, Tensor):
        source = torch.full(index.shape, source, dtype=x.dtype)
    source = source[tuple(slice(extent) for extent in index.shape)].reshape(-1)
    positions = torch.arange(x.numel()).reshape(x.shape)
    starts = positions.gather(dim, torch.zeros(index.shape, dtype=torch.int64))
    places, flat = index * (positions.stride(dim) if x.ndim else 1) + starts, x.reshape(-1)
    if not include_self:  # start from what changes nothing: for an extreme, that is any of the updates
        neutral = source if how in ("amax", "amin") else torch.full(source.shape, how == "prod", dtype=x.dtype)
        flat = write(flat, 0, places, neutral)
    return write(flat, 0, places, source, COMBINATIONS[how] if how else "replace").reshape(x.shape)


@rule("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if not source.numel():
        raise Unsupported("its source is empty")
    ranks = (mask.reshape(-1).cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, take(source.reshape(-1), 0, ranks).reshape(x.shape), x)


@rule("col2im")
def col2im(
    x: Tensor, size: list[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    """nn.Fold: the patches are summed along the width, and then along the height."""
    places = []
    for side in (0, 1):
        span = (kernel[side] - 1) * dilation[side] + 1
        places.append(
            torch.arange(size[side] + 2 * padding[side]).unfold(0, span, stride[side])[:, :: dilation[side]].T
        )
    patches = x.unflatten(-1, (places[0].shape[1], -1)).unflatten(-3, (-1, *kernel))  # [..., C, Kh, Kw, rows, columns]
    x = patches.transpose(-3, -2).flatten(-2).flatten(-3, -2)
    for side, axis in ((1, x.ndim - 1), (0, x.ndim - 2)):
        x = summed_at(x, axis, places[side].reshape(-1), size[side] + 2 * padding[side])
        x = x.narrow(axis, padding[side], size[side])
    return x
