"""Push samples along the gradient until an outcome comes about, in Newton steps as DeepFool takes them.

How a real input would get there is not known, so the samples take turns at three ways of moving.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from toolgen.accuracy.samples import Calls
from toolgen.floatgraph.graph import FloatGraph, evaluate
from toolgen.quantize.probing.inputs import Signal
from toolgen.quantize.probing.outcomes import Outcome

STEPS = 12
OVERSHOOT = 1.2
LONGEST_STEP = 0.5  # of the room that an input has

Way = Callable[[Tensor, Signal], Tensor]  # from the gradient to a move


def _in_proportion(gradient: Tensor, signal: Signal) -> Tensor:
    """Each element moves as readily as it varies in the samples."""
    return gradient * torch.tensor(signal.deviation) ** 2


def _evenly(gradient: Tensor, signal: Signal) -> Tensor:
    """Also those that hardly vary, as a fault's own feature does not."""
    return gradient * signal.width**2


def _as_a_spike(gradient: Tensor, signal: Signal) -> Tensor:
    """Only the element that matters most."""
    return _evenly(gradient, signal) * (gradient.abs() == gradient.abs().max())


WAYS = (_in_proportion, _evenly, _as_a_spike)


def push(program: FloatGraph, start: Calls, signals: Sequence[Signal], outcome: Outcome, turn: int) -> Calls | None:
    """`start` is one call, or a short stream. None if the outcome is out of reach."""
    try:
        return _push(program, start, signals, outcome, WAYS[turn % len(WAYS)])
    except RuntimeError:  # a layer on the way has no gradient
        return None


def _push(program: FloatGraph, start: Calls, signals: Sequence[Signal], outcome: Outcome, way: Way) -> Calls | None:
    spans = [signal.within(outcome.reach) for signal in signals]
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [torch.tensor(x) for x in start.inputs]
        best, best_margin = None, 0.0
        for step in range(STEPS + 1):
            for signal in signals:
                inputs[signal.index] = inputs[signal.index].detach().float().requires_grad_()
            moving, margin = [inputs[signal.index] for signal in signals], _margin(program, inputs, outcome)
            if best_margin < (now := float(margin.detach())) < np.inf:
                best, best_margin = [x.detach().numpy() for x in moving], now
            if now >= outcome.goal or step == STEPS or not margin.requires_grad:
                break
            gradients = torch.autograd.grad(margin, moving, materialize_grads=True)
            free = [
                _where_free(g.nan_to_num(0, 0, 0), x, span) for g, x, span in zip(gradients, moving, spans, strict=True)
            ]
            moves = list(map(way, free, signals))
            if not (slope := sum(float((g * move).sum()) for g, move in zip(free, moves, strict=True))) > 0:
                break
            longest = max(
                float(move.abs().max()) / (high - low) for move, (low, high) in zip(moves, spans, strict=True)
            )
            length = min((OVERSHOOT * outcome.goal - now) / slope, LONGEST_STEP / longest)
            for signal, x, move, span in zip(signals, moving, moves, spans, strict=True):
                inputs[signal.index] = (x + length * move).clamp(*span)
    if best is None:
        return None
    arrays = list(start.inputs)
    for signal, values in zip(signals, best, strict=True):
        arrays[signal.index] = signal.stored(values, arrays[signal.index])
    return Calls(arrays, resets=start.resets)


def _where_free(gradient: Tensor, x: Tensor, span: tuple[float, float]) -> Tensor:
    return gradient * torch.where(gradient > 0, x < span[1], x > span[0])


def _margin(program: FloatGraph, inputs: Sequence[Tensor], outcome: Outcome) -> Tensor:
    """The largest over the calls of a stream."""
    placeholders, state, margins = program.graph.find_nodes(op="placeholder"), program.initial_state, []
    with _Differentiable():
        for row in zip(*inputs, strict=True):
            values = evaluate(program.graph.nodes, dict(zip(placeholders, (*row, *state), strict=True)))
            state = [values[update] for _, update in program.states]
            margins.append(outcome.margin(values))
    return torch.stack(margins).max()


class _Differentiable(TorchFunctionMode):
    """The graph's constants were made in inference mode, and autograd takes only copies of such tensors."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*map(_ordinary, args), **{name: _ordinary(x) for name, x in (kwargs or {}).items()})


def _ordinary(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_ordinary, x))
    return x.clone() if isinstance(x, Tensor) and x.is_inference() else x
