"""A step runs one layer, or a chain of layers interleaved row by row so that only a few rows lie between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolgen.ir import Node, Tensor
from toolgen.ir.footprint import Footprint, RowAccess, row_bytes
from toolgen.plan.views import Views


@dataclass(eq=False)
class Step:
    nodes: tuple[Node, ...]
    turns: list[int] = field(default_factory=list)  # which node makes its next row; empty for one whole call
    rings: dict[Tensor, int] = field(default_factory=dict)  # how many rows are kept of each inner tensor
    overlaps: dict[Tensor, int] = field(default_factory=dict)  # as in Footprint, for the last node's output

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output


def make_step(nodes: Sequence[Node], footprints: Mapping[Node, Footprint], views: Views) -> Step | None:
    """None if these nodes cannot be interleaved. Nothing else may read the outputs of any but the last."""
    accesses = [access for node in nodes if (access := footprints[node].rows)]
    if len(nodes) == 1 and footprints[nodes[0]].whole:
        return Step(tuple(nodes), overlaps=_whole_overlaps(nodes[0], footprints[nodes[0]], views))
    if len(accesses) < len(nodes):
        return None
    makers = {node.output: position for position, node in enumerate(nodes)}
    unsliceable = {
        views.root(tensor)
        for node, access in zip(nodes, accesses, strict=True)
        for index, tensor in enumerate(node.inputs)
        if index not in access.inputs or (views.root(tensor) in makers and tensor not in makers)
    }
    if unsliceable & makers.keys():
        return None
    step = Step(tuple(nodes), rings={node.output: 1 for node in nodes[:-1]})
    made = [0] * len(nodes)

    def make_row(position: int) -> None:
        access = accesses[position]
        rows = access.reads[made[position]]
        inner = [tensor for index in access.inputs if (tensor := nodes[position].inputs[index]) in makers and rows]
        for tensor in inner:
            while made[makers[tensor]] < rows.stop:
                make_row(makers[tensor])
        for tensor in inner:
            step.rings[tensor] = max(step.rings[tensor], made[makers[tensor]] - rows.start)
        step.turns.append(position)
        made[position] += 1

    for _ in accesses[-1].reads:
        make_row(len(nodes) - 1)
    overlaps = _row_overlaps(step, accesses, made, views)
    step.overlaps = {root: lead for root, lead in overlaps.items() if root not in unsliceable and root not in makers}
    return step


def _whole_overlaps(node: Node, footprint: Footprint, views: Views) -> dict[Tensor, int]:
    overlaps: dict[Tensor, int] = {}
    for index, tensor in enumerate(node.inputs):
        root, offset = views.home(tensor)
        lead = footprint.overlaps[index] - offset if index in footprint.overlaps else node.output.nbytes
        overlaps[root] = max(overlaps.get(root, lead), lead)
    return overlaps


def _row_overlaps(step: Step, accesses: list[RowAccess], made: list[int], views: Views) -> dict[Tensor, int]:
    """Walk the turns backwards: no output row may reach the lowest byte that is still to be read."""
    sources = [
        [(*views.home(node.inputs[index]), row_bytes(node.inputs[index])) for index in access.inputs]
        for node, access in zip(step.nodes, accesses, strict=True)
    ]
    overlaps = {root: -root.nbytes for operands in sources for root, _, _ in operands}
    lowest: dict[Tensor, int] = {}
    last, output_row = len(step.nodes) - 1, row_bytes(step.output)
    for position in reversed(step.turns):
        made[position] -= 1
        later = dict(lowest) if position == last and accesses[position].buffered else lowest
        if rows := accesses[position].reads[made[position]]:
            for root, offset, size in sources[position]:
                lowest[root] = min(lowest.get(root, root.nbytes), offset + rows.start * size)
        if position == last:
            for root, start in later.items():
                overlaps[root] = max(overlaps[root], (made[position] + 1) * output_row - start)
    return overlaps
