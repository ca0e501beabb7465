"""From a Graph to a Program that the stock runtime can run, if it holds no recurrent layer."""

from __future__ import annotations

from toolgen.ir import Graph
from toolgen.pte.program import Program
from toolgen.pte.writer import aten, cortex_m, recurrent  # noqa: F401  they register with `write`
from toolgen.pte.writer.emitter import Emitter, write
from toolgen.pte.writer.legalise import legalise


def to_program(graph: Graph) -> Program:
    graph = legalise(graph)
    emitter = Emitter(graph)
    for node in graph.nodes:
        emitter.node = node
        write(node.op, emitter, *node.inputs, *node.outputs)
    return emitter.finish()
