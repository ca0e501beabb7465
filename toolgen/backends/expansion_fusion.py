"""Find the pointwise layers that are cheaper as part of the depthwise layer that reads them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from toolgen.backends.common.shapes import ConvLayer, is_narrow
from toolgen.backends.kernel import Kernel
from toolgen.backends.residual_fusion import Fusion, pays
from toolgen.backends.selection import candidates, cheapest
from toolgen.backends.table import Backend
from toolgen.ir import Graph, Node, ops
from toolgen.ir.chain import PointwiseDepthwise
from toolgen.ir.footprint import row_bytes
from toolgen.target import Target


def find_expansions(
    graph: Graph, kernels: Mapping[Node, Kernel], backends: Sequence[Backend], target: Target
) -> Iterator[Fusion]:
    users = graph.users()
    for first in (node for node in graph.nodes if isinstance(node.op, ops.Conv) and not is_narrow(node)):
        second, *others = users[first.output]
        is_plain = ConvLayer.of(first).is_pointwise and first.output.shape[:3] == first.inputs[0].shape[:3]
        if others or not is_plain or not second or not isinstance(second.op, ops.Conv):
            continue
        node, costs = (
            PointwiseDepthwise((first, second), first.inputs).node,
            (kernels[first].cost, kernels[second].cost),
        )
        # Apart, they would take turns by rows, and so need both their scratches and a row between them.
        apart = replace(costs[0] + costs[1], scratch=costs[0].scratch + costs[1].scratch + row_bytes(first.output))
        offers = [kernel for backend in backends for kernel in candidates(node, backend, target)]
        if offers and pays((best := cheapest(offers, target)).cost, apart, target):
            yield Fusion(second, (node,), best, offers)
