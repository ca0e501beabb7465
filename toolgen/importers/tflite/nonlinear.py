"""TFLM's fixed-point curves. Qi stands for a 32-bit number with i integer bits."""

from __future__ import annotations

import math

import numpy as np

from toolgen.ir import Array
from toolgen.ir.fixed_point import INT32_MAX, high_product, shift_right, wide


def _q0(real: float) -> int:
    return round(math.ldexp(real, 31))


def exponential(x: Array, integer_bits: int) -> Array:
    """exp of a non-positive number, in Q0: a polynomial around -1/8, then one factor for each higher bit."""
    quarter = 1 << 29 - integer_bits
    rest = x % quarter - quarter
    centred = (rest << integer_bits) + _q0(1 / 8)
    square = high_product(centred, centred)
    higher = shift_right(high_product(square, square), 2) + high_product(square, centred)
    series = centred + shift_right(high_product(higher, _q0(1 / 3)) + square, 1)
    result = _q0(math.exp(-1 / 8)) + high_product(_q0(math.exp(-1 / 8)), series)
    for bit in range(integer_bits + 2):
        factor = _q0(math.exp(-(2.0**bit) / 4))
        result = np.where((rest - x) & quarter << bit, high_product(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x) from Q0 to Q2, by three Newton steps."""
    half = (x + (1 << 31)) >> 1
    estimate = _q0(48 / 17 / 4) + high_product(half, _q0(-32 / 17 / 4))
    for _ in range(3):
        estimate = estimate + 4 * high_product(estimate, (1 << 29) - high_product(half, estimate))
    return wide(estimate)


def reciprocal(x: Array) -> Array:
    """1 / (1 + x), in Q0."""
    return wide(np.minimum(2 * _twice_reciprocal(x), INT32_MAX))


def logistic(x: Array) -> Array:
    """From Q4 to Q0."""
    upper = reciprocal(exponential(-np.abs(x), 4))
    return np.select([x > 0, x < 0], [upper, INT32_MAX - upper], 1 << 30)


def tanh(x: Array) -> Array:
    """From Q4 to Q0. Read as Q5, x is doubled."""
    return wide(np.sign(x) * np.minimum(4 * (_twice_reciprocal(exponential(-np.abs(x), 5)) - (1 << 29)), INT32_MAX))
