"""How much error each tensor's rounding puts into the outputs, by simulating it alone on a few samples."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
from torch import fx

from toolgen.accuracy.fidelity import PASS_MARK, Fidelity, Yardstick
from toolgen.quantize.calibration import Calibration
from toolgen.quantize.core import FloatGraph, example, float_values, is_constant, is_real, layer_of, operands
from toolgen.quantize.judge import SampleSet, Verdict, judge
from toolgen.quantize.precision import Precisions
from toolgen.quantize.scales import Scales
from toolgen.quantize.simulation import Simulation

# The work is bounded by counting, not by a clock, so that the result is reproducible. The unit is about a second.
WORK = 3
WORK_PER_LAYER, WORK_PER_MAC, WORK_PER_ELEMENT = 4e-5, 6e-11, 4e-9
FEWEST_CALLS, FEWEST_STATEFUL_CALLS, MOST_CALLS = 2, 24, 256
MOST_TRIALS = 160  # beyond this, neighbours are tried together


def work_per_call(program: FloatGraph) -> float:
    layers = [node for node in program.graph.nodes if node.op == "call_function"]
    elements = sum(example(node).numel() for node in layers if is_real(node))
    macs = sum(layer_of(node).macs(node) for node in layers)
    return WORK_PER_LAYER * (len(layers) + 2) + WORK_PER_MAC * macs + WORK_PER_ELEMENT * elements


class Probe:
    """A few calls of each sample set, as many as allow a trial for every tensor."""

    def __init__(self, calibration: Calibration, sets: Sequence[SampleSet]) -> None:
        self.calibration, program = calibration, calibration.program
        trials = min(len(Simulation(Scales(calibration, Precisions())).sources_of_error), MOST_TRIALS) + 24
        count = int(WORK / (trials * work_per_call(program)) / len(sets))
        count = max(count, FEWEST_STATEFUL_CALLS) if program.states else min(max(count, FEWEST_CALLS), MOST_CALLS)
        self.sets = [each.cut_to(count) for each in sets]
        self._exact = [[] if program.states else list(float_values(program, each.calls)) for each in self.sets]

        # An index or a truth value changes too seldom to rank by, so the real numbers that decide it are watched too.
        decided = not all(map(is_real, program.outputs))
        deciders = (
            node for node in program.graph.nodes if decided and node.op == "call_function" and _is_discrete(node)
        )
        self._watched = list(dict.fromkeys(x for node in deciders for x in operands(node) if _is_variable(x)))
        nothing = Simulation(Scales(calibration, Precisions()), only=())
        first = self.sets[0].calls
        self._expected = nothing.outputs(first, self._watched)[len(program.outputs) :] if self._watched else []
        self._yardsticks = [Yardstick(expected) for expected in self._expected]

    def verdict(self, precisions: Precisions, only: Collection[str] | None = None) -> Verdict:
        return self._run(Scales(self.calibration, precisions), only)[0]

    def errors(self, precisions: Precisions, names: Sequence[str], beside: Collection[str] = ()) -> dict[str, float]:
        """What rounding each of `names` adds to the error of rounding those `beside` it."""
        scales, size = Scales(self.calibration, precisions), math.ceil(len(names) / MOST_TRIALS) or 1
        base, errors = self._run(scales, beside)[1], dict[str, float]()
        for start in range(0, len(names), size):
            batch = names[start : start + size]
            errors |= dict.fromkeys(batch, max(self._run(scales, {*beside, *batch})[1] - base, 0) / len(batch))
        return errors

    def _run(self, scales: Scales, only: Collection[str] | None) -> tuple[Verdict, float]:
        simulation, count = Simulation(scales, only), len(scales.program.outputs)
        results = [
            simulation.outputs(each.calls, self._watched, exact)
            for each, exact in zip(self.sets, self._exact, strict=True)
        ]
        verdict = judge(self.sets, [outputs[:count] for outputs in results])
        watched = map(Yardstick.measure, self._yardsticks, self._expected, results[0][count:])
        return verdict, sum(map(_error, (*verdict.outputs, *watched)))


def _is_discrete(node: fx.Node) -> bool:
    return not is_real(node) and not isinstance(example(node), tuple | list)


def _is_variable(node: fx.Node) -> bool:
    return is_real(node) and not is_constant(node)


def _error(fidelity: Fidelity) -> float:
    """Noise powers, each as a share of what the pass mark allows. Those of separate roundings roughly add up."""
    return float(np.sum(10 ** ((np.array([*PASS_MARK]) - [*fidelity.ratios]) / 10)))
