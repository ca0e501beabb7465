"""The `<name>.samples.npz` that an export leaves, and safe reading and writing of NumPy's files."""

import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from toolgen.support.errors import ToolgenError
from toolgen.support.files import write_atomically

VERSION = 2  # 1 has no digest of its .pte, and no regression targets
MAX_BYTES = 4 << 30
FREE_BYTES, LARGEST_RATIO = 64 << 20, 200  # beyond the first, a file may unpack to only so many times its size
NO_LABEL = -1


@dataclass(frozen=True)
class Calls:
    """Consecutive calls of a model. Every array is in PyTorch's form, behind a leading axis with one row a call."""

    inputs: list[np.ndarray]
    float_outputs: list[np.ndarray] = field(default_factory=list)
    resets: np.ndarray | None = None  # bool: the state is reset before this call
    labels: np.ndarray | None = None  # [calls] or [calls, batch]; NO_LABEL for a call that has none
    targets: np.ndarray | None = None  # for regression: shaped as the first output; NaN for a call that has none

    def __len__(self) -> int:
        return len(self.inputs[0]) if self.inputs else 0

    def take(self, rows: np.ndarray | slice) -> "Calls":
        optional = (None if array is None else array[rows] for array in (self.resets, self.labels, self.targets))
        return Calls([array[rows] for array in self.inputs], [array[rows] for array in self.float_outputs], *optional)

    @property
    def streams(self) -> np.ndarray:
        """For each call, the number of its stream."""
        return np.zeros(len(self), int) if self.resets is None else np.cumsum(self.resets) - self.resets[0]

    @property
    def stream_rows(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.streams)) + 1)

    def spliced(self, rows: np.ndarray) -> "Calls":
        """The inputs of these calls, which run on over any gap in a stream. So their outputs are not known."""
        resets = None if self.resets is None else np.diff(self.streams[rows], prepend=-1) != 0
        return Calls([array[rows] for array in self.inputs], resets=resets)

    @classmethod
    def joined(cls, parts: Sequence["Calls"]) -> "Calls":
        """Without labels and targets."""
        inputs = [np.concatenate(column) for column in zip(*(part.inputs for part in parts), strict=True)]
        outputs = [np.concatenate(column) for column in zip(*(part.float_outputs for part in parts), strict=True)]
        resets = [part.resets for part in parts if part.resets is not None]
        return cls(inputs, outputs, np.concatenate(resets) if resets else None)


@dataclass(frozen=True)
class Samples:
    """What reports and tests need from an export. It never affects the model's code."""

    calibration: Calls  # none for a model that came quantised
    validation: Calls | None = None
    # The figures that report.json shows as a model's `accuracy`.
    accuracy: dict[str, Any] = field(default_factory=dict)
    pte_digest: str = ""  # of the .pte that the figures were measured on


def digest_of_pte(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write(path: Path, samples: Samples) -> None:
    arrays = {"version": np.array(VERSION), "accuracy": np.array(json.dumps(samples.accuracy, default=float))}
    arrays["pte_digest"] = np.array(samples.pte_digest)
    for part, calls in (("calibration", samples.calibration), ("validation", samples.validation)):
        if calls is not None:
            named = _numbered("input", calls.inputs) | _numbered("output", calls.float_outputs)
            optional = {"reset": calls.resets, "label": calls.labels, "target": calls.targets}
            arrays |= {f"{part}.{key}": array for key, array in (named | optional).items() if array is not None}
    _save(path, arrays)


def read(path: Path) -> Samples:
    arrays = load_arrays(path)
    if (
        not {"calibration.input0", "validation.input0"} & arrays.keys()
        or "accuracy" not in arrays
        or not np.isin(arrays.get("version", 0), (1, VERSION)).all()
    ):
        raise ToolgenError(
            f"{path} is not a samples file of version 1 or {VERSION}. Export the model again, or delete it."
        )

    def calls(part: str) -> Calls:
        inputs, outputs = _series(arrays, f"{part}.input"), _series(arrays, f"{part}.output")
        return Calls(inputs, outputs, *(arrays.get(f"{part}.{key}") for key in ("reset", "label", "target")))

    validation = calls("validation") if "validation.input0" in arrays else None
    return Samples(
        calls("calibration"), validation, json.loads(str(arrays["accuracy"])), str(arrays.get("pte_digest", ""))
    )


def write_outputs(path: Path, outputs: Sequence[np.ndarray]) -> None:
    """An .npz, or a .npy of the one output."""
    if path.suffix.lower() == ".npy":
        np.save(buffer := io.BytesIO(), outputs[0])
        write_atomically(path, buffer.getvalue())
    else:
        _save(path, _numbered("output", outputs))


def _numbered(prefix: str, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}{index}": array for index, array in enumerate(arrays)}


def _series(arrays: dict[str, np.ndarray], prefix: str) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    while (key := f"{prefix}{len(found)}") in arrays:
        found.append(arrays[key])
    return found


def _save(path: Path, arrays: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    write_atomically(path, buffer.getvalue())


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                _check_size(path, size, size)
                return {"input0": _array(file, path.name, size)}
            with zipfile.ZipFile(file) as archive:
                entries = archive.infolist()
                _check_size(path, size, sum(entry.file_size for entry in entries))
                return {
                    entry.filename.removesuffix(".npy"): _array(archive.open(entry), entry.filename, entry.file_size)
                    for entry in entries
                }
    except OSError as error:
        raise ToolgenError(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError:
        raise ToolgenError(f"{path} does not fit in memory. Split it.") from None
    except ToolgenError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        raise ToolgenError(f"{path} is not a usable .npz file: {error}. Write it with numpy.savez.") from None


def _check_size(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > MAX_BYTES:
        raise ToolgenError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB. Split it.")
    if unpacked > max(FREE_BYTES, LARGEST_RATIO * packed):
        raise ToolgenError(
            f"{path} unpacks to {unpacked >> 20:,} MiB, more than the limit of {LARGEST_RATIO} times its size. "
            "If that is meant, write it with numpy.savez, which does not compress."
        )


def _array(file: IO[bytes], name: str, size: int) -> np.ndarray:
    """Look at the header first: NumPy would allocate whatever size it claims."""
    npy = np.lib.format
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"{name} holds Python objects (ragged samples?), which are never unpickled")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"{name} is cut short")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
