"""Divide the layers into steps: the lowest peak of memory, then as little interleaving as reaches it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate

from toolgen.ir import Graph, Node, Tensor
from toolgen.ir.footprint import Footprint, row_bytes
from toolgen.plan.steps import Step, make_step
from toolgen.plan.views import Views

LONGEST_CHAIN = 8
PEAK_TOLERANCE = 1.03  # interleaving costs a little time, so it is not done for less than this


class Liveness:
    """Between which nodes each arena tensor is needed. Inputs exist from -1, results until after the last node."""

    def __init__(self, graph: Graph, nodes: list[Node], views: Views) -> None:
        self.born = {port.tensor: -1 for port in graph.inputs}
        self.born |= {tensor: time for time, node in enumerate(nodes) for tensor in node.outputs}
        self.last = dict(self.born)
        for time, tensors in enumerate([*(node.inputs for node in nodes), graph.results]):
            self.last |= {root: time for tensor in tensors if (root := views.root(tensor)) in self.born}
        changes = [0] * (len(nodes) + 2)
        for tensor, born in self.born.items():
            changes[born + 1] += tensor.nbytes
            changes[self.last[tensor] + 1] -= tensor.nbytes
        self.bytes_before = list(accumulate(changes))


def choose_steps(nodes: list[Node], footprints: Mapping[Node, Footprint], views: Views, live: Liveness) -> list[Step]:
    def peak(step: Step, start: int, end: int) -> int:
        size = step.output.nbytes
        dying: list[tuple[Tensor, int]] = [
            item for item in step.overlaps.items() if live.last.get(item[0], end + 1) <= end
        ]
        shared = max((min(size - max(lead, 0), root.nbytes) for root, lead in dying), default=0)
        inner = sum(rows * row_bytes(tensor) for tensor, rows in step.rings.items())
        scratch = sum(footprints[node].scratch for node in step.nodes)
        return live.bytes_before[start] + sum(y.nbytes for y in step.nodes[-1].outputs) - shared + inner + scratch

    def candidates(end: int) -> Iterator[tuple[int, Step, int]]:
        for start in range(end, max(end - LONGEST_CHAIN, -1), -1):
            if start < end and not (footprints[nodes[start]].rows and start < live.last[nodes[start].output] <= end):
                return
            if step := make_step(nodes[start : end + 1], footprints, views):
                yield start, step, peak(step, start, end)

    endings = [list(candidates(end)) for end in range(len(nodes))]
    lowest = [0]
    for choices in endings:
        lowest.append(min(max(lowest[start], size) for start, _, size in choices))

    # For each prefix: the fewest turns that keep within the peak, and the last step of that way.
    ways: list[tuple[float, int, Step | None]] = [(0, 0, None)]
    for choices in endings:
        fitting = [(start, step) for start, step, size in choices if size <= lowest[-1] * PEAK_TOLERANCE]
        costs = [(ways[start][0] + len(step.turns) * bool(step.rings), start, step) for start, step in fitting]
        ways.append(min(costs, key=lambda way: way[0], default=(float("inf"), 0, None)))
    steps, (_, start, last) = [], ways[-1]
    while last:
        steps.append(last)
        _, start, last = ways[start]
    return steps[::-1]
