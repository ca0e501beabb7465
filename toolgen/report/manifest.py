"""manifest.json: what went into a build and what came out. It holds no date and no absolute path."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import toolgen
from toolgen.board import Board
from toolgen.codegen.options import file_names
from toolgen.export.process import installed_packages
from toolgen.image.options import LinkOptions
from toolgen.image.toolchain import Toolchain
from toolgen.support.files import code_digest, digest, read_json

VERSION = 1
_PACKAGES = ("torch", "torchao", "numpy", "flatbuffers", "jinja2", "scons")


def generated_files(summary: Path) -> list[Path]:
    return [summary.with_name(name) for name in file_names(summary.stem)]


def describe(
    folder: Path,
    board: Board,
    toolchain: Toolchain,
    options: LinkOptions,
    reads: Mapping[Path, Path | None],
    sources: Sequence[Path],
    outputs: Sequence[Path],
) -> dict[str, Any]:
    """`reads` maps each .pte to the record of its export, if it was exported here."""
    versions = dict(package.split("-", 1) for package in installed_packages())
    tools = {"toolgen": toolgen.__version__, "toolgen_code": code_digest("."), "python": platform.python_version()}
    return {
        "version": VERSION,
        "tools": tools | {name: versions.get(name) for name in _PACKAGES} | toolchain.versions(),
        "options": {"board": board.name, "baud": board.console.baud, **asdict(options)},
        "inputs": {
            "models": {pte.stem: _model_inputs(pte, record) for pte, record in reads.items()},
            "board": {path.name: digest(path) for path in (board.file, *board.sources)},
            "sources": {os.path.relpath(path): digest(path) for path in sources},
        },
        "outputs": {os.path.relpath(path, folder): digest(path) for path in outputs},
    }


def _model_inputs(pte: Path, record: Path | None) -> dict[str, str | None]:
    return read_json(record)["reads"] if record else {pte.name: digest(pte)}
