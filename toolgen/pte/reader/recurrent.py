"""Our own operators, for what nothing stock can express."""

from __future__ import annotations

from toolgen.ir import Requant, ops
from toolgen.ir.fixed_point import wide
from toolgen.ir.tensor import INT8, INT32, require
from toolgen.pte.program import Value
from toolgen.pte.reader.memory import Memory
from toolgen.pte.reader.registry import reads


def _projection(memory: Memory, parts: list[Value]) -> ops.Projection:
    require(len(parts) == 4, "a projection needs weights, multipliers, shifts and bias")
    return ops.Projection(memory.constant(parts[0], INT8), *(memory.constant(part, INT32) for part in parts[1:]))


# fmt: off
@reads("toolgen::lstm.out", "toolgen::gru.out")
def recurrent(
    memory: Memory, x: Value, state: list[Value], from_input: list[Value], from_hidden: list[Value], zero_point: int,
    multiplier: int, shift: int, low: int, high: int, hidden_bits: int, cell_bits: int, reverse: bool,
    outputs: list[Value],
) -> None:
    op = ops.Recurrent(
        "lstm" if "lstm" in memory.call.operator else "gru",
        _projection(memory, from_input), _projection(memory, from_hidden),
        Requant(wide(multiplier), wide(shift), zero_point, low, high), hidden_bits, cell_bits, reverse,
    )
    memory.add(op, memory.load(x), *map(memory.load, state))
    for value, tensor in zip(outputs, memory.graph.nodes[-1].outputs, strict=True):
        memory.store(value, tensor)
# fmt: on
