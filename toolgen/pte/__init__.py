"""Write and read ExecuTorch files: Graph <-> Program <-> bytes. Reading what was written gives the same results."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from toolgen.ir import Graph, verify
from toolgen.pte.decode import MAX_FILE_BYTES, decode
from toolgen.pte.encode import encode
from toolgen.pte.program import Refusal
from toolgen.pte.reader import to_graph
from toolgen.pte.writer import to_program
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_bytes


@dataclass(frozen=True)
class Contents:
    graph: Graph
    stock_runtime: bool  # whether the file holds only operators that ExecuTorch's runtime has
    digest: str  # the file's SHA-256


def write(graph: Graph) -> bytes:
    return encode(to_program(verify(graph, "import")))


def parse(data: bytes, name: str = "the .pte") -> Graph:
    return contents_of(data, name).graph


def read(path: Path | str) -> Graph:
    return load(path).graph


def load(path: Path | str) -> Contents:
    return contents_of(read_bytes(Path(path), MAX_FILE_BYTES), str(path))


def contents_of(data: bytes, name: str) -> Contents:
    try:
        program = decode(data)
        return Contents(to_graph(program), program.runs_on_stock_runtime, hashlib.sha256(data).hexdigest())
    except Refusal as refusal:
        raise ToolgenError(f"{name}: {refusal}") from None
