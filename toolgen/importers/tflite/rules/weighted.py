"""Convolutions and matrix products that a mixed file leaves in float."""

from __future__ import annotations

import math

import numpy as np

from toolgen.importers.tflite.call import Call, rule
from toolgen.importers.tflite.options import Slide, slides, transposed_slides, window
from toolgen.importers.tflite.rules.movement import cut, join, output_shape, take
from toolgen.importers.tflite.rules.pointwise import activated
from toolgen.ir import Array, Tensor, Window, ops
from toolgen.ir.ops.base import broadcast
from toolgen.ir.tensor import FLOAT32, require

# From each layer's weights to [outputs, *kernel, inputs].
WEIGHT_ORDERS = {
    "CONV_2D": (0, 1, 2, 3), "DEPTHWISE_CONV_2D": (3, 1, 2, 0), "CONV_3D": (4, 0, 1, 2, 3),
    "TRANSPOSE_CONV": (0, 1, 2, 3), "CONV_3D_TRANSPOSE": (3, 0, 1, 2, 4),
}  # fmt: skip


def _weights(call: Call) -> Array:
    order = WEIGHT_ORDERS[call.name]
    return call.constant(1, FLOAT32, rank=len(order)).transpose(order)


def _bias(call: Call, index: int, count: int) -> Array:
    return call.constant(index, FLOAT32).ravel() if call.has(index) else np.zeros(count, FLOAT32)


def _padded(call: Call, x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """With zeros. A negative amount crops."""
    x = cut(call, x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    first, last = (tuple(max(n, 0) * (index == axis) for index in range(len(x.shape))) for n in (before, after))
    return call.add(ops.Pad(first, last, 0), x) if max(before, after) > 0 else x


def _convolved(call: Call, x: Tensor, weights: Array, bias: Array, axes: list[Slide]) -> Tensor:
    """In three dimensions, the frames under a window lie side by side as the channels of one image."""
    if len(axes) == 2:
        return call.add(ops.FloatConv(np.ascontiguousarray(weights), bias, window(axes)), x)
    depth, x = axes[0], _padded(call, x, 1, axes[0].before, axes[0].after)
    starts = np.arange(0, x.shape[1] - (depth.kernel - 1) * depth.dilation, depth.stride)
    frames = join(call, [take(call, x, 1, starts + tap * depth.dilation) for tap in range(depth.kernel)], 4)
    images = call.reshape(frames, (x.shape[0] * len(starts), *frames.shape[2:]))
    y = _convolved(call, images, np.concatenate(weights.swapaxes(0, 1), axis=3), bias, axes[1:])
    return call.reshape(y, (*frames.shape[:2], *y.shape[1:]))


@rule("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def conv(call: Call) -> Tensor:
    x, weights = call.input(0, FLOAT32), _weights(call)
    axes = slides(call, weights.shape[1:-1], x.shape)
    return activated(call, _convolved(call, x, weights, _bias(call, 2, len(weights)), axes))


@rule("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(call: Call) -> Tensor:
    """A convolution with flipped weights, over the input with zeros between its elements."""
    weights = _weights(call)
    x, axes = call.input(2, FLOAT32, rank=weights.ndim), []
    for axis, s in enumerate(transposed_slides(call, weights.shape[1:-1], x.shape, output_shape(call, 0)), start=1):
        outer, inner, reach = x.shape[:axis], x.shape[axis + 1 :], (s.kernel - 1) * s.dilation
        spread = _padded(call, call.reshape(x, (*x.shape[: axis + 1], 1, *inner)), axis + 1, 0, s.stride - 1)
        x = call.reshape(spread, (*outer, x.shape[axis] * s.stride, *inner))
        x = _padded(call, x, axis, reach - s.before, reach - s.after - (s.stride - 1))
        weights = np.flip(weights, axis)
        axes.append(Slide(s.kernel, 1, s.dilation, 0, 0))
    return activated(call, _convolved(call, x, weights, _bias(call, 3, len(weights)), axes))


def _product(call: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """[..., M, K] by [..., K, N], where the leading axes broadcast."""
    batch = broadcast(*(Tensor(x.shape[:-2], x.dtype) for x in (a, b)))
    shape, (depth, count) = (*batch, a.shape[-2], b.shape[-1]), b.shape[-2:]
    if b.data is not None and b.size == depth * count and (not bias or bias.data is not None):
        weights = np.ascontiguousarray(b.data.reshape(depth, count).T)[:, None, None]
        sums = np.zeros(count, FLOAT32) if not bias or bias.data is None else bias.data.ravel()
        op = ops.FloatConv(weights, sums, Window((1, 1)))
        return call.reshape(call.add(op, call.reshape(a, (1, 1, a.size // a.shape[-1], a.shape[-1]))), shape)
    a, b = (call.reshape(call.expand(x, batch + x.shape[-2:]), (math.prod(batch), *x.shape[-2:])) for x in (a, b))
    y = call.reshape(call.add(ops.FloatMatMul(), a, b), shape)
    return call.function("add", y, bias) if bias else y


def linear(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = call.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    return call.reshape(_product(call, rows, call.transpose(weights, (1, 0)), bias), (*x.shape[:-1], weights.shape[0]))


def linear_rows(call: Call, x: Tensor, depth: int) -> Tensor:
    """FULLY_CONNECTED's input as [..., depth]. Its result has the same leading axes."""
    require(not call.options["weights_format"], "its weights are shuffled")
    return (
        x if call.options["keep_num_dims"] and x.shape[-1:] == (depth,) else call.reshape(x, (x.size // depth, depth))
    )


@rule("FULLY_CONNECTED")
def fully_connected(call: Call) -> Tensor:
    weights, bias = call.input(1, FLOAT32, rank=2), call.input(2, FLOAT32) if call.has(2) else None
    return activated(call, linear(call, linear_rows(call, call.input(0, FLOAT32), weights.shape[1]), weights, bias))


def matrix(call: Call, x: Tensor, is_transposed: bool) -> Tensor:
    rank = len(x.shape)
    require(rank >= 2, f"{x} is no matrix")
    return call.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if is_transposed else x


@rule("BATCH_MATMUL")
def batch_matmul(call: Call) -> Tensor:
    a, b = call.input(0, FLOAT32), call.input(1, FLOAT32)
    return _product(call, matrix(call, a, call.options["adj_x"]), matrix(call, b, call.options["adj_y"]))
