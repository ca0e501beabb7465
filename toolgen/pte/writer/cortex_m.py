"""The operators that cortex_m has, with their 1.4.1 signatures and the scratch that its Helium kernels ask for."""

from __future__ import annotations

import numpy as np

from toolgen.ir import Requant, Tensor, ops
from toolgen.ir.fixed_point import wide, wrap
from toolgen.ir.tensor import FLOAT32, INT8, INT32
from toolgen.pte.program import TYPE_CODES
from toolgen.pte.writer.aten import float_pool
from toolgen.pte.writer.emitter import Emitter, write

DEPTHWISE_SCRATCH_PER_TAP = 496


def _general_scratch(depth: int) -> int:
    return 4 * (depth + -depth % 16)


def _per_channel(emit: Emitter, op: ops.Conv | ops.TransposedConv) -> tuple[object, ...]:
    requant = op.requant
    multipliers, shifts = map(emit.constant, requant.per_channel(len(op.weights)))
    return -op.input_zero_point, requant.zero_point, multipliers, shifts, requant.low, requant.high


def _per_tensor(requant: Requant) -> tuple[int, int, int]:
    return requant.zero_point, *requant.factor


@write.register(ops.Quantize)
@write.register(ops.Dequantize)
def convert(op: ops.Quantize | ops.Dequantize, emit: Emitter, x: Tensor, y: Tensor) -> None:
    dtype, order = (y if x.dtype == FLOAT32 else x).dtype, emit.port_order(x, y)
    arguments = op.quant.scale, op.quant.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max, TYPE_CODES[dtype]
    emit.call(f"cortex_m::{op.name}_per_tensor.out", emit.view(x, order=order), *arguments, emit.view(y, order=order))


@write.register
def conv(op: ops.Conv, emit: Emitter, x: Tensor, y: Tensor) -> None:
    window, (batch, _, _, channels), taps = op.window, x.shape, op.weights[0, :, :, 0].size
    dilation = [step if extent > 1 else 1 for step, extent in zip(window.dilation, window.kernel, strict=True)]
    shared = emit.constant(op.bias), window.stride, window.before, dilation
    if batch == 1 and op.weights.shape[3] == 1 < channels:
        multiplier = len(op.weights) // channels
        scratch = DEPTHWISE_SCRATCH_PER_TAP * taps if multiplier == 1 and dilation == [1, 1] else 0
        name, leading = "depthwise_conv2d", (emit.constant(op.weights.transpose(3, 1, 2, 0)), *shared, multiplier)
    else:
        pointwise = taps == 1 and op.weights.shape[3] == channels
        scratch = 0 if pointwise else _general_scratch(taps * channels)  # all of them, even with groups
        name, leading = "conv2d", (emit.constant(op.weights), *shared)  # type: ignore[assignment]
    arguments = *leading, *_per_channel(emit, op), emit.scratch(scratch)
    emit.call(f"cortex_m::quantized_{name}.out", emit.nhwc(x), *arguments, emit.nhwc(y))


@write.register
def transposed_conv(op: ops.TransposedConv, emit: Emitter, x: Tensor, y: Tensor) -> None:
    window, (outputs, height, width, depth) = op.window, op.weights.shape
    if max(window.stride) <= 2 and depth > 16:
        scratch = _general_scratch(height * width * depth), op.weights.size
    else:
        row = (x.shape[2] - 1) * window.stride[1] + max(width, window.stride[0])
        scratch = 4 * outputs * max(height, window.stride[0]) * row, 0
    geometry = window.stride, window.before, op.output_padding, window.dilation
    arguments = emit.constant(op.weights), emit.constant(op.bias), *geometry, *_per_channel(emit, op)
    operator = "cortex_m::quantized_transpose_conv2d.out"
    emit.call(operator, emit.nhwc(x), *arguments, *map(emit.scratch, scratch), emit.nhwc(y))


@write.register
def linear(op: ops.Linear, emit: Emitter, x: Tensor, y: Tensor) -> None:
    """Helium builds of CMSIS-NN read only the kernel sums, and the others only the bias, so both are written."""
    requant, (multiplier, shift) = op.requant, op.requant.factor
    sums = wrap(wide(op.folded_bias) + op.input_zero_point * op.weight_zero_point * op.weights.shape[1]).astype(INT32)
    constants = map(emit.constant, (op.weights, op.bias, sums[None]))
    offsets = -op.input_zero_point, -op.weight_zero_point, requant.zero_point
    emit.call(
        "cortex_m::quantized_linear.out", x, *constants, *offsets, [multiplier], [shift], requant.high, requant.low, y
    )


@write.register
def matmul(op: ops.MatMul, emit: Emitter, a: Tensor, b: Tensor, y: Tensor) -> None:
    operands, scratch = (a, -op.left_zero_point, b, -op.right_zero_point), emit.scratch(4 * b.shape[1])
    emit.call("cortex_m::quantized_batch_matmul.out", *operands, *_per_tensor(op.requant), scratch, y)


@write.register
def add(op: ops.Add, emit: Emitter, a: Tensor, b: Tensor, y: Tensor) -> None:
    left, right = (
        (emit.nhwc(x), side.zero_point, side.multiplier, side.shift) for x, side in ((a, op.left), (b, op.right))
    )
    output = *_per_tensor(op.requant), op.requant.low, op.requant.high
    emit.call("cortex_m::quantized_add.out", *left, *right, *output, emit.nhwc(y))


@write.register
def mul(op: ops.Mul, emit: Emitter, a: Tensor, b: Tensor, y: Tensor) -> None:
    operands = emit.nhwc(a), op.left_zero_point, emit.nhwc(b), op.right_zero_point
    emit.call("cortex_m::quantized_mul.out", *operands, *_per_tensor(op.requant), emit.nhwc(y))


@write.register(ops.AvgPool)
@write.register(ops.MaxPool)
def pool(op: ops.AvgPool | ops.MaxPool, emit: Emitter, x: Tensor, y: Tensor) -> None:
    if x.dtype == FLOAT32:
        return float_pool(op, emit, x, y)
    geometry, zero_point = (op.window.kernel, op.window.stride, op.window.before), x.quant.zero_point if x.quant else 0
    if isinstance(op, ops.MaxPool):
        rest: tuple[object, ...] = (1, 1), False, zero_point, zero_point, *op.bounds(INT8)
    else:
        rest = (
            *_per_tensor(Requant.of(x.quant.scale if x.quant else 1, min(max(zero_point, -128), 127))),
            emit.scratch(0),
        )
    emit.call(f"cortex_m::quantized_{op.name}2d.out", emit.nhwc(x), *geometry, *rest, emit.nhwc(y))


@write.register
def softmax(op: ops.Softmax, emit: Emitter, x: Tensor, y: Tensor) -> None:
    zero_point = x.quant.zero_point if x.quant else 0
    emit.call("cortex_m::softmax.out", x, -1, zero_point, -128, op.multiplier, op.shift, op.diff_min, y)


@write.register
def table(op: ops.Table, emit: Emitter, x: Tensor, y: Tensor) -> None:
    emit.call("cortex_m::quantized_activation.out", x, emit.constant(op.entries), y)
