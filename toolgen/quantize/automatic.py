"""precision=auto: int8 where it serves; else what costs nothing; else as little widening as will do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from toolgen.accuracy import replay
from toolgen.accuracy.fidelity import EXACT_DB, PASS_MARK, Ratios
from toolgen.accuracy.quality import Floors, missed_floor
from toolgen.accuracy.samples import Calls
from toolgen.quantize.attempt import Attempt, Workshop
from toolgen.quantize.calibration import Calibration
from toolgen.quantize.equalise import equalise
from toolgen.quantize.judge import Verdict, judge, run_sets
from toolgen.quantize.precision import Precisions
from toolgen.quantize.scales import Scales
from toolgen.quantize.search import Search
from toolgen.quantize.sensitivity import Probe
from toolgen.quantize.simulation import Simulation

AIM = Ratios(31, 31, 21, 23)  # 30 dB, and one to spare for inputs that calibration did not see
UNDER_WEIGHTS_DB = 1.5  # how far below what int8 weights allow will do; again with some to spare
CLOSE_ENOUGH_DB = 0.5
ROUNDS = 4
EQUALISING_CALLS = 64


def is_acceptable(attempt: Attempt, floors: Floors) -> bool:
    return attempt.verdict.passes and not missed_floor(attempt.figures, floors.min_accuracy, floors.min_sqnr)


def improve(
    plain: Attempt, workshop: Workshop, calls: Calls, floors: Floors, may_float: bool, progress: Callable[[str], None]
) -> Attempt:
    """`plain` has only the precisions that the user pinned. `calls` are those it was calibrated on."""
    aims = [AIM] * len(plain.verdict.outputs)
    if is_acceptable(plain, floors) and plain.verdict.short_of(aims) <= 0:
        return plain
    progress("equalising channels and correcting biases")
    pinned, first = plain.scales.precisions, plain.scales.calibration
    method = replace(first.method, thorough=True)
    evened = Calibration(equalise(first.program, replay.spread(calls, EQUALISING_CALLS)), calls, method)

    def merit(attempt: Attempt) -> tuple[bool, float]:
        return is_acceptable(attempt, floors), -attempt.verdict.short_of(aims)

    best = max(plain, workshop.attempt(evened, pinned), key=merit)
    if is_acceptable(best, floors):
        return best

    progress(f"int8 keeps only {best.figures['centred_sqnr_db']:.1f} dB about the mean; ranking tensors to widen")
    search = Search(Probe(evened, workshop.sets), pinned, may_float)
    goals = _goals(_with_weights_alone(search, evened, workshop), floors)
    for attempt in _rounds(search, evened, workshop, goals, floors, progress):
        best = max(best, attempt, key=lambda each: (is_acceptable(each, floors), -max(each.verdict.short_of(goals), 0)))
    return best


def _with_weights_alone(search: Search, calibration: Calibration, workshop: Workshop) -> Verdict:
    """What int8 weights allow, with the ports as they have to be."""
    simulation = Simulation(Scales(calibration, search.base), {*search.weights, *search.ports})
    return judge(workshop.sets, run_sets(workshop.sets, simulation.outputs))


def _goals(limit: Verdict, floors: Floors) -> list[Ratios]:
    """For each output: the aim, or a little under the weights' limit, but never under what has to hold."""
    goals = []
    for output in limit.outputs:
        needed = (output.pass_mark if output.passes else PASS_MARK).at_least(Ratios.all(floors.min_sqnr or -EXACT_DB))
        goals.append(AIM.at_most(output.ratios + -UNDER_WEIGHTS_DB).at_least(needed))
    return goals


def _rounds(
    search: Search,
    calibration: Calibration,
    workshop: Workshop,
    goals: Sequence[Ratios],
    floors: Floors,
    progress: Callable[[str], None],
) -> list[Attempt]:
    """The search sees a few samples and a simulation, so each choice is confirmed, and the next one aims higher."""
    attempts: dict[Precisions, Attempt] = {}
    probe_limit = search.weights_limit()
    wanted = _goals(probe_limit, floors)
    for number in range(1, ROUNDS + 1):
        precisions = search.cheapest(wanted)
        if precisions not in attempts:
            progress(f"trying {len(precisions.int16)} tensors in int16 and {len(precisions.floats)} in float")
            attempts[precisions] = workshop.attempt(calibration, precisions)
        attempt = attempts[precisions]
        short, will_do = attempt.verdict.short_of(goals), is_acceptable(attempt, floors)
        if will_do and short <= CLOSE_ENOUGH_DB:
            break
        reached = [output.ratios for output in search.verdict(precisions).outputs]
        wanted = [
            _raised(*each, number, will_do, short <= 0)
            for each in zip(wanted, reached, goals, (output.ratios for output in attempt.verdict.outputs), strict=True)
        ]
        if will_do:  # float weights are too dear for what is only an aim
            caps = (output.ratios + -CLOSE_ENOUGH_DB for output in probe_limit.outputs)
            wanted = [each.at_most(cap.at_least(now)) for each, cap, now in zip(wanted, caps, reached, strict=True)]
    return list(attempts.values())


def _raised(
    wanted: Ratios, simulated: Ratios, goal: Ratios, real: Ratios, number: int, will_do: bool, meets_goal: bool
) -> Ratios:
    """Each simulated figure must rise by what the real one lacks. If only the task's score is short, all must."""
    if meets_goal and not will_do:
        return simulated + 6 * number
    lacks = (max(target - got, 0) for target, got in zip(goal, real, strict=True))
    figures = zip(wanted, simulated, lacks, strict=True)
    return Ratios(*(now + lack + 0.3 * number**2 if lack else old for old, now, lack in figures))
