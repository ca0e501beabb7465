"""Which importer reads a model that has to be quantised."""

from contextlib import AbstractContextManager
from pathlib import Path

from toolgen.importers.torch import source


def load(path: Path, calibration_data: Path | None) -> AbstractContextManager[source.Source]:
    return source.load(path, calibration_data)
