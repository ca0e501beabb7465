"""The one graph form, from the front end to the code generator."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from toolgen.ir.intervals import Interval
from toolgen.ir.ops import Op, Reshape, Weighted
from toolgen.ir.port import Port
from toolgen.ir.tensor import FLOAT32, Array, Quant, Tensor


@dataclass(frozen=True)
class Origin:
    """Where a node comes from in the user's model."""

    layer: str = ""
    file: str = ""  # relative
    line: int = 0
    keep_float: bool = False
    stand_in: bool = False  # only inside a .pte: one of the stock operators that together stand for one of ours

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""


UNKNOWN = Origin()


@dataclass(eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origin: Origin = UNKNOWN
    proved: Interval | None = field(default=None, repr=False)  # bounds on each channel of its first operand

    @property
    def operand_bounds(self) -> Interval:
        return self.proved or Interval.of_type(self.inputs[0].dtype)

    @property
    def sums(self) -> Interval:
        """Of a layer with weights."""
        assert isinstance(self.op, Weighted)
        return self.op.sums(self.operand_bounds)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def constants(self) -> list[Tensor]:
        return [x for x in self.inputs if x.data is not None]

    @property
    def macs(self) -> int:
        return self.op.macs(self.inputs, self.output)

    @property
    def is_float(self) -> bool:
        """Whether it does float arithmetic, other than converting."""
        if self.op.moves_only or self.op.converts_only:
            return False
        return self.op.hides_float or any(tensor.dtype == FLOAT32 for tensor in (*self.inputs, *self.outputs))


@dataclass(eq=False)
class State:
    """A tensor that lasts between calls. At the end of each it takes the value of `update`."""

    tensor: Tensor
    initial: Array
    update: Tensor


@dataclass(eq=False)
class Graph:
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # in an order that can run

    def add(self, op: Op, *inputs: Tensor, origin: Origin = UNKNOWN, quant: Quant | None = None) -> Tensor:
        """Append a node, checked by its type rule, and return its first output. `quant` is that output's scale."""
        outputs = tuple(Tensor(kind.shape, kind.dtype, kind.quant) for kind in op.result_types(inputs))
        if quant and outputs[0].dtype.kind in "iu":
            outputs[0].quant = quant
        elif op.moves_only:
            outputs[0].note_scale(inputs[0].quant)
        self.nodes.append(Node(op, inputs, outputs, origin))
        return outputs[0]

    def name_ports(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """A side keeps no names unless there is one for each of its ports."""
        for ports, names in ((self.inputs, inputs), (self.outputs, outputs)):
            for port, name in zip(ports, names if len(names) == len(ports) else (), strict=False):
                port.name = name

    def reshape(self, x: Tensor, shape: Sequence[int], origin: Origin = UNKNOWN) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(Reshape(tuple(shape)), x, origin=origin)

    @property
    def results(self) -> list[Tensor]:
        return [port.tensor for port in self.outputs] + [state.update for state in self.states]

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def users(self) -> dict[Tensor, list[Node | None]]:
        """The nodes that read each tensor. None stands for the world outside."""
        users: dict[Tensor, list[Node | None]] = defaultdict(list)
        for user, tensor in self._uses():
            users[tensor].append(user)
        return users

    def _uses(self) -> Iterator[tuple[Node | None, Tensor]]:
        yield from ((node, tensor) for node in self.nodes for tensor in node.inputs)
        yield from ((None, tensor) for tensor in self.results)

    def prune(self) -> None:
        """Drop the nodes that no result depends on."""
        needed, kept = set(self.results), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
