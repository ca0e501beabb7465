"""Write and read ExecuTorch files: Graph <-> Program <-> bytes."""

from __future__ import annotations

from pathlib import Path

from toolgen.ir import Graph
from toolgen.pte.decode import MAX_FILE_BYTES, decode
from toolgen.pte.encode import encode
from toolgen.pte.program import Refusal
from toolgen.pte.reader import to_graph
from toolgen.pte.writer import to_program
from toolgen.support.errors import ToolgenError


def write(graph: Graph) -> bytes:
    return encode(to_program(graph))


def parse(data: bytes, name: str = "the .pte") -> Graph:
    try:
        return to_graph(decode(data))
    except Refusal as refusal:
        raise ToolgenError(f"{name}: {refusal}") from None


def read(path: Path | str) -> Graph:
    try:
        with open(path, "rb") as file:
            data = file.read(min(Path(path).stat().st_size, MAX_FILE_BYTES) + 1)
    except OSError as error:
        raise ToolgenError(f"cannot read {path}: {error.strerror}") from None
    return parse(data, str(path))
