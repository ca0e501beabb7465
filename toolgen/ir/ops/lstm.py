"""TFLM's integer LSTM, and the 16-bit logistic function and tanh that it is made of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from toolgen.ir.fixed_point import HIGHEST, LOWEST, Requant, Rounding, wide, wrap
from toolgen.ir.ops.base import Op, require_type
from toolgen.ir.ops.convolution import Linear
from toolgen.ir.tensor import INT16, QUANTISED, Array, Tensor, TensorType, require


def _knots() -> Array:
    """The logistic function in steps of 1/24, in Q0.16. Each knot is lifted by half its segment's greatest error."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 65535).astype(np.uint16)


KNOTS = _knots()


@dataclass(frozen=True, eq=False)
class Squash(Op):
    """From int16 to Q0.15. x * multiplier / 2^shift is the real input times 3 * 2^12."""

    takes = (INT16,)

    function: Literal["sigmoid", "tanh"]
    multiplier: int = 3
    shift: int = 0

    @property
    def name(self) -> str:
        return self.function

    def __post_init__(self) -> None:
        require(0 <= self.multiplier < 1 << 31 and 0 <= self.shift <= 31, "the input's factor is out of range")

    def result(self, x: Tensor) -> TensorType:
        return TensorType(x.shape, INT16)

    def compute(self, x: Array) -> Array:
        scaled = wrap(wide(x) * self.multiplier + (1 << self.shift >> 1)) >> self.shift
        bits = 9 if self.function == "sigmoid" else 8  # tanh(x) is 2 sigmoid(2 x) - 1
        position = np.minimum(np.abs(scaled), 255 << bits)
        index, knots = position >> bits, wide(np.append(KNOTS, 0))
        upper = (knots[index] - 32768 << bits) + position % (1 << bits) * (knots[index + 1] - knots[index])
        if self.function == "tanh":
            return np.asarray(np.sign(scaled) * (upper + 128 >> 8), INT16)
        return np.asarray(16384 + np.sign(scaled) * np.minimum(upper + 512 >> 10, 16383), INT16)


SIGMOID, TANH = Squash("sigmoid"), Squash("tanh")


@dataclass(frozen=True, eq=False)
class IntegerLstm(Op):
    """From x [B, T, in], h [B, units] and c [B, units] to y [B, T, units] and the final h and c.

    h has the type and scale of y, and c is int16. Both projections give the gates in Q3.12, in the order input,
    forget, candidate, output.
    """

    takes = QUANTISED

    from_input: Linear
    from_hidden: Linear
    kept: Requant  # from forget gate * c to c
    admitted: Requant  # from input gate * candidate to c
    requant: Requant  # from output gate * tanh(c) to h
    cell_tanh: Squash
    cell_clip: int = 0  # 0 for none

    @property
    def name(self) -> str:
        return "lstm"

    @property
    def cell_bounds(self) -> tuple[int, int]:
        return (-self.cell_clip, self.cell_clip) if self.cell_clip else (LOWEST, HIGHEST)

    def result(self, x: Tensor, hidden: Tensor, cell: Tensor) -> list[TensorType]:
        require_type(cell, dtype=INT16)
        require_type(x, hidden, dtype=self.requant.dtype)
        fits = len(x.shape) == 3 and hidden.shape == cell.shape == (x.shape[0], *cell.shape[-1:])
        require(fits and len(cell.shape) == 2, f"the state {hidden} and {cell} does not fit {x}")
        for side, operand in ((self.from_input, x), (self.from_hidden, hidden)):
            gates = side.result(operand)
            require((gates.shape[-1], gates.dtype) == (4 * cell.shape[1], INT16), "the weights do not fit the state")
            require(not side.weight_zero_point and not side.requant.zero_point, "a projection has a zero point")
            require(not side.requant.clamps, "a projection has a clamp")
        for product in (self.kept, self.admitted, self.requant):
            require(product.multipliers.size == 1 and product.rounding is Rounding.DOUBLE, "a product has one factor")
        for product in (self.kept, self.admitted):
            require(product.dtype == INT16 and not product.zero_point and not product.clamps, "c is plain int16")
        require(0 <= self.cell_clip <= HIGHEST and self.cell_tanh.function == "tanh", "the cell is not an LSTM's")
        return [self.requant.result((*x.shape[:2], cell.shape[1])), hidden.type, cell.type]

    def compute(self, x: Array, hidden: Array, cell: Array) -> list[Array]:
        outputs = []
        for from_input in wide(self.from_input.compute(x)).swapaxes(0, 1):
            gates = np.clip(from_input + self.from_hidden.compute(hidden), LOWEST, HIGHEST)
            admit, forget, candidate, emit = np.split(gates, 4, axis=1)
            kept = self.kept.apply(wide(SIGMOID.compute(forget)) * cell)
            admitted = self.admitted.apply(wide(SIGMOID.compute(admit)) * TANH.compute(candidate))
            cell = np.clip(wide(kept) + admitted, *self.cell_bounds).astype(INT16)
            hidden = self.requant.apply(wide(SIGMOID.compute(emit)) * self.cell_tanh.compute(cell))
            outputs.append(hidden)
        return [np.stack(outputs, axis=1), hidden, cell]

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.shape[0] * output.shape[1] * (self.from_input.weights.size + self.from_hidden.weights.size)
