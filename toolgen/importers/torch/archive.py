"""Refuse a .pt2 archive that is too large before PyTorch loads it. A small file can unpack to any size."""

from __future__ import annotations

import io
import json
import math
import zipfile
from pathlib import Path

from toolgen.support.errors import ToolgenError

MAX_ELEMENTS = 1 << 26  # of all the weights and buffers
MAX_UNPACKED = 4 * MAX_ELEMENTS + (64 << 20)  # bytes
MAX_JSON = 48 << 20  # bytes
MAX_JSON_ITEMS = 3_000_000  # each takes about 100 bytes once it is parsed; an operator has about 100
ADVICE = "That is far more than a microcontroller holds; export a smaller model."


def check_size(path: Path) -> None:
    """A damaged archive passes, since loading it gives the better message."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check(path, archive)
    except ToolgenError:
        raise
    except Exception:
        return


def _check(path: Path, archive: zipfile.ZipFile) -> None:
    entries = archive.infolist()
    _limit(path, "unpacks to", sum(entry.file_size for entry in entries), MAX_UNPACKED, "bytes")
    described = [entry for entry in entries if entry.filename.endswith(".json")]
    _limit(path, "describes its graph in", sum(entry.file_size for entry in described), MAX_JSON, "bytes")
    items = sum(text.count(mark) for text in map(archive.read, described) for mark in (b",", b"[", b"{"))
    _limit(path, "describes its graph in", items, MAX_JSON_ITEMS, "items")
    shapes: dict[str, int] = {}  # tied weights share a file; a view may be far larger than its file
    unpacked = 0
    for entry in entries:
        if entry.filename.endswith(("_weights_config.json", "_constants_config.json")):
            for tensor in json.loads(archive.read(entry))["config"].values():
                extents = [size.get("as_int", 1) for size in (tensor.get("tensor_meta") or {}).get("sizes", ())]
                shapes[tensor["path_name"]] = max(shapes.get(tensor["path_name"], 0), math.prod(extents))
            _limit(path, "has weights and buffers of", sum(shapes.values()), MAX_ELEMENTS, "elements")
        elif _is_archive(archive, entry):  # what torch.save wrote, such as the example inputs
            with zipfile.ZipFile(io.BytesIO(archive.read(entry))) as inner:
                unpacked += sum(part.file_size for part in inner.infolist())
            _limit(path, "unpacks to", unpacked, MAX_UNPACKED, "bytes")


def _is_archive(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    with archive.open(entry) as file:
        return file.read(4) == b"PK\x03\x04"


def _limit(path: Path, verb: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise ToolgenError(f"{path} {verb} {amount:,} {unit}; the limit is {limit:,}. {ADVICE}")
