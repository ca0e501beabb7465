"""How much error each tensor's rounding puts into the outputs, by simulating it alone on a few samples."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import fx

from toolgen.accuracy.fidelity import PASS_MARK, Fidelity, Yardstick
from toolgen.floatgraph.graph import (
    FloatGraph,
    example,
    float_values,
    is_real,
    is_variable,
    operands,
)
from toolgen.ir import Array
from toolgen.quantize.calibrate.calibration import Calibration
from toolgen.quantize.lower.scales import Scales
from toolgen.quantize.precision import Precisions
from toolgen.quantize.search.roundings import Roundings
from toolgen.quantize.search.simulation import Values, simulate
from toolgen.quantize.verdict import SampleSet, Verdict, judge
from toolgen.quantize.work import work_per_call

RANKING_WORK, VERDICT_WORK = 2, 1  # for all the trials of one ranking; for one verdict
FEWEST_CALLS, MOST_CALLS = 2, 256  # in a trial
WINDOW = 12  # calls in a row, for a model with state
MOST_TRIALS = 160  # beyond this, neighbours are tried together


class Simulator:
    """Gives verdicts on as many calls as it can afford, and ranks tensors on fewer."""

    def __init__(self, calibration: Calibration, sets: Sequence[SampleSet]) -> None:
        self.calibration, program = calibration, calibration.program
        work = work_per_call(program) * len(sets)
        affordable = max(int(VERDICT_WORK / work), 2 * WINDOW if program.states else 4)
        self.sets = [each.cut_to(affordable, program) for each in sets]
        self.work_per_verdict = work_per_call(program) * sum(len(each.calls) for each in self.sets)

        trials = min(len(Roundings(Scales(calibration, Precisions())).names), MOST_TRIALS) + 1
        count = min(max(int(RANKING_WORK / (trials * work)), FEWEST_CALLS), MOST_CALLS)
        self._trials = [_TrialSet.of(program, each, count) for each in self.sets]

        # An index or a truth value changes too seldom to rank by, so the real numbers that decide it are watched too.
        decided = not all(map(is_real, program.outputs))
        deciders = (
            node for node in program.graph.nodes if decided and node.op == "call_function" and _is_discrete(node)
        )
        self._watched = list(dict.fromkeys(x for node in deciders for x in operands(node) if is_variable(x)))
        self._expected = [
            np.stack([values[node].numpy() for values in self._trials[0].exact]) for node in self._watched
        ]
        self._yardsticks = [Yardstick(expected) for expected in self._expected]

    def verdict(self, precisions: Precisions, only: Collection[str] | None = None) -> Verdict:
        roundings = self._roundings(precisions)
        return judge(self.sets, [simulate(roundings[each.held_out], each.calls, [only])[0] for each in self.sets])

    def _roundings(self, precisions: Precisions) -> dict[int | None, Roundings]:
        """By the fold that is held out."""
        folds = {each.held_out for each in self.sets}
        return {fold: Roundings(Scales(self.calibration.without(fold), precisions)) for fold in folds}

    def errors(self, precisions: Precisions, names: Sequence[str], beside: Collection[str] = ()) -> dict[str, float]:
        """What rounding each of `names` adds to the error of rounding those `beside` it."""
        roundings, size = self._roundings(precisions), math.ceil(len(names) / MOST_TRIALS) or 1
        batches = [names[start : start + size] for start in range(0, len(names), size)]
        trials = [{*beside, *batch} for batch in ((), *batches)]
        results = [
            simulate(roundings[each.samples.held_out], each.samples.calls, trials, self._watched, each.exact)
            for each in self._trials
        ]
        base, *errors = map(self._error, zip(*results, strict=True))
        pairs = zip(batches, errors, strict=True)
        return {name: abs(error - base) / len(batch) for batch, error in pairs for name in batch}

    def _error(self, results: Sequence[Sequence[Array]]) -> float:
        """From one trial's results on each set."""
        count = len(self.calibration.program.outputs)
        verdict = judge([trial.samples for trial in self._trials], [outputs[:count] for outputs in results])
        watched = map(Yardstick.measure, self._yardsticks, self._expected, results[0][count:])
        return sum(map(_noise, (*verdict.outputs, *watched)))


@dataclass(frozen=True)
class _TrialSet:
    samples: SampleSet
    exact: list[Values]  # of every node, for each call

    @classmethod
    def of(cls, program: FloatGraph, samples: SampleSet, count: int) -> _TrialSet:
        """With state, it takes windows from all through the streams."""
        if not program.states:
            few = samples.cut_to(count, program)
            return cls(few, list(float_values(program, few.calls)))
        calls, windows = samples.calls, max(count // WINDOW, 2)
        starts = np.linspace(0, max(len(calls) - WINDOW, 0), windows).astype(int)
        rows = np.unique(np.minimum(starts[:, None] + np.arange(WINDOW), len(calls) - 1))
        taken = calls.take(rows)
        assert taken.resets is not None
        taken = replace(taken, resets=taken.resets | (np.diff(rows, prepend=-2) > 1))
        kept = set(rows.tolist())
        exact = [values for row, values in enumerate(float_values(program, calls)) if row in kept]
        return cls(replace(samples, calls=taken, rows=samples.rows[rows], strata=samples.strata.take(rows)), exact)


def _is_discrete(node: fx.Node) -> bool:
    return not is_real(node) and not isinstance(example(node), tuple | list)


def _noise(fidelity: Fidelity) -> float:
    """Noise powers, each as a share of what the pass mark allows. Those of separate roundings roughly add up."""
    return float(np.sum(10 ** ((np.array([*PASS_MARK]) - fidelity.allowance - [*fidelity.ratios]) / 10)))
