"""The quantiser from top to bottom."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from toolgen.accuracy.folds import FOLDS, Folds
from toolgen.accuracy.quality import Floors
from toolgen.accuracy.samples import Calls
from toolgen.floatgraph.graph import FloatGraph, is_variable, output_name
from toolgen.ir import Graph
from toolgen.quantize import notes
from toolgen.quantize.attempt import Attempt, Evaluator
from toolgen.quantize.calibrate.calibration import Calibration
from toolgen.quantize.calibrate.observations import Evidence, Method, Observations
from toolgen.quantize.lower.lowering import TraceInFloat
from toolgen.quantize.measure import layer_figures
from toolgen.quantize.narrow import Narrowing, narrow
from toolgen.quantize.precision import Precisions, named_precisions
from toolgen.quantize.probing.coverage import Coverage, cover, distance_warning
from toolgen.quantize.probing.states import SlowStates, find_slow_states
from toolgen.quantize.probing.steps import has_inner_steps
from toolgen.quantize.search import diagnosis
from toolgen.quantize.search.automatic import improve
from toolgen.quantize.verdict import PROBES, SampleSet, probed_sets
from toolgen.support.errors import ToolgenError


@dataclass(frozen=True)
class Request:
    precision: str
    calibration: str
    layers: Sequence[str]  # the names that options know, in the model's order
    keep_int16: Collection[str]  # names of layers, inputs and outputs
    keep_float: Collection[str]  # of outputs and states; the tracer has marked the rest
    strict: bool
    floors: Floors
    keeps_layout: bool
    software_float: int  # how many times as long float takes, on a board without an FPU
    trace_in_float: TraceInFloat

    @property
    def may_probe(self) -> bool:
        return self.calibration != "minmax"

    @property
    def may_widen(self) -> bool:
        return self.may_probe and self.precision != "int8"


@dataclass(frozen=True)
class Choice:
    plain: Attempt  # with only the precisions that are pinned
    final: Attempt
    coverage: Coverage
    slow: SlowStates


def choose(
    program: FloatGraph, calibration: Calls, validation: Calls | None, request: Request, progress: Callable[[str], None]
) -> Choice:
    """Calibrate, and search for precisions. Only the search judges anything."""
    is_auto, asked, folds = request.precision == "auto", _asked(program, request), Folds.of(calibration)
    may_float = is_auto and not request.strict
    progress(f"calibrating on {len(calibration)} samples")
    coverage = cover(program, calibration, folds, request.may_probe, request.may_widen)
    slow = find_slow_states(program, calibration, asked, may_float)

    sets = probed_sets(program, calibration, validation, coverage.probes)
    long_runs = [slow.long_run] if slow.long_run else []
    sets += [SampleSet.of(PROBES, calls) for calls in long_runs]
    evidence = Evidence(Calls.joined([calibration, *coverage.probes, *long_runs]), folds, _judges(folds, request))
    evaluator = Evaluator(
        program,
        sets,
        evidence,
        asked,
        request.floors,
        request.trace_in_float,
        request.keeps_layout,
        request.software_float,
    )
    observed = Observations(program, evidence, Method(request.calibration, thorough=request.precision == "int16"))

    progress("measuring accuracy")
    plain = Attempt(evaluator, Calibration(observed), asked | slow.precisions, evaluator.judges)
    # Flips of a step ruin single results and hardly show in a ratio. Room for anomalies takes most of int8's steps.
    is_delicate = has_inner_steps(program) or bool(coverage.distances)
    return Choice(plain, improve(plain, may_float, is_delicate, progress) if is_auto else plain, coverage, slow)


def quantise(
    program: FloatGraph,
    calibration: Calls,
    validation: Calls | None,
    request: Request,
    progress: Callable[[str], None],
    narrowing: Narrowing | None = None,
) -> tuple[Graph, dict[str, Any]]:
    """The quantised graph, and its accuracy."""
    choice = choose(program, calibration, validation, request, progress)
    plain, final, coverage, slow = choice.plain, choice.final, choice.coverage, choice.slow
    wide, done = final, [*slow.notes, *notes.search_notes(plain, final)]
    if narrowing:
        final, narrowed = narrow(wide, narrowing, progress)
        done += narrowed

    figures = final.figures | {"layers": layer_figures(final.scales, final.lowered, validation or calibration)}
    warnings = [*coverage.warnings, *slow.warnings, *notes.sample_warnings(final)]
    for index, sign in coverage.distances.items():
        is_bounded = math.isfinite(plain.calibration.observed.bounds[program.outputs[index]][sign > 0])
        if not is_bounded and (storage := final.scales.output_storage(index)):
            warnings.append(distance_warning(index, float(storage.ends[int(sign > 0)]), is_covered=request.may_widen))
    if narrowing and not final.passes and (wide.passes or not narrowing.everywhere):
        problem = f"with weights of 4 bits, {next(iter(diagnosis.symptoms(final)), 'the model misses a floor')}"
        if not narrowing.everywhere:
            raise ToolgenError(f"{problem}. weight_bits=4 builds it even so, with a warning.")
        figures["diagnosis"] = "With weight_bits=8 it passes."
        warnings.append(f"{problem}. {figures['diagnosis']}")
    elif not final.fits_samples:
        figures["diagnosis"] = diagnosis.diagnose(final, request.layers)
        warnings += [f"{symptom}. {figures['diagnosis']}" for symptom in diagnosis.symptoms(final)]
    elif not final.passes:
        figures["diagnosis"] = notes.held_out_advice(final)
    elif final.precisions != plain.precisions:
        warnings += diagnosis.odd_inputs(final.calibration)
    graph = final.lowered.graph
    done += notes.port_notes(graph)
    return graph, figures | {"warnings": warnings, "notes": [*done, *coverage.notes, *notes.sample_notes(final)]}


def _asked(program: FloatGraph, request: Request) -> Precisions:
    if request.precision != "int16":
        return named_precisions(program, request.keep_int16, request.keep_float)
    tensors = (node.name for node in program.graph.nodes if is_variable(node))
    return Precisions(
        frozenset([*map(output_name, range(len(program.outputs))), *tensors]), frozenset(request.keep_float)
    )


def _judges(folds: Folds, request: Request) -> Sequence[int]:
    """The folds that may be held out. Each would need histograms of its own, which are slow."""
    return [fold for fold in range(FOLDS) if fold in folds.fold][: 1 if request.calibration == "histogram" else FOLDS]
