"""Make sure that a samples file, and the figures in it, belong to the .pte beside it."""

from __future__ import annotations

from pathlib import Path

from toolgen import pte
from toolgen.accuracy import quality, replay, samples
from toolgen.support.errors import ToolgenError
from toolgen.support.files import shown

LARGEST_GAP_DB = 3  # between a version 1 file's figure and the same measured again


def read_paired(samples_path: Path, pte_path: Path) -> samples.Samples:
    found = samples.read(samples_path)
    if found.pte_digest:
        belongs = found.pte_digest == samples.digest_of_pte(pte_path.read_bytes())
    else:
        belongs = _gives_its_figure(found, pte_path)
    if not belongs:
        raise ToolgenError(
            f"{shown(samples_path)} belongs to another model, or another export, than {pte_path.name}. "
            "Keep the two files of one export together, or delete it."
        )
    return found


def _gives_its_figure(found: samples.Samples, pte_path: Path) -> bool:
    """Version 1 has no digest, but its figure is that of the first calls, which can be run again."""
    graph, calls = pte.read(pte_path), found.calibration
    shapes = [array.shape[1:] for array in (*calls.inputs, *calls.float_outputs)]
    if shapes != [port.shape for port in (*graph.inputs, *graph.outputs)]:
        return False
    first = calls.take(slice(max(replay.ELEMENTS // replay.elements_per_call(graph), 2)))
    return bool(quality.sqnr_db(first, replay.outputs(graph, first)) >= found.accuracy["sqnr_db"] - LARGEST_GAP_DB)
