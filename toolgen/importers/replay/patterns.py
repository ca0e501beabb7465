"""Put together again what converters take apart, where the pieces would each be rounded to 8 bits.

A pattern looks at one call, and may return the function and arguments that give its result more directly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.replay import common
from toolgen.importers.replay.program import Call, Value


@dataclass(frozen=True)
class Replacement:
    function: Callable[..., Any]
    args: tuple[Any, ...]


def rewrite(calls: Sequence[Call]) -> None:
    for call in calls:
        if new := next(filter(None, (pattern(call) for pattern in (inverse_root, safe_softmax, layer_norm))), None):
            call.function, call.args, call.kwargs = new.function, new.args, {}


def inverse_root(call: Call) -> Replacement | None:
    """ONNX has no Rsqrt, and the quantiser knows a hand-written RMSNorm by it."""
    if call.function is common.reciprocal or (call.function is common.divide and _number(call.args[0]) == 1):
        root = call.args[-1].made_with(common.sqrt)
        if root and root.results[0].shape == call.results[0].shape:
            return Replacement(common.rsqrt, root.args)
    return None


def safe_softmax(call: Call) -> Replacement | None:
    """where(isnan(p), 0, p), which torch's exporter puts behind attention for rows that are masked whole."""
    if call.function is not common.where or _number(call.args[1]) != 0:
        return None
    test, softmax = call.args[0].made_with(common.is_nan), call.args[2].made_with(common.softmax)
    if test and softmax and test.args[0] is call.args[2] and call.args[2].shape == call.results[0].shape:
        return Replacement(torch.ops.aten._safe_softmax, softmax.args)
    return None


def layer_norm(call: Call) -> Replacement | None:
    """TensorFlow's form: x * k + (beta - mean * k), where k = rsqrt(variance + epsilon) * gamma."""
    if call.function is not common.add:
        return None
    scaled, shift = call.args[0].made_with(common.multiply), call.args[1].made_with(common.subtract)
    if not scaled or not shift or not shift.args[0].is_constant:
        return None
    (x, factor), product = scaled.args, shift.args[1].made_with(common.multiply)
    mean = product and product.args[1] is factor and product.args[0].made_with(common.mean)
    if not mean or mean.args[0] is not x or not mean.args[2] or x.shape != call.results[0].shape:
        return None
    gained = factor.made_with(common.multiply)
    inverse, gamma = gained.args if gained else (factor, Value(torch.ones(())))
    root = inverse.made_with(common.rsqrt)
    total = root and root.args[0].made_with(common.add)
    variance = total and total.args[0].made_with(common.mean)
    if not variance or variance.args[1:] != mean.args[1:] or not gamma.is_constant:
        return None
    if _deviates(variance.args[0]) != (x, mean.results[0]) or (epsilon := _number(total.args[1])) is None:
        return None
    return Replacement(_normalise, (x, mean.args[1], epsilon, gamma, shift.args[0]))


def _deviates(square: Value) -> tuple[Value, ...] | None:
    """x and y, if this is (x - y) squared."""
    if call := square.made_with(common.squared_difference):
        return call.args
    call = square.made_with(common.multiply, common.power)
    if not call or call.args[1] != (call.args[0] if call.function is common.multiply else 2):
        return None
    difference = call.args[0].made_with(common.subtract)
    return difference and difference.args


def _normalise(x: Tensor, axes: Sequence[int], epsilon: float, gamma: Tensor, beta: Tensor) -> Tensor:
    last = tuple(range(-len(axes), 0))
    rows = x.movedim(tuple(axes), last)
    return F.layer_norm(rows, rows.shape[-len(axes) :], eps=epsilon).movedim(last, tuple(axes)) * gamma + beta


def _number(value: Value) -> float | None:
    return value.example.item() if value.is_constant and value.example.numel() == 1 else None
