"""From a Program to a Graph."""

from __future__ import annotations

from toolgen.ir import Graph, GraphError
from toolgen.pte.program import Program, Refusal, damaged
from toolgen.pte.reader import arithmetic, cortex_m, layers, movement, recurrent  # noqa: F401  they fill READERS
from toolgen.pte.reader.graph_reader import GraphReader
from toolgen.pte.reader.lift import lift
from toolgen.pte.reader.ports import absorb_conversions, bound_indices
from toolgen.pte.reader.registry import READERS, read_call


def to_graph(program: Program) -> Graph:
    if unknown := {call.operator: call.origin for call in program.calls if call.operator not in READERS}:
        listing = ", ".join(f"{operator!r} (at {origin.layer!r})" for operator, origin in unknown.items())
        raise Refusal(f"toolgen has no kernel for {listing}. Give toolgen the PyTorch model rather than a .pte.")
    try:
        reader = GraphReader(program)
        for call in program.calls:
            read_call(reader, call)
        graph = absorb_conversions(lift(absorb_conversions(reader.finish(program))))
    except GraphError as error:
        raise damaged(error) from None
    bound_indices(graph)
    return graph
