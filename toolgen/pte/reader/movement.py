"""ATen's operators that only move elements."""

from __future__ import annotations

import numpy as np

from toolgen.ir import Tensor, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import require
from toolgen.pte.program import NHWC, Value
from toolgen.pte.reader.memory import Memory, axis_of
from toolgen.pte.reader.registry import reads

Ints = list[int]


@reads("aten::alias_copy.out", "aten::detach_copy.out", "aten::lift_fresh_copy.out")
def copy(memory: Memory, x: Value, out: Value) -> None:
    y = memory.load(x, out.dim_order)
    if y.dtype != out.dtype:
        y = memory.add(ops.Cast(out.dtype), y)
    if y.shape != out.stored_shape:
        y = memory.add(ops.Expand(out.stored_shape), y)
    memory.put(out, y)


@reads("aten::clone.out")
def clone(memory: Memory, x: Value, _format: int | None, out: Value) -> None:
    copy(memory, x, out)


@reads("dim_order_ops::_clone_dim_order.out", "dim_order_ops::_to_dim_order_copy.out", "aten::_to_copy.out")
def convert(memory: Memory, x: Value, _blocking: bool, _order: Ints | int | None, out: Value) -> None:
    copy(memory, x, out)


@reads("aten::expand_copy.out")
def expand(memory: Memory, x: Value, _sizes: Ints, _implicit: bool, out: Value) -> None:
    copy(memory, x, out)


@reads("aten::copy_")
def assign(memory: Memory, destination: Value, source: Value, _blocking: bool) -> None:
    copy(memory, source, destination)


@reads("aten::copy.out")
def copy_like(memory: Memory, _: Value, source: Value, _blocking: bool, out: Value) -> None:
    copy(memory, source, out)


@reads("aten::view_copy.out", "aten::unsqueeze_copy.out", "aten::squeeze_copy.dim_out", "aten::squeeze_copy.dims_out")
def reshape(memory: Memory, x: Value, _: Ints | int, out: Value) -> None:
    memory.store(out, memory.reshape(memory.load(x), out.sizes))


@reads("executorch_prim::et_view.default")
def view(memory: Memory, x: Value, _sizes: Ints, out: Value) -> None:
    memory.put(out, memory.stored(x))


@reads("aten::permute_copy.out")
def permute(memory: Memory, x: Value, dims: Ints, out: Value) -> None:
    memory.store(out, memory.add(ops.Transpose(tuple(axis_of(dim, x) for dim in dims)), memory.load(x)))


@reads("aten::transpose_copy.int_out")
def transpose(memory: Memory, x: Value, first: int, second: int, out: Value) -> None:
    dims = list(range(len(x.sizes)))
    dims[first], dims[second] = dims[second], dims[first]
    permute(memory, x, dims, out)


@reads("aten::t_copy.out")
def transpose_matrix(memory: Memory, x: Value, out: Value) -> None:
    transpose(memory, x, 0, -1, out)


@reads("aten::slice_copy.Tensor_out")
def slice_(memory: Memory, x: Value, dim: int, start: int | None, stop: int | None, step: int, out: Value) -> None:
    axis = axis_of(dim, x)
    op = ops.Slice(x.dim_order.index(axis), *slice(start, stop, step).indices(x.sizes[axis]))
    memory.store(out, memory.add(op, memory.stored(x)), x.dim_order)


@reads("aten::narrow_copy.out")
def narrow(memory: Memory, x: Value, dim: int, start: int, length: int, out: Value) -> None:
    slice_(memory, x, dim, start, start + length or None, 1, out)


@reads("aten::select_copy.int_out")
def select(memory: Memory, x: Value, dim: int, index: int, out: Value) -> None:
    index += x.sizes[dim] if index < 0 else 0
    memory.store(out, memory.add(ops.Slice(axis_of(dim, x), index, index + 1), memory.load(x)))


@reads("aten::split_with_sizes_copy.out", "aten::split_copy.Tensor_out")
def split(memory: Memory, x: Value, _sizes: Ints | int, dim: int, outputs: list[Value]) -> None:
    start, source = 0, memory.stored(x)
    for out in outputs:
        op = ops.Slice(x.dim_order.index(axis_of(dim, x)), start, start := start + out.sizes[dim])
        memory.store(out, memory.add(op, source), x.dim_order)


@reads("aten::unbind_copy.int_out")
def unbind(memory: Memory, x: Value, dim: int, outputs: list[Value]) -> None:
    for index, out in enumerate(outputs):
        select(memory, x, dim, index, out)


@reads("aten::cat.out")
def cat(memory: Memory, parts: list[Value], dim: int, out: Value) -> None:
    operands = [memory.load(part, out.dim_order) for part in parts if part.nbytes]
    memory.store(out, memory.add(ops.Concat(out.dim_order.index(axis_of(dim, out))), *operands), out.dim_order)


@reads("aten::stack.out")
def stack(memory: Memory, parts: list[Value], dim: int, out: Value) -> None:
    axis = axis_of(dim, out)
    shape = (*out.sizes[:axis], 1, *out.sizes[axis + 1 :])
    memory.store(out, memory.add(ops.Concat(axis), *(memory.reshape(memory.load(part), shape) for part in parts)))


@reads("aten::constant_pad_nd.out")
def pad(memory: Memory, x: Value, amounts: Ints, value: float, out: Value) -> None:
    amounts = amounts + [0] * (2 * len(x.sizes) - len(amounts))
    before, after = (tuple(amounts[side::2][-1 - axis] for axis in x.dim_order) for side in (0, 1))
    memory.store(out, memory.add(ops.Pad(before, after, value), memory.stored(x)), x.dim_order)


@reads("aten::repeat.out")
def repeat(memory: Memory, x: Value, counts: Ints, out: Value) -> None:
    y = memory.load(x, range(len(counts)))
    repeated = tuple(extent for both in zip(counts, y.shape, strict=True) for extent in both)
    y = memory.add(ops.Expand(repeated), memory.reshape(y, [extent for size in y.shape for extent in (1, size)]))
    memory.store(out, memory.reshape(y, out.sizes))


@reads("aten::pixel_shuffle.out")
def pixel_shuffle(memory: Memory, x: Value, factor: int, out: Value) -> None:
    *_, height, width = x.sizes
    y = memory.load(x)
    y = memory.reshape(y, (y.size // (factor * factor * height * width), factor, factor, height, width))
    memory.store(out, memory.reshape(memory.transpose(y, (0, 3, 1, 4, 2)), out.sizes))


@reads("aten::index_select.out")
def index_select(memory: Memory, x: Value, dim: int, indices: Value, out: Value) -> None:
    memory.store(out, memory.add(ops.Gather(axis_of(dim, x)), memory.load(x), memory.load(indices)))


@reads("aten::embedding.out")
def embedding(
    memory: Memory, table: Value, indices: Value, _pad: int, _scaled: bool, _sparse: bool, out: Value
) -> None:
    index_select(memory, table, 0, indices, out)


@reads("aten::flip.out")
def flip(memory: Memory, x: Value, dims: Ints, out: Value) -> None:
    y = memory.load(x)
    for dim in dims:
        y = memory.add(ops.Gather(axis_of(dim, x)), y, Tensor.constant(wide(range(x.sizes[dim]))[::-1]))
    memory.store(out, y)


@reads("aten::upsample_nearest2d.vec_out")
def nearest(memory: Memory, x: Value, _size: Ints | None, factors: list[float] | None, out: Value) -> None:
    y = memory.load(x, NHWC)
    for axis in (0, 1):
        extent, size = x.sizes[2 + axis], out.sizes[2 + axis]
        step = np.float32(1 / factors[axis] if factors else extent / size)
        require(0 < step < 1e9, "the scale factor is out of range")
        sources = np.minimum(wide(np.arange(size, dtype=np.float32) * step), extent - 1)
        y = memory.add(ops.Gather(1 + axis), y, Tensor.constant(sources))
    memory.store(out, y, NHWC)
