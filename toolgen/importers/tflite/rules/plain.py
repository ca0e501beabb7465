"""Operators on stored values: indices, truth values, and the floats that a converter leaves between integer layers."""

from __future__ import annotations

import math

import numpy as np

from toolgen.importers.tflite.call import Call, rule
from toolgen.importers.tflite.scaling import real_limits
from toolgen.ir import Tensor
from toolgen.ir.tensor import BOOL, FLOAT32, INT32, INT64, require

NUMBERS = (FLOAT32, INT32, INT64)


def scalar(value: float, like: Tensor) -> Tensor:
    return Tensor.constant(np.array(value, like.dtype))


def clamp(call: Call, x: Tensor, low: float, high: float) -> Tensor:
    for function, bound in (("maximum", low), ("minimum", high)):
        x = call.function(function, x, scalar(bound, x)) if math.isfinite(bound) else x
    return x


def fused_activation(call: Call, x: Tensor) -> Tensor:
    return clamp(call, x, *real_limits(call.options["fused_activation_function"]))


@rule("SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN", "POW", "ATAN2")
def float_function(call: Call) -> Tensor:
    return call.function(call.operator.name.lower(), *call.inputs(FLOAT32))


@rule("NEG")
def neg(call: Call) -> Tensor:
    return call.function("neg", call.input(0, *NUMBERS))


@rule("SQUARE")
def square(call: Call) -> Tensor:
    return call.function("mul", x := call.input(0, FLOAT32), x)


@rule("FLOOR_MOD")
def floor_mod(call: Call) -> Tensor:
    return call.function("remainder", call.input(0, *NUMBERS), call.input(1, *NUMBERS))


@rule("FLOOR_DIV")
def floor_div(call: Call) -> Tensor:
    a, b = call.input(0, *NUMBERS), call.input(1, *NUMBERS)
    if a.dtype == FLOAT32:
        return call.function("floor", call.function("div", a, b))
    dividend, divisor = call.constant(0), call.constant(1, a.dtype)
    require(divisor.size == 1 or divisor.shape == dividend.shape, f"{a} cannot be divided by {b}")
    return Tensor.constant(np.asarray(dividend // divisor))


@rule("MAXIMUM", "MINIMUM")
def extreme(call: Call) -> Tensor:
    return call.function(call.operator.name.lower(), call.input(0), call.input(1))


@rule("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
def logical(call: Call) -> Tensor:
    return call.function(call.operator.name.lower(), *call.inputs(BOOL))


@rule("SELECT_V2")
def select(call: Call) -> Tensor:
    return call.function("where", call.input(0, BOOL), call.input(1), call.input(2))


@rule("CAST")
def cast(call: Call) -> Tensor:
    return call.cast(call.input(0), call.output.dtype)
