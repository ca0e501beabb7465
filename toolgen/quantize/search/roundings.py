"""Where the device rounds, for one choice of precisions.

Each rounding has a name: a group's is that of the node that stands for it, and outputs and weights have their own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, fx

from toolgen.floatgraph.graph import (
    Item,
    Layer,
    example,
    is_constant,
    is_real,
    is_variable,
    layer_of,
    only_moves,
    operands,
)
from toolgen.floatgraph.layers.embedding import Embedding
from toolgen.floatgraph.layers.pointwise import Clamp
from toolgen.floatgraph.layers.recurrent import Recurrent
from toolgen.floatgraph.layers.weights import Weighted
from toolgen.floatgraph.values import Storage
from toolgen.ir.ops.activation import SEGMENT_BITS
from toolgen.ir.tensor import INT16, limits_of
from toolgen.quantize.lower.chains import find_chains
from toolgen.quantize.lower.scales import Scales
from toolgen.quantize.lower.tables import knot_values


def weights_name(node: fx.Node) -> str:
    return f"{node.name}.weights"


def rounded(x: Tensor, storage: Storage) -> Tensor:
    quant, (lowest, highest) = storage.quant, limits_of(storage.dtype)
    steps = (x * (1 / quant.scale)).nan_to_num_(0).round_()
    return steps.clamp_(lowest - quant.zero_point, highest - quant.zero_point).mul_(quant.scale)


def interpolated(x: Tensor, scale: float, knots: Tensor) -> Tensor:
    place = ((x / scale).nan_to_num_(0).round_().clamp_(*limits_of(INT16)) + 32768) / (1 << SEGMENT_BITS)
    index = place.long()
    return torch.lerp(knots[index], knots[index + 1], place - index)


class Roundings:
    def __init__(self, scales: Scales) -> None:
        self.scales, self.program, self._is_float = scales, scales.program, scales.precisions.is_float
        self.chains = find_chains(self.program, scales.precisions)
        self.operands = {node: operands(node) for node in self.program.graph.nodes}
        self.layers = [node for node in self.operands if node.op == "call_function"]
        self.last_readers = {
            x: node
            for node, parts in self.operands.items()
            for part in parts
            for x in (part, self.chains[part].source if part in self.chains else part)
        }
        self.reads_integers, self.own = cache(self._reads_integers), cache(self._own)
        self.layer, self.knots = cache(self._layer), cache(self._knots)

        # For each real tensor: the node whose rounding it takes, and whether it exists in float too.
        self._rounds_as: dict[fx.Node, fx.Node] = {}
        self._stays_float: set[fx.Node] = set()
        for node in filter(is_variable, self.operands):
            source = self.operands[node][0] if only_moves(node) else node
            self._rounds_as[node] = self._rounds_as.get(source, node)
            if source in self._stays_float or (source is node and self._is_float(node)):
                self._stays_float.add(node)

    @property
    def names(self) -> list[str]:
        """All but the outputs', in the order of the layers."""
        ends = filter(self.is_stored, self.operands[self.program.graph.output_node()])
        return [*dict.fromkeys([*(name for node in self.layers for name in self._at(node)), *map(self.group, ends)])]

    def affected(self, is_made: Callable[[str], bool]) -> list[fx.Node]:
        """The layers whose results are not exact, if only some roundings are made."""
        found: dict[fx.Node, None] = {}
        for node in self.layers:
            if any(part in found for part in self.operands[node]) or any(map(is_made, self._at(node))):
                found[node] = None
        return list(found)

    def group(self, node: fx.Node) -> str:
        return self.scales.groups.of(self._rounds_as[node]).name

    def storage(self, node: fx.Node) -> Storage:
        return self.scales.storage(self._rounds_as[node])

    def is_stored(self, node: fx.Node) -> bool:
        """Whether it exists only as integers."""
        return node in self._rounds_as and node not in self._stays_float

    def _at(self, node: fx.Node) -> list[str]:
        read = [self.group(x) for x in self.operands[node] if self.reads_integers(node, x)]
        return [*read, *filter(None, self.own(node)[::-1])]

    def _own(self, node: fx.Node) -> tuple[str | None, str | None]:
        """The roundings of its weights, and of its other constants. Those of a selection take the result's scale."""
        layer = layer_of(node)
        if self._is_float(node):
            return None, None
        is_apart = node in self._rounds_as and node not in self.chains and not isinstance(layer, Weighted)
        has_constants = any(is_constant(x) and is_real(x) for x in self.operands[node])
        return (
            weights_name(node) if isinstance(layer, Weighted | Recurrent | Embedding) else None,
            self.group(node) if is_apart and has_constants and (only_moves(node) or not layer.selects) else None,
        )

    def _reads_integers(self, reader: fx.Node, x: fx.Node) -> bool:
        if x not in self._rounds_as or (only_moves(reader) and x is self.operands[reader][0]):
            return False
        if x in self._stays_float and self._is_float(reader):
            return False
        is_link = reader in self.chains and x in self.chains
        return not (is_link or self._is_recurrent_state(reader, x))

    def _is_recurrent_state(self, reader: fx.Node, x: fx.Node) -> bool:
        """It has 16 bits whatever is chosen."""
        source = self._rounds_as[x]
        is_final = isinstance(source.target, Item) and source.target.index > 0 and reader.op == "placeholder"
        return is_final or (isinstance(reader.target, Recurrent) and x is not self.operands[reader][0])

    def _layer(self, node: fx.Node, weights: bool, constants: bool) -> tuple[Layer, dict[fx.Node, Tensor]]:
        """With its constant operands, in one lane each. The flags say which of its own roundings are made."""
        layer, parts = layer_of(node), self.operands[node]
        fixed = {x: example(x) for x in parts if is_constant(x)}
        if weights and isinstance(layer, Weighted):
            found = self.scales.calibration.weights(node)
            fixed |= {
                parts[1]: torch.from_numpy(found.real),
                parts[2]: fixed[parts[2]] + torch.tensor(found.correction),
            }
        elif weights and isinstance(layer, Embedding):
            fixed[parts[0]] = layer.rounded(fixed[parts[0]])
        elif weights:
            layer = layer.with_rounded_weights()
        for x in filter(is_real, fixed) if constants else ():
            fixed[x] = rounded(fixed[x], Storage.spanning(fixed[x].numpy(), self.scales.storage(node).dtype))
        return layer, {x: value[None] for x, value in fixed.items()}

    def _knots(self, x: fx.Node) -> Tensor | None:
        """Of the table that makes it, if that is one on int16."""
        chain = self.chains.get(x)
        if not (chain and is_real(x) and chain.source in self._rounds_as and self.storage(chain.source).dtype == INT16):
            return None
        if all(isinstance(node.target, Clamp) for node in chain.nodes):
            return None
        ends = self.scales.storage(x).widened.ends
        return torch.tensor(knot_values(chain, self.storage(chain.source).quant)).clamp(*ends.tolist())
