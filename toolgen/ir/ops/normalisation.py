"""Softmax and layer normalisation over the last axis, in integers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toolgen.ir.fixed_point import INT32_MAX, high_product, shift_right, wide, wrap
from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.tensor import INT8, INT32, Array, Quant, Tensor, TensorType, require

SUM_HEADROOM = 12
NORMALISED_BITS = 22
VARIANCE_BITS = 14
AFFINE_BITS = 8
MAX_NORM_LENGTH = 1 << 14


def _exponential(x: Array) -> Array:
    """exp of a non-positive Q5.26 number, in Q0.31: a polynomial on the last quarter, then a factor for each bit."""
    rest = x % (1 << 24) - (1 << 24)
    centred = 32 * rest + (1 << 28)
    square = high_product(centred, centred)
    higher = shift_right(high_product(square, square), 2) + high_product(square, centred)
    series = shift_right(high_product(higher, 715827883) + square, 1)
    result = 1895147668 + high_product(1895147668, centred + series)
    for bit, factor in enumerate((1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242), start=24):
        result = np.where((rest - x) >> bit & 1, high_product(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)


def _reciprocal(x: Array) -> Array:
    """1 / (1 + x) for x in Q0.31, by three Newton steps."""
    half = (x + (1 << 31)) >> 1
    estimate = 1515870810 + high_product(half, -1010580540)
    for _ in range(3):
        estimate = estimate + 4 * high_product(estimate, (1 << 29) - high_product(half, estimate))
    return np.asarray(np.minimum(2 * estimate, INT32_MAX))


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """CMSIS-NN's softmax. The result has scale 2^-bits and zero point -128; more than 8 bits suit long rows."""

    takes = (INT8,)

    multiplier: int
    shift: int
    diff_min: int
    bits: int = 8

    @classmethod
    def of(cls, scale: float, bits: int = 8) -> Softmax:
        fraction, shift = math.frexp(min(max(scale * (1 << 26), 1), INT32_MAX))
        return cls(min(round(fraction * (1 << 31)), INT32_MAX), shift, -((31 << 26) >> shift), bits)

    @property
    def input_scale(self) -> float:
        return math.ldexp(self.multiplier, self.shift - 31 - 26)

    @property
    def output(self) -> Quant:
        return Quant(2.0**-self.bits, -128)

    @cached_property
    def exponentials(self) -> Array:
        """Indexed by how far an element lies below its row's largest."""
        differences = -np.arange(256)
        values = _exponential(high_product(wrap(differences << self.shift), self.multiplier))
        return np.where(differences >= self.diff_min, values, 0).astype(INT32)

    def result(self, x: Tensor) -> TensorType:
        require(0 <= self.multiplier <= INT32_MAX and 0 <= self.shift <= 31, "the input factor is out of range")
        require(-(1 << 31) <= max(self.diff_min, -255) << self.shift <= 0, "diff_min does not fit the shift")
        require(x.shape and 8 <= self.bits <= 20, "softmax needs an axis, and 8 to 20 bits")
        return TensorType(x.shape, INT8, self.output)

    def compute(self, x: Array) -> Array:
        exponentials = wide(self.exponentials)[x.max(-1, keepdims=True) - wide(x)]
        total = shift_right(exponentials, SUM_HEADROOM).sum(-1, keepdims=True)
        zeros = 32 - wide(np.frexp(total)[1])  # negative where CMSIS-NN's 32-bit total would overflow
        scale = _reciprocal(wide(np.ldexp(total.astype(np.float64), zeros)) - (1 << 31))
        shares = shift_right(high_product(scale, exponentials), 31 + SUM_HEADROOM - self.bits - zeros)
        return np.asarray(np.minimum(shares - 128, 127), INT8)


def inverse_root(mantissa: Array) -> Array:
    """1 / sqrt(x) in Q2.29, for x from 0.25 to 1 in Q0.32, to about 15 bits: a table, then two Newton steps."""
    root = wide(INVERSE_ROOTS)[(mantissa >> 27) - 8] << 22
    for _ in range(2):
        root = root * ((3 << 26) - (mantissa * (root * root >> 32) >> 32)) >> 27
    return np.asarray(root)


def _inverse_deviation(variance: Array) -> Array:
    """2^NORMALISED_BITS / sqrt(variance)"""
    halved = (32 - wide(np.frexp(variance)[1])) >> 1
    root = inverse_root(variance << 2 * halved)
    return np.asarray(root >> (29 + 16 - NORMALISED_BITS - VARIANCE_BITS // 2 - halved))


INVERSE_ROOTS = [round(128 / math.sqrt((index + 0.5) / 32)) for index in range(8, 32)]


@dataclass(frozen=True, eq=False)
class Norm(Op):
    """LayerNorm, or RMSNorm when not `centred`. The integers derive from the float32 parameters."""

    takes = (INT8,)

    gamma: Array
    beta: Array
    epsilon: float
    centred: bool
    input: Quant
    output: Quant

    @property
    def inverse_length(self) -> int:
        return min(round((1 << 31) / self.gamma.size), INT32_MAX)

    @property
    def variance_floor(self) -> int:
        return min(max(round(self.epsilon / self.input.scale**2 * (1 << VARIANCE_BITS)), 1), 1 << 30)

    @property
    def gains(self) -> Array:
        gains = self.gamma.astype(np.float64) / self.output.scale * (1 << (31 - NORMALISED_BITS + AFFINE_BITS))
        return np.asarray(np.clip(np.rint(gains), -INT32_MAX, INT32_MAX), INT32)

    @property
    def offsets(self) -> Array:
        offsets = (self.beta.astype(np.float64) / self.output.scale + self.output.zero_point + 0.5) * (1 << AFFINE_BITS)
        return np.asarray(np.clip(np.rint(offsets), -(1 << 29), 1 << 29), INT32)

    def result(self, x: Tensor) -> TensorType:
        require_zero_point(self.input.zero_point, self.output.zero_point)
        require(self.gamma.shape == self.beta.shape == x.shape[-1:], f"the parameters do not fit {x}")
        require(np.isfinite([self.gamma, self.beta]).all() and 0 <= self.epsilon < 1e30, "a parameter is not finite")
        require(self.gamma.size <= MAX_NORM_LENGTH, f"a row has more than {MAX_NORM_LENGTH} elements")
        return TensorType(x.shape, INT8, self.output)

    def compute(self, x: Array) -> Array:
        values = wide(x) - (0 if self.centred else self.input.zero_point)
        mean = values.sum(-1, keepdims=True) * self.inverse_length >> 8 if self.centred else wide(0)  # Q8.23
        mean_square = (values * values).sum(-1, keepdims=True) * self.inverse_length >> (31 - VARIANCE_BITS)
        variance = np.maximum(mean_square - (mean * mean >> (46 - VARIANCE_BITS)), 0) + self.variance_floor
        gain = _inverse_deviation(variance)
        normalised = wrap(values * gain - (mean * gain >> 23))
        affine = wrap(high_product(normalised, self.gains) + self.offsets) >> AFFINE_BITS
        return np.asarray(np.clip(affine, -128, 127), INT8)
