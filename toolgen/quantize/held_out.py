"""The verdict of samples that a model was not fitted to, and how far that verdict can be trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from toolgen.accuracy import quality
from toolgen.accuracy.fidelity import Fidelity
from toolgen.accuracy.folds import Folds
from toolgen.accuracy.samples import Calls
from toolgen.ir import Array
from toolgen.quantize.verdict import SampleSet, Verdict, judge

FEWEST_DISTINCT, USUALLY_ENOUGH = 8, 100  # samples
TOLERANCE_DB = 3  # between the reported ratio and that on fresh inputs
WANTED_DB = 2  # the samples that are asked for leave a margin, since few show how much they vary only roughly
DECIBELS_PER_NEPER = 10 / math.log(10)
# Held-out samples may fall this far short of the pass mark, since they are few and their model saw fewer samples.
ALLOWANCE_DB = 2
CLEAN_DB, CLEAN_ALLOWANCE_DB = 30, 5  # and further where the noise is this small beside the values themselves


@dataclass(frozen=True)
class HeldOut:
    whole: SampleSet  # all the calibration samples
    folds: Folds
    sets: Sequence[SampleSet]  # one for each fold that judges
    results: Sequence[Sequence[Array]]  # their outputs, each from a model that was fitted without that fold

    @cached_property
    def _samples(self) -> SampleSet:
        rows, calls = (
            np.concatenate([each.rows for each in self.sets]),
            Calls.joined([each.calls for each in self.sets]),
        )
        return replace(self.whole, calls=calls, rows=rows, strata=self.whole.strata.take(rows))

    @cached_property
    def _outputs(self) -> list[Array]:
        return [np.concatenate(column) for column in zip(*self.results, strict=True)]

    @cached_property
    def _fidelities(self) -> list[Fidelity]:
        return self._samples.measure(self._outputs)

    @cached_property
    def verdict(self) -> Verdict:
        def eased(each: Fidelity) -> Fidelity:
            db = CLEAN_ALLOWANCE_DB if each.ratios.pooled >= CLEAN_DB else ALLOWANCE_DB
            return replace(each, allowance=each.allowance + db)

        return Verdict(list(map(eased, self._fidelities)))

    @property
    def worst_set(self) -> SampleSet:
        shortfalls = [judge([each], [outputs]).shortfall for each, outputs in zip(self.sets, self.results, strict=True)]
        return self.sets[int(np.argmax(shortfalls))]

    @cached_property
    def figures(self) -> dict[str, Any]:
        """As the report has them."""
        pairs = list(zip(self._samples.calls.float_outputs, self._outputs, strict=True))
        real = [index for index, (expected, _) in enumerate(pairs) if expected.dtype.kind == "f"]
        worst = min(real, key=lambda index: self._fidelities[index].ratios.pooled, default=None)
        uncertainty = 0.0 if worst is None else self._uncertainty(worst)
        wanted = math.ceil(self.folds.distinct * (uncertainty / WANTED_DB) ** 2)
        return {
            "samples": len(self._samples.calls),
            "sqnr_db": None if worst is None else self._fidelities[worst].ratios.pooled,
            "uncertainty_db": round(uncertainty, 1),
            "samples_wanted": _rounded_up(wanted) if uncertainty > TOLERANCE_DB else None,
            "agreement": min((float(np.mean(a == b)) for a, b in pairs if a.dtype.kind != "f"), default=None),
            **quality.centred_figures(self._fidelities),
            **quality.stratum_figures(self._fidelities),
            "outputs": [{"sqnr_db": each.ratios.pooled} | quality.centred_figures([each]) for each in self._fidelities],
        }

    def _uncertainty(self, index: int) -> float:
        """Two standard errors of an output's ratio, in dB, from how its signal and its noise vary between clusters."""
        yardstick, cluster = self.whole.yardsticks[index], self.folds.cluster
        noise = yardstick.squared_errors(self._samples.calls.float_outputs[index], self._outputs[index])
        signal = yardstick.squares(self.whole.calls.float_outputs[index])
        variance = _relative_variance(noise, cluster[self._samples.rows]) + _relative_variance(signal, cluster)
        return 2 * DECIBELS_PER_NEPER * math.sqrt(variance)


def _relative_variance(values: Array, cluster: Array) -> float:
    """Of the mean of these values, which have a row for each call."""
    cluster = np.unique(cluster, return_inverse=True)[1]
    means = np.bincount(cluster, values.reshape(len(values), -1).mean(1)) / np.bincount(cluster)
    if len(means) < 2 or not means.any():
        return float(means.any())
    return float(means.var(ddof=1) / (len(means) * means.mean() ** 2))


def _rounded_up(count: int) -> int:
    unit: int = 10 ** (len(str(count)) - 1)
    return -(-count // unit) * unit


def shortage(folds: Folds, wanted: int) -> str:
    """Says that the samples will not do, and how many would."""
    count, distinct = len(folds.cluster), folds.distinct
    if distinct < count:
        return (
            f"the calibration samples are too alike: with near copies and neighbouring calls as one, the {count:,} "
            f"count as {distinct:,}. Give {wanted:,} that differ, from separate recordings"
        )
    return f"the calibration samples are too few: give {wanted:,} in place of {count:,}"
