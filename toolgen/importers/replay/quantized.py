"""Quantised tensors in a float graph. They stay real numbers, marked with their scales for the quantiser to keep."""

from dataclasses import dataclass
from typing import Any

import torch
import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401  registers the operators of quantized_decomposed
from torch import Tensor

from toolgen.importers.replay.program import Call, Replay, Value, readers_of
from toolgen.importers.replay.recorder import Recorder
from toolgen.importers.torch.tracing import Unsupported

BYTE_STEPS = 255

decomposed = torch.ops.quantized_decomposed
# Functions that only pick among their operands' values. Of `MOVES`, the other arguments are not tensors.
MOVES: set[Any] = set()
SELECTS: set[Any] = set()


def moves(function: Any) -> Any:
    MOVES.add(function)
    return selects(function)


def selects(function: Any) -> Any:
    SELECTS.add(function)
    return function


@dataclass(frozen=True)
class Grid:
    """The real numbers that a tensor with one scale can hold: scale * (low..high - zero_point)."""

    scale: float
    zero_point: int
    low: int
    high: int

    def __post_init__(self) -> None:
        if not 0 < self.scale < float("inf"):
            raise Unsupported(f"its scale is {self.scale}")

    @property
    def steps(self) -> int:
        return self.high - self.low

    @property
    def bounds(self) -> tuple[float, float]:
        return (self.low - self.zero_point) * self.scale, (self.high - self.zero_point) * self.scale


def snap(recorder: Recorder, x: Value, grid: Grid) -> Value:
    """The real value, rounded to the grid."""
    if grid not in x.rounded:
        snapped = x.rounded[grid] = recorder.call(fake_quantize, x, grid)
        snapped.rounded[grid] = snapped
    return x.rounded[grid]


def quantize(recorder: Recorder, x: Value, grid: Grid, dtype: torch.dtype) -> Value:
    return recorder.call(_to_integers, snap(recorder, x, grid), grid, dtype)


def dequantize(recorder: Recorder, q: Value, grid: Grid) -> Value:
    """Where `q` comes from `quantize`, perhaps by way of reshapes and the like, its integers are never made."""
    moved: list[Call] = []
    source = q
    while (call := source.made_by) and call.function in MOVES and len(call.operands) == len(call.results) == 1:
        moved.append(call)
        source = call.operands[0]
    made = source.made_with(_to_integers)
    if not made or (made.args[1].scale, made.args[1].zero_point) != (grid.scale, grid.zero_point):
        return snap(recorder, recorder.call(_from_integers, q, grid), grid)
    x, names = made.args[0], recorder.names
    for call in reversed(moved):
        recorder.names = call.names
        x = recorder.call(call.function, x, *call.args[1:], **call.kwargs)
    recorder.names = names
    return x


def weights(recorder: Recorder, stored: Value, scales: Tensor, zero_points: Tensor, axis: int) -> Value:
    """A quantised constant, with one scale or one for each position along `axis`. Symmetric 8-bit ones keep them."""
    shape = [-1 if index == axis and scales.numel() > 1 else 1 for index in range(len(stored.shape))]
    steps = recorder.call(lambda q: q.long() - zero_points.reshape(shape), stored).example
    if steps.ndim < 2 or not steps.numel() or steps.min() < -128 or steps.max() > 127 or not scales.min() > 0:
        return recorder.call(torch.mul, Value(steps), Value(scales.reshape(shape)))
    return recorder.keep(_symmetric, Value(steps.to(torch.int8)), Value(scales.reshape(-1)), float(scales.max()), axis)


def fake_quantize(x: Tensor, grid: Grid) -> Tensor:
    """The clamp often stands for a ReLU that the file has fused away."""
    x = _marked(x.clamp(*grid.bounds), grid)
    # A coarser grid is part of what the model computes, whereas a finer one is left to the quantiser.
    is_rounded = grid.steps < BYTE_STEPS - 1 or (grid.steps > BYTE_STEPS and not torch.compiler.is_exporting())
    return (x / grid.scale).round() * grid.scale if is_rounded else x


def _marked(x: Tensor, grid: Grid) -> Tensor:
    """From this pair of operators the tracer takes the scale, and nothing else."""
    if grid.steps > BYTE_STEPS:
        return x
    parameters = grid.scale, grid.zero_point, grid.low, grid.high, torch.int8 if grid.low else torch.uint8
    return decomposed.dequantize_per_tensor(decomposed.quantize_per_tensor(x, *parameters), *parameters)


def _to_integers(x: Tensor, grid: Grid, dtype: torch.dtype) -> Tensor:
    return (x / grid.scale + grid.zero_point).round().clamp(grid.low, grid.high).to(dtype)


def _from_integers(q: Tensor, grid: Grid) -> Tensor:
    return (q.float() - grid.zero_point) * grid.scale


def _symmetric(stored: Tensor, scales: Tensor, largest: float, axis: int) -> Tensor:
    if len(scales) == 1:
        return decomposed.dequantize_per_tensor(stored, largest, 0, -128, 127, torch.int8)
    by_channel = decomposed.dequantize_per_channel(stored.movedim(axis, 0), scales, None, 0, -128, 127, torch.int8)
    return by_channel.movedim(0, axis)


def mark_inputs(calls: list[Call], inputs: list[Value], outputs: list[Value]) -> list[Call]:
    """An input that is only ever read quantised takes that scale itself."""
    readers, marks = readers_of(calls), []
    for x in inputs:
        value = x
        while len(readers[value]) == 1 and value not in outputs:
            (call,) = readers[value]
            if call.function is fake_quantize:
                marks.append(Call(call.names, _marked, (x, call.args[1]), results=[x]))
            if call.function not in MOVES:
                break
            value = call.results[0]
    return marks + calls


def input_ranges(module: Replay) -> list[tuple[float, float]] | None:
    """The range of each input, if the file gives a scale to every tensor that needs one."""
    calls = [call for call in module.calls if call.function is not _marked]
    readers = readers_of(calls)
    grids: dict[Value, Grid] = {}  # of the values that are on a grid, or are about to be put on one
    for call in reversed(calls):
        grid = call.args[1] if call.function in (fake_quantize, _from_integers) else None
        grid = grid or (grids.get(call.results[0]) if call.function in SELECTS else None)
        if grid:
            grids |= {x: grid for x in call.operands if len(readers[x]) == 1 and x not in module.outputs}
    scaled = set(grids)
    for call in calls:
        takes_scaled = all(x in scaled or x.is_constant for x in call.operands)
        if call.function in (fake_quantize, _to_integers) or (call.function in SELECTS and takes_scaled):
            scaled.update(call.results)
    made = [x for call in calls for x in call.results if x.sources and (readers[x] or x in module.outputs)]
    if not scaled.issuperset(made) or not all(x in grids for x in module.inputs):
        return None
    return [grids[x].bounds if x.example.is_floating_point() else (grids[x].low, grids[x].high) for x in module.inputs]
