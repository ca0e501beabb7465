"""Put together again what converters take apart, where the pieces would each be rounded to 8 bits.

A pattern looks at one call, and may return the function and arguments that give its result more directly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from toolgen.importers.replay import common, norms
from toolgen.importers.replay.program import Call, Value


@dataclass(frozen=True)
class Replacement:
    function: Callable[..., Any]
    args: tuple[Any, ...]


@torch.no_grad()
def rewrite(calls: Sequence[Call]) -> None:
    for call in calls:
        if new := next(filter(None, (pattern(call) for pattern in (inverse_root, safe_softmax))), None):
            call.function, call.args, call.kwargs = new.function, new.args, {}
    norms.rewrite(calls)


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


def _number(value: Value) -> float | None:
    return value.example.item() if value.is_constant and value.example.numel() == 1 else None
