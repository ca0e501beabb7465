"""Judge a quantised model's results on every set of samples, as its user will."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from toolgen.accuracy import quality
from toolgen.accuracy.fidelity import Fidelity, Ratios, Yardstick
from toolgen.accuracy.replay import spread
from toolgen.accuracy.samples import NO_LABEL, Calls
from toolgen.ir import Array

LARGEST_TOP1_LOSS = 0.01  # and one sample
LARGEST_RMSE_GROWTH = 1.1
NEGLIGIBLE_RMSE = 0.03  # of the targets' standard deviation


@dataclass(frozen=True)
class SampleSet:
    name: str
    calls: Calls  # those that are run
    yardsticks: list[Yardstick]  # one for each output, from all the set's calls

    @classmethod
    def of(cls, name: str, calls: Calls) -> SampleSet:
        return cls(name, calls, [Yardstick(expected) for expected in calls.float_outputs])

    def cut_to(self, count: int) -> SampleSet:
        return replace(self, calls=spread(self.calls, count))

    def measure(self, outputs: Sequence[Array]) -> list[Fidelity]:
        triples = zip(self.yardsticks, self.calls.float_outputs, outputs, strict=True)
        return [yardstick.measure(expected, actual) for yardstick, expected, actual in triples]


@dataclass(frozen=True)
class Verdict:
    outputs: list[Fidelity]  # each over all the sets
    task_problem: str = ""  # how the task's own score suffers, if it does

    @property
    def passes(self) -> bool:
        return not self.task_problem and all(output.passes for output in self.outputs)

    def short_of(self, goals: Sequence[Ratios]) -> float:
        """`goals` has one for each output."""
        return max(output.ratios.short_of(goal) for output, goal in zip(self.outputs, goals, strict=True))


def judge(sets: Sequence[SampleSet], results: Sequence[Sequence[Array]]) -> Verdict:
    """`results` are the outputs for each set's calls."""
    measured = [each.measure(outputs) for each, outputs in zip(sets, results, strict=True)]
    problems = (_task_problem(each.calls, outputs) for each, outputs in zip(sets, results, strict=True))
    return Verdict([reduce(Fidelity.worse, column) for column in zip(*measured, strict=True)], "".join(problems))


def run_sets(sets: Sequence[SampleSet], run: Callable[[Calls], list[Array]]) -> list[list[Array]]:
    return [run(each.calls) for each in sets]


def _task_problem(calls: Calls, outputs: Sequence[Array]) -> str:
    scores = quality.task_scores(calls, outputs)
    if calls.labels is not None and scores:
        before, after = scores["top1_float"], scores["top1_quantised"]
        if before - after > LARGEST_TOP1_LOSS + 1 / (calls.labels != NO_LABEL).sum():
            return f"top-1 accuracy falls from {before:.1%} to {after:.1%}"
    elif calls.targets is not None and scores:
        before, after = scores["rmse_float"], scores["rmse_quantised"]
        if after > max(LARGEST_RMSE_GROWTH * before, NEGLIGIBLE_RMSE * float(np.nanstd(calls.targets))):
            return f"the error against the targets grows from {before:.3g} to {after:.3g}"
    return ""
