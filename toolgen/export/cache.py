"""Share exports through a folder. An entry serves only if every file that its export read is the same here."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from toolgen.export import process as exporter
from toolgen.export.options import ExportOptions
from toolgen.export.process import products
from toolgen.support.files import digest, digest_of, write_atomically


def export(
    cache: Path, source: Path, pte: Path, options: ExportOptions, progress: Callable[[str], None], store: bool = True
) -> None:
    # Any installed package may have had a part in an export, and their compiled modules are not recorded.
    key = [pte.name, digest(source), exporter.recipe(source, options), exporter.installed_packages(), sys.version]
    shelf = cache / "toolgen-exports" / digest_of(key)
    for entry in sorted(shelf.glob("[!.]*")):
        if _is_whole(entry, pte) and exporter.reads_unchanged(products(entry / pte.name)[2], source, Path.cwd()):
            for cached, wanted in zip(products(entry / pte.name), products(pte), strict=True):
                write_atomically(wanted, cached.read_bytes())
            progress("taken from the cache")
            return
    exporter.export(source, pte, options, progress)
    if store:
        with suppress(OSError):  # another machine stored it first, or the cache is full: the build is right anyway
            _store(shelf, pte)


def _name(pte: Path) -> str:
    return digest_of([digest(path) for path in products(pte)])


def _is_whole(entry: Path, pte: Path) -> bool:
    return entry.name == _name(entry / pte.name)


def _store(shelf: Path, pte: Path) -> None:
    shelf.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=shelf, prefix=".") as scratch:
        staged = Path(scratch, "entry")
        staged.mkdir()
        for path in products(pte):
            shutil.copyfile(path, staged / path.name)
        os.rename(staged, shelf / _name(pte))
