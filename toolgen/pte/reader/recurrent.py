"""LSTM and GRU as format version 1 wrote them. Later versions use the generic form."""

from __future__ import annotations

from toolgen.ir import Requant, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import INT8, INT32, require
from toolgen.pte.program import Spec
from toolgen.pte.reader.graph_reader import GraphReader
from toolgen.pte.reader.registry import reads


def _projection(reader: GraphReader, parts: list[Spec]) -> ops.Projection:
    require(len(parts) == 4, "a projection needs weights, multipliers, shifts and bias")
    return ops.Projection(reader.constant(parts[0], INT8), *(reader.constant(part, INT32) for part in parts[1:]))


# fmt: off
@reads("toolgen::lstm.out", "toolgen::gru.out")
def recurrent(
    reader: GraphReader, x: Spec, state: list[Spec], from_input: list[Spec], from_hidden: list[Spec], zero_point: int,
    multiplier: int, shift: int, low: int, high: int, hidden_bits: int, cell_bits: int, reverse: bool,
    outputs: list[Spec],
) -> None:
    op = ops.Recurrent(
        "lstm" if "lstm" in reader.call.operator else "gru",
        _projection(reader, from_input), _projection(reader, from_hidden),
        Requant(wide(multiplier), wide(shift), zero_point, low, high), hidden_bits, cell_bits, reverse,
    )
    reader.add(op, reader.load(x), *map(reader.load, state))
    for value, tensor in zip(outputs, reader.graph.nodes[-1].outputs, strict=True):
        reader.store(value, tensor)
# fmt: on
