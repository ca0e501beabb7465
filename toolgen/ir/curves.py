"""TFLM's fixed-point curves. Qi stands for a 32-bit number with i integer bits."""

from __future__ import annotations

import math

import numpy as np

from toolgen.ir.fixed_point import INT32_MAX, high_product, shift_right, wide
from toolgen.ir.tensor import Array


def _q0(real: float) -> int:
    return round(math.ldexp(real, 31))


def leading_zeros(x: Array) -> Array:
    """Of 32 bits."""
    return 32 - wide(np.frexp(x)[1])


def _saturating_left(x: Array, count: Array | int) -> Array:
    return wide(np.clip(x << count, -INT32_MAX - 1, INT32_MAX))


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


def inverse_root(x: Array) -> tuple[Array, Array]:
    """1 / sqrt(x) for whole numbers, as a multiplier and a shift, by five Newton steps."""
    pairs = (leading_zeros(np.maximum(x, 1)) - 3) // 2  # of bits, that bring x to between 2^27 and 2^29
    half = shift_right((x << np.maximum(2 * pairs, 0) >> np.maximum(-2 * pairs, 0)) >> 1, 1)
    root = np.full_like(half, 1 << 28)  # Q3
    for _ in range(5):
        cube = _saturating_left(high_product(high_product(root, root), root), 6)
        root = _saturating_left(high_product(3 << 27, root) - high_product(half, cube), 3)
    multiplier = high_product(root, _q0(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    return np.where(x <= 1, INT32_MAX, multiplier), np.where(x <= 1, 0, np.minimum(pairs - 11, 0))


# The coefficients of `logarithm`, in Q0.
_ROOT = 2**0.25
LOG_TWO, LOG_CENTRE, ROOT_HALF = _q0(math.log(2)), _q0(1 / _ROOT), _q0(math.sqrt(0.5))
LOG_TERMS = tuple(map(_q0, (11 / 240 * _ROOT, _ROOT / 20, 2 / _ROOT - _ROOT, _ROOT / 4)))


def logarithm(x: Array) -> Array:
    """From Q12, at least 1, to Q5. Powers of sqrt(2) are split off, and the rest goes through a rational function."""
    whole, halved = leading_zeros(x) - 1, leading_zeros(high_product(x, ROOT_HALF)) - 1
    rest = np.minimum(_saturating_left(high_product(x << whole, ROOT_HALF), 1), _saturating_left(x, halved))
    power = np.maximum(4 * (11 - whole) + 1, 4 * (12 - halved) - 1) << 23  # Q6
    mean, gap = (rest + LOG_CENTRE + 1) >> 1, 2 * (rest - LOG_CENTRE)
    square, (cubic, quadratic, constant, linear) = high_product(gap, gap), LOG_TERMS
    above = high_product(gap, rest) + high_product(high_product(gap, square), cubic)
    below = high_product(mean, constant + gap + high_product(quadratic, square)) + high_product(linear, gap)
    return 2 * (high_product(power, LOG_TWO) + high_product(shift_right(above, 6), reciprocal(below)))
