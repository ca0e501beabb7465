"""The cortex_m operators of ExecuTorch 1.4 to 1.6, read as their C++ kernels treat memory."""

from __future__ import annotations

import numpy as np

from toolgen.ir import Array, Quant, Requant, Tensor, Window, ops
from toolgen.ir.fixed_point import wide, wrap
from toolgen.ir.tensor import INT8, INT32, require
from toolgen.pte.program import NHWC, Value
from toolgen.pte.reader.layers import pool_window
from toolgen.pte.reader.memory import Memory, axis_of, pair
from toolgen.pte.reader.registry import reads

Ints = list[int]


def _names(name: str) -> tuple[str, str]:
    return f"cortex_m::{name}.out", f"cortex_m::{name}_nhwc.out"


def _order(memory: Memory) -> tuple[int, ...]:
    return (0, 1, 2, 3) if memory.call.operator.endswith("_nhwc.out") else NHWC


def _layer(memory: Memory, op: ops.Op, x: Value, out: Value) -> None:
    memory.store(out, memory.add(op, memory.load(x, _order(memory))), _order(memory))


def _filter(memory: Memory, value: Value) -> Array:
    weights = memory.constant(value, INT8).transpose(value.dim_order).reshape(value.sizes)
    require(weights.ndim == 4, "the weights are not of rank 4")
    return weights


def _window(weights: Array, stride: Ints, padding: Ints, dilation: Ints) -> Window:
    before, after = (pair(padding[:2]), pair(padding[2:])) if len(padding) == 4 else (pair(padding),) * 2
    return Window(pair(weights.shape[1:3]), pair(stride), before, after, pair(dilation))


def _requant(memory: Memory, multipliers: Value, shifts: Value, zero_point: int, low: int, high: int) -> Requant:
    return Requant(memory.constant(multipliers, INT32), memory.constant(shifts, INT32), zero_point, low, high)


@reads("cortex_m::quantize_per_tensor.out", "quantized_decomposed::quantize_per_tensor.out")
def quantize(memory: Memory, x: Value, scale: float, zero_point: int, low: int, high: int, _: int, out: Value) -> None:
    y = memory.add(ops.Quantize(Quant(scale, zero_point), out.dtype), memory.stored(x))
    y.quant, limits = Quant(scale, zero_point), np.iinfo(out.dtype)
    for function, bound, needed in (("maximum", low, low > limits.min), ("minimum", high, high < limits.max)):
        if needed:
            y = memory.add(ops.Function(function), y, Tensor.constant(np.array(bound, out.dtype)))
    memory.put(out, y)


@reads("cortex_m::dequantize_per_tensor.out")
def dequantize(memory: Memory, x: Value, scale: float, zero_point: int, _l: int, _h: int, _t: int, out: Value) -> None:
    memory.put(out, memory.add(ops.Dequantize(Quant(scale, zero_point)), memory.stored(x)))


@reads("quantized_decomposed::dequantize_per_tensor.out")
def dequantize_typed(
    memory: Memory, x: Value, scale: float, zero_point: int, low: int, high: int, kind: int, _: int | None, out: Value
) -> None:
    dequantize(memory, x, scale, zero_point, low, high, kind, out)


# fmt: off
@reads(*_names("quantized_conv2d"))
def conv(
    memory: Memory, x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints,
    input_offset: int, output_offset: int, multipliers: Value, shifts: Value, low: int, high: int, _: Value, out: Value,
) -> None:
    weights = _filter(memory, weight)
    if "depthwise" in memory.call.operator:
        weights = weights.transpose(3, 1, 2, 0).copy()
    requant = _requant(memory, multipliers, shifts, output_offset, low, high)
    window = _window(weights, stride, padding, dilation)
    _layer(memory, ops.Conv(weights, memory.bias(bias, len(weights), INT32), -input_offset, requant, window), x, out)


@reads(*_names("quantized_depthwise_conv2d"))
def depthwise(
    memory: Memory, x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints,
    _multiplier: int, input_offset: int, output_offset: int, multipliers: Value, shifts: Value, low: int, high: int,
    scratch: Value, out: Value,
) -> None:
    requant = (output_offset, multipliers, shifts, low, high)
    conv(memory, x, weight, bias, stride, padding, dilation, input_offset, *requant, scratch, out)


@reads(*_names("quantized_transpose_conv2d"))
def transposed_conv(
    memory: Memory, x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, output_padding: Ints,
    dilation: Ints, input_offset: int, output_offset: int, multipliers: Value, shifts: Value, low: int, high: int,
    _scratch: Value, _output_scratch: Value, out: Value,
) -> None:
    weights = _filter(memory, weight)
    requant = _requant(memory, multipliers, shifts, output_offset, low, high)
    geometry = _window(weights, stride, padding, dilation), pair(output_padding)
    op = ops.TransposedConv(weights, memory.bias(bias, len(weights), INT32), -input_offset, requant, *geometry)
    _layer(memory, op, x, out)


@reads("cortex_m::quantized_linear.out")
def linear(
    memory: Memory, x: Value, weight: Value, bias: Value | None, kernel_sum: Value | None, input_offset: int,
    filter_offset: int, output_offset: int, multipliers: Ints, shifts: Ints, high: int, low: int, out: Value,
) -> None:
    weights = memory.constant(weight, INT8).transpose(weight.dim_order).reshape(weight.sizes)
    require(weights.ndim == 2, "the weights are not [out, in]")
    biases = memory.bias(kernel_sum or bias, len(weights), INT32)
    if kernel_sum:  # files for Helium hold only this, with the bias inside
        biases = wrap(biases - input_offset * (wide(weights) + filter_offset).sum(axis=1)).astype(INT32)
    requant = Requant(wide(multipliers[:1]), wide(shifts[:1]), output_offset, low, high)
    op = ops.Linear(weights, biases, -input_offset, requant, -filter_offset)
    memory.put(out, memory.add(op, memory.stored(x, x.sizes)))


def _elementwise(memory: Memory, op: ops.Op, left: Value, right: Value, out: Value) -> None:
    """An operand either has the output's size, or is one value a channel, repeated along memory."""
    shape = out.stored_shape
    if left.sizes != right.sizes:
        require(len(out.sizes) == 4, "only pictures broadcast")
        shape = tuple(out.sizes[axis] for axis in NHWC)
    operands = (memory.stored(x, shape if x.nbytes == out.nbytes else shape[-1:]) for x in (left, right))
    memory.put(out, memory.add(op, *operands))


@reads("cortex_m::quantized_add.out")
def add(
    memory: Memory, a: Value, a_zero_point: int, a_multiplier: int, a_shift: int, b: Value, b_zero_point: int,
    b_multiplier: int, b_shift: int, zero_point: int, multiplier: int, shift: int, low: int, high: int, out: Value,
) -> None:
    addends = ops.Addend(a_zero_point, a_multiplier, a_shift), ops.Addend(b_zero_point, b_multiplier, b_shift)
    _elementwise(memory, ops.Add(*addends, Requant(wide(multiplier), wide(shift), zero_point, low, high)), a, b, out)


@reads("cortex_m::quantized_mul.out")
def mul(
    memory: Memory, a: Value, a_zero_point: int, b: Value, b_zero_point: int, zero_point: int, multiplier: int,
    shift: int, out: Value,
) -> None:
    requant = Requant(wide(multiplier), wide(shift), zero_point)
    _elementwise(memory, ops.Mul(a_zero_point, b_zero_point, requant), a, b, out)


@reads("cortex_m::quantized_div.out")
def div(
    memory: Memory, a: Value, a_zero_point: int, b: Value, b_zero_point: int, zero_point: int, scale: float, out: Value
) -> None:
    _elementwise(memory, ops.Quotient(a_zero_point, b_zero_point, zero_point, scale), a, b, out)


@reads("cortex_m::quantized_batch_matmul.out")
def batch_matmul(
    memory: Memory, a: Value, a_offset: int, b: Value, b_offset: int, zero_point: int, multiplier: int, shift: int,
    _: Value, out: Value,
) -> None:
    op = ops.MatMul(-a_offset, -b_offset, Requant(wide(multiplier), wide(shift), zero_point))
    memory.put(out, memory.add(op, memory.stored(a, a.sizes), memory.stored(b, b.sizes)))


@reads(*_names("quantized_avg_pool2d"))
def avg_pool(
    memory: Memory, x: Value, kernel: Ints, stride: Ints, padding: Ints, _zero_point: int, _multiplier: int,
    _shift: int, _scratch: Value, out: Value,
) -> None:
    window = pool_window(x, out, kernel, stride, padding, _order(memory))
    _layer(memory, ops.AvgPool(window), x, out)


@reads(*_names("quantized_avg_pool2d"))
def avg_pool_since_1_5(
    memory: Memory, x: Value, kernel: Ints, stride: Ints, padding: Ints, _ceil_mode: bool, zero_point: int,
    multiplier: int, shift: int, scratch: Value, out: Value,
) -> None:
    avg_pool(memory, x, kernel, stride, padding, zero_point, multiplier, shift, scratch, out)


@reads(*_names("quantized_max_pool2d"))
def max_pool(
    memory: Memory, x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, _ceil_mode: bool,
    input_zero_point: int, zero_point: int, low: int, high: int, out: Value,
) -> None:
    require(pair(dilation) == (1, 1) and input_zero_point == zero_point, "it is dilated or changes the zero point")
    _layer(memory, ops.MaxPool(pool_window(x, out, kernel, stride, padding, _order(memory)), low, high), x, out)


@reads("cortex_m::softmax.out")
def softmax(
    memory: Memory, x: Value, dim: int, _input_zero_point: int, _zero_point: int, multiplier: int, shift: int,
    diff_min: int, out: Value,
) -> None:
    require(axis_of(dim, x) == len(x.sizes) - 1, "it is not over the last axis")
    memory.put(out, memory.add(ops.Softmax(multiplier, shift, diff_min), memory.stored(x, x.sizes)))
# fmt: on


@reads("cortex_m::quantized_activation.out")
def table(memory: Memory, x: Value, entries: Value, out: Value) -> None:
    memory.put(out, memory.add(ops.Table(memory.constant(entries, INT8).ravel()), memory.stored(x)))


@reads("cortex_m::minimum.out", "cortex_m::maximum.out")
def extreme(memory: Memory, a: Value, b: Value, out: Value) -> None:
    op = ops.Function("minimum" if "minimum" in memory.call.operator else "maximum")
    memory.put(out, memory.add(op, memory.stored(a, a.sizes), memory.stored(b, b.sizes)))


@reads("cortex_m::transpose.out")
def transpose(memory: Memory, x: Value, order: Ints, out: Value) -> None:
    memory.put(out, memory.add(ops.Transpose(tuple(order)), memory.stored(x, x.sizes)))


@reads("cortex_m::pad.out")
def pad(memory: Memory, x: Value, before: Ints, after: Ints, value: int, out: Value) -> None:
    rank = len(x.sizes)
    require(len(before) == len(after) == 4 and 0 < rank <= 4, "it needs four amounts, and at most four axes")
    channels_last = rank == 4 and (x.dim_order == NHWC or x.sizes[1] == 1 or x.sizes[2:] == (1, 1))
    source = memory.stored(x, [x.sizes[axis] for axis in NHWC] if channels_last else x.sizes)
    memory.put(out, memory.add(ops.Pad(tuple(before[-rank:]), tuple(after[-rank:]), value), source))
