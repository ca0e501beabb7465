"""Operators that move elements. Like TFLM, they copy stored values and ignore scales."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike
from tflite import MirrorPadMode

from toolgen.importers.tflite.call import Call, axis_of, rule, without
from toolgen.ir import Shape, Tensor, ops
from toolgen.ir.ops.base import broadcast
from toolgen.ir.tensor import INT32, require


def take(call: Call, x: Tensor, axis: int, positions: ArrayLike) -> Tensor:
    """Constant positions along an axis, by the cheapest operator that can."""
    indices, extent = np.asarray(positions, INT32), x.shape[axis]
    require(indices.size, "its result is empty")
    require(indices.min() >= 0 and indices.max() < extent, f"it reads outside {x}")
    steps = np.diff(indices) if indices.size > 1 else np.ones(1, INT32)
    if steps.min() == steps.max() > 0:
        whole = indices.size == extent
        return x if whole else call.add(ops.Slice(axis, int(indices[0]), int(indices[-1]) + 1, int(steps[0])), x)
    outer, inner, repeats = x.shape[:axis], x.shape[axis + 1 :], indices.size // extent
    if np.array_equal(indices, np.arange(extent).repeat(repeats)):
        spread = call.expand(call.reshape(x, (*outer, extent, 1, *inner)), (*outer, extent, repeats, *inner))
        return call.reshape(spread, (*outer, indices.size, *inner))
    return call.add(ops.Gather(axis), x, Tensor.constant(indices))


def cut(call: Call, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    require(0 <= axis < len(x.shape), f"{x} has no axis {axis}")
    return x if (start, stop) == (0, x.shape[axis]) else call.add(ops.Slice(axis, start, stop), x)


def join(call: Call, parts: Sequence[Tensor], axis: int) -> Tensor:
    require(parts, "its result is empty")
    return parts[0] if len(parts) == 1 else call.add(ops.Concat(axis), *parts)


def _pairs(call: Call, index: int, count: int) -> tuple[list[int], list[int]]:
    values = call.integers(index, 2 * count)
    require(min(values, default=0) >= 0, f"operand {index} has a negative amount")
    return values[::2], values[1::2]


def require_output_scale(call: Call, *operands: Tensor) -> None:
    y = call.output
    require(not y.quant or {x.quant for x in operands} <= {y.quant, None}, "its scales differ, which TFLM refuses too")


def _zero(y: Tensor) -> int:
    return y.quant.zero_point if y.quant else 0


def output_shape(call: Call, operand: int) -> Shape:
    """The file's, or where that has dynamic axes, the operand's."""
    stated = call.output.shape
    is_open = call.operator.outputs[0].dynamic_axes and call.has(operand) and call.input(operand).data is not None
    return tuple(call.integers(operand, len(stated))) if is_open else stated


@rule("RESHAPE")
def reshape(call: Call) -> Tensor:
    x = call.input(0)
    if x.size == call.output.size:
        return x
    shape = output_shape(call, 1)
    known = abs(math.prod(shape)) or 1
    return call.reshape(x, [x.size // known if extent == -1 else extent for extent in shape])


@rule("SQUEEZE")
def squeeze(call: Call) -> Tensor:
    x = call.input(0)
    listed = [axis_of(axis, len(x.shape)) for axis in call.options["squeeze_dims"] or ()]
    return call.reshape(x, without(x.shape, listed) if listed else [extent for extent in x.shape if extent > 1])


@rule("EXPAND_DIMS")
def expand_dims(call: Call) -> Tensor:
    x = call.input(0)
    axis = axis_of(call.integers(1, 1)[0], len(x.shape) + 1)
    return call.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@rule("TRANSPOSE")
def transpose(call: Call) -> Tensor:
    x = call.input(0)
    return call.transpose(x, [axis_of(axis, len(x.shape)) for axis in call.integers(1, len(x.shape))])


@rule("CONCATENATION")
def concatenation(call: Call) -> Tensor:
    require(not call.options["fused_activation_function"], "it has a fused activation")
    parts = [call.input(index) for index in range(len(call.operator.inputs)) if call.stored(index).size]
    require_output_scale(call, *parts)
    return join(call, parts, axis_of(call.options["axis"], len(call.output.shape)))


@rule("PACK")
def pack(call: Call) -> Tensor:
    axis = axis_of(call.options["axis"], len(call.output.shape))
    return join(call, [call.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in call.inputs()], axis)


@rule("UNPACK")
def unpack(call: Call) -> list[Tensor]:
    x = call.input(0)
    axis = axis_of(call.options["axis"], len(x.shape))
    parts = (cut(call, x, axis, index, index + 1) for index in range(len(call.operator.outputs)))
    return [call.reshape(part, without(x.shape, [axis])) for part in parts]


@rule("SPLIT", "SPLIT_V")
def split(call: Call) -> list[Tensor]:
    is_even, count = call.operator.name == "SPLIT", len(call.operator.outputs)
    x = call.input(1 if is_even else 0)
    axis = axis_of(call.integers(0 if is_even else 2, 1)[0], len(x.shape))
    sizes = [x.shape[axis] // count for _ in range(count)] if is_even else call.integers(1, count)
    ends = list(accumulate((x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes), initial=0))
    return [cut(call, x, axis, start, stop) for start, stop in pairwise(ends)]


@rule("SLICE")
def slice_(call: Call) -> Tensor:
    x = call.input(0)
    for axis, (start, size) in enumerate(zip(*(call.integers(index, len(x.shape)) for index in (1, 2)), strict=True)):
        x = cut(call, x, axis, start, x.shape[axis] if size == -1 else start + size)
    return x


@rule("STRIDED_SLICE")
def strided_slice(call: Call) -> Tensor:
    x, options, starts = call.input(0), call.options, call.integers(1)
    require(not options["ellipsis_mask"] and not options["new_axis_mask"], "it has an ellipsis or adds an axis")
    require(len(starts) <= len(x.shape), f"it slices more axes than {x} has")
    stops, steps = (call.integers(index, len(starts)) for index in (2, 3))
    from_start, to_end, single = (
        {axis for axis in range(len(starts)) if options[f"{mask}_mask"] >> axis & 1}
        for mask in ("begin", "end", "shrink_axis")
    )
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        require(step, "a stride is 0")
        stop += start if options["offset"] else 0
        part = slice(None if axis in from_start else start, None if axis in to_end | single else stop, step)
        x = take(call, x, axis, np.arange(x.shape[axis], dtype=INT32)[part][: 1 if axis in single else None])
    return call.reshape(x, without(x.shape, single))


@rule("REVERSE_V2")
def reverse(call: Call) -> Tensor:
    x = call.input(0)
    for axis in {axis_of(axis, len(x.shape)) for axis in call.integers(1)}:
        x = take(call, x, axis, np.arange(x.shape[axis])[::-1])
    return x


@rule("PAD", "PADV2")
def pad(call: Call) -> Tensor:
    x = call.input(0)
    before, after = _pairs(call, 1, len(x.shape))
    value = call.constant(2, x.dtype).flat[0].item() if call.has(2) else _zero(call.output)
    return call.add(ops.Pad(tuple(before), tuple(after), value), x)


@rule("MIRROR_PAD")
def mirror_pad(call: Call) -> Tensor:
    x = call.input(0)
    skipped = int(call.options["mode"] == MirrorPadMode.REFLECT)  # the edge itself
    for axis, (before, after) in enumerate(zip(*_pairs(call, 1, len(x.shape)), strict=True)):
        require(max(before, after) <= x.shape[axis] - skipped, f"it mirrors more than {x} has")
        positions = np.pad(np.arange(x.shape[axis]), (before, after), "reflect" if skipped else "symmetric")
        x = take(call, x, axis, positions)
    return x


@rule("DEPTH_TO_SPACE")
def depth_to_space(call: Call) -> Tensor:
    x, block = call.input(0, rank=4), call.options["block_size"]
    require(block > 0, "its block size is not positive")
    batch, height, width, depth = x.shape
    x = call.transpose(call.reshape(x, (batch * height, width, block, depth // block)), (0, 2, 1, 3))
    return call.reshape(x, (batch, height * block, width * block, depth // block**2))


@rule("SPACE_TO_DEPTH")
def space_to_depth(call: Call) -> Tensor:
    x, block = call.input(0, rank=4), call.options["block_size"]
    require(block > 0, "its block size is not positive")
    batch, height, width, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3] * block
    x = call.transpose(call.reshape(x, (batch * height, block, width, depth)), (0, 2, 1, 3))
    return call.reshape(x, (batch, height, width, depth * block))


def _blocks(call: Call) -> tuple[Tensor, list[int], list[int], list[int]]:
    """The input, block shape and margins of SPACE_TO_BATCH_ND or its inverse, all widened to two spatial axes."""
    x = call.input(0)
    require(len(x.shape) in (3, 4), f"its input is {x}, not of rank 3 or 4")
    count = len(x.shape) - 2
    block, (before, after), missing = call.integers(1, count), _pairs(call, 2, count), 2 - count
    require(min(block) > 0, "its block shape is not positive")
    x = call.reshape(x, (*x.shape[:-1], *[1] * missing, x.shape[-1]))
    return x, block + [1] * missing, before + [0] * missing, after + [0] * missing


def _at_input_rank(call: Call, x: Tensor) -> Tensor:
    return call.reshape(x, without(x.shape, [2])) if len(call.input(0).shape) == 3 else x


@rule("SPACE_TO_BATCH_ND")
def space_to_batch(call: Call) -> Tensor:
    x, (rows, columns), before, after = _blocks(call)
    value, tflm_runs_it = _zero(call.output), call.output.shape[:1] == (x.shape[0] * rows * columns,)
    if value and any(before + after) and tflm_runs_it:
        call.warn("like TFLM, it pads with a stored 0, not the zero point, so its edges differ from LiteRT's")
        value = 0
    x = call.add(ops.Pad((0, *before, 0), (0, *after, 0), value), x)
    batch, height, width, depth = x.shape[0], x.shape[1] // rows, x.shape[2] // columns, x.shape[3]
    x = call.transpose(call.reshape(x, (batch, height, rows, width, columns, depth)), (2, 4, 0, 1, 3, 5))
    return _at_input_rank(call, call.reshape(x, (rows * columns * batch, height, width, depth)))


@rule("BATCH_TO_SPACE_ND")
def batch_to_space(call: Call) -> Tensor:
    x, block, before, after = _blocks(call)
    batch, (height, width, depth) = x.shape[0] // math.prod(block), x.shape[1:]
    x = call.transpose(call.reshape(x, (*block, batch, height, width, depth)), (2, 3, 0, 4, 1, 5))
    x = call.reshape(x, (batch, height * block[0], width * block[1], depth))
    for axis in (1, 2):
        x = cut(call, x, axis, before[axis - 1], x.shape[axis] - after[axis - 1])
    return _at_input_rank(call, x)


@rule("BROADCAST_TO")
def broadcast_to(call: Call) -> Tensor:
    return call.expand(call.input(0), output_shape(call, 1))


@rule("TILE")
def tile(call: Call) -> Tensor:
    x = call.input(0)
    for axis, count in enumerate(call.integers(1, len(x.shape))):
        outer, inner = x.shape[:axis], x.shape[axis:]
        copies = call.expand(call.reshape(x, (*outer, 1, *inner)), (*outer, count, *inner))
        x = call.reshape(copies, (*outer, count * inner[0], *inner[1:]))
    return x


@rule("FILL")
def fill(call: Call) -> Tensor:
    return call.expand(call.reshape(call.input(1), ()), output_shape(call, 0))


@rule("ZEROS_LIKE")
def zeros_like(call: Call) -> Tensor:
    return call.expand(Tensor.constant(np.zeros((), call.output.dtype)), call.input(0).shape)


@rule("SHAPE")
def shape(call: Call) -> Tensor:
    return call.cast(Tensor.constant(np.array(call.input(0).shape, INT32)), call.output.dtype)


@rule("BROADCAST_ARGS")
def broadcast_args(call: Call) -> Tensor:
    shapes = (Tensor(tuple(call.integers(index)), INT32) for index in (0, 1))
    return Tensor.constant(np.array(broadcast(*shapes), call.input(0).dtype))
