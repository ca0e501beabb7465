"""Each operator that the U55 computes exactly, as TOSA. Where it would not, the rule raises Unsupported."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolgen.ir import Array, Node, Requant, Rounding, Shape, Tensor, Window, ops
from toolgen.ir.fixed_point import INT32_MAX, wide
from toolgen.ir.intervals import Interval
from toolgen.ir.ops import ColumnSum, Requantize, Weighted
from toolgen.ir.tensor import INT8, INT16, INT32, INT64, QUANTISED, limits_of
from toolgen.npu.lowering import tosa
from toolgen.npu.lowering.addition import Factor, one_pass_form
from toolgen.npu.lowering.tosa import Builder, Operator, Value

MAX_RANK = 4
MAX_GROUPS = 16  # a grouped convolution runs as a dense one, so more would waste the NPU's time
_WIDE_SUM_LIMIT = 1 << 39  # its accumulators have 40 bits for 16-bit inputs


class Unsupported(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


def to_tosa(nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    builder = Builder()
    values = _lower_all(builder, nodes, inputs)
    return builder.finish([values[tensor] for tensor in outputs])


def supports(node: Node) -> bool:
    try:
        _lower_all(Builder(), [node], [x for x in node.inputs if x.data is None])
    except Unsupported:
        return False
    return True


def _lower_all(builder: Builder, nodes: Sequence[Node], inputs: Sequence[Tensor]) -> dict[Tensor, Value]:
    values = {x: builder.input(x.shape, x.dtype) for x in inputs}
    for node in nodes:
        _require(all(x.dtype in QUANTISED and 0 < len(x.shape) <= MAX_RANK for x in (*node.inputs, *node.outputs)))
        _require(any(x.data is None for x in node.inputs))
        operands = [values[x] if x.data is None else builder.constant(x.data, x.dtype) for x in node.inputs]
        values[node.output] = _lower(node.op, builder, node.output.shape, *operands)
    return values


@functools.singledispatch
def _lower(op: ops.Op, builder: Builder, shape: Shape, *operands: Value) -> Value:
    """`shape` is the result's."""
    raise Unsupported


@_lower.register(ops.Conv)
def _conv(op: ops.Conv, builder: Builder, shape: Shape, x: Value) -> Value:
    outputs, *kernel, depth = op.weights.shape
    groups = x.shape[3] // depth
    if depth == 1 and groups > 1:
        weights = op.weights[..., 0].transpose(1, 2, 0).reshape(*kernel, groups, -1)
        return _weighted(Operator.DEPTHWISE_CONV2D, op, builder, shape, x, weights, op.window)
    _require(groups <= MAX_GROUPS)
    in_own_group = np.arange(outputs)[:, None] // (outputs // groups) == np.arange(x.shape[3]) // depth
    weights = np.tile(op.weights, groups) * in_own_group[:, None, None]
    return _weighted(Operator.CONV2D, op, builder, shape, x, weights, op.window)


@_lower.register(ops.Linear)
def _linear(op: ops.Linear, builder: Builder, shape: Shape, x: Value) -> Value:
    rows = math.prod(shape[:-1])
    height = math.gcd(rows, 2)  # the MAC array works on up to 2 x 2 positions at once
    x, weights = builder.reshape(x, (1, height, rows // height, x.shape[-1])), op.weights[:, None, None]
    y = _weighted(Operator.CONV2D, op, builder, (*x.shape[:3], shape[-1]), x, weights, Window((1, 1)))
    return builder.reshape(y, shape)


def _weighted(
    operator: Operator, op: Weighted, builder: Builder, shape: Shape, x: Value, weights: Array, window: Window
) -> Value:
    sum_type, bounds = INT32 if x.dtype == INT8 else INT64, op.sums(Interval.of_type(x.dtype))
    _require(bounds.largest.max() < (INT32_MAX if sum_type == INT32 else _WIDE_SUM_LIMIT))
    _require(_never_wraps(op.requant, bounds))
    x, padding = _fit_window(
        builder, x, window, is_split=operator is Operator.DEPTHWISE_CONV2D and weights.shape[3] > 1
    )
    operands = [x, builder.constant(weights, INT8), builder.constant(op.bias, sum_type)]
    operands.append(_zero_point(builder, op.input_zero_point, x.dtype))
    operands.append(_zero_point(builder, getattr(op, "weight_zero_point", 0), INT8))
    sums = builder.call(
        operator,
        operands,
        shape,
        sum_type,
        pad=padding,
        stride=window.stride,
        dilation=window.dilation,
        local_bound=False,
        acc_type=tosa.TYPES[sum_type],
    )
    return _requantise(builder, sums, op.requant)


@_lower.register(ColumnSum)
def _column_sum(op: ColumnSum, builder: Builder, shape: Shape, x: Value) -> Value:
    """As a depthwise convolution with ones, over a window that is as near to square as can be."""
    batch, rows, columns = x.shape
    _require(op.weights is None)
    height = max(divisor for divisor in range(1, math.isqrt(rows) + 1) if rows % divisor == 0)
    kernel, bias = (height, rows // height), np.zeros(columns, INT32) if op.bias is None else op.bias
    conv = ops.Conv(np.ones((columns, *kernel, 1), INT8), bias, op.input_zero_point, op.requant, Window(kernel))
    y = _conv(conv, builder, (batch, 1, 1, columns), builder.reshape(x, (batch, *kernel, columns)))
    return builder.reshape(y, shape)


@_lower.register(ops.MaxPool)
def _max_pool(op: ops.MaxPool, builder: Builder, shape: Shape, x: Value) -> Value:
    _require(all(max(op.window.before[axis], op.window.after[axis]) < op.window.kernel[axis] for axis in (0, 1)))
    x, padding = _fit_window(builder, x, op.window)
    window = {"kernel": op.window.kernel, "stride": op.window.stride, "pad": padding}
    y = builder.call(Operator.MAX_POOL2D, [x], shape, x.dtype, **window, nan_mode=tosa.PROPAGATE_NAN)
    return _clamp(builder, y, op.low, op.high)


@_lower.register(ops.AvgPool)
def _average_pool(op: ops.AvgPool, builder: Builder, shape: Shape, x: Value) -> Value:
    """Where a window covers padding, the hardware divides in a way of its own."""
    x, padding = _fit_window(builder, x, op.window)
    _require(x.dtype == INT8 and not any(padding))
    window = {"kernel": op.window.kernel, "stride": op.window.stride, "pad": padding}
    operands = [x, builder.constant(0, INT8), builder.constant(0, INT8)]
    y = builder.call(Operator.AVG_POOL2D, operands, shape, INT8, **window, acc_type=tosa.TYPES[INT32])
    return _clamp(builder, y, op.low, op.high)


@_lower.register(ops.Add)
def _add(op: ops.Add, builder: Builder, shape: Shape, left: Value, right: Value) -> Value:
    _require(left.dtype == right.dtype == op.requant.dtype == INT8 and op.requant.uniform)
    if not (form := one_pass_form(op)):
        raise Unsupported
    terms = [
        _widen(builder, left, len(shape), op.left.zero_point, form.left),
        _widen(builder, right, len(shape), op.right.zero_point, form.right),
    ]
    operator = Operator.ADD if form.negated is None else Operator.SUB
    total = builder.call(operator, terms[::-1] if form.negated == 0 else terms, shape, INT32)
    rounding = Rounding.DOUBLE if form.double_rounding else Rounding.SINGLE
    multiplier, shift = wide(form.output.multiplier), wide(31 - form.output.shift)
    return _requantise(builder, total, replace(op.requant, multipliers=multiplier, shifts=shift, rounding=rounding))


@_lower.register(ops.Mul)
def _mul(op: ops.Mul, builder: Builder, shape: Shape, left: Value, right: Value) -> Value:
    _require(left.dtype == right.dtype == INT8 and op.requant.uniform)
    _require(_never_wraps(op.requant, Interval.of(255 * 255)))
    one = Factor(1 << 30, 30)
    operands = [
        _widen(builder, left, len(shape), op.left_zero_point, one),
        _widen(builder, right, len(shape), op.right_zero_point, one),
    ]
    product = builder.call(Operator.MUL, [*operands, builder.constant(0, INT8)], shape, INT32)
    return _requantise(builder, product, op.requant)


@_lower.register(ops.Rescale)
def _rescale_activation(op: ops.Rescale, builder: Builder, shape: Shape, x: Value) -> Value:
    multiplier, shift = op.factor
    requant = Requant(wide(multiplier), wide(shift), op.target.zero_point, dtype=op.dtype)
    return _requantise(builder, x, requant, op.source.zero_point)


@_lower.register(Requantize)
def _requantize_activation(op: Requantize, builder: Builder, shape: Shape, x: Value) -> Value:
    low, high = limits_of(op.dtype)
    _require(not op.headroom and op.shift < 14 and low <= op.zero_point <= high)
    requant = Requant(wide(op.multiplier), wide(op.shift), op.zero_point, *op.bounds, op.dtype)
    return _requantise(builder, x, requant, op.input_zero_point)


@_lower.register(ops.Table)
def _table(op: ops.Table, builder: Builder, shape: Shape, x: Value) -> Value:
    _require(op.entries.dtype == INT8)
    return builder.call(Operator.TABLE, [x, builder.constant(op.entries, INT8)], shape, INT8)


@_lower.register(ops.Concat)
def _concat(op: ops.Concat, builder: Builder, shape: Shape, *parts: Value) -> Value:
    return builder.call(Operator.CONCAT, parts, shape, parts[0].dtype, axis=op.axis)


@_lower.register(ops.Pad)
def _pad(op: ops.Pad, builder: Builder, shape: Shape, x: Value) -> Value:
    amounts = builder.shape([amount for pair in zip(op.before, op.after, strict=True) for amount in pair])
    return builder.call(Operator.PAD, [x, amounts, builder.constant(op.value, x.dtype)], shape, x.dtype)


@_lower.register(ops.Copy)
def _copy(op: ops.Copy, builder: Builder, shape: Shape, x: Value) -> Value:
    """If the view's strides nest, they are those of a reshaped input, and the view is a transposed slice of that."""
    view = op.view
    _require(not op.forced and min(view.strides) > 0 and len(set(view.strides)) == len(view.strides))
    counts = {1: 1} | dict(zip(view.strides, view.counts, strict=True))
    strides = sorted(counts, reverse=True)
    spans = [math.prod(x.shape), *strides[:-1]]
    _require(len(strides) <= MAX_RANK and not any(span % stride for span, stride in zip(spans, strides, strict=True)))
    extents = [span // stride for span, stride in zip(spans, strides, strict=True)]
    start, size = [int(at) for at in np.unravel_index(view.start, extents)], [counts[stride] for stride in strides]
    _require(all(np.add(start, size) <= extents))
    if size != extents or list(view.strides) != strides:
        x = builder.slice(builder.reshape(x, extents), start, size)
    order = [strides.index(stride) for stride in dict.fromkeys((*view.strides, 1))]
    if order != sorted(order):
        x = builder.call(Operator.TRANSPOSE, [x], [size[axis] for axis in order], x.dtype, perms=order)
    return builder.reshape(x, shape)


def _fit_window(builder: Builder, x: Value, window: Window, is_split: bool = False) -> tuple[Value, tuple[int, ...]]:
    """TOSA's last window must end at the edge, so drop what none reads. Also returns the padding, as TOSA lists it."""
    size, padding = list(x.shape), []
    for axis, count in enumerate(window.output_size(x.shape)):
        reach = (count - 1) * window.stride[axis] + window.span[axis] - window.before[axis]
        size[1 + axis] = min(size[1 + axis], reach)
        padding += [window.before[axis], reach - size[1 + axis]]
    # Vela splits up what the hardware cannot do at once, and then loses the leading padding of a sliced input.
    is_split |= size[0] > 1 or max(window.dilation) > 2 or max(window.stride) > 3
    _require(min(size) > 0 and not (is_split and any(window.before) and tuple(size) != x.shape))
    return builder.slice(x, (0, 0, 0, 0), size), tuple(padding)


def _never_wraps(requant: Requant, sums: Interval) -> bool:
    """With double rounding the reference shifts a sum left in 32 bits, but the NPU has more."""
    return requant.rounding is Rounding.SINGLE or not requant.may_wrap(sums).any()


def _zero_point(builder: Builder, value: int, dtype: np.dtype[Any]) -> Value:
    _require(-128 <= value <= 127 if dtype == INT8 else value == 0)
    return builder.constant(value, dtype)


def _widen(builder: Builder, x: Value, rank: int, zero_point: int, factor: Factor) -> Value:
    """An operand of element-wise arithmetic. Vela folds this into the operation."""
    x = builder.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)
    factors = builder.constant(factor.multiplier, INT32), builder.constant(factor.shift, INT8)
    operands = [x, *factors, _zero_point(builder, zero_point, x.dtype), builder.constant(0, INT32)]
    return _rescale(builder, operands, INT32, tosa.SINGLE_ROUND)


def _requantise(builder: Builder, x: Value, requant: Requant, input_zero_point: int = 0) -> Value:
    multipliers, shifts = wide(requant.multipliers), 31 - wide(requant.shifts)
    is_double = requant.rounding is Rounding.DOUBLE and shifts.max() > 31
    if x.dtype == INT64:  # such sums take only 16-bit multipliers
        excess = np.maximum(np.frexp(multipliers)[1] - 15, 0)
        _require(not is_double and not np.any(multipliers % (1 << excess)))
        multipliers, shifts = multipliers >> excess, shifts - excess
    _require(multipliers.min() >= 0 and shifts.min() >= 2)
    count = 1 if requant.uniform else len(multipliers)
    operands = [
        x,
        builder.constant(multipliers[:count], INT16 if x.dtype == INT64 else INT32),
        builder.constant(shifts[:count], INT8),
        _zero_point(builder, input_zero_point, x.dtype),
        _zero_point(builder, requant.zero_point, requant.dtype),
    ]
    y = _rescale(builder, operands, requant.dtype, tosa.DOUBLE_ROUND if is_double else tosa.SINGLE_ROUND)
    return _clamp(builder, y, requant.low, requant.high)


def _rescale(builder: Builder, operands: Sequence[Value], dtype: np.dtype[Any], rounding: int) -> Value:
    x, multipliers = operands[:2]
    return builder.call(
        Operator.RESCALE,
        operands,
        x.shape,
        dtype,
        scale32=multipliers.dtype == INT32,
        rounding_mode=rounding,
        per_channel=multipliers.shape != (1,),
        input_unsigned=False,
        output_unsigned=False,
    )


def _clamp(builder: Builder, x: Value, low: int, high: int) -> Value:
    lowest, highest = limits_of(x.dtype)
    if low <= lowest and high >= highest:
        return x
    least, most = (np.array(end, x.dtype).tobytes().ljust(8, b"\0") for end in (max(low, lowest), min(high, highest)))
    return builder.call(Operator.CLAMP, [x], x.shape, x.dtype, min_val=least, max_val=most, nan_mode=tosa.PROPAGATE_NAN)
