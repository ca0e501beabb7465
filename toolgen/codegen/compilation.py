"""The decisions about one model: its optimised graph, a kernel for each node, and the memory plan."""

from __future__ import annotations

from dataclasses import dataclass

from toolgen.backends.cmsis_nn import library
from toolgen.backends.kernel import Kernel, Target
from toolgen.backends.sets import choose
from toolgen.codegen.options import Options
from toolgen.ir import Graph, Node
from toolgen.plan import Plan, is_view, make_plan, optimise


@dataclass(frozen=True)
class Compilation:
    graph: Graph
    kernels: dict[Node, Kernel]
    plan: Plan

    @classmethod
    def of(cls, graph: Graph, options: Options) -> Compilation:
        release = library.release(library.locate(options.cmsis_nn)) if options.kernels == "cmsis-nn" else (0, 0)
        target, graph = Target(options.isa, release), optimise(graph)
        kernels = {node: choose(node, options.kernels, target) for node in graph.nodes if not is_view(node)}
        return cls(graph, kernels, make_plan(graph, {node: kernel.footprint() for node, kernel in kernels.items()}))

    @property
    def stack_bytes(self) -> int:
        return max((kernel.stack_bytes for kernel in self.kernels.values()), default=Kernel.stack_bytes)

    @property
    def float_layers(self) -> dict[str, Node]:
        return {node.origin.layer: node for node in reversed(self.graph.nodes) if node.is_float}
