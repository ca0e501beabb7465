"""ATen's float layers."""

from __future__ import annotations

import math

import numpy as np

from toolgen.ir import Tensor, Window, ops
from toolgen.ir.tensor import FLOAT32, require
from toolgen.pte.program import NHWC, Value
from toolgen.pte.reader.arithmetic import apply
from toolgen.pte.reader.memory import Memory, Order, axis_of, pair
from toolgen.pte.reader.registry import reads

Ints = list[int]


def pool_window(x: Value, out: Value, kernel: Ints, stride: Ints, padding: Ints, order: Order = NHWC) -> Window:
    """The output's size tells how far the last window overhangs, whatever the rounding mode was."""
    sizes, steps, before = pair(kernel), pair(stride or kernel), pair(padding)
    overhang = [
        (out.sizes[axis] - 1) * steps[side] + sizes[side] - before[side] - x.sizes[axis]
        for side, axis in enumerate(order[1:3])
    ]
    return Window(sizes, steps, before, (max(overhang[0], 0), max(overhang[1], 0)))


def _picture_layer(memory: Memory, op: ops.Op, x: Value, out: Value) -> None:
    memory.store(out, memory.add(op, memory.load(x, NHWC)), NHWC)


# fmt: off
@reads("aten::convolution.out")
def convolution(
    memory: Memory, x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints,
    transposed: bool, _output_padding: Ints, _groups: int, out: Value,
) -> None:
    require(not transposed and len(x.sizes) in (3, 4), "only 1-D and 2-D forward convolutions run in float")
    weights, order = np.moveaxis(memory.constant(weight, FLOAT32), 1, -1), (0, *range(2, len(x.sizes)), 1)
    y = memory.load(x, order)
    if len(x.sizes) == 3:
        weights, y = weights[:, None], memory.reshape(y, (y.shape[0], 1, *y.shape[1:]))
        stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
    window = Window(pair(weights.shape[1:3]), pair(stride), pair(padding), pair(padding), pair(dilation))
    op = ops.FloatConv(weights.copy(), memory.bias(bias, len(weights), FLOAT32), window)
    memory.store(out, memory.add(op, y), order)


@reads("aten::avg_pool2d.out")
def avg_pool(
    memory: Memory, x: Value, kernel: Ints, stride: Ints, padding: Ints, _ceil_mode: bool, count_padding: bool,
    _divisor: None, out: Value,
) -> None:
    window, y = pool_window(x, out, kernel, stride, padding), memory.load(x, NHWC)
    if count_padding and any(window.before):
        counted = [min(*both) for both in zip(window.before, window.after, strict=True)]
        y = memory.add(ops.Pad((0, *window.before, 0), (0, *counted, 0), 0.0), y)
        overhang = (window.after[0] - counted[0], window.after[1] - counted[1])
        window = Window(window.kernel, window.stride, after=overhang)
    memory.store(out, memory.add(ops.AvgPool(window), y), NHWC)


@reads("aten::max_pool2d_with_indices.out")
def max_pool(
    memory: Memory, x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, _ceil_mode: bool, out: Value,
    _indices: Value,
) -> None:
    require(pair(dilation) == (1, 1), "it is dilated")
    _picture_layer(memory, ops.MaxPool(pool_window(x, out, kernel, stride, padding)), x, out)


@reads("aten::upsample_bilinear2d.vec_out")
def bilinear(
    memory: Memory, x: Value, _size: Ints | None, align_corners: bool, factors: list[float] | None, out: Value
) -> None:
    require(all(1e-9 < factor < 1e9 for factor in factors or []), "a scale factor is out of range")
    op = ops.Bilinear(pair(out.sizes[2:]), align_corners, (factors[0], factors[1]) if factors else None)
    _picture_layer(memory, op, x, out)


@reads("aten::native_layer_norm.out")
def layer_norm(
    memory: Memory, x: Value, shape: Ints, weight: Value | None, bias: Value | None, epsilon: float, out: Value,
    _mean: Value, _deviation: Value,
) -> None:
    require(x.sizes[-len(shape) :] == tuple(shape), "the normalised shape does not fit")
    length = math.prod(shape)
    gamma = memory.constant(weight, FLOAT32).ravel() if weight else np.ones(length, FLOAT32)
    op = ops.FloatNorm(gamma, memory.bias(bias, length, FLOAT32), epsilon, centred=True)
    y = memory.add(op, memory.reshape(memory.load(x), (*x.sizes[: -len(shape)], length)))
    memory.store(out, memory.reshape(y, x.sizes))


@reads("aten::_native_batch_norm_legit_no_training.out")
def batch_norm(
    memory: Memory, x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, _momentum: float,
    epsilon: float, out: Value, _mean: Value, _deviation: Value,
) -> None:
    with np.errstate(all="ignore"):
        deviation = np.sqrt(memory.constant(variance, FLOAT32) + epsilon)
        gain = (memory.constant(weight, FLOAT32) if weight else 1) / deviation
        offset = memory.bias(bias, len(gain), FLOAT32) - memory.constant(mean, FLOAT32) * gain
    order = (0, *range(2, len(x.sizes)), 1)
    scaled = apply(memory, "mul", memory.load(x, order), Tensor.constant(gain))
    memory.store(out, apply(memory, "add", scaled, Tensor.constant(offset)), order)
# fmt: on


@reads("aten::_softmax.out", "aten::_log_softmax.out")
def softmax(memory: Memory, x: Value, dim: int, _half: bool, out: Value) -> None:
    order = sorted(range(len(x.sizes)), key=lambda axis: axis == axis_of(dim, x))
    y, last = memory.load(x, order), len(order) - 1
    if "log" in memory.call.operator:
        y = apply(memory, "sub", y, memory.add(ops.Reduce("amax", last), y))
        y = apply(memory, "sub", y, apply(memory, "log", memory.add(ops.Reduce("sum", last), apply(memory, "exp", y))))
    else:
        y = memory.add(ops.FloatSoftmax(), y)
    memory.store(out, y, order)


def _product(memory: Memory, a: Value, b: Value) -> Tensor:
    return memory.add(ops.FloatMatMul(), memory.load(a, (0, 1, 2)), memory.load(b, (0, 1, 2)))


@reads("aten::bmm.out", "aten::mm.out")
def matmul(memory: Memory, a: Value, b: Value, out: Value) -> None:
    memory.store(out, _product(memory, a, b))


@reads("aten::addmm.out")
def addmm(memory: Memory, bias: Value, a: Value, b: Value, beta: float, alpha: float, out: Value) -> None:
    product, offset = _product(memory, a, b), apply(memory, "mul", memory.load(bias), beta)
    memory.store(out, apply(memory, "add", product if alpha == 1 else apply(memory, "mul", product, alpha), offset))


@reads("aten::linear.out")
def linear(memory: Memory, x: Value, weight: Value, bias: Value | None, out: Value) -> None:
    weights, y = memory.constant(weight, FLOAT32), memory.load(x)
    op = ops.FloatConv(weights[:, None, None].copy(), memory.bias(bias, len(weights), FLOAT32), Window((1, 1)))
    y = memory.add(op, memory.reshape(y, (1, 1, y.size // y.shape[-1], y.shape[-1])))
    memory.store(out, memory.reshape(y, out.sizes))
