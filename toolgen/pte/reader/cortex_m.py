"""The cortex_m operators of ExecuTorch 1.4 to 1.6, read as their C++ kernels treat memory."""

from __future__ import annotations

import numpy as np

from toolgen.ir import Array, Quant, Requant, Tensor, Window, ops
from toolgen.ir.fixed_point import wide, wrap
from toolgen.ir.tensor import INT8, INT32, require
from toolgen.pte.program import NHWC, Spec
from toolgen.pte.reader.graph_reader import GraphReader, axis_of, pair
from toolgen.pte.reader.layers import pool_window
from toolgen.pte.reader.registry import reads

Ints = list[int]


def _names(name: str) -> tuple[str, str]:
    return f"cortex_m::{name}.out", f"cortex_m::{name}_nhwc.out"


def _order(reader: GraphReader) -> tuple[int, ...]:
    return (0, 1, 2, 3) if reader.call.operator.endswith("_nhwc.out") else NHWC


def _layer(reader: GraphReader, op: ops.Op, x: Spec, out: Spec) -> None:
    reader.store(out, reader.add(op, reader.load(x, _order(reader))), _order(reader))


def _filter(reader: GraphReader, value: Spec) -> Array:
    weights = reader.constant(value, INT8).transpose(value.dim_order).reshape(value.sizes)
    require(weights.ndim == 4, "the weights are not of rank 4")
    return weights


def _window(weights: Array, stride: Ints, padding: Ints, dilation: Ints) -> Window:
    before, after = (pair(padding[:2]), pair(padding[2:])) if len(padding) == 4 else (pair(padding),) * 2
    return Window(pair(weights.shape[1:3]), pair(stride), before, after, pair(dilation))


def _requant(reader: GraphReader, multipliers: Spec, shifts: Spec, zero_point: int, low: int, high: int) -> Requant:
    return Requant(reader.constant(multipliers, INT32), reader.constant(shifts, INT32), zero_point, low, high)


@reads("cortex_m::quantize_per_tensor.out", "quantized_decomposed::quantize_per_tensor.out")
def quantize(
    reader: GraphReader, x: Spec, scale: float, zero_point: int, low: int, high: int, _: int, out: Spec
) -> None:
    y = reader.add(ops.Quantize(Quant(scale, zero_point), out.dtype), reader.stored(x))
    limits = np.iinfo(out.dtype)
    for function, bound, needed in (("maximum", low, low > limits.min), ("minimum", high, high < limits.max)):
        if needed:
            y = reader.add(ops.Function(function), y, Tensor.constant(np.array(bound, out.dtype)))
    reader.put(out, y)


@reads("cortex_m::dequantize_per_tensor.out")
def dequantize(
    reader: GraphReader, x: Spec, scale: float, zero_point: int, _l: int, _h: int, _t: int, out: Spec
) -> None:
    reader.put(out, reader.add(ops.Dequantize(Quant(scale, zero_point)), reader.stored(x)))


@reads("quantized_decomposed::dequantize_per_tensor.out")
def dequantize_typed(
    reader: GraphReader,
    x: Spec,
    scale: float,
    zero_point: int,
    low: int,
    high: int,
    kind: int,
    _: int | None,
    out: Spec,
) -> None:
    dequantize(reader, x, scale, zero_point, low, high, kind, out)


# fmt: off
@reads(*_names("quantized_conv2d"))
def conv(
    reader: GraphReader, x: Spec, weight: Spec, bias: Spec | None, stride: Ints, padding: Ints, dilation: Ints,
    input_offset: int, output_offset: int, multipliers: Spec, shifts: Spec, low: int, high: int, _: Spec, out: Spec,
) -> None:
    weights = _filter(reader, weight)
    if "depthwise" in reader.call.operator:
        weights = weights.transpose(3, 1, 2, 0).copy()
    requant = _requant(reader, multipliers, shifts, output_offset, low, high)
    window = _window(weights, stride, padding, dilation)
    _layer(reader, ops.Conv(weights, reader.bias(bias, len(weights), INT32), -input_offset, requant, window), x, out)


@reads(*_names("quantized_depthwise_conv2d"))
def depthwise(
    reader: GraphReader, x: Spec, weight: Spec, bias: Spec | None, stride: Ints, padding: Ints, dilation: Ints,
    _multiplier: int, input_offset: int, output_offset: int, multipliers: Spec, shifts: Spec, low: int, high: int,
    scratch: Spec, out: Spec,
) -> None:
    requant = (output_offset, multipliers, shifts, low, high)
    conv(reader, x, weight, bias, stride, padding, dilation, input_offset, *requant, scratch, out)


@reads(*_names("quantized_transpose_conv2d"))
def transposed_conv(
    reader: GraphReader, x: Spec, weight: Spec, bias: Spec | None, stride: Ints, padding: Ints, output_padding: Ints,
    dilation: Ints, input_offset: int, output_offset: int, multipliers: Spec, shifts: Spec, low: int, high: int,
    _scratch: Spec, _output_scratch: Spec, out: Spec,
) -> None:
    weights = _filter(reader, weight)
    requant = _requant(reader, multipliers, shifts, output_offset, low, high)
    geometry = _window(weights, stride, padding, dilation), pair(output_padding)
    op = ops.TransposedConv(weights, reader.bias(bias, len(weights), INT32), -input_offset, requant, *geometry)
    _layer(reader, op, x, out)


@reads("cortex_m::quantized_linear.out")
def linear(
    reader: GraphReader, x: Spec, weight: Spec, bias: Spec | None, kernel_sum: Spec | None, input_offset: int,
    filter_offset: int, output_offset: int, multipliers: Ints, shifts: Ints, high: int, low: int, out: Spec,
) -> None:
    weights = reader.constant(weight, INT8).transpose(weight.dim_order).reshape(weight.sizes)
    require(weights.ndim == 2, "the weights are not [out, in]")
    biases = reader.bias(kernel_sum or bias, len(weights), INT32)
    if kernel_sum:  # files for Helium hold only this, with the bias inside
        biases = wrap(biases - input_offset * (wide(weights) + filter_offset).sum(axis=1)).astype(INT32)
    requant = Requant(wide(multipliers[:1]), wide(shifts[:1]), output_offset, low, high)
    op = ops.Linear(weights, biases, -input_offset, requant, -filter_offset)
    reader.store(out, reader.add(op, reader.load(x)))


def _elementwise(reader: GraphReader, op: ops.Op, left: Spec, right: Spec, out: Spec) -> None:
    """An operand either has the output's size, or is one value a channel, repeated along memory."""
    shape = out.stored_shape
    if left.sizes != right.sizes:
        require(len(out.sizes) == 4, "only tensors of rank 4 broadcast")
        shape = tuple(out.sizes[axis] for axis in NHWC)
    operands = (reader.stored(x, shape if x.nbytes == out.nbytes else shape[-1:]) for x in (left, right))
    reader.put(out, reader.add(op, *operands))


@reads("cortex_m::quantized_add.out")
def add(
    reader: GraphReader, a: Spec, a_zero_point: int, a_multiplier: int, a_shift: int, b: Spec, b_zero_point: int,
    b_multiplier: int, b_shift: int, zero_point: int, multiplier: int, shift: int, low: int, high: int, out: Spec,
) -> None:
    addends = ops.Addend(a_zero_point, a_multiplier, a_shift), ops.Addend(b_zero_point, b_multiplier, b_shift)
    _elementwise(reader, ops.Add(*addends, Requant(wide(multiplier), wide(shift), zero_point, low, high)), a, b, out)


@reads("cortex_m::quantized_mul.out")
def mul(
    reader: GraphReader, a: Spec, a_zero_point: int, b: Spec, b_zero_point: int, zero_point: int, multiplier: int,
    shift: int, out: Spec,
) -> None:
    requant = Requant(wide(multiplier), wide(shift), zero_point)
    _elementwise(reader, ops.Mul(a_zero_point, b_zero_point, requant), a, b, out)


@reads("cortex_m::quantized_div.out")
def div(
    reader: GraphReader, a: Spec, a_zero_point: int, b: Spec, b_zero_point: int, zero_point: int, scale: float,
    out: Spec,
) -> None:
    _elementwise(reader, ops.FloatDiv(a_zero_point, b_zero_point, zero_point, scale), a, b, out)


@reads("cortex_m::quantized_batch_matmul.out")
def batch_matmul(
    reader: GraphReader, a: Spec, a_offset: int, b: Spec, b_offset: int, zero_point: int, multiplier: int, shift: int,
    _: Spec, out: Spec,
) -> None:
    op = ops.MatMul(-a_offset, -b_offset, Requant(wide(multiplier), wide(shift), zero_point))
    reader.store(out, reader.add(op, reader.load(a), reader.load(b)))


@reads(*_names("quantized_avg_pool2d"))
def avg_pool(
    reader: GraphReader, x: Spec, kernel: Ints, stride: Ints, padding: Ints, _zero_point: int, _multiplier: int,
    _shift: int, _scratch: Spec, out: Spec,
) -> None:
    window = pool_window(x, out, kernel, stride, padding, _order(reader))
    _layer(reader, ops.AvgPool(window), x, out)


@reads(*_names("quantized_avg_pool2d"))
def avg_pool_since_1_5(
    reader: GraphReader, x: Spec, kernel: Ints, stride: Ints, padding: Ints, _ceil_mode: bool, zero_point: int,
    multiplier: int, shift: int, scratch: Spec, out: Spec,
) -> None:
    avg_pool(reader, x, kernel, stride, padding, zero_point, multiplier, shift, scratch, out)


@reads(*_names("quantized_max_pool2d"))
def max_pool(
    reader: GraphReader, x: Spec, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, _ceil_mode: bool,
    input_zero_point: int, zero_point: int, low: int, high: int, out: Spec,
) -> None:
    require(pair(dilation) == (1, 1) and input_zero_point == zero_point, "it is dilated or changes the zero point")
    _layer(reader, ops.MaxPool(pool_window(x, out, kernel, stride, padding, _order(reader)), low, high), x, out)


@reads("cortex_m::softmax.out")
def softmax(
    reader: GraphReader, x: Spec, dim: int, _input_zero_point: int, _zero_point: int, multiplier: int, shift: int,
    diff_min: int, out: Spec,
) -> None:
    require(axis_of(dim, x) == len(x.sizes) - 1, "it is not over the last axis")
    reader.store(out, reader.add(ops.Softmax(multiplier, shift, diff_min), reader.load(x)))
# fmt: on


@reads("cortex_m::quantized_activation.out")
def table(reader: GraphReader, x: Spec, entries: Spec, out: Spec) -> None:
    reader.put(out, reader.add(ops.Table(reader.constant(entries, INT8).ravel()), reader.stored(x)))


@reads("cortex_m::minimum.out", "cortex_m::maximum.out")
def extreme(reader: GraphReader, a: Spec, b: Spec, out: Spec) -> None:
    op = ops.Function("minimum" if "minimum" in reader.call.operator else "maximum")
    reader.store(out, reader.add(op, *(reader.load(x, out.dim_order) for x in (a, b))), out.dim_order)


@reads("cortex_m::transpose.out")
def transpose(reader: GraphReader, x: Spec, order: Ints, out: Spec) -> None:
    reader.put(out, reader.add(ops.Transpose(tuple(order)), reader.stored(x, x.sizes)))


@reads("cortex_m::pad.out")
def pad(reader: GraphReader, x: Spec, before: Ints, after: Ints, value: int, out: Spec) -> None:
    rank = len(x.sizes)
    require(len(before) == len(after) == 4 and 0 < rank <= 4, "it needs four amounts, and at most four axes")
    channels_last = rank == 4 and (x.dim_order == NHWC or x.sizes[1] == 1 or x.sizes[2:] == (1, 1))
    source = reader.stored(x, [x.sizes[axis] for axis in NHWC] if channels_last else x.sizes)
    reader.put(out, reader.add(ops.Pad(tuple(before[-rank:]), tuple(after[-rank:]), value), source))
