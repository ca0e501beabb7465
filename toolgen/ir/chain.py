"""Several nodes as one, whose inner tensors are never stored. Only the compiler makes these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from toolgen.ir.graph import Node
from toolgen.ir.ops import Copy, Op
from toolgen.ir.tensor import Array, Tensor, TensorType


@dataclass(frozen=True, eq=False)
class Chain(Op, storable=False):
    nodes: tuple[Node, ...]  # in an order that can run. The last gives the result
    inputs: tuple[Tensor, ...]  # what its operands stand for. Other constants stay inside

    @property
    def node(self) -> Node:
        last, layers = self.nodes[-1], dict.fromkeys(node.origin.layer for node in self.layers)
        return Node(self, self.inputs, last.outputs, replace(last.origin, layer=" + ".join(layers)))

    @property
    def layers(self) -> tuple[Node, ...]:
        """Those that do any work."""
        return tuple(node for node in self.nodes if not (isinstance(node.op, Copy) and node.op.is_view))

    def result(self, *operands: Tensor) -> TensorType:
        return self.nodes[-1].output.type

    def compute(self, *operands: Array) -> Array:
        values = {x: x.data for node in self.nodes for x in node.constants} | dict(
            zip(self.inputs, operands, strict=True)
        )
        for node in self.nodes:
            values[node.output] = result = node.op.compute(*(values[x] for x in node.inputs))
        return np.asarray(result)


class PointwiseDepthwise(Chain, storable=False):
    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return sum(node.macs for node in self.nodes)


class ElementwiseChain(Chain, storable=False):
    @classmethod
    def of(cls, nodes: Sequence[Node]) -> ElementwiseChain:
        """Constants of one number are no operands."""
        inner = {node.output for node in nodes}
        inputs = (x for node in nodes for x in node.inputs if x not in inner and (x.data is None or x.size > 1))
        return cls(tuple(nodes), tuple(dict.fromkeys(inputs)))

    @property
    def name(self) -> str:
        return "elementwise"

    def longer(
        self, producers: Mapping[Tensor, Node], uses: Mapping[Tensor, int], admits: Callable[[Node], bool]
    ) -> Iterator[ElementwiseChain]:
        """With one more node, whose result nothing else uses and nothing broadcasts."""
        own_uses = Counter(x for node in self.nodes for x in node.inputs)
        for x in self.inputs:
            is_private = own_uses[x] == uses.get(x, 1) and x.shape == self.nodes[-1].output.shape
            if is_private and x in producers and admits(producers[x]):
                yield self.of([producers[x], *self.nodes])
