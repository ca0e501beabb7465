"""From a Program to a Graph."""

from __future__ import annotations

from toolgen.ir import Graph, GraphError, verify
from toolgen.pte.program import OUR_NAMESPACE, Program, Refusal, damaged
from toolgen.pte.reader import arithmetic, cortex_m, layers, movement, recurrent  # noqa: F401  they fill READERS
from toolgen.pte.reader.graph_reader import GraphReader
from toolgen.pte.reader.lift import lift_all, lift_stand_ins
from toolgen.pte.reader.ports import absorb_conversions, bound_indices, note_ports
from toolgen.pte.reader.registry import is_known, read_call


def to_graph(program: Program) -> Graph:
    if unknown := {call.operator: call.origin for call in program.calls if not is_known(call.operator)}:
        listing = ", ".join(f"{operator!r} (at {origin.layer!r})" for operator, origin in unknown.items())
        is_newer = all(operator.startswith(OUR_NAMESPACE) for operator in unknown)
        advice = "Upgrade toolgen." if is_newer else "Give toolgen the PyTorch model rather than a .pte."
        raise Refusal(f"toolgen has no kernel for {listing}. {advice}")
    try:
        reader = GraphReader(program)
        for call in program.calls:
            read_call(reader, call)
        graph = reader.finish(program)
        if program.version >= 2:
            graph = lift_stand_ins(graph)
        else:
            graph = absorb_conversions(lift_all(absorb_conversions(graph)))
        note_ports(graph, program.ports)
        bound_indices(graph)
        return verify(graph, "read")
    except GraphError as error:
        raise damaged(error) from None
