"""LSTM and SVDF, which keep their state in variable tensors."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from tflite import ActivationFunctionType as Activation
from torch import Tensor
from torch.nn import functional as F

from toolgen import ir
from toolgen.importers.tflite.options import (
    BIASES,
    CELL,
    HIDDEN,
    HIDDEN_WEIGHTS,
    INPUT_WEIGHTS,
    lstm_order,
    real_limits,
)
from toolgen.importers.tflite.replay.call import ReplayCall, replay_rule
from toolgen.importers.tflite.replay.layers import bias
from toolgen.importers.tflite.rules.pointwise import activated
from toolgen.importers.tflite.rules.recurrent import gates
from toolgen.ir.tensor import require

MAX_STEPS = 10_000
FLAT_TANH = 8


def _svdf(x: Tensor, features: Tensor, time: Tensor, bias: Tensor, state: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    filters, memory = time.shape
    history = torch.cat([state.reshape(-1, filters, memory)[..., 1:], F.linear(x, features).unsqueeze(-1)], -1)
    return F.conv1d(history, time.reshape(-1, rank, memory), bias, groups=filters // rank).squeeze(-1), history


@replay_rule("SVDF")
def svdf(call: ReplayCall) -> ir.Tensor:
    y, history = call.record_many(_svdf, *map(call.input, range(3)), bias(call, 3), call.input(4), call.options["rank"])
    call.assign(4, history)
    return activated(call, y)


@dataclass(frozen=True)
class Lstm:
    """On [steps, batch, features]. The gates lie in torch's order: input, forget, cell, output."""

    activation: int
    clip: float

    def __call__(self, x: Tensor, h: Tensor, c: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The device's loop clips the cell only as a call ends. Keras sets a clip of 10, beyond which tanh is flat, so
        # that matters little. The float model clips at every step, so the accuracy figures count the difference.
        may_fuse = self.clip <= 0 or (self.clip >= FLAT_TANH and torch.compiler.is_exporting())
        weights, recurrence, bias = parameters
        if self.activation == Activation.TANH and may_fuse:
            layer = [*parameters, torch.zeros(len(bias))]
            y, h, c = torch.lstm(x, [h[None], c[None]], layer, True, 1, 0.0, False, False, False)
            return y, h[0], self._clipped(c[0])
        outputs = []
        for share in F.linear(x, weights, bias):
            i, forget, new, o = (share + F.linear(h, recurrence)).chunk(4, 1)
            c = self._clipped(forget.sigmoid() * c + i.sigmoid() * self._activated(new))
            outputs.append(h := o.sigmoid() * self._activated(c))
        return torch.stack(outputs), h, c

    def _clipped(self, c: Tensor) -> Tensor:
        return c.clamp(-self.clip, self.clip) if self.clip > 0 else c

    def _activated(self, x: Tensor) -> Tensor:
        return x.tanh() if self.activation == Activation.TANH else x.clamp(*real_limits(self.activation))


@replay_rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: ReplayCall) -> ir.Tensor:
    first, second, last = lstm_order(call)
    x, size = call.transpose(call.input(0), (second, first, last)), call.input(BIASES).size
    steps, batch, features = x.shape
    require(steps <= MAX_STEPS, f"it has {steps:,} steps, and the limit is {MAX_STEPS:,}")
    # torch's fused layer trusts these shapes.
    shapes = {INPUT_WEIGHTS: (4 * size, features), HIDDEN_WEIGHTS: (4 * size, size), BIASES: (4 * size,)}
    parameters = [call.reshape(gates(call, at), shapes[at]) for at in shapes]
    states = [call.reshape(call.input(index), (batch, size)) for index in (HIDDEN, CELL)]
    layer = Lstm(call.options["fused_activation_function"], call.options["cell_clip"])
    y, hidden, cell = call.record_many(layer, x, *states, *parameters)
    call.assign(HIDDEN, hidden)
    call.assign(CELL, cell)
    return call.transpose(y, (second, first, last))
