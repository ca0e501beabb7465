"""ATen's operators that only move elements."""

from __future__ import annotations

import numpy as np

from toolgen.ir import Tensor, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import require
from toolgen.pte.program import NHWC, Spec
from toolgen.pte.reader.graph_reader import GraphReader, axis_of
from toolgen.pte.reader.registry import reads

Ints = list[int]


@reads("aten::alias_copy.out", "aten::detach_copy.out", "aten::lift_fresh_copy.out")
def copy(reader: GraphReader, x: Spec, out: Spec) -> None:
    y = reader.load(x, out.dim_order)
    if y.dtype != out.dtype:
        y = reader.add(ops.Cast(out.dtype), y)
    if y.shape != out.stored_shape:
        y = reader.add(ops.Expand(out.stored_shape), y)
    reader.put(out, y)


@reads("aten::clone.out")
def clone(reader: GraphReader, x: Spec, _format: int | None, out: Spec) -> None:
    copy(reader, x, out)


@reads("dim_order_ops::_clone_dim_order.out", "dim_order_ops::_to_dim_order_copy.out", "aten::_to_copy.out")
def convert(reader: GraphReader, x: Spec, _blocking: bool, _order: Ints | int | None, out: Spec) -> None:
    copy(reader, x, out)


@reads("aten::expand_copy.out")
def expand(reader: GraphReader, x: Spec, _sizes: Ints, _implicit: bool, out: Spec) -> None:
    copy(reader, x, out)


@reads("aten::copy_")
def assign(reader: GraphReader, destination: Spec, source: Spec, _blocking: bool) -> None:
    copy(reader, source, destination)


@reads("aten::copy.out")
def copy_like(reader: GraphReader, _: Spec, source: Spec, _blocking: bool, out: Spec) -> None:
    copy(reader, source, out)


@reads("aten::view_copy.out", "aten::unsqueeze_copy.out", "aten::squeeze_copy.dim_out", "aten::squeeze_copy.dims_out")
def reshape(reader: GraphReader, x: Spec, _: Ints | int, out: Spec) -> None:
    reader.store(out, reader.reshape(reader.load(x), out.sizes))


@reads("executorch_prim::et_view.default")
def view(reader: GraphReader, x: Spec, _sizes: Ints, out: Spec) -> None:
    reader.put(out, reader.stored(x))


@reads("aten::permute_copy.out")
def permute(reader: GraphReader, x: Spec, dims: Ints, out: Spec) -> None:
    reader.store(out, reader.add(ops.Transpose(tuple(axis_of(dim, x) for dim in dims)), reader.load(x)))


@reads("aten::transpose_copy.int_out")
def transpose(reader: GraphReader, x: Spec, first: int, second: int, out: Spec) -> None:
    dims = list(range(len(x.sizes)))
    dims[first], dims[second] = dims[second], dims[first]
    permute(reader, x, dims, out)


@reads("aten::t_copy.out")
def transpose_matrix(reader: GraphReader, x: Spec, out: Spec) -> None:
    transpose(reader, x, 0, -1, out)


@reads("aten::slice_copy.Tensor_out")
def slice_(reader: GraphReader, x: Spec, dim: int, start: int | None, stop: int | None, step: int, out: Spec) -> None:
    axis = axis_of(dim, x)
    op = ops.Slice(x.dim_order.index(axis), *slice(start, stop, step).indices(x.sizes[axis]))
    reader.store(out, reader.add(op, reader.stored(x)), x.dim_order)


@reads("aten::narrow_copy.out")
def narrow(reader: GraphReader, x: Spec, dim: int, start: int, length: int, out: Spec) -> None:
    slice_(reader, x, dim, start, start + length or None, 1, out)


@reads("aten::select_copy.int_out")
def select(reader: GraphReader, x: Spec, dim: int, index: int, out: Spec) -> None:
    index += x.sizes[dim] if index < 0 else 0
    reader.store(out, reader.add(ops.Slice(axis_of(dim, x), index, index + 1), reader.load(x)))


@reads("aten::split_with_sizes_copy.out", "aten::split_copy.Tensor_out")
def split(reader: GraphReader, x: Spec, _sizes: Ints | int, dim: int, outputs: list[Spec]) -> None:
    start, source = 0, reader.stored(x)
    for out in outputs:
        op = ops.Slice(x.dim_order.index(axis_of(dim, x)), start, start := start + out.sizes[dim])
        reader.store(out, reader.add(op, source), x.dim_order)


@reads("aten::unbind_copy.int_out")
def unbind(reader: GraphReader, x: Spec, dim: int, outputs: list[Spec]) -> None:
    for index, out in enumerate(outputs):
        select(reader, x, dim, index, out)


@reads("aten::cat.out")
def cat(reader: GraphReader, parts: list[Spec], dim: int, out: Spec) -> None:
    operands = [reader.load(part, out.dim_order) for part in parts if part.nbytes]
    reader.store(out, reader.add(ops.Concat(out.dim_order.index(axis_of(dim, out))), *operands), out.dim_order)


@reads("aten::stack.out")
def stack(reader: GraphReader, parts: list[Spec], dim: int, out: Spec) -> None:
    axis = axis_of(dim, out)
    shape = (*out.sizes[:axis], 1, *out.sizes[axis + 1 :])
    reader.store(out, reader.add(ops.Concat(axis), *(reader.reshape(reader.load(part), shape) for part in parts)))


@reads("aten::constant_pad_nd.out")
def pad(reader: GraphReader, x: Spec, amounts: Ints, value: float, out: Spec) -> None:
    amounts = amounts + [0] * (2 * len(x.sizes) - len(amounts))
    before, after = (tuple(amounts[side::2][-1 - axis] for axis in x.dim_order) for side in (0, 1))
    reader.store(out, reader.add(ops.Pad(before, after, value), reader.stored(x)), x.dim_order)


@reads("aten::repeat.out")
def repeat(reader: GraphReader, x: Spec, counts: Ints, out: Spec) -> None:
    y = reader.load(x, range(len(counts)))
    repeated = tuple(extent for both in zip(counts, y.shape, strict=True) for extent in both)
    y = reader.add(ops.Expand(repeated), reader.reshape(y, [extent for size in y.shape for extent in (1, size)]))
    reader.store(out, reader.reshape(y, out.sizes))


@reads("aten::pixel_shuffle.out")
def pixel_shuffle(reader: GraphReader, x: Spec, factor: int, out: Spec) -> None:
    *_, height, width = x.sizes
    y = reader.load(x)
    y = reader.reshape(y, (y.size // (factor * factor * height * width), factor, factor, height, width))
    reader.store(out, reader.reshape(reader.transpose(y, (0, 3, 1, 4, 2)), out.sizes))


@reads("aten::index_select.out")
def index_select(reader: GraphReader, x: Spec, dim: int, indices: Spec, out: Spec) -> None:
    reader.store(out, reader.add(ops.Gather(axis_of(dim, x)), reader.load(x), reader.load(indices)))


@reads("aten::embedding.out")
def embedding(
    reader: GraphReader,
    table: Spec,
    indices: Spec,
    _pad: int,
    _scaled: bool,
    _sparse: bool,
    out: Spec,
) -> None:
    index_select(reader, table, 0, indices, out)


@reads("aten::flip.out")
def flip(reader: GraphReader, x: Spec, dims: Ints, out: Spec) -> None:
    y = reader.load(x)
    for dim in dims:
        y = reader.add(ops.Gather(axis_of(dim, x)), y, Tensor.constant(wide(range(x.sizes[dim]))[::-1]))
    reader.store(out, y)


@reads("aten::upsample_nearest2d.vec_out")
def nearest(reader: GraphReader, x: Spec, _size: Ints | None, factors: list[float] | None, out: Spec) -> None:
    y = reader.load(x, NHWC)
    for axis in (0, 1):
        extent, size = x.sizes[2 + axis], out.sizes[2 + axis]
        step = np.float32(1 / factors[axis] if factors else extent / size)
        require(0 < step < 1e9, "the scale factor is out of range")
        sources = np.minimum(wide(np.arange(size, dtype=np.float32) * step), extent - 1)
        y = reader.add(ops.Gather(1 + axis), y, Tensor.constant(sources))
    reader.store(out, y, NHWC)
