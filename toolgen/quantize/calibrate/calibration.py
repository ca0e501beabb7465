"""Every tensor's range and every layer's rounded weights. torchao's observers turn a range into an int8 scale."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import fx
from torchao.quantization import pt2e

from toolgen.accuracy.folds import cluster_maxima
from toolgen.accuracy.strata import SMALLEST_BAND
from toolgen.floatgraph.graph import example, is_variable, layer_of, operands, reach
from toolgen.floatgraph.layers.matrix import Linear
from toolgen.floatgraph.layers.weights import Weights
from toolgen.ir import Array, Quant
from toolgen.ir.tensor import INT8
from toolgen.quantize.calibrate.compensation import nearest
from toolgen.quantize.calibrate.observations import ACTIVATIONS, Observations
from toolgen.quantize.calibrate.quantizer import SMALLEST_SCALE, rows_differ
from toolgen.quantize.calibrate.tails import upper_limit

UNSEEN = Quant(2.0**-8, -128)  # for a tensor that was zero throughout calibration
_WEIGHTS: dict[str, Any] = ACTIVATIONS | {"quant_min": -127}
INT8_STEPS, INT16_STEPS = 255, 32767
MOST_ROOM = {INT8_STEPS: 1, INT16_STEPS: 3}  # beyond the samples, in widths of their range
WIDE_HEADROOM = 2  # int16 has a bit to spare in any case
QUIET = 0.1  # of the mean peak
TIE_SAMPLES = 10_000
SURELY_ONE_SIGN = 50  # values, if none of so many has the other


class Calibration:
    """From all the samples, or from all but one fold."""

    def __init__(
        self, observed: Observations, held_out: int | None = None, given: Mapping[fx.Node, Weights] = {}
    ) -> None:
        self.observed, self.program, self.method, self._held_out = observed, observed.program, observed.method, held_out
        self._rows = observed.part != held_out
        self._given, self._weights = given, dict(given)
        self._int8: dict[tuple[fx.Node, ...], Quant] = {}
        self._limits: dict[tuple[fx.Node, int], Array] = {}
        self._twins: dict[int, Calibration] = {}

    def without(self, fold: int | None) -> Calibration:
        if fold is not None and fold not in self._twins:
            self._twins[fold] = Calibration(self.observed, fold, self._given)
        return self if fold is None else self._twins[fold]

    def with_weights(self, rounded: Mapping[fx.Node, Weights]) -> Calibration:
        return Calibration(self.observed, self._held_out, rounded)

    def range_of(self, nodes: Iterable[fx.Node]) -> Array:
        """What the samples and the probes reach, and what a rewrite knows that other inputs will."""
        seen = [np.append(self.observed.extremes[node][self._rows], node.meta.get("covers", ())) for node in nodes]
        return _span(seen)

    def int8(self, nodes: tuple[fx.Node, ...]) -> Quant:
        """The scale that these nodes share. The first stands for them all."""
        if nodes not in self._int8:
            observer = self.observed.histograms.get((nodes[0], self._held_out))
            if observer is None or self._is_probed(nodes):
                observer = pt2e.MinMaxObserver(**ACTIVATIONS)
                observer(torch.tensor(self._with_tails(nodes, INT8_STEPS), dtype=torch.float32))
            scale, zero_point = observer.calculate_qparams()
            quant = Quant(float(scale), int(zero_point)) if scale > 2 * SMALLEST_SCALE else UNSEEN
            self._int8[nodes] = self._clear_of_ties(quant, nodes[0]) if nodes[0] in self.program.inputs else quant
        return self._int8[nodes]

    def _clear_of_ties(self, quant: Quant, node: fx.Node) -> Quant:
        """Pixels scaled to -1..1 would each lie half-way between two steps, and round worst. One step fewer helps."""
        samples = self.observed.evidence.calls.inputs[self.program.inputs.index(node)]
        steps = samples.ravel()[:: samples.size // TIE_SAMPLES + 1] / quant.scale
        is_tied = np.mean(np.abs(steps - np.rint(steps)) > 0.45) > 0.75
        return Quant(quant.scale * INT8_STEPS / (INT8_STEPS - 1), quant.zero_point) if is_tied else quant

    def _is_probed(self, nodes: tuple[fx.Node, ...]) -> bool:
        """Whether probes widen their range. A histogram would give those up as outliers."""
        extremes, count = [self.observed.extremes[node] for node in nodes], len(self.observed.cluster)
        return not np.array_equal(_span(extremes), _span([each[:count] for each in extremes]))

    def int16_range(self, nodes: tuple[fx.Node, ...]) -> Array:
        return _span([self.range_of(nodes) * WIDE_HEADROOM, self._with_tails(nodes, INT16_STEPS)])

    def _with_tails(self, nodes: Iterable[fx.Node], steps: int) -> Array:
        for node in nodes:
            if (node, steps) not in self._limits:
                self._limits[node, steps] = self._find_limits(node, steps)
        return _span([self._limits[node, steps] for node in nodes])

    def _find_limits(self, node: fx.Node, steps: int) -> Array:
        """The range with room for the tails, as far as the layer can reach at all."""
        observed, seen, folds = self.observed, self.range_of([node]), self.observed.evidence.folds
        if self.method.ranges != "tail" or np.array_equal(node.meta.get("covers", ()), seen):
            return seen
        if node not in (sources := self._sources(node)) and sources and np.array_equal(self.range_of(sources), seen):
            return self._with_tails(sources, steps)  # so that a copy, as in a history, needs no other scale
        elements = round(example(node).numel() * len(folds.cluster) * folds.novelty / folds.distinct)  # in a cluster
        is_sample = self._rows[: len(observed.cluster)]
        extremes, cluster = observed.extremes[node][: len(is_sample)][is_sample], observed.cluster[is_sample]
        width, limits = max(seen[1], 0) - min(seen[0], 0), []
        for side, sign in enumerate((-1, 1)):
            peaks = cluster_maxima(sign * extremes[:, side], cluster)
            limit = upper_limit(peaks[np.isfinite(peaks)], width, elements, steps, MOST_ROOM[steps])
            keeps_sign = sign * seen[side] <= 0 and example(node).numel() * len(extremes) >= SURELY_ONE_SIGN
            limits.append(sign * min(limit, 0 if keeps_sign else np.inf, sign * observed.bounds[node][side]))
        return np.array([min(seen[0], limits[0]), max(seen[1], limits[1])])

    def _sources(self, node: fx.Node) -> list[fx.Node]:
        """The tensors that it holds copies of, from this call or from earlier ones."""
        updates = dict(self.program.states)

        def copied(x: fx.Node) -> list[fx.Node]:
            return [updates[x]] if x in updates else list(filter(is_variable, operands(x))) if layer_of(x).moves else []

        return [x for x in reach([node], copied) if is_variable(x) and not copied(x)]

    def weights(self, node: fx.Node) -> Weights:
        if node not in self._weights:
            self._weights[node] = self._round_weights(node)
        return self._weights[node]

    def _round_weights(self, node: fx.Node) -> Weights:
        layer, (x, weight, bias) = layer_of(node), operands(node)
        real, scales = example(weight), layer.trained_scales
        is_trained = scales is not None and len(scales) in (1, len(real))
        if not is_trained:
            if self.method.thorough or not isinstance(layer, Linear) or rows_differ(real):
                observer = pt2e.PerChannelMinMaxObserver(qscheme=torch.per_channel_symmetric, **_WEIGHTS)
            else:  # one scale keeps the stock linear operator
                observer = pt2e.MinMaxObserver(qscheme=torch.per_tensor_symmetric, **_WEIGHTS)
            observer(real)
            scales = observer.calculate_qparams()[0]
        steps = scales.float().reshape(-1, *[1] * (real.ndim - 1))
        correlation, in_steps = self.observed.correlations.get(node), real * (1 / steps)
        stored = correlation.round(in_steps, self._held_out) if correlation and not is_trained else nearest(in_steps)
        correction = torch.zeros(len(real))
        if x in self.observed.sums and not is_trained and (example(bias).any() or not self._is_often_quiet(x)):
            # The mean error that rounding leaves in each channel.
            total = sum(each for part, each in self.observed.sums[x].items() if part != self._held_out)
            errors = layer(total / int(self._rows.sum()), real - stored * steps, torch.zeros_like(example(bias)))
            correction = errors.movedim(layer.channel_axis, 0).reshape(len(real), -1).mean(1)
        return Weights(stored.numpy().astype(INT8), steps.double().numpy().ravel(), correction.numpy())

    def _is_often_quiet(self, node: fx.Node) -> bool:
        """If so, a layer with no bias must not get one: it would drown the quiet samples."""
        peaks = np.abs(self.observed.extremes.get(node, np.ones((1, 2)))[: len(self.observed.cluster)]).max(1)
        return bool(np.quantile(peaks, SMALLEST_BAND) < QUIET * peaks.mean())


def _span(parts: list[Array]) -> Array:
    values = np.concatenate(parts)
    return np.array([values.min(), values.max()])
