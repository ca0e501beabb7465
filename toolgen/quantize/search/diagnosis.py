"""Say why a quantised model is not faithful: which output, which layer, the cause, and the way out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from torch import fx

from toolgen.accuracy.fidelity import Fidelity, changed_share
from toolgen.accuracy.samples import Calls
from toolgen.floatgraph.graph import before_moves, float_values, is_real, origin, output_name
from toolgen.ir.tensor import INT16
from toolgen.quantize.attempt import Attempt
from toolgen.quantize.calibrate.calibration import Calibration
from toolgen.quantize.search.advice import advise
from toolgen.quantize.search.roundings import Roundings, weights_name
from toolgen.quantize.search.sensitivity import Simulator
from toolgen.quantize.verdict import Verdict

STANDS_OUT = 12  # times the usual size
ODD = 30  # likewise, for one call


def symptoms(attempt: Attempt) -> list[str]:
    """For each output that fails, on the first kind of samples where any does."""
    for where, verdict in _verdicts(attempt):
        failed = ((index, output) for index, output in enumerate(verdict.outputs) if not output.passes)
        if found := [f"{output_name(index)} {_symptom(output)}{where}" for index, output in failed]:
            return found
        if verdict.task_problem:
            return [f"{output_name(0)}: {verdict.task_problem}"]
    return []


def _verdicts(attempt: Attempt) -> Iterator[tuple[str, Verdict]]:
    """The held-out one is slow to reach, so it comes last."""
    yield from attempt.verdicts.items()
    if attempt.held_out:
        yield " on held-out samples", attempt.held_out.verdict


def _symptom(output: Fidelity) -> str:
    ratios, mark = output.ratios, output.pass_mark
    texts = {
        "centred": f"keeps only {ratios.centred:.1f} dB about its mean",
        "channel": f"keeps only {ratios.channel:.1f} dB in its channel {output.worst_channel}",
        "sample": f"keeps only {ratios.sample:.1f} dB on all but the loudest samples",
        "quiet": f"keeps only {ratios.quiet:.1f} dB on the quiet samples",
        "stretch": f"keeps only {ratios.stretch:.1f} dB in one stretch of the stream",
        "classes": f"changes for {changed_share(ratios.classes):.0%} of one kind of sample",
    }
    return next(text for kind, text in texts.items() if getattr(ratios, kind) < getattr(mark, kind))


def diagnose(failed: Attempt, layers: Sequence[str]) -> str:
    """The rounding that does most harm, and what to do."""
    scales, precisions = failed.scales, failed.precisions
    simulator, program = Simulator(failed.calibration, failed.evaluator.sets), scales.program
    nodes = {node.name: node for node in program.graph.nodes}
    ports = {output_name(index): before_moves(node) for index, node in enumerate(program.outputs) if is_real(node)}
    errors = simulator.errors(precisions, [*ports, *Roundings(scales).names])
    is_trained = any("trained" in node.meta for node in nodes.values())
    if not errors or not (is_trained or simulator.verdict(precisions, only=()).passes):
        return (
            "Rounding is not the cause: the layers differ from PyTorch's even in float, as they can where the output "
            "is only noise or a value is not finite. Look in the report for the layer where the ratio drops."
        )
    worst, *others = sorted(errors, key=lambda name: -errors[name])
    advice = advise(failed, simulator, [worst, *others], layers)
    if layer := next((origin(node).layer for node in nodes.values() if weights_name(node) == worst), None):
        return f"The most harm comes from rounding the weights of {layer} to int8. {advice}"
    node = ports.get(worst) or nodes[worst]
    is_wide = worst in precisions.int16 if worst in ports else scales.storage(node).dtype == INT16
    what = "the result of " * (node.op != "placeholder") + origin(before_moves(node)).layer
    return f"The most harm comes from rounding {what} to int{16 if is_wide else 8}: {_cause(simulator, node)}. {advice}"


def odd_inputs(calibration: Calibration) -> list[str]:
    found = {node.name: _odd_sample(calibration, node) for node in calibration.program.inputs}
    return [
        f"in calibration sample {odd[0]}, {name} is {odd[1]:.0f} times as large as in the others, which made int8 too "
        "coarse for them. If it is a glitch, leave it out."
        for name, odd in found.items()
        if odd
    ]


def _cause(simulator: Simulator, node: fx.Node) -> str:
    calibration = simulator.calibration
    if odd := _odd_sample(calibration, node):
        return f"calibration call {odd[0]} is {odd[1]:.0f} times as large there as the usual one, and sets the scale"
    values = _values(calibration, simulator.sets[0].calls, node)
    if values.min() < -5e3 and np.abs(values[values >= -5e3]).max(initial=0) < 250:
        return f"it holds a mask's {values.min():.3g} beside ordinary values"
    for each in simulator.sets[1:]:
        (low, high), held_out = calibration.range_of([node]), _values(calibration, each.calls, node)
        if max(low - held_out.min(), held_out.max() - high) > 0.25 * (high - low):
            return f"{each.name} samples reach {np.abs(held_out).max():.3g} there, beyond any in calibration, and clip"
    mean, deviation = values.mean(), np.sqrt(values.var(0).mean() if len(values) > 1 else values.var())
    if abs(mean) > STANDS_OUT * values.std():
        return f"its values lie near {mean:.4g} and vary by only {values.std():.2g}"
    for axis in range(1, values.ndim):
        peaks = np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(1)
        if peaks.max() > STANDS_OUT * (small := np.quantile(peaks, 0.1, method="lower")) > 0:
            return f"its channels share one scale, but range from {small:.2g} to {peaks.max():.3g}"
    if np.abs(values).max() > 5 * STANDS_OUT * deviation:
        return f"it reaches {np.abs(values).max():.3g}, but varies between samples by only {deviation:.2g}"
    return "the layers after it magnify small differences"


def _values(calibration: Calibration, calls: Calls, node: fx.Node) -> np.ndarray:
    return np.nan_to_num(np.stack([values[node].numpy() for values in float_values(calibration.program, calls)]))


def _odd_sample(calibration: Calibration, node: fx.Node) -> tuple[int, float] | None:
    """The call in which this tensor is far larger than in nearly all others, and by what factor."""
    observed = calibration.observed
    peaks = np.abs(observed.extremes.get(node, np.zeros((1, 2)))[: len(observed.cluster)]).max(1)
    usual = np.quantile(peaks, 0.95, method="lower")
    return (int(peaks.argmax()), float(peaks.max() / usual)) if peaks.max() > ODD * usual > 0 else None
