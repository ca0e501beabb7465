"""A model as a folder that holds all its sources and a CMakeLists.txt. Imports nothing heavy."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolgen import resource
from toolgen.backends.table import ASSEMBLY_SUFFIX, Library
from toolgen.support.files import read_json, write_atomically

LIBRARY = "cmsis-nn"  # the subfolder
NPU_HEADER = "toolgen/npu.h"


def copies(generated: Sequence[Path], library: Library | None, npu: bool) -> dict[str, Path]:
    """Each file's name in the folder, and where it comes from."""
    files = {path.name: path for path in generated}
    if npu:  # for an application that replaces the driver's hooks
        files[NPU_HEADER] = resource(f"firmware/include/{NPU_HEADER}")
    if library:
        files |= {f"{LIBRARY}/source/{path.name}": path for path in library.sources}
        files |= {f"{LIBRARY}/{path.name}": path for path in library.root.glob("LICENSE*") if path.is_file()}
        for folder in library.include_dirs:
            files |= {f"{LIBRARY}/include/{path.relative_to(folder)}": path for path in sorted(folder.rglob("*.h"))}
    return files


def write_folder(folder: Path, name: str, files: Mapping[str, Path], summary: Path, library: Library | None) -> None:
    from toolgen.codegen.render import fill

    shutil.rmtree(folder / LIBRARY, ignore_errors=True)
    for file, source in files.items():
        write_atomically(folder / file, source.read_bytes())
    has_assembly = read_json(summary)["has_assembly"]
    write_atomically(
        folder / "CMakeLists.txt",
        fill(
            "CMakeLists.txt",
            name=name,
            has_assembly=has_assembly,
            assembly_file=name + ASSEMBLY_SUFFIX,
            library=library,
        ),
    )
