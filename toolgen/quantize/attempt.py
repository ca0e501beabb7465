"""One choice of precisions, taken all the way: lowered, written, read back, and judged on the real reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from toolgen import pte
from toolgen.accuracy import quality, replay
from toolgen.accuracy.folds import FOLDS
from toolgen.accuracy.quality import Floors, missed_floor
from toolgen.floatgraph.graph import FloatGraph, example, is_variable, layer_of, output_name
from toolgen.floatgraph.layers.pointwise import Clamp
from toolgen.ir import Array
from toolgen.ir.tensor import FLOAT32, INT16
from toolgen.quantize.calibrate.calibration import Calibration
from toolgen.quantize.calibrate.observations import Evidence
from toolgen.quantize.held_out import FEWEST_DISTINCT, HeldOut
from toolgen.quantize.lower.lowering import Lowered, Lowering, TraceInFloat
from toolgen.quantize.lower.scales import Scales
from toolgen.quantize.precision import Precisions
from toolgen.quantize.search.prices import CycleCounter
from toolgen.quantize.verdict import PROBES, SampleSet, Verdict, judge

FEWEST_CALLS, FEWEST_IN_A_STREAM = 4, 24


@dataclass(frozen=True)
class Evaluator:
    """What all the attempts of one export share."""

    program: FloatGraph
    whole_sets: Sequence[SampleSet]  # the calibration samples come first
    evidence: Evidence
    asked: Precisions  # by the user
    floors: Floors
    trace_in_float: TraceInFloat
    keeps_layout: bool
    software_float: int

    @cached_property
    def cycles(self) -> CycleCounter:
        return CycleCounter(self.software_float)

    @cached_property
    def affordable_calls(self) -> int:
        """How many calls of a set the reference runs."""
        layers = [node for node in self.program.graph.nodes if is_variable(node) and not layer_of(node).moves]
        elements = sum(example(node).numel() for node in layers if not isinstance(node.target, Clamp))
        return max(replay.ELEMENTS // (elements + 1), FEWEST_IN_A_STREAM if self.program.states else FEWEST_CALLS)

    @cached_property
    def sets(self) -> list[SampleSet]:
        return [
            each if each.name == "validation" else each.cut_to(self.affordable_calls, self.program)
            for each in self.whole_sets
        ]

    @cached_property
    def judges(self) -> tuple[int, ...]:
        """The folds that are held out in turn, until the search has used some: as many as there is time for."""
        count = max(FOLDS * self.affordable_calls // len(self.whole_sets[0].calls), 1)
        return tuple(self.evidence.judges[:count])

    def fold(self, fold: int, count: int) -> SampleSet:
        samples = self.whole_sets[0].take(np.flatnonzero(self.evidence.folds.fold == fold), self.program)
        return replace(samples.cut_to(count, self.program), name="held-out", held_out=fold)

    def sets_without(self, fold: int | None) -> list[SampleSet]:
        """For the search, which must leave a fold to judge its choice."""
        rows = np.flatnonzero(self.evidence.folds.fold != fold)
        return [self.whole_sets[0].take(rows, self.program), *self.whole_sets[1:]]

    def lower(self, scales: Scales) -> Lowered:
        lowered = Lowering(scales, self.trace_in_float, self.keeps_layout).run()
        graph, unasked = lowered.graph, scales.precisions - self.asked
        names = [node.name for node in scales.program.inputs] + list(map(output_name, range(len(graph.outputs))))
        for name, port in zip(names, (*graph.inputs, *graph.outputs), strict=True):
            is_wide = port.tensor.dtype in (INT16, FLOAT32) and port.dtype == FLOAT32
            port.widened = is_wide and name in unasked.int16 | unasked.floats
        return lowered


class Attempt:
    """The model is fitted to all the samples. Each judging fold gets a twin of it, fitted without that fold."""

    def __init__(
        self, evaluator: Evaluator, calibration: Calibration, precisions: Precisions, judges: Sequence[int]
    ) -> None:
        self.evaluator, self.calibration, self.precisions, self.judges = evaluator, calibration, precisions, judges
        self.scales = Scales(calibration, precisions)
        self.lowered = evaluator.lower(self.scales)

    @cached_property
    def pte(self) -> bytes:
        return pte.write(self.lowered.graph)

    @cached_property
    def _results(self) -> list[list[Array]]:
        graph = pte.parse(self.pte)
        return [replay.outputs(graph, each.calls) for each in self.evaluator.sets]

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.evaluator.sets, self._results)

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """On real samples, and on any probes; by the words that say which."""
        pairs = list(zip(self.evaluator.sets, self._results, strict=True))
        kinds = {"": [pair for pair in pairs if pair[0].name != PROBES]}
        kinds[" on inputs beyond the samples"] = [pair for pair in pairs if pair[0].name == PROBES]
        return {where: judge(*zip(*found, strict=True)) for where, found in kinds.items() if found}

    @cached_property
    def held_out(self) -> HeldOut | None:
        """None if there is only one distinct sample."""
        evaluator, calibration, precisions = self.evaluator, self.calibration, self.precisions
        if not self.judges:
            return None
        count = evaluator.affordable_calls // len(self.judges)
        sets = [evaluator.fold(fold, count) for fold in self.judges]
        twins = (evaluator.lower(Scales(calibration.without(fold), precisions)).graph for fold in self.judges)
        results = [replay.outputs(twin, each.calls) for twin, each in zip(twins, sets, strict=True)]
        return HeldOut(evaluator.whole_sets[0], evaluator.evidence.folds, sets, results)

    @property
    def fits_samples(self) -> bool:
        """Whether it passes on the samples that it was fitted to, and on those of validation()."""
        return self.verdict.passes and not self._misses_floor(self.fitted_figures)

    @property
    def passes(self) -> bool:
        """Whether it also passes on held-out samples, where they are enough to tell."""
        if not self.fits_samples or self._misses_floor(self.figures):
            return False
        return self.held_out_shortfall <= 0

    @property
    def held_out_shortfall(self) -> float:
        """By how many dB the held-out samples miss the pass mark."""
        if not self.held_out or self.evaluator.evidence.folds.distinct < FEWEST_DISTINCT:
            return 0
        return self.held_out.verdict.shortfall

    def _misses_floor(self, figures: dict[str, Any]) -> bool:
        return bool(missed_floor(figures, self.evaluator.floors.min_accuracy, self.evaluator.floors.min_sqnr))

    @cached_property
    def fitted_figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = dict.fromkeys(("validation_sqnr_db", "top1_float", "top1_quantised"))
        for each, outputs in zip(self.evaluator.sets, self._results, strict=True):
            if key := {"calibration": "sqnr_db", "validation": "validation_sqnr_db"}.get(each.name):
                figures |= {key: quality.sqnr_db(each.calls, outputs)} | quality.task_scores(each.calls, outputs)
        measured = self.verdicts[""].outputs
        figures |= quality.centred_figures(measured) | quality.stratum_figures(measured)
        return figures | {"outputs": [quality.centred_figures([output]) for output in measured]}

    @property
    def figures(self) -> dict[str, Any]:
        """As the report has them."""
        distinct, held_out = self.evaluator.evidence.folds.distinct, self.held_out and self.held_out.figures
        return self.fitted_figures | {"distinct_samples": distinct, "held_out": held_out}
