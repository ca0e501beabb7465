"""A step runs one layer, or a chain of layers interleaved row by row so that only a few rows lie between them.

For a 1x1 convolution A that feeds a 3x3 convolution B, the schedule is

    A0 A1 B0 A2 B1 A3 B2 ...        B1 reads A0 to A2, so A's output is a ring of three rows
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolgen.ir import Node, Tensor
from toolgen.ir.footprint import Footprint, RowAccess, row_bytes
from toolgen.plan.views import Views


@dataclass(eq=False)
class Step:
    nodes: tuple[Node, ...]
    schedule: list[int] = field(default_factory=list)  # for each iteration, the node that makes its next row
    rings: dict[Tensor, int] = field(default_factory=dict)  # how many rows are kept of each inner tensor
    overlaps: dict[Tensor, int] = field(default_factory=dict)  # as in Footprint, for the last node's output

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output


@dataclass(frozen=True)
class _RowSource:
    """An operand that is read by rows, as a place in the tensor that owns its bytes."""

    root: Tensor
    offset: int
    row_bytes: int


def make_step(nodes: Sequence[Node], footprints: Mapping[Node, Footprint], views: Views) -> Step | None:
    """None if these nodes cannot be interleaved. Nothing else may read the outputs of any but the last."""
    if len(nodes) == 1 and footprints[nodes[0]].whole:  # one call, and so no schedule
        return Step(tuple(nodes), overlaps=_whole_overlaps(nodes[0], footprints[nodes[0]], views))
    accesses = [access for node in nodes if (access := footprints[node].rows)]
    if len(accesses) < len(nodes):
        return None
    inner = {node.output for node in nodes}
    needed_whole = {
        views.root(tensor)
        for node, access in zip(nodes, accesses, strict=True)
        for index, tensor in enumerate(node.inputs)
        if index not in access.rows_read(0) or (views.root(tensor) in inner and tensor not in inner)
    }
    if needed_whole & inner:
        return None
    step = _interleave(nodes, accesses)
    overlaps = _row_overlaps(step, accesses, views)
    step.overlaps = {root: offset for root, offset in overlaps.items() if root not in needed_whole | inner}
    return step


def _interleave(nodes: Sequence[Node], accesses: list[RowAccess]) -> Step:
    """Make each row of the last node in order, and any other row only when it is first needed."""
    step = Step(tuple(nodes), rings={node.output: 1 for node in nodes[:-1]})
    producer = {node.output: position for position, node in enumerate(nodes)}
    rows_made = [0] * len(nodes)

    def make_row(position: int) -> None:
        inputs, reads = nodes[position].inputs, accesses[position].rows_read(rows_made[position])
        inner = [(inputs[index], needed) for index, needed in reads.items() if inputs[index] in producer and needed]
        for tensor, needed in inner:
            while rows_made[producer[tensor]] < needed.stop:
                make_row(producer[tensor])
        for tensor, needed in inner:
            step.rings[tensor] = max(step.rings[tensor], rows_made[producer[tensor]] - needed.start)
        step.schedule.append(position)
        rows_made[position] += 1

    for _ in accesses[-1].reads:
        make_row(len(nodes) - 1)
    return step


def _whole_overlaps(node: Node, footprint: Footprint, views: Views) -> dict[Tensor, int]:
    overlaps: dict[Tensor, int] = {}
    for index, tensor in enumerate(node.inputs):
        root, start = views.home(tensor)
        offset = footprint.overlaps[index] - start if index in footprint.overlaps else node.output.nbytes
        overlaps[root] = max(overlaps.get(root, offset), offset)
    return overlaps


def _row_overlaps(step: Step, accesses: list[RowAccess], views: Views) -> dict[Tensor, int]:
    """Go through the schedule backwards: no output row may reach the lowest byte that is still to be read."""
    sources = [
        {
            index: _RowSource(*views.home(node.inputs[index]), row_bytes(node.inputs[index]))
            for index in access.rows_read(0)
        }
        for node, access in zip(step.nodes, accesses, strict=True)
    ]
    overlaps = {source.root: -source.root.nbytes for operands in sources for source in operands.values()}
    still_read: dict[Tensor, int] = {}  # for each root, the lowest byte that this or a later iteration reads
    row_of = [step.schedule.count(position) for position in range(len(step.nodes))]
    last = len(step.nodes) - 1

    def note_read(source: _RowSource, first_row: int) -> None:
        first_byte = source.offset + first_row * source.row_bytes
        still_read[source.root] = min(still_read.get(source.root, source.root.nbytes), first_byte)

    for position in reversed(step.schedule):
        row_of[position] -= 1
        access, row = accesses[position], row_of[position]
        for index in access.same_row:
            note_read(sources[position][index], row)
        # A buffered kernel has finished with its windows when it writes, so of those only later iterations count.
        in_danger = dict(still_read) if position == last and access.buffered else still_read
        for index in access.inputs if access.reads[row] else ():
            note_read(sources[position][index], access.reads[row].start)
        if position == last:
            written = (row + 1) * row_bytes(step.output)
            for root, first_byte in in_danger.items():
                overlaps[root] = max(overlaps[root], written - first_byte)
    return overlaps
