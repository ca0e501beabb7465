"""What wider types cost: the cycles of the kernels that a Cortex-M55 would get, and the RAM.

The .pte depends on no board, so one core stands for all.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np
from torch import fx

from toolgen.backends.selection import offers_for
from toolgen.backends.table import backends_of, default_set
from toolgen.floatgraph.graph import (
    before_moves,
    example,
    is_constant,
    is_real,
    is_variable,
    layer_of,
    only_moves,
    operands,
    origin,
)
from toolgen.floatgraph.layers.weights import Weighted
from toolgen.ir import Graph, Node, ops
from toolgen.ir.loop import Loop
from toolgen.ir.tensor import FLOAT32
from toolgen.plan import is_view, optimise
from toolgen.quantize.lower.scales import Scales
from toolgen.quantize.precision import Precisions
from toolgen.target import Target

OPERAND_SHARE = 4  # a layer's time depends this much more on the type that it reads than on the one that it writes
MOSTLY_WEIGHTS = 4  # times the largest activation
CONVERSION_CYCLES = 2  # for an element, on the way to float and back


class CycleCounter:
    """Choosing a kernel is slow, so like layers share one answer."""

    def __init__(self, software_float: int) -> None:
        self.software_float, self._target, self._known = software_float, Target(is_sketch=True), dict[Any, float]()
        self._backends = backends_of(default_set(self._target.cpu), self._target.cpu)

    def by_layer(self, graph: Graph) -> dict[str, float]:
        cycles: dict[str, float] = defaultdict(float)
        for node in (node for node in optimise(graph).nodes if not is_view(node)):
            cycles[node.origin.layer] += self._of(node)
        return cycles

    def total(self, graph: Graph) -> float:
        return sum(self.by_layer(graph).values())

    def _of(self, node: Node) -> float:
        if isinstance(node.op, Loop):
            return node.op.steps * self.total(node.op.body)
        tensors = (*node.inputs, *node.outputs)
        window = node.op.window if isinstance(node.op, ops.Conv | ops.FloatConv) else None
        key = (node.op.name, window, node.macs, *((x.shape, x.dtype) for x in tensors))
        if key not in self._known:
            self._known[key] = min(kernel.cycles() for kernel in offers_for(node, self._backends, self._target))
        is_float = not node.op.moves_only and any(x.dtype == FLOAT32 for x in tensors)
        return self._known[key] * (self.software_float if is_float else 1)


class Prices:
    """In cycles. A share of the RAM is worth the same share of the time, and a byte of constants one cycle.

    The model is lowered in int8, in int16 and in float, and each layer's difference is charged to its tensors.
    """

    def __init__(
        self,
        scales: Scales,
        tensors: Collection[str],
        lower: Callable[[Precisions], Graph],
        counter: CycleCounter,
    ) -> None:
        """`scales` has the narrowest precisions, and `tensors` names the groups that may widen."""
        self._scales, self._tensors, self._lower, self._counter = scales, frozenset(tensors), lower, counter
        self._nodes = list(scales.program.graph.nodes)
        self._layers = [node for node in self._nodes if node.op == "call_function"]
        self._with_constants = [x for x in self._layers if _constants(x) and not isinstance(x.target, Weighted)]
        self._narrow = counter.by_layer(lower(scales.precisions))
        self.narrow_cycles = max(sum(self._narrow.values()), 1)

    def of(self, precisions: Precisions) -> float:
        """Beyond the narrowest."""
        extra = precisions - self._scales.precisions
        wide = (node for node in self._with_constants if self._group(node) in extra.int16)
        floats = (node for node in self._layers if node.name in extra.floats)
        prices = [self._int16.get(name, 0) for name in sorted(extra.int16)]
        prices += [self._floats.get(name, 0) for name in sorted(extra.floats)]
        return sum(prices) + sum(map(_constants, (*wide, *floats)))

    @property
    def is_mostly_weights(self) -> bool:
        """If so, wider activations hardly change which chips the model fits."""
        largest = max(example(node).numel() for node in self._nodes if is_variable(node))
        return sum(map(_constants, self._layers)) > MOSTLY_WEIGHTS * largest

    def _extra_cycles(self, precisions: Precisions) -> dict[fx.Node, float]:
        """Nodes that came from one of the user's layers share its cycles."""
        wide = self._counter.by_layer(self._lower(self._scales.precisions | precisions))
        names = {node: origin(node).layer for node in self._layers}
        counts = Counter(names.values())
        return {node: max(wide[name] - self._narrow[name], 0) / counts[name] for node, name in names.items()}

    @cached_property
    def _int16(self) -> dict[str, float]:
        prices: dict[str, float] = defaultdict(float)
        for node, cycles in self._extra_cycles(Precisions(int16=self._tensors)).items():
            parts = [*((x, OPERAND_SHARE) for x in operands(node)), (node, 1)]
            shares = [(name, share) for x, share in parts if (name := self._group(x)) in self._tensors]
            for name, share in shares:
                prices[name] += cycles * share / sum(each for _, each in shares)
        for node, price in self._ram.items():
            prices[self._group(node)] += price
        return prices

    @cached_property
    def _floats(self) -> dict[str, float]:
        able = [node for node in self._layers if layer_of(node).can_float]
        cycles = self._extra_cycles(Precisions(self._tensors, frozenset(node.name for node in able)))
        prices = {node.name: 2 * price for node, price in self._ram.items()}  # states and inputs too
        for node in able:
            converted = max((example(x).numel() for x in (node, *operands(node)) if is_variable(x)), default=0)
            conversions = CONVERSION_CYCLES * self._counter.software_float * converted * (not only_moves(node))
            prices[node.name] = prices.get(node.name, 0) + cycles[node] + conversions
        return prices

    @cached_property
    def _ram(self) -> dict[fx.Node, float]:
        """Of one more byte for each of a tensor's elements. It is free while half of the arena is."""
        groups, place = self._scales.groups, {node: index for index, node in enumerate(self._nodes)}
        sources = {groups.owner(node) for node in self._nodes if is_variable(node) and not only_moves(node)}
        stored = [node for node in self._nodes if node in sources]
        spans = {
            node: slice(place[node], max(map(place.__getitem__, node.users), default=place[node]) + 1)
            for node in stored
        }
        live = np.zeros(len(self._nodes))
        for node, span in spans.items():
            live[span] += example(node).numel()
        crowding = {node: 2 - live.max() / max(live[span].max(), 1) for node, span in spans.items()}
        shares = {node: max(share, 0) * example(node).numel() for node, share in crowding.items()}
        total = max(sum(shares.values()), 1)  # all of them together double the arena
        return {node: self.narrow_cycles * share / total for node, share in shares.items()}

    def _group(self, node: fx.Node) -> str:
        """Moved values keep the type of where they came from."""
        return self._scales.groups.of(before_moves(node)).name if is_variable(node) else ""


def _constants(node: fx.Node) -> int:
    return sum(example(x).numel() for x in operands(node) if is_constant(x) and is_real(x))
