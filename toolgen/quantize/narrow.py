"""Weights of 4 bits, in the layers where they do least harm for the bytes that they save.

Layers are rounded in turn. Each is first fitted again by least squares, so that it takes what the rounded layers before
it give to what the float layer gave. Then its errors are made to cancel, at the clipping that suits each channel best.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, fx

from toolgen.accuracy import replay
from toolgen.accuracy.samples import Calls
from toolgen.floatgraph.graph import FloatGraph, Layer, example, float_values, is_real, layer_of, operands, origin
from toolgen.floatgraph.layers.attention import Softmax
from toolgen.floatgraph.layers.weights import Weighted, Weights
from toolgen.ir import Graph, ops
from toolgen.ir.tensor import INT8
from toolgen.plan import optimise
from toolgen.quantize.attempt import Attempt
from toolgen.quantize.calibrate.compensation import DAMPING, compensated
from toolgen.support.errors import ToolgenError

LEVELS = (-8, 7)
CLIPPINGS = (1, 0.85, 0.7, 0.6, 0.5, 0.4)  # of a channel's largest weight
FEWEST_WEIGHTS = 1024  # a smaller layer would save little more than its unpacking costs
WIDEST = 2048  # inputs of one output; the work grows with the cube
SENSITIVE, MOST_KEPT = 2, 0.08  # a layer's share of the error over its share of the bytes; the share that may stay
RANKING_CALLS, FITTING_CALLS, ROWS_A_COLUMN, MOST_PASSES = 12, 128, 32, 12


@dataclass(frozen=True)
class Narrowing:
    everywhere: bool  # but for small and sensitive layers
    shed_bytes: int  # or only as many layers as save so much


def narrow(wide: Attempt, wanted: Narrowing, progress: Callable[[str], None]) -> tuple[Attempt, list[str]]:
    """The same precisions with narrower weights, and a note. One fold has no part in the rounding, and judges it."""
    evaluator, program = wide.evaluator, wide.calibration.program
    judges = list(wide.judges[:1])
    samples = evaluator.sets_without(judges[0] if judges else None)[0].calls
    calls = replay.spread(samples, min(FITTING_CALLS, 2 * evaluator.affordable_calls))
    savings = _savings(program, wide.lowered.graph)
    progress(f"ranking {len(savings)} layers for weights of 4 bits")
    harms = _harms(program, list(savings), replay.spread(calls, RANKING_CALLS))
    chosen = _everywhere(harms, savings) if wanted.everywhere else _enough(harms, savings, wanted.shed_bytes)
    if not chosen:
        return wide, ["no layer is large enough to gain from weights of 4 bits"]
    progress(f"rounding {len(chosen)} layers to 4 bits")
    rounded = _round_in_turn(program, sorted(chosen), calls)
    attempt = Attempt(evaluator, wide.calibration.with_weights(rounded), wide.precisions, judges)
    saved = sum(savings[node] for node in chosen)
    return attempt, [
        f"{len(chosen)} of {len(savings)} large layers have weights of 4 bits, which saves {saved:,} bytes"
    ]


def _savings(program: FloatGraph, lowered: Graph) -> dict[fx.Node, int]:
    """For each dense layer that is large enough, half of the weights that the compiler will not find idle."""
    stored, live = Counter[str](), Counter[str]()
    for counter, graph in ((stored, lowered), (live, optimise(lowered))):
        for node in graph.nodes:
            counter[node.origin.layer] += node.op.weights.size if isinstance(node.op, ops.Conv | ops.Linear) else 0
    savings = {}
    for node in program.graph.nodes:
        layer, name = node.target, origin(node).layer
        if isinstance(layer, Weighted) and layer.trained_scales is None and stored[name]:
            x, weight, _ = map(example, operands(node))
            count = weight.numel() * live[name] // stored[name]
            if count >= FEWEST_WEIGHTS and getattr(layer, "groups", 1) == 1 and layer.patches(x) is not None:
                savings[node] = count // 2
    return savings


def _harms(program: FloatGraph, layers: Sequence[fx.Node], calls: Calls) -> dict[fx.Node, float]:
    """The error that plain rounding of each alone gives. Scores before a softmax show it better than its result."""
    ends = [operands(y)[0] if isinstance(y.target, Softmax) else y for y in program.outputs]
    names = [y.name for y in ends if is_real(y)] or [layers[-1].name] if layers else []

    def results(rounded: Mapping[fx.Node, Weights]) -> list[Tensor]:
        rows = [[values[name].nan_to_num(0, 0, 0) for name in names] for values in _values(program, rounded, calls)]
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    exact, harms = results({}), {}
    for node in layers:
        pairs = zip(results({node: _rounded(example(operands(node)[1]))}), exact, strict=True)
        harms[node] = sum(float((got - want).square().sum() / (want.square().sum() + 1e-30)) for got, want in pairs)
    return harms


def _everywhere(harms: Mapping[fx.Node, float], savings: Mapping[fx.Node, int]) -> list[fx.Node]:
    chosen, harm, size = set(harms), sum(harms.values()), sum(savings.values())
    spare = MOST_KEPT * size
    for node in sorted(harms, key=lambda node: -harms[node] / savings[node]):
        if harms[node] * size > SENSITIVE * harm * savings[node] and savings[node] <= spare:
            chosen, spare = chosen - {node}, spare - savings[node]
    return list(chosen)


def _enough(harms: Mapping[fx.Node, float], savings: Mapping[fx.Node, int], shed_bytes: int) -> list[fx.Node]:
    """The least harmful for their size, less any that the later ones have made needless."""
    if (most := sum(savings.values())) < shed_bytes:
        raise ToolgenError(f"weights of 4 bits would save only {most:,} of the {shed_bytes:,} bytes that are lacking")
    chosen, spare = list[fx.Node](), -shed_bytes
    for node in sorted(harms, key=lambda node: harms[node] / savings[node]):
        if spare < 0:
            chosen, spare = [*chosen, node], spare + savings[node]
    for node in sorted(chosen, key=lambda node: -harms[node]):
        if savings[node] <= spare:
            chosen, spare = [other for other in chosen if other is not node], spare - savings[node]
    return chosen


def _round_in_turn(program: FloatGraph, layers: Sequence[fx.Node], calls: Calls) -> dict[fx.Node, Weights]:
    """Each pass over the samples serves a few neighbouring layers, so that a deep model takes no more passes."""
    floats, rounded = _patches(program, {}, layers, calls), dict[fx.Node, Weights]()
    step = -(-len(layers) // MOST_PASSES)
    for group in (layers[start : start + step] for start in range(0, len(layers), step)):
        for node, patches in (_patches(program, rounded, group, calls) if rounded else floats).items():
            if node in group:
                rounded[node] = _fitted(example(operands(node)[1]), floats[node], patches)
    return rounded


def _patches(
    program: FloatGraph, rounded: Mapping[fx.Node, Weights], layers: Sequence[fx.Node], calls: Calls
) -> dict[fx.Node, Tensor]:
    """Rows of the values that each layer's filters meet. The same places are picked whatever is rounded."""
    rows: dict[fx.Node, list[Tensor]] = defaultdict(list)
    for call, values in enumerate(_values(program, rounded, calls)):
        for node in layers:
            patches = layer_of(node).patches(values[operands(node)[0].name])
            order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(call))
            rows[node].append(patches[order[: ROWS_A_COLUMN * min(patches.shape[1], 256) // len(calls) + 1]])
    return {node: torch.cat(parts).nan_to_num(0, 0, 0) for node, parts in rows.items()}


def _fitted(weight: Tensor, floats: Tensor, patches: Tensor) -> Weights:
    """Weights that take `patches` to what `weight` makes of `floats`. The bias takes the means."""
    real = weight.flatten(1).double()
    targets, patches = floats.double() @ real.T, patches.double()
    centred, width = patches - patches.mean(0), real.shape[1]
    if width > WIDEST or not (power := centred.square().sum() / width) > 0:
        weights = _rounded(weight)
    else:
        # With few rows for its width, more damping keeps it from learning the samples.
        damping = (DAMPING + min(width / len(patches), 1) ** 2) * torch.eye(width)
        products = centred.T @ centred / power + damping
        change = torch.linalg.solve(products, centred.T @ (targets - patches @ real.T) / power)
        weights = _rounded((real + change.T).float().reshape(weight.shape), products)
    correction = (targets - patches @ torch.tensor(weights.real).flatten(1).double().T).mean(0)
    return Weights(weights.stored, weights.scales, correction.numpy())


def _rounded(weight: Tensor, products: Tensor | None = None) -> Weights:
    """`products` are those of the layer's inputs with each other, if they are known."""
    real = weight.flatten(1)
    scales = real.abs().amax(1, keepdim=True).clamp(min=1e-30) / LEVELS[1] * torch.tensor(CLIPPINGS).reshape(-1, 1, 1)
    steps = (real / scales).flatten(0, 1)
    stored = steps.round().clamp(*LEVELS) if products is None else compensated(steps, products, LEVELS)
    errors = (stored - steps).double()
    losses = (errors * (errors if products is None else errors @ products)).sum(1).reshape(len(CLIPPINGS), -1)
    best = (losses * torch.tensor(CLIPPINGS).square().unsqueeze(1)).argmin(0), torch.arange(len(real))
    chosen = stored.reshape(len(CLIPPINGS), *weight.shape)[best]
    return Weights(chosen.numpy().astype(INT8), scales[best].double().numpy().ravel(), np.zeros(len(real)))


@dataclass(eq=False)
class _Rounded(Layer):
    layer: Weighted
    weights: Weights

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self.layer(x, torch.from_numpy(self.weights.real), bias + torch.tensor(self.weights.correction).float())


def _values(program: FloatGraph, rounded: Mapping[fx.Node, Weights], calls: Calls) -> Iterator[dict[str, Tensor]]:
    """For each call, every node's value by its name."""
    copy, by_name = program.copy(), {node.name: weights for node, weights in rounded.items()}
    for node in copy.graph.nodes:
        if node.name in by_name:
            node.target = _Rounded(layer_of(node), by_name[node.name])
    return ({node.name: value for node, value in values.items()} for values in float_values(copy, calls))
