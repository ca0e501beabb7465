"""LSTM and GRU: one layer in one direction, with 16-bit state."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.fixed_point import INT32_MAX, Requant, rescale, wide, wrap
from toolgen.ir.ops.base import Op, require_type
from toolgen.ir.tensor import INT8, INT16, INT32, QUANTISED, Array, Quant, Tensor, TensorType, require

GATE_BITS = 12  # fraction bits of a gate before its activation
GATE_LIMIT = 1 << 28
GATES = {"lstm": 4, "gru": 3}
# The logistic function from 0 to 16 in steps of 1/16, in Q0.15.
SIGMOID = np.rint(32768 / (1 + np.exp(-np.arange(257) / 16))).astype(np.uint16)


def _round_shift(values: Array, count: int) -> Array:
    return np.asarray((values + (1 << count >> 1)) >> count)


def _sigmoid(x: Array) -> Array:
    index, share = np.divmod(np.minimum(np.abs(x), 0xFFFF), 256)
    table = wide(SIGMOID)
    upper = table[index] + _round_shift((table[index + 1] - table[index]) * share, 8)
    return np.where(x < 0, 32768 - upper, upper)


def _tanh(x: Array) -> Array:
    return 2 * _sigmoid(2 * x) - 32768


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
        scaled = rescale(wrap(wide(x) @ wide(self.weights).T), self.multipliers, self.shifts)
        return np.asarray(np.clip(scaled + self.bias, -GATE_LIMIT, GATE_LIMIT))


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

    def compute(self, x: Array, *initial: Array) -> list[Array]:
        state, step = [wide(part) for part in initial], self._lstm if self.cell == "lstm" else self._gru
        outputs = np.empty((*x.shape[:2], state[0].shape[1]), self.requant.dtype)
        for time in range(len(x))[:: -1 if self.reverse else 1]:
            state = step(self.from_input.apply(x[time]), self.from_hidden.apply(state[0]), state[-1])
            outputs[time] = self.requant.apply(state[0])
        return [outputs, *(part.astype(INT16) for part in state)]

    def _lstm(self, from_input: Array, from_hidden: Array, cell: Array) -> list[Array]:
        admit, forget, candidate, emit = np.split(from_input + from_hidden, 4, axis=1)
        fresh = _round_shift(_sigmoid(admit) * _tanh(candidate), 30 - self.cell_bits)
        cell = np.clip(_round_shift(_sigmoid(forget) * cell, 15) + fresh, -32768, 32767)
        squashed = _tanh(cell << GATE_BITS >> self.cell_bits)
        return [np.minimum(_round_shift(_sigmoid(emit) * squashed, 30 - self.hidden_bits), 32767), cell]

    def _gru(self, from_input: Array, from_hidden: Array, hidden: Array) -> list[Array]:
        inputs, hiddens = np.split(from_input, 3, axis=1), np.split(from_hidden, 3, axis=1)
        reset, keep = _sigmoid(inputs[0] + hiddens[0]), _sigmoid(inputs[1] + hiddens[1])
        candidate = _round_shift(_tanh(inputs[2] + _round_shift(reset * hiddens[2], 15)), 15 - self.hidden_bits)
        return [np.minimum(_round_shift(keep * hidden + (32768 - keep) * candidate, 15), 32767)]

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.shape[0] * output.shape[1] * (self.from_input.weights.size + self.from_hidden.weights.size)
