"""The front end from top to bottom."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from toolgen import pte
from toolgen.accuracy import quality
from toolgen.accuracy.samples import Samples
from toolgen.export.options import ExportOptions
from toolgen.importers.formats import load
from toolgen.importers.torch import capture, original
from toolgen.ir import Graph
from toolgen.quantize.calibration import calibrate
from toolgen.quantize.lowering import lower
from toolgen.quantize.measure import measure
from toolgen.quantize.simplify import simplify

Progress = Callable[[str], None]


def export(source: Path, options: ExportOptions, progress: Progress = lambda text: None) -> tuple[bytes, Samples]:
    graph, samples = build_graph(source, options, progress)
    return pte.write(graph), samples


def build_graph(path: Path, options: ExportOptions, progress: Progress = lambda text: None) -> tuple[Graph, Samples]:
    progress(f"loading {path.name}")
    with _plain_torch(), load(path, options.calibration_data) as source:
        calibration = original.run(source, source.calibration, "calibration")
        validation = original.run(source, source.validation, "validation") if source.validation else None
        progress("exporting")
        exported = capture.export(source)
        with torch.inference_mode():  # here composite operators, such as linear, reach the tracer whole
            with torch.backends.mkldnn.flags(False, None, None, None):  # its fused LSTM would hide the gates
                program = capture.trace(exported, source, options.keep_float)
            simplify(program)
            original.check_same(source, program, calibration)
            progress(f"calibrating on {len(calibration)} samples")
            lowered = lower(program, calibrate(program, source.calibration, options.calibration))
            progress("measuring accuracy")
            figures = measure(program, lowered, source.validation or source.calibration, calibration, validation)
    quality.check_floors(path, figures, options.min_accuracy, options.min_sqnr)
    if not lowered.graph.states:
        calibration, validation = replace(calibration, resets=None), validation and replace(validation, resets=None)
    return lowered.graph, Samples(calibration, validation, figures)


@contextmanager
def _plain_torch() -> Iterator[None]:
    """One thread, since sums depend on how they are split, and no fused attention, which hides its layers."""
    threads, fused = torch.get_num_threads(), torch.backends.mha.get_fastpath_enabled()
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.mha.set_fastpath_enabled(fused)
