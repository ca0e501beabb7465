"""Layers that keep their state in variable tensors. Each gives its result, and then its new state."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.tflite_float.operators import OPERATORS as operator
from toolgen.importers.tflite_float.operators.pointwise import TANH, activate
from toolgen.importers.torch.tracing import Unsupported

MAX_STEPS = 10_000
OPERAND_COUNT = 24
FLAT_TANH = 8


@operator("SVDF")
def svdf(
    x: Tensor,
    features: Tensor,
    time: Tensor,
    bias: Tensor | None = None,
    state: Any = None,
    *,
    rank: int,
    fused_activation_function: int = 0,
) -> tuple[Tensor, Tensor]:
    filters, memory = time.shape
    history = torch.cat([state.reshape(-1, filters, memory)[..., 1:], F.linear(x, features).unsqueeze(-1)], -1)
    y = F.conv1d(history, time.reshape(-1, rank, memory), bias, groups=filters // rank).squeeze(-1)
    return activate(y, fused_activation_function), history.reshape(state.shape)


@dataclass(frozen=True)
class Lstm:
    """The gates lie in torch's order: input, forget, cell, output."""

    weights: Tensor
    recurrence: Tensor
    bias: Tensor
    activation: int
    clip: float

    def clipped(self, c: Tensor) -> Tensor:
        return c.clamp(-self.clip, self.clip) if self.clip > 0 else c

    def unrolled(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = []
        for share in F.linear(x, self.weights, self.bias):
            i, forget, new, o = (share + F.linear(h, self.recurrence)).chunk(4, 1)
            c = self.clipped(forget.sigmoid() * c + i.sigmoid() * activate(new, self.activation))
            outputs.append(h := o.sigmoid() * activate(c, self.activation))
        return torch.stack(outputs), h, c

    def fused(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parameters = [self.weights, self.recurrence, self.bias, torch.zeros(len(self.bias))]
        y, h, c = torch.lstm(x, [h[None], c[None]], parameters, True, 1, 0.0, False, False, False)
        return y, h[0], self.clipped(c[0])


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(*given: Any, fused_activation_function: int = 0, cell_clip: float = 0, time_major: bool = False) -> Any:
    operands: list[Any] = [*given, *[None] * (OPERAND_COUNT - len(given))]
    x, weights, recurrence, biases = operands[0], operands[1:5], operands[5:9], operands[12:16]
    if weights[0] is None or any(part is not None for part in (*operands[9:12], *operands[16:18], *operands[20:])):
        raise Unsupported("coupled gates, peepholes, projection and layer normalisation are not supported")
    x = x if time_major else x.transpose(0, 1)
    (steps, batch, features), size = x.shape, len(biases[0])
    if steps > MAX_STEPS:
        raise Unsupported(f"it has {steps:,} steps, and the limit is {MAX_STEPS:,}")
    # torch's fused layer trusts these shapes.
    layer = Lstm(
        torch.cat(weights).reshape(4 * size, features),
        torch.cat(recurrence).reshape(4 * size, size),
        torch.cat(biases).reshape(4 * size),
        fused_activation_function,
        cell_clip,
    )
    # The device's loop clips the cell only as a call ends. Keras sets a clip of 10, beyond which tanh is flat, so that
    # matters little. The float model clips at every step, and so the build's accuracy figures count the difference.
    is_flat = not 0 < cell_clip < FLAT_TANH
    is_fused = fused_activation_function == TANH and is_flat and (cell_clip <= 0 or torch.compiler.is_exporting())
    y, h, c = (layer.fused if is_fused else layer.unrolled)(x, *(part.reshape(batch, size) for part in operands[18:20]))
    return y if time_major else y.transpose(0, 1), h.reshape(operands[18].shape), c.reshape(operands[19].shape)
