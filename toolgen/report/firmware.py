"""Link an image and write everything that describes it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolgen.accuracy import quality
from toolgen.accuracy.pairing import read_paired
from toolgen.board import Board, bundled_boards, load
from toolgen.image.link import link, write_flashable
from toolgen.image.options import LinkOptions
from toolgen.image.toolchain import Toolchain
from toolgen.report import manifest, summary
from toolgen.support.files import read_json, write_json

VERSION = 1


@dataclass(frozen=True)
class ModelFiles:
    pte: Path
    summary: Path  # the code generator's <name>.json
    samples: Path | None
    reads: Path | None


def link_and_report(
    image: Path,
    objects: Sequence[Path],
    board: Board,
    toolchain: Toolchain,
    options: LinkOptions,
    models: Sequence[ModelFiles],
    sources: Sequence[Path],
    facts: dict[str, Any],
) -> str:
    """Return the lines that end the build. Paths in the report are relative to it, so the folder can be moved."""
    folder = image.parent
    entries = [_model_entry(files, folder) for files in models]
    _warn_of_unmatched_patterns(entries)
    linked = link(image, objects, board, options, entries)
    memory = {key: linked[key] for key in ("flash_bytes", "ram_bytes", "memories")}
    report = {
        "version": VERSION,
        "board": _board_entry(board, folder),
        "image": {"file": image.name, "toolchain": toolchain.name, **facts, **linked},
        "models": {entry["name"]: entry | {"memory": memory} for entry in entries},
    }
    outputs = [image, *write_flashable(image, board)]
    for files in models:
        outputs += [files.pte, *manifest.generated_files(files.summary)]
    reads = {files.pte: files.reads for files in models}
    write_json(folder / "manifest.json", manifest.describe(folder, board, toolchain, options, reads, sources, outputs))
    write_json(folder / "report.json", report)
    return summary.of_build(report, image)


def _model_entry(files: ModelFiles, folder: Path) -> dict[str, Any]:
    facts, accuracy = read_json(files.summary), read_paired(files.samples, files.pte).accuracy if files.samples else {}
    facts["warnings"] += quality.warnings(accuracy)
    return facts | {
        "pte": os.path.relpath(files.pte, folder),
        "samples": files.samples and os.path.relpath(files.samples, folder),
        "accuracy": accuracy,
    }


def _warn_of_unmatched_patterns(entries: list[dict[str, Any]]) -> None:
    """keep_float= and keep_int16= apply to every model, so a name has to be in only one."""
    unmatched = [entry["accuracy"]["unmatched"] for entry in entries if "unmatched" in entry["accuracy"]]
    for pattern, problem in unmatched[0].items() if unmatched else ():
        if all(pattern in others for others in unmatched):
            entries[0]["warnings"].append(f"{problem} No other model of this image has it either.")


def _board_entry(board: Board, folder: Path) -> dict[str, Any]:
    bundled = board.folder.name in bundled_boards() and load(board.folder.name).file == board.file
    return {
        "name": board.name,
        "bundled": board.folder.name if bundled else None,
        "file": None if bundled else os.path.relpath(board.file, folder),
        "core": board.core,
        "cpu": board.cpu.name,
        "clock_hz": board.clock_hz,
        "baud": board.console.baud,
    }
