"""Quantised sums and products of single elements. Two operands broadcast as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.ir.fixed_point import HIGHEST, INT32_MAX, LOWEST, Requant, wide
from toolgen.ir.formula import Term
from toolgen.ir.formula.fixed_point import requantise, requantise_product, rescale
from toolgen.ir.intervals import Interval
from toolgen.ir.ops.base import Elementwise, broadcast
from toolgen.ir.tensor import INT8, QUANTISED, Quant, Tensor, TensorType, require

ADD_HEADROOM = 20  # ExecuTorch's left shift of both addends
WIDE_ADD_HEADROOM = 15  # TFLM's, for int16
SHORT_HEADROOM = 7  # takes an int8 to 16 bits
FEW_UNITS = 2048
MAX_INT8_OFFSET = 1 << 9  # ExecuTorch folds a constant addend into a zero point, which may then lie outside int8


def _require_offset(zero_point: int, x: Tensor) -> None:
    require(abs(zero_point) <= (MAX_INT8_OFFSET if x.dtype == INT8 else 1 << 15), "a zero point is out of range")


@dataclass(frozen=True)
class Addend:
    zero_point: int
    multiplier: int
    shift: int

    def __post_init__(self) -> None:
        require(abs(self.multiplier) <= INT32_MAX and -31 <= self.shift <= 2, "an addend's factor is out of range")


@dataclass(frozen=True, eq=False)
class Add(Elementwise):
    """Each operand is shifted left by `headroom` and rescaled to a common unit; then their sum is requantised."""

    takes = QUANTISED

    left: Addend
    right: Addend
    requant: Requant
    headroom: int = ADD_HEADROOM

    @classmethod
    def between(
        cls, left: Quant, right: Quant, output: Quant, alpha: float = 1, low: int = LOWEST, high: int = HIGHEST,
        dtype: np.dtype[Any] = INT8, headroom: int = ADD_HEADROOM,
    ) -> Add:  # fmt: skip
        """left + alpha * right. The addends' factors are whole numbers if they can be, so only the last step rounds."""
        finer, coarser = sorted((left.scale, abs(alpha) * right.scale))
        finest = coarser / (1 << (headroom - 1))
        if finest <= finer < FEW_UNITS * finest and 2 * finest < output.scale:  # so small a factor must not round
            finest = finer / (finer // finest)
        multiplier = min(math.ceil(math.ldexp(finest / output.scale, 31)), INT32_MAX)
        unit = max(finest, math.ldexp(multiplier, -31) * output.scale)
        fraction_bits = 0 if finer >= finest else 31 - headroom
        first, second = (
            Addend(
                quant.zero_point,
                round(weight * quant.scale / unit * 2**fraction_bits) << 31 - headroom - fraction_bits,
                0,
            )
            for quant, weight in ((left, 1), (right, alpha))
        )
        return cls(first, second, Requant(wide(multiplier), wide(0), output.zero_point, low, high, dtype), headroom)

    @classmethod
    def in_halfwords(cls, sides: Sequence[tuple[Quant, np.dtype[Any], float]], output: Quant, *clamp: Any) -> Add:
        """With no value beyond 16 bits, so that a vector holds twice as many. It keeps about 12 bits of the sum."""
        steps = [(quant, weight, SHORT_HEADROOM * (dtype == INT8)) for quant, dtype, weight in sides]
        finest = 1.001 * sum(abs(weight) * quant.scale / (1 << bits) for quant, weight, bits in steps) / output.scale
        shift = max(math.frexp(finest)[1], 0)
        multiplier = 1 << 14 if shift else math.ceil(finest * (1 << 15))  # one that is above 1 is a plain shift
        unit = output.scale * math.ldexp(multiplier, shift + bool(shift) - 15)
        first, second = (
            Addend(quant.zero_point, round(weight * quant.scale / unit * 2.0 ** (15 - bits)) << 9 + bits, 0)
            for quant, weight, bits in steps
        )
        requant = Requant(wide(min(multiplier << 16, INT32_MAX)), wide(shift + bool(shift)), output.zero_point, *clamp)
        return cls(first, second, requant, SHORT_HEADROOM)

    def whole_factor(self, side: Addend) -> int | None:
        """The integer that this side is multiplied by, if its rescaling never rounds."""
        factor, rest = divmod(side.multiplier, 1 << (31 - self.headroom - side.shift))
        return None if rest or side.shift > 0 else factor

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        for x, side in ((left, self.left), (right, self.right)):
            _require_offset(side.zero_point, x)
            largest = int(Interval.of_type(x.dtype, side.zero_point).largest[0])
            require(0 <= self.headroom <= 22 and largest << self.headroom <= INT32_MAX, "the headroom is too large")
        return self.requant.result(broadcast(left, right))

    def formula(self, left: Term, right: Term) -> Term:
        addends, offset = [], 0
        for x, side in ((left, self.left), (right, self.right)):
            if (factor := self.whole_factor(side)) is None:
                addends.append(rescale(x - side.zero_point << self.headroom, side.multiplier, side.shift))
            else:
                addends.append(x * factor)
                offset -= side.zero_point * factor
        return requantise(addends[0] + offset + addends[1], self.requant)


@dataclass(frozen=True, eq=False)
class Mul(Elementwise):
    takes = QUANTISED

    left_zero_point: int
    right_zero_point: int
    requant: Requant

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        _require_offset(self.left_zero_point, left)
        _require_offset(self.right_zero_point, right)
        return self.requant.result(broadcast(left, right))

    def formula(self, left: Term, right: Term) -> Term:
        return requantise_product(left - self.left_zero_point, right - self.right_zero_point, self.requant)
