"""LSTM and GRU: one layer in one direction, with 16-bit state."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toolgen.ir.fixed_point import HIGHEST, INT32_MAX, LOWEST, Requant, clamp, high_product, wide, wrap
from toolgen.ir.formula import Term, evaluate_all, variable
from toolgen.ir.formula.fixed_point import curve_of_magnitude, requantise
from toolgen.ir.ops.base import Op, require_type
from toolgen.ir.tensor import INT8, INT16, INT32, QUANTISED, Array, Quant, Tensor, TensorType, require

GATE_BITS = 12  # fraction bits of a gate before its activation
GATE_LIMIT = 1 << 28
GATES = {"lstm": 4, "gru": 3}
# The logistic function from 0 to 16 in steps of 1/16, in Q0.15.
SIGMOID = wide(np.rint(32768 / (1 + np.exp(-np.arange(257) / 16))))
HALF = 1 << 14
RISES_AND_VALUES = (np.diff(SIGMOID) << 16 | SIGMOID[:-1] - HALF).astype(INT32)  # one load fetches both


def _centred_sigmoid(x: Term) -> Term:
    """sigmoid(x) - 0.5, which is odd."""
    return curve_of_magnitude(RISES_AND_VALUES, x, 8, 0xFFFF, 128) * (x >> 31 | 1)


def _sigmoid(x: Term) -> Term:
    return _centred_sigmoid(x) + HALF


def _tanh(x: Term) -> Term:
    return _centred_sigmoid(x << 1) << 1


def _product(a: Term, b: Term, shift: int) -> Term:
    return (a * b).with_("round_shift", shift)


@dataclass(frozen=True, eq=False)
class Projection:
    """weights [gates * hidden, in] applied to raw stored values. The bias is added after scaling, with GATE_BITS."""

    weights: Array
    multipliers: Array
    shifts: Array
    bias: Array

    @classmethod
    def of(cls, weights: Array, bias: Array, scale: float, zero_point: int = 0, largest: int = 255) -> Projection:
        """Quantise float weights, row by row, for an operand of this scale and largest stored value."""
        steps = np.maximum(np.abs(weights).max(axis=1).astype(np.float64), 1e-12) / 127
        # A row that is long enough for its 32-bit sum to wrap gets coarser steps. Rounding at most doubles a weight.
        room = INT32_MAX / largest
        steps = np.maximum(steps, np.abs(weights).sum(axis=1) / max(room - weights.shape[1] / 2, room / 2))
        stored = np.rint(weights / steps[:, None]).astype(INT8)
        factors = Requant.of(steps * scale * (1 << GATE_BITS), 0)
        offset = (bias - zero_point * scale * steps * stored.sum(axis=1)) * (1 << GATE_BITS)
        return cls(
            stored, factors.multipliers, factors.shifts, np.clip(np.rint(offset), -GATE_LIMIT, GATE_LIMIT).astype(INT32)
        )

    def __post_init__(self) -> None:
        require(self.weights.dtype == INT8 and self.weights.ndim == 2, "the weights are not an int8 matrix")
        for values in (self.multipliers, self.shifts, self.bias):
            require(values.dtype == INT32 and values.shape == self.weights.shape[:1], "a parameter does not fit")
        require(np.all((self.shifts >= 0) & (self.shifts <= 30)), "a shift is out of range")
        require(np.all(np.abs(wide(self.multipliers)) <= INT32_MAX), "a multiplier is out of range")

    def apply(self, x: Array) -> Array:
        sums = wide(x.astype(np.float64) @ self.weights.T)  # exact, and quicker than in integers
        return clamp(high_product(wrap(sums << self.shifts), self.multipliers) + self.bias, -GATE_LIMIT, GATE_LIMIT)


@dataclass(frozen=True, eq=False)
class Recurrent(Op):
    """From x [T, B, in] and state [B, hidden] (h, and c for an LSTM) to y [T, B, hidden] and the final state.

    x and y are int8 or int16. h and c are int16 with zero point 0 and scales 2^-hidden_bits and 2^-cell_bits.
    The gates are in PyTorch's order.
    """

    takes = QUANTISED

    cell: str
    from_input: Projection
    from_hidden: Projection
    requant: Requant  # from h to y
    hidden_bits: int
    cell_bits: int = 0
    reverse: bool = False

    @property
    def name(self) -> str:
        return self.cell

    def result(self, x: Tensor, *state: Tensor) -> list[TensorType]:
        require(self.cell in GATES and len(state) == GATES[self.cell] - 2, "the state does not fit the cell")
        require_type(*state, dtype=INT16)
        require(self.requant.uniform, "a recurrent layer has one multiplier")
        require(1 <= self.hidden_bits <= 15 and 0 <= self.cell_bits <= 15, "the state's scale is out of range")
        rows, hidden = self.from_hidden.weights.shape
        require(
            len(x.shape) == 3 and self.from_input.weights.shape == (rows, x.shape[2]), f"the weights do not fit {x}"
        )
        require(rows == GATES[self.cell] * hidden, "the weights do not fit the cell")
        require(all(part.shape == (x.shape[1], hidden) for part in state), f"the state does not fit {x}")
        return [
            self.requant.result((*x.shape[:2], hidden)),
            *(
                TensorType(part.shape, INT16, Quant(2.0**-bits, 0))
                for part, bits in zip(state, (self.hidden_bits, self.cell_bits), strict=False)
            ),
        ]

    @cached_property
    def formulas(self) -> tuple[Term, ...]:
        """A unit's next c (for an LSTM), h and y, from its gates by the input, those by h, and its c or else its h."""
        count = GATES[self.cell]
        parts = [variable(position, INT32, (-GATE_LIMIT, GATE_LIMIT)) for position in range(2 * count)]
        state = (self._lstm if self.cell == "lstm" else self._gru)(
            parts[:count], parts[count:], variable(2 * count, INT16)
        )
        return *state, requantise(state[-1], self.requant)

    def _lstm(self, from_input: list[Term], from_hidden: list[Term], cell: Term) -> list[Term]:
        admit, forget, candidate, emit = (a + b for a, b in zip(from_input, from_hidden, strict=True))
        fresh = _product(_sigmoid(admit), _tanh(candidate), 30 - self.cell_bits)
        cell = (_product(_sigmoid(forget), cell, 15) + fresh).clamp(LOWEST, HIGHEST)
        squashed = _tanh(cell << max(GATE_BITS - self.cell_bits, 0) >> max(self.cell_bits - GATE_BITS, 0))
        return [cell, _product(_sigmoid(emit), squashed, 30 - self.hidden_bits).clamp(LOWEST, HIGHEST)]

    def _gru(self, from_input: list[Term], from_hidden: list[Term], hidden: Term) -> list[Term]:
        """reset * h needs more than 32 bits, so both are shifted up for a high product."""
        reset, keep = (_sigmoid(from_input[gate] + from_hidden[gate]) for gate in (0, 1))
        recalled = (from_hidden[2] << 1).with_("high_product", reset << 15)
        candidate = _tanh(from_input[2] + recalled).with_("round_shift", 15 - self.hidden_bits)
        return [(candidate + _product(keep, hidden - candidate, 15)).clamp(LOWEST, HIGHEST)]

    def compute(self, x: Array, *initial: Array) -> list[Array]:
        state, outputs = list(initial), np.empty((*x.shape[:2], initial[0].shape[1]), self.requant.dtype)
        from_input = self.from_input.apply(x)
        for time in range(len(x))[:: -1 if self.reverse else 1]:
            sides = np.hstack([from_input[time], self.from_hidden.apply(state[0])])
            gates = sides.reshape(len(sides), -1, outputs.shape[2]).swapaxes(0, 1)
            outputs[time], *state = evaluate_all(self.formulas, [*gates, state[-1]])[::-1]
        return [outputs, *(part.astype(INT16) for part in state)]

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.shape[0] * output.shape[1] * (self.from_input.weights.size + self.from_hidden.weights.size)
