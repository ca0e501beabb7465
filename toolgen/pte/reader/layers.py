"""ATen's float layers."""

from __future__ import annotations

import math

import numpy as np

from toolgen.ir import Tensor, Window, ops
from toolgen.ir.tensor import FLOAT32, require
from toolgen.pte.program import NHWC, Spec
from toolgen.pte.reader.arithmetic import apply
from toolgen.pte.reader.graph_reader import GraphReader, Order, axis_of, pair
from toolgen.pte.reader.registry import reads

Ints = list[int]


def pool_window(x: Spec, out: Spec, kernel: Ints, stride: Ints, padding: Ints, order: Order = NHWC) -> Window:
    """The output's size tells how far the last window overhangs, whatever the rounding mode was."""
    sizes, steps, before = pair(kernel), pair(stride or kernel), pair(padding)
    overhang = [
        (out.sizes[axis] - 1) * steps[side] + sizes[side] - before[side] - x.sizes[axis]
        for side, axis in enumerate(order[1:3])
    ]
    return Window(sizes, steps, before, (max(overhang[0], 0), max(overhang[1], 0)))


def _nhwc_layer(reader: GraphReader, op: ops.Op, x: Spec, out: Spec) -> None:
    reader.store(out, reader.add(op, reader.load(x, NHWC)), NHWC)


# fmt: off
@reads("aten::convolution.out")
def convolution(
    reader: GraphReader, x: Spec, weight: Spec, bias: Spec | None, stride: Ints, padding: Ints, dilation: Ints,
    transposed: bool, _output_padding: Ints, _groups: int, out: Spec,
) -> None:
    require(not transposed and len(x.sizes) in (3, 4), "only 1-D and 2-D forward convolutions run in float")
    weights, order = np.moveaxis(reader.constant(weight, FLOAT32), 1, -1), (0, *range(2, len(x.sizes)), 1)
    y = reader.load(x, order)
    if len(x.sizes) == 3:
        weights, y = weights[:, None], reader.reshape(y, (y.shape[0], 1, *y.shape[1:]))
        stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
    window = Window(pair(weights.shape[1:3]), pair(stride), pair(padding), pair(padding), pair(dilation))
    op = ops.FloatConv(weights.copy(), reader.bias(bias, len(weights), FLOAT32), window)
    reader.store(out, reader.add(op, y), order)


@reads("aten::avg_pool2d.out")
def avg_pool(
    reader: GraphReader, x: Spec, kernel: Ints, stride: Ints, padding: Ints, _ceil_mode: bool, count_padding: bool,
    _divisor: None, out: Spec,
) -> None:
    window, y = pool_window(x, out, kernel, stride, padding), reader.load(x, NHWC)
    if count_padding and any(window.before):
        counted = [min(*both) for both in zip(window.before, window.after, strict=True)]
        y = reader.add(ops.Pad((0, *window.before, 0), (0, *counted, 0), 0.0), y)
        overhang = (window.after[0] - counted[0], window.after[1] - counted[1])
        window = Window(window.kernel, window.stride, after=overhang)
    reader.store(out, reader.add(ops.AvgPool(window), y), NHWC)


@reads("aten::max_pool2d_with_indices.out")
def max_pool(
    reader: GraphReader, x: Spec, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, _ceil_mode: bool,
    out: Spec, _indices: Spec,
) -> None:
    require(pair(dilation) == (1, 1), "it is dilated")
    _nhwc_layer(reader, ops.MaxPool(pool_window(x, out, kernel, stride, padding)), x, out)


@reads("aten::upsample_bilinear2d.vec_out")
def bilinear(
    reader: GraphReader, x: Spec, _size: Ints | None, align_corners: bool, factors: list[float] | None, out: Spec
) -> None:
    op = ops.Bilinear(pair(out.sizes[2:]), align_corners, (factors[0], factors[1]) if factors else None)
    _nhwc_layer(reader, op, x, out)


@reads("aten::native_layer_norm.out")
def layer_norm(
    reader: GraphReader, x: Spec, shape: Ints, weight: Spec | None, bias: Spec | None, epsilon: float, out: Spec,
    _mean: Spec, _deviation: Spec,
) -> None:
    require(x.sizes[-len(shape) :] == tuple(shape), "the normalised shape does not fit")
    length = math.prod(shape)
    gamma = reader.constant(weight, FLOAT32).ravel() if weight else np.ones(length, FLOAT32)
    op = ops.FloatNorm(gamma, reader.bias(bias, length, FLOAT32), epsilon, centred=True)
    y = reader.add(op, reader.reshape(reader.load(x), (*x.sizes[: -len(shape)], length)))
    reader.store(out, reader.reshape(y, x.sizes))


@reads("aten::_native_batch_norm_legit_no_training.out")
def batch_norm(
    reader: GraphReader, x: Spec, weight: Spec | None, bias: Spec | None, mean: Spec, variance: Spec, _momentum: float,
    epsilon: float, out: Spec, _mean: Spec, _deviation: Spec,
) -> None:
    with np.errstate(all="ignore"):
        deviation = np.sqrt(reader.constant(variance, FLOAT32) + epsilon)
        gain = (reader.constant(weight, FLOAT32) if weight else 1) / deviation
        offset = reader.bias(bias, len(gain), FLOAT32) - reader.constant(mean, FLOAT32) * gain
    order = (0, *range(2, len(x.sizes)), 1)
    scaled = apply(reader, "mul", reader.load(x, order), Tensor.constant(gain))
    reader.store(out, apply(reader, "add", scaled, Tensor.constant(offset)), order)
# fmt: on


@reads("aten::_softmax.out", "aten::_log_softmax.out")
def softmax(reader: GraphReader, x: Spec, dim: int, _half: bool, out: Spec) -> None:
    order = sorted(range(len(x.sizes)), key=lambda axis: axis == axis_of(dim, x))
    y, last = reader.load(x, order), len(order) - 1
    if "log" in reader.call.operator:
        y = apply(reader, "sub", y, reader.add(ops.Reduce("amax", last), y))
        y = apply(reader, "sub", y, apply(reader, "log", reader.add(ops.Reduce("sum", last), apply(reader, "exp", y))))
    else:
        y = reader.add(ops.FloatSoftmax(), y)
    reader.store(out, y, order)


def _product(reader: GraphReader, a: Spec, b: Spec) -> Tensor:
    return reader.add(ops.FloatMatMul(), reader.load(a, (0, 1, 2)), reader.load(b, (0, 1, 2)))


@reads("aten::bmm.out", "aten::mm.out")
def matmul(reader: GraphReader, a: Spec, b: Spec, out: Spec) -> None:
    reader.store(out, _product(reader, a, b))


@reads("aten::addmm.out")
def addmm(reader: GraphReader, bias: Spec, a: Spec, b: Spec, beta: float, alpha: float, out: Spec) -> None:
    product, offset = _product(reader, a, b), apply(reader, "mul", reader.load(bias), beta)
    reader.store(out, apply(reader, "add", product if alpha == 1 else apply(reader, "mul", product, alpha), offset))


@reads("aten::linear.out")
def linear(reader: GraphReader, x: Spec, weight: Spec, bias: Spec | None, out: Spec) -> None:
    weights, y = reader.constant(weight, FLOAT32), reader.load(x)
    op = ops.FloatConv(weights[:, None, None].copy(), reader.bias(bias, len(weights), FLOAT32), Window((1, 1)))
    y = reader.add(op, reader.reshape(y, (1, 1, y.size // y.shape[-1], y.shape[-1])))
    reader.store(out, reader.reshape(y, out.sizes))
