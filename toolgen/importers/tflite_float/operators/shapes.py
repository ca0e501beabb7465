"""Shapes, look-ups, and operators that only move elements."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolgen.importers.replay import common, resampling, windows
from toolgen.importers.replay.common import axis_of, listed, single
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder, constant
from toolgen.importers.tflite import file
from toolgen.importers.tflite_float.operators import OPERATORS as operator
from toolgen.importers.tflite_float.operators.pointwise import activate

operator("GATHER_ND")(common.gather_nd)
operator("RANGE")(common.number_range)


@operator("SHAPE")
def shape_of(recorder: Recorder, x: Value, *, stated: file.Tensor) -> Value:
    return constant(np.array(x.shape, stated.dtype))


@operator("RANK")
def rank_of(recorder: Recorder, x: Value) -> Value:
    return constant(np.int32(len(x.shape)))


@operator("ZEROS_LIKE")
def zeros_like(recorder: Recorder, x: Value) -> Value:
    return recorder.call(torch.zeros, x.shape, dtype=x.example.dtype)


@operator("FILL")
def fill(shape: Known, value: Tensor) -> Tensor:
    return value.reshape(()).expand(listed(shape))


@operator("BROADCAST_TO")
def broadcast_to(x: Tensor, shape: Known) -> Tensor:
    return x.expand(listed(shape))


@operator("BROADCAST_ARGS")
def broadcast_args(recorder: Recorder, first: Known, second: Known, *, stated: file.Tensor) -> Value:
    return constant(np.array(np.broadcast_shapes(first, second), stated.dtype))


@operator("RESHAPE")
def reshape(recorder: Recorder, x: Value, shape: Any = None, *, new_shape: Any = (), stated: file.Tensor) -> Value:
    """Old files have the shape as an option, in which [0] stands for a scalar."""
    if shape and len(shape.shape) == 1:
        return recorder.call(common.reshape, x, recorder.known(shape, "'shape'"))
    return recorder.call(common.reshape, x, new_shape if any(new_shape) else stated.shape)


@operator("SQUEEZE")
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return x.squeeze(squeeze_dims) if squeeze_dims else x.squeeze()


@operator("EXPAND_DIMS")
def expand_dims(x: Tensor, axis: Known) -> Tensor:
    return x.unsqueeze(single(axis))


@operator("TRANSPOSE")
def transpose(x: Tensor, order: Known) -> Tensor:
    return x.permute(order)


@operator("TILE")
def tile(x: Tensor, repeats: Known) -> Tensor:
    return x.repeat(repeats)


@operator("REVERSE_V2")
def reverse(x: Tensor, axes: Known) -> Tensor:
    return x.flip(listed(axes))


@operator("CONCATENATION")
def concatenation(*parts: Tensor, axis: int = 0, fused_activation_function: int = 0) -> Tensor:
    return activate(torch.cat(parts, axis), fused_activation_function)


@operator("PACK")
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return torch.stack(parts, axis)


@operator("UNPACK")
def unpack(x: Tensor, *, axis: int = 0, result_count: int) -> tuple[Tensor, ...]:
    return tuple(x.select(axis, index) for index in range(result_count))


@operator("SPLIT")
def split(axis: Known, x: Tensor, *, result_count: int) -> tuple[Tensor, ...]:
    return x.split([x.shape[single(axis)] // result_count] * result_count, single(axis))


@operator("SPLIT_V")
def split_by_sizes(x: Tensor, sizes: Known, axis: Known) -> tuple[Tensor, ...]:
    rest = x.shape[single(axis)] - sum(sizes) - 1
    return x.split([rest if size == -1 else size for size in sizes], single(axis))


@operator("SLICE")
def slice_box(x: Tensor, begin: Known, size: Known) -> Tensor:
    for axis, (start, count) in enumerate(zip(begin, size, strict=True)):
        x = x.narrow(axis, start, x.shape[axis] - start if count == -1 else count)
    return x


@operator("STRIDED_SLICE")
def strided_slice(x: Tensor, begin: Known, end: Known, strides: Known, *, options: Any) -> Tensor:
    """Each entry is one item of Python's x[...], and the masks tell which kind."""

    def has(mask: str, entry: int) -> bool:
        return bool(options[f"{mask}_mask"] >> entry & 1)

    axis = 0
    for entry, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if has("ellipsis", entry):
            axis = x.ndim - sum(not has("new_axis", later) for later in range(entry + 1, len(begin)))
        elif has("new_axis", entry):
            x, axis = x.unsqueeze(axis), axis + 1
        elif has("shrink_axis", entry):
            x = x.select(axis, 0 if has("begin", entry) else start)
        else:
            stop += start if options["offset"] else 0
            bounds = slice(None if has("begin", entry) else start, None if has("end", entry) else stop, step)
            x, axis = common.cut(x, axis, range(x.shape[axis])[bounds]), axis + 1
    return x


@operator("DYNAMIC_UPDATE_SLICE")
def update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    def put(x: Tensor, axis: int) -> Tensor:
        if x.shape == update.shape:
            return update
        if not (room := x.shape[axis] - update.shape[axis]):
            return put(x, axis + 1)
        line = starts[axis].long().clamp(0, room) + torch.arange(update.shape[axis])
        return x.index_copy(axis, line, put(x.index_select(axis, line), axis + 1))

    return put(x, 0)


@operator("PAD", "PADV2")
def pad(x: Tensor, pairs: Known, value: Known = 0) -> Tensor:
    before, after = zip(*pairs, strict=True)
    return windows.pad(x, before, after, single(value))


@operator("MIRROR_PAD")
def mirror_pad(x: Tensor, pairs: Known, *, mode: int = 0) -> Tensor:
    before, after = zip(*pairs, strict=True)
    return resampling.extend(x, before, after, "symmetric" if mode else "reflect")


@operator("DEPTH_TO_SPACE")
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    return x.unflatten(3, (block_size, block_size, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


@operator("SPACE_TO_DEPTH")
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    return x.unflatten(2, (-1, block_size)).unflatten(1, (-1, block_size)).transpose(2, 3).flatten(3)


@operator("GATHER")
def gather(recorder: Recorder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis, batch_dims = axis_of(axis, len(x.shape)), batch_dims + len(indices.shape) * (batch_dims < 0)
    if not batch_dims:
        return common.look_up(recorder, x, axis, indices)
    return recorder.call(_gather_in_batches, x, indices, axis, batch_dims)


@operator("EMBEDDING_LOOKUP")
def embedding_lookup(recorder: Recorder, indices: Value, table: Value) -> Value:
    return common.look_up(recorder, table, 0, indices)


@operator("ONE_HOT")
def one_hot(indices: Tensor, depth: Known, on: Tensor, off: Tensor, *, axis: int = 0) -> Tensor:
    return torch.where(indices.unsqueeze(-1) == torch.arange(single(depth)), on, off).movedim(-1, axis)


def _gather_in_batches(x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor:
    rows = common.gather_nd(x.movedim(axis, batch_dims), indices.unsqueeze(-1), batch_dims=batch_dims)
    between = range(indices.ndim, indices.ndim + axis - batch_dims)  # the axes of x before `axis`
    return rows.movedim(tuple(between), tuple(range(batch_dims, axis)))
