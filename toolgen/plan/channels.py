"""Remove the channels and layers that provably play no part. No byte of any result changes.

Weight decay leaves trained networks with channels that cannot move by half a step for any input. A dense layer (linear,
or a convolution with one group) takes such an input into its bias. The dense layer that made it then need not, nor
need the channel-wise layers between the two carry it:

    pointwise -> depthwise -> pool -> pointwise
    fewer        fewer        fewer   fewer inputs,
    filters      filters              another bias
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from toolgen.ir import Array, Graph, Node, Requant, Rounding, Tensor, ops
from toolgen.ir.fixed_point import INT32_MAX, wide, wrap
from toolgen.ir.intervals import Interval
from toolgen.ir.rewrite import Rewriter, rewrite
from toolgen.ir.strides import StridedView
from toolgen.ir.tensor import INT32, QUANTISED
from toolgen.plan.ranges import ELEMENTWISE, Ranges, channels_of, keeps_channels

CHANNEL_MULTIPLE = 4  # every instruction set works on at least so many at a time, so fewer would save nothing


def remove_constant_channels(graph: Graph) -> Graph:
    graph = _with_short_constant_sums(_without_constant_layers(graph))
    ranges = Ranges(graph)
    kept = _kept_channels(graph, ranges)
    if all(mask.all() for mask in kept.values()):
        return graph
    narrow, renamed = Graph(graph.inputs), dict[Tensor, Tensor]()
    for node in graph.nodes:
        inputs = tuple(renamed.get(x) or _narrow_constant(x, kept) for x in node.inputs)
        if all(kept[x].all() for x in (*node.inputs, node.output)):
            narrow.nodes.append(replace(node, inputs=inputs))
        else:
            op = _narrow_op(node, kept, ranges)
            renamed[node.output] = narrow.add(op, *inputs, origin=node.origin, quant=node.output.quant)
    narrow.outputs = [replace(port, tensor=renamed.get(port.tensor, port.tensor)) for port in graph.outputs]
    narrow.states = [replace(state, update=renamed.get(state.update, state.update)) for state in graph.states]
    return narrow


def _without_constant_layers(graph: Graph) -> Graph:
    """A layer whose every channel is constant becomes a copy of one stored pixel."""
    ranges = Ranges(graph)

    def constant_layer(rewriter: Rewriter, node: Node) -> Tensor | None:
        y = node.output
        if node.op.moves_only or y.dtype not in QUANTISED or not ranges[y].is_constant.all():
            return None
        pixel = Tensor.constant(ranges[y].low.astype(y.dtype), y.quant)
        return rewriter.add(ops.Copy(StridedView(0, (y.size // pixel.size, pixel.size), (0, 1)), y.shape), pixel)

    return rewrite(graph, constant_layer)


def _with_short_constant_sums(graph: Graph) -> Graph:
    """A dead channel has tiny weights, and so a huge bias. Alone, it would force its layer's sums to 64 bits."""
    ranges = Ranges(graph)

    def shorten(rewriter: Rewriter, node: Node) -> Tensor | None:
        if not isinstance(op := node.op, ops.Conv | ops.Linear):
            return None
        y, requant = ranges[node.output], op.requant
        dead = y.is_constant & (op.sums(Interval.of_type(node.inputs[0].dtype)).largest > INT32_MAX)
        if not dead.any() or requant.rounding is not Rounding.SINGLE:
            return None
        weights, bias = op.weights.copy(), np.where(dead, 8 * wide(y.low - requant.zero_point), op.bias)  # times 1/8
        weights[dead] = getattr(op, "weight_zero_point", 0)
        multipliers, shifts = requant.per_channel(len(weights))
        requant = replace(requant, multipliers=np.where(dead, 1 << 28, multipliers), shifts=np.where(dead, 0, shifts))
        return rewriter.add(replace(op, weights=weights, bias=bias, requant=requant), *node.inputs)

    return rewrite(graph, shorten)


def _is_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.Linear) and node.op.weights.shape[-1] == channels_of(node.inputs[0])


def _is_channel_wise(node: Node) -> bool:
    """Whether each channel of its result comes from that channel of its operands alone."""
    if node.output.dtype not in QUANTISED or not all(x.shape for x in node.inputs):
        return False
    is_depthwise = isinstance(node.op, ops.Conv) and node.op.weights.shape[-1] == 1
    if is_depthwise or isinstance(node.op, ELEMENTWISE | ops.MaxPool | ops.AvgPool):
        return all(channels_of(x) == channels_of(node.output) for x in node.inputs)
    return keeps_channels(node)


class _Masks(dict[Tensor, Array]):
    """For each tensor, the channels that stay. They only ever grow."""

    def __missing__(self, x: Tensor) -> Array:
        return self.setdefault(x, np.zeros(channels_of(x), bool))

    @property
    def total(self) -> int:
        return sum(int(mask.sum()) for mask in self.values())


def _kept_channels(graph: Graph, ranges: Ranges) -> _Masks:
    """Start with none, and add what the results need until nothing changes."""
    kept, dense = _Masks(), [node for node in graph.nodes if _is_dense(node)]
    channel_wise = [node for node in graph.nodes if not _is_dense(node) and _is_channel_wise(node)]
    whole = [*(port.tensor for port in graph.inputs), *(state.tensor for state in graph.states), *graph.results]
    whole += [x for node in set(graph.nodes) - {*dense, *channel_wise} for x in (*node.inputs, *node.outputs)]
    whole += [x for node in dense for x in node.inputs if x.data is not None]
    for x in whole:
        kept[x][:] = True
    influence, linked, total = {node: _influence(node, ranges) for node in dense}, set(channel_wise), -1
    while total < kept.total:
        total = kept.total
        for node in reversed(graph.nodes):
            if node in influence:
                _round_up(kept[node.output])
                kept[node.inputs[0]] |= influence[node][kept[node.output]].any(axis=0)
                kept[node.inputs[0]][0] |= not kept[node.inputs[0]].any()  # no tensor is empty
            elif node in linked:
                _share(node, kept)
        for node in channel_wise:
            _share(node, kept)
    return kept


def _influence(node: Node, ranges: Ranges) -> Array:
    """[outputs, inputs] of a dense layer: whether that input does more to that output than a bias could."""
    op, x = node.op, ranges[node.inputs[0]]
    assert isinstance(op, ops.Conv | ops.Linear)
    differs_from_padding = isinstance(op, ops.Conv) and op.window.padded and x.low != op.input_zero_point
    return np.asarray(_taps(op).any(axis=1) & (~x.is_constant | differs_from_padding))


def _taps(op: ops.Conv | ops.Linear) -> Array:
    """The weights as [outputs, taps, inputs]."""
    return op.centred_weights.reshape(len(op.weights), -1, op.weights.shape[-1])


def _round_up(mask: Array) -> None:
    mask[np.flatnonzero(~mask)[: -int(mask.sum()) % CHANNEL_MULTIPLE]] = True


def _share(node: Node, kept: _Masks) -> None:
    """A channel-wise layer's operands and result keep the same channels. A flattened result repeats them."""
    for x in node.inputs:
        kept[x] |= kept[node.output].reshape(-1, channels_of(x)).any(axis=0)
        kept[node.output] |= np.resize(kept[x], channels_of(node.output))


def _narrow_constant(x: Tensor, kept: _Masks) -> Tensor:
    return x if x.data is None or kept[x].all() else Tensor.constant(x.data[..., kept[x]], x.quant)


def _narrow_requant(requant: Requant, mask: Array) -> Requant:
    if requant.multipliers.size == 1:
        return requant
    return replace(requant, multipliers=requant.multipliers[mask], shifts=requant.shifts[mask])


def _narrow_op(node: Node, kept: _Masks, ranges: Ranges) -> ops.Op:
    op, x, y = node.op, node.inputs[0], node.output
    if isinstance(op, ops.Copy):
        return ops.Copy.in_order((*y.shape[:-1], int(kept[y].sum())), op.forced)
    if isinstance(op, ops.Add | ops.Mul):
        return replace(op, requant=_narrow_requant(op.requant, kept[y]))
    if not isinstance(op, ops.Conv | ops.Linear):
        return op
    weights, bias = op.weights, wide(op.bias)
    if _is_dense(node):  # an input that goes is constant, or has only zero weights in the outputs that stay
        gone = ~kept[x]
        bias = bias + _taps(op)[..., gone].sum(axis=1) @ wide(ranges[x].low[gone] - op.input_zero_point)
        weights = weights[..., kept[x]]
    bias = bias[kept[y]]
    if op.requant.rounding is Rounding.DOUBLE or np.array_equal(wrap(bias), bias):
        bias = bias.astype(INT32)
    weights = np.ascontiguousarray(weights[kept[y]])
    return replace(op, weights=weights, bias=bias, requant=_narrow_requant(op.requant, kept[y]))
