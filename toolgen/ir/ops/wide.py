"""Softmax, normalisation and division on int16. CMSIS-NN has nothing as precise, so the arithmetic is our own."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from toolgen.ir.fixed_point import HIGHEST, INT32_MAX, LOWEST, Requant, Rounding, high_product, wide, wrap
from toolgen.ir.ops.base import Op, broadcast, require_zero_point
from toolgen.ir.ops.normalisation import MAX_NORM_LENGTH, NORMALISED_BITS, inverse_root
from toolgen.ir.tensor import INT16, INT32, QUANTISED, Array, Quant, Tensor, TensorType, require

EXPONENT_BITS = 26
# 2^-f for f from 0 to 1, in Q1.30, highest power first. A least-squares fit, good to 4 parts in a million.
POWER_OF_TWO = (7346547, -57152034, 257096107, -744157571, 1073739786)
AFFINE_BITS = 4
LARGEST_GAIN = 1 << NORMALISED_BITS - AFFINE_BITS  # gamma, in output steps
QUOTIENT_BITS = 16


@dataclass(frozen=True, eq=False)
class WideSoftmax(Op):
    """Over the last axis. The result has scale 2^-bits and zero point 0."""

    takes = (INT16,)

    multiplier: int  # the input's scale times log2(e), with EXPONENT_BITS fraction bits
    bits: int = 15

    @classmethod
    def of(cls, scale: float, bits: int = 15) -> WideSoftmax:
        return cls(min(max(round(scale * math.log2(math.e) * (1 << EXPONENT_BITS)), 1), 31 << EXPONENT_BITS), bits)

    @property
    def output(self) -> Quant:
        return Quant(2.0**-self.bits, 0)

    @property
    def reach(self) -> int:
        """An element further than this below its row's largest counts as lying this far below."""
        return (31 << EXPONENT_BITS) // self.multiplier

    def result(self, x: Tensor) -> TensorType:
        require(1 <= self.multiplier <= 31 << EXPONENT_BITS, "the input factor is out of range")
        require(x.shape and 15 <= self.bits <= 24, "softmax needs an axis, and 15 to 24 bits")
        return TensorType(x.shape, INT16, self.output)

    def compute(self, x: Array) -> Array:
        exponent = np.minimum(x.max(-1, keepdims=True) - wide(x), self.reach) * self.multiplier
        fraction = exponent % (1 << EXPONENT_BITS) << 31 - EXPONENT_BITS
        power = wide(POWER_OF_TWO[0])
        for coefficient in POWER_OF_TWO[1:]:
            power = high_product(power, fraction) + coefficient
        exponentials = power >> (exponent >> EXPONENT_BITS)
        inverse = np.minimum((1 << 61) // exponentials.sum(-1, keepdims=True), INT32_MAX)
        shares = ((high_product(exponentials, inverse) >> 29 - self.bits) + 1) >> 1
        return np.asarray(np.minimum(shares, HIGHEST), INT16)


@dataclass(frozen=True, eq=False)
class WideNorm(Op):
    """LayerNorm over the last axis, or RMSNorm when not `centred`, from int16 to int16. Zero points are 0.

    With n elements, n * x - sum is exact, and so is n^2 times the variance. Only its inverse root is approximate.
    """

    takes = (INT16,)

    gains: Array  # int32: from a normalised value with NORMALISED_BITS to output steps with AFFINE_BITS
    offsets: Array  # int32, in output steps with AFFINE_BITS, and half a step to round
    variance_floor: int  # epsilon, in the units of n^2 times the variance
    centred: bool

    @classmethod
    def of(cls, gamma: Array, beta: Array, epsilon: float, centred: bool, input: Quant, output: Quant) -> WideNorm:
        gains = gamma.astype(np.float64) / output.scale / LARGEST_GAIN * (1 << 31)
        offsets = (beta.astype(np.float64) / output.scale + 0.5) * (1 << AFFINE_BITS)
        return cls(
            np.clip(np.rint(gains), -INT32_MAX, INT32_MAX).astype(INT32),
            np.clip(np.rint(offsets), -(1 << 29), 1 << 29).astype(INT32),
            min(max(round(epsilon * (gamma.size / input.scale) ** 2), 1), 1 << 60),
            centred,
        )

    def result(self, x: Tensor) -> TensorType:
        require(self.gains.shape == self.offsets.shape == x.shape[-1:] != (), f"the parameters do not fit {x}")
        require(self.gains.dtype == self.offsets.dtype == INT32, "the parameters are not int32")
        require(self.gains.size <= MAX_NORM_LENGTH, f"a row has more than {MAX_NORM_LENGTH} elements")
        require(1 <= self.variance_floor <= 1 << 60, "epsilon is out of range")
        return TensorType(x.shape, INT16, Quant(1, 0, nominal=True))

    def compute(self, x: Array) -> Array:
        values, length = wide(x), x.shape[-1]
        total = values.sum(-1, keepdims=True) * self.centred
        variance = length * (values * values).sum(-1, keepdims=True) - total * total + self.variance_floor
        pairs = (variance >= 1 << 2 * np.arange(31)).sum(-1, keepdims=True)  # of bits: 4^(pairs - 1) <= variance
        mantissa = variance << np.maximum(32 - 2 * pairs, 0) >> np.maximum(2 * pairs - 32, 0)
        # A deviation has at most pairs + 7 bits, so this shift leaves it in 31.
        deviations, shift = length * values - total, NORMALISED_BITS + 2 - pairs
        aligned = deviations << np.maximum(shift, 0) >> np.maximum(-shift, 0)
        normalised = high_product(wrap(aligned), inverse_root(mantissa))
        affine = wrap(high_product(normalised, self.gains) + self.offsets) >> AFFINE_BITS
        return np.asarray(np.clip(affine, LOWEST, HIGHEST), INT16)


@dataclass(frozen=True, eq=False)
class WideDiv(Op):
    """The quotient, truncated to QUOTIENT_BITS fraction bits and then requantised. A zero divisor counts as one."""

    takes = QUANTISED

    left_zero_point: int
    right_zero_point: int
    requant: Requant

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require_zero_point(self.left_zero_point, dtype=left.dtype)
        require_zero_point(self.right_zero_point, dtype=right.dtype)
        require(self.requant.uniform and self.requant.rounding is Rounding.SINGLE, "it needs one 64-bit factor")
        return self.requant.result(broadcast(left, right))

    def compute(self, left: Array, right: Array) -> Array:
        a, b = wide(left) - self.left_zero_point, wide(right) - self.right_zero_point
        magnitude = (np.abs(a) << QUOTIENT_BITS) // np.maximum(np.abs(b), 1)
        return self.requant.apply(np.where((a < 0) != (b < 0), -magnitude, magnitude))
