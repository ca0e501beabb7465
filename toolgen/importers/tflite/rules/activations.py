"""Functions of one element. On int8 each is a table, filled by TFLM's arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from toolgen.importers.tflite import nonlinear
from toolgen.importers.tflite.call import Call, rule
from toolgen.importers.tflite.scaling import Factor, quant, round_away, scale32
from toolgen.ir import Array, Tensor, ops
from toolgen.ir.fixed_point import INT32_MAX, shift_right
from toolgen.ir.tensor import INT8, UINT8, require


def table(call: Call, x: Tensor, function: Callable[[Array], Array]) -> Tensor:
    """`function` takes the input less its zero point, and gives stored values, which saturate."""
    y, first = call.output, np.iinfo(x.dtype).min
    require(y.dtype in (INT8, UINT8), f"its output is {y.dtype}")
    entries = function(np.arange(first, first + 256) - quant(x).zero_point)
    stored = np.clip(entries, np.iinfo(y.dtype).min, np.iinfo(y.dtype).max).astype(y.dtype)
    if x.dtype == y.dtype and np.array_equal(stored, np.arange(first, first + 256)):
        return x
    return call.cast(call.add(ops.Table(stored.view(INT8)), x), y.dtype)


@rule("LOGISTIC", "TANH")
def squash(call: Call) -> Tensor:
    x, is_tanh = call.input(0, INT8), call.operator.name == "TANH"
    fraction, shift = math.frexp(quant(x).scale * (1 << 27))
    require(0 <= shift <= 62, "its input's scale is out of range")
    factor, radius = Factor(int(round_away(fraction * (1 << 31))), shift), (15 << 27) >> shift

    def entries(steps: Array) -> Array:
        q4 = factor.apply(steps)
        inside = shift_right(nonlinear.tanh(q4), 24) if is_tanh else shift_right(nonlinear.logistic(q4), 23) - 128
        return np.select([steps <= -radius, steps >= radius], [-128, 127], inside)

    return table(call, x, entries)


@rule("QUANTIZE")
def quantize(call: Call) -> Tensor:
    x, y = call.input(0, INT8, UINT8), call.output
    factor = Factor.of(quant(x).scale / quant(y).scale)
    return table(call, x, lambda steps: factor.apply(steps) + quant(y).zero_point)


@rule("SOFTMAX")
def softmax(call: Call) -> Tensor:
    x = call.input(0, INT8)
    real = min(call.options["beta"] * float(scale32(x)) * (1 << 26), INT32_MAX)
    require(real > 1, "its beta or its input's scale is too small")
    return call.add(ops.Softmax.of(real / (1 << 26)), x)
