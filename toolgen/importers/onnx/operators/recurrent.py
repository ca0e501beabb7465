"""LSTM, GRU and RNN. The forms that torch has run as loops on the device, and the others are unrolled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.onnx.operators import OPERATORS as operator
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder
from toolgen.importers.torch.tracing import Unsupported

MAX_STEPS = 10_000
USUAL = {"lstm": ["sigmoid", "tanh", "tanh"], "gru": ["sigmoid", "tanh"], "rnn": ["tanh"]}
TORCH_ORDER = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "rnn": (0,)}  # ONNX has the gates as i, o, f, c and z, r, h
# Each with the defaults of the alpha and the beta that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "sigmoid": (torch.sigmoid, ()),
    "tanh": (torch.tanh, ()),
    "relu": (torch.relu, ()),
    "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()),
    "leakyrelu": (F.leaky_relu, (0.01,)),
    "elu": (F.elu, (1,)),
    "thresholdedrelu": (lambda x, alpha: F.threshold(x, alpha, 0), (1,)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * (x * beta).tanh(), (1, 1)),
}


@dataclass(frozen=True)
class Cell:
    """One direction of a layer."""

    kind: str
    is_reversed: bool
    activations: Sequence[Callable[[Tensor], Tensor]]
    couples_gates: bool  # an LSTM forgets as much as it takes in
    resets_first: bool  # a GRU resets its state before the product, not after
    clip: float | None  # bounds the sums of the gates
    is_torchs: bool

    def activate(self, index: int, total: Tensor) -> Tensor:
        return self.activations[index](total.clamp(-self.clip, self.clip) if self.clip else total)

    def step(self, gates: Tensor, state: list[Tensor], weight: Tensor, bias: Tensor, peepholes: Any) -> list[Tensor]:
        """`gates` is the input's share."""
        f, h, size = self.activate, state[0], state[0].shape[-1]
        if self.kind == "rnn":
            return [f(0, gates + F.linear(h, weight, bias))]
        if self.kind == "gru":
            z, r = f(0, gates[:, :-size] + F.linear(h, weight[:-size], bias[:-size])).chunk(2, 1)
            recalled = F.linear(r * h if self.resets_first else h, weight[-size:], bias[-size:])
            new = f(1, gates[:, -size:] + (recalled if self.resets_first else r * recalled))
            return [new + z * (h - new)]
        i, o, forget, new = (gates + F.linear(h, weight, bias)).chunk(4, 1)

        def gate(total: Tensor, index: int, c: Tensor) -> Tensor:
            return f(0, total if peepholes is None else total + peepholes.reshape(3, size)[index] * c)

        i = gate(i, 0, state[1])
        c = (1 - i if self.couples_gates else gate(forget, 2, state[1])) * state[1] + i * f(1, new)
        return [gate(o, 1, c) * self.activations[2](c), c]


def recurrent(
    kind: str,
    recorder: Recorder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    steps, usual = x.shape[layout], USUAL[kind]
    if steps > MAX_STEPS:
        raise Unsupported(f"it has {steps:,} steps, and the limit is {MAX_STEPS:,}")
    if lengths and lengths.is_constant and (lengths.example == steps).all():
        lengths = None
    if peepholes and peepholes.is_constant and not peepholes.example.any():
        peepholes = None
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names = [name.lower() for name in activations] or usual * len(directions)
    functions = list(_activations(names, [iter(activation_alpha), iter(activation_beta)]))
    resets_first, cells = kind == "gru" and not linear_before_reset, []
    is_plain = kind != "rnn" and not (lengths or peepholes or clip or input_forget or resets_first)
    for index, is_reversed in enumerate(directions):
        own = slice(index * len(usual), (index + 1) * len(usual))
        is_torchs = is_plain and names[own] == usual
        cells.append(Cell(kind, is_reversed, functions[own], bool(input_forget), resets_first, clip, is_torchs))
    return recorder.call_many(_layer, cells, bool(layout), x, weight, recurrence, bias, lengths, peepholes, h, c)


for name in USUAL:
    operator(name.upper())(partial(recurrent, name))


def _activations(names: Sequence[str], given: list[Iterator[float]]) -> Iterator[Any]:
    for name in names:
        function, defaults = ACTIVATIONS[name]
        settings = [next(values, default) for values, default in zip(given, defaults, strict=False)]
        yield partial(_activate, function, settings)


def _activate(function: Callable[..., Tensor], settings: list[float], x: Tensor) -> Tensor:
    return function(x, *settings)


def _layer(
    cells: list[Cell], batch_first: bool, x: Tensor, weight: Tensor, recurrence: Tensor, bias: Any, *optional: Any
) -> tuple[Tensor, ...]:
    lengths, peepholes, *initial = optional
    kind, x = cells[0].kind, x.transpose(0, 1) if batch_first else x
    (_, batch, features), size = x.shape, recurrence.shape[-1]
    rows, count = len(TORCH_ORDER[kind]) * size, len(cells)
    # torch's fused layers trust these shapes.
    weight, recurrence = weight.reshape(count, rows, features), recurrence.reshape(count, rows, size)
    bias = torch.zeros(count, 2, rows) if bias is None else bias.reshape(count, 2, rows)
    states = [
        torch.zeros(count, batch, size) if part is None else part.transpose(0, 1) if batch_first else part
        for part in initial[: 1 + (kind == "lstm")]
    ]
    states = [part.reshape(count, batch, size) for part in states]
    parameters = [[weight[index], recurrence[index], *bias[index]] for index in range(count)]
    if all(cell.is_torchs for cell in cells) and not cells[0].is_reversed:
        y, *final = _fused(kind, x, states, parameters)
        y = y.unflatten(2, (count, size)).transpose(1, 2)
    else:
        runs = [
            _direction(cell, x, [part[i] for part in states], parameters[i], lengths, peepholes)
            for i, cell in enumerate(cells)
        ]
        y, *final = (torch.stack(parts, int(index == 0)) for index, parts in enumerate(zip(*runs, strict=True)))
    return (y.permute(2, 0, 1, 3), *(part.transpose(0, 1) for part in final)) if batch_first else (y, *final)


def _fused(kind: str, x: Tensor, states: list[Tensor], parameters: list[list[Tensor]]) -> tuple[Tensor, ...]:
    order = TORCH_ORDER[kind]
    chunks = (part.chunk(len(order)) for direction in parameters for part in direction)
    ordered = [torch.cat([gates[gate] for gate in order]) for gates in chunks]
    start = states if kind == "lstm" else states[0]
    return getattr(torch, kind)(x, start, ordered, True, 1, 0.0, False, len(parameters) == 2, False)


def _direction(
    cell: Cell, x: Tensor, state: list[Tensor], parameters: list[Tensor], lengths: Any, peepholes: Any
) -> list[Tensor]:
    """The outputs of every step, and then the final state."""
    if cell.is_torchs:
        y, *final = _fused(
            cell.kind, x.flip(0) if cell.is_reversed else x, [part[None] for part in state], [parameters]
        )
        return [y.flip(0) if cell.is_reversed else y, *(part[0] for part in final)]
    weight, recurrence, input_bias, state_bias = parameters
    own = None if peepholes is None else peepholes[-1 if cell.is_reversed else 0]
    gates, outputs = F.linear(x, weight, input_bias), {}
    for step in range(len(x))[:: -1 if cell.is_reversed else 1]:
        new = cell.step(gates[step], state, recurrence, state_bias, own)
        if lengths is None:
            outputs[step], state = new[0], new
        else:
            is_running = (lengths > step)[:, None]
            outputs[step] = torch.where(is_running, new[0], 0)
            state = [torch.where(is_running, *pair) for pair in zip(new, state, strict=True)]
    return [torch.stack([outputs[step] for step in range(len(x))]), *state]
