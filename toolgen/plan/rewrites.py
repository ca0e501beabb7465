"""Rewrites that save time or memory and change no byte of the result."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from toolgen.ir import Array, Graph, Node, Origin, Tensor, ops
from toolgen.ir.decompose import swap_line, transposed_as_conv
from toolgen.ir.ops import Slide
from toolgen.ir.rewrite import Rewriter, fold_constants, rewrite
from toolgen.ir.strides import StridedView
from toolgen.ir.tensor import FLOAT32, limits_of
from toolgen.plan.channels import remove_constant_channels
from toolgen.plan.conversions import dequantize_after_copy, quantize_before_copies
from toolgen.plan.ranges import with_bounds
from toolgen.plan.tables import tabulate
from toolgen.plan.views import Views
from toolgen.plan.windows import crop_idle_taps


def optimise(graph: Graph) -> Graph:
    graph = rewrite(graph, fold_constants, _transposed_conv, _column_conv, _empty_pad, _plain_concat)
    graph = rewrite(graph, _collapse_rearrangements)
    for rule in (_part_of_concat, quantize_before_copies, _part_of_concat, dequantize_after_copy):
        graph = rewrite(graph, rule)
    graph = rewrite(graph, _pad_into_window, _order_into_weights, _expand_into_broadcast, _operands_into_matmul)
    graph = rewrite(graph, crop_idle_taps, _result_into_matmul, fold_constants, _collapse_rearrangements, tabulate)
    return with_bounds(_with_results_in_arena(remove_constant_channels(graph)))


def _transposed_conv(rewriter: Rewriter, node: Node) -> Tensor | None:
    return transposed_as_conv(rewriter, node.op, *node.inputs) if isinstance(node.op, ops.TransposedConv) else None


def _column_conv(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Kernels work along rows, so a single column is turned into one."""
    if isinstance(op := node.op, ops.Conv) and node.inputs[0].shape[2] == node.output.shape[2] == 1:
        return swap_line(rewriter, op, *node.inputs) if op.window.kernel[1] == 1 else None
    return None


def _empty_pad(_: Rewriter, node: Node) -> Tensor | None:
    return node.inputs[0] if isinstance(node.op, ops.Pad) and node.output.size == node.inputs[0].size else None


def _plain_concat(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Only the planner knows when a window can lie in a ring, so a Slide from a file becomes a Concat."""
    return rewriter.add(ops.Concat(node.op.axis), *node.inputs) if isinstance(node.op, Slide) else None


def _source(rewriter: Rewriter, x: Tensor) -> tuple[Tensor, Array]:
    """The tensor that x is a copy of, if any, and where in it each element of x lies."""
    if found := rewriter.made_by(x, ops.Copy):
        return found[1].inputs[0], found[0].view.indices.reshape(x.shape)
    return x, np.arange(x.size).reshape(x.shape)


def _collapse_rearrangements(rewriter: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(op := node.op, ops.Rearrangement):
        return None
    x, y = node.inputs[0], node.output
    source, positions = _source(rewriter, x)
    view = StridedView.through(op.compute(positions))
    earlier = rewriter.made_by(x, ops.Copy)
    repeats_work = earlier and not earlier[0].view.contiguous and not rewriter.used_once(x) and y.size >= x.size
    if view is None or (repeats_work and not view.contiguous):
        source, view = x, StridedView.through(op.compute(np.arange(x.size).reshape(x.shape)))
    assert view, "one rearrangement is always a view"
    return source if view.contiguous and source.shape == y.shape else rewriter.add(ops.Copy(view, y.shape), source)


def _part_of_concat(rewriter: Rewriter, node: Node) -> Tensor | None:
    """What is copied from one part of a concatenation is taken from that part, or from where that was copied."""
    if not isinstance(op := node.op, ops.Copy) or op.forced or not rewriter.made_by(node.inputs[0], ops.Concat):
        return None
    source, positions, best = node.inputs[0], op.view.indices, None
    while (maker := rewriter.producers.get(source)) and isinstance(maker.op, ops.Concat | ops.Copy):
        labels = (np.arange(x.size).reshape(x.shape) + (number << 32) for number, x in enumerate(maker.inputs))
        numbers, positions = np.divmod(maker.op.compute(*labels).ravel()[positions], 1 << 32)
        is_window = isinstance(maker.op, ops.Concat) and maker.inputs[0] not in rewriter.producers  # it may be a ring
        if np.ptp(numbers) or is_window:
            break
        source = maker.inputs[numbers[0]]
        if view := StridedView.through(positions):
            best = ops.Copy(view, op.shape), source
    return rewriter.add(*best) if best else None


def _pad_into_window(rewriter: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(op := node.op, ops.Conv | ops.MaxPool) or node.output.dtype == FLOAT32:
        return None
    if not (found := rewriter.made_by(node.inputs[0], ops.Pad)):
        return None
    pad, window, x = found[0], op.window, found[1].inputs[0]
    neutral = op.input_zero_point if isinstance(op, ops.Conv) else limits_of(x.dtype)[0]
    if pad.value != neutral or any(pad.before[::3] + pad.after[::3]):
        return None
    before = window.before[0] + pad.before[1], window.before[1] + pad.before[2]
    after = window.after[0] + pad.after[1], window.after[1] + pad.after[2]
    if any(max(before[axis], after[axis]) >= window.span[axis] for axis in (0, 1)):
        return None
    return rewriter.add(replace(op, window=replace(window, before=before, after=after)), x)


def _order_into_weights(rewriter: Rewriter, node: Node) -> Tensor | None:
    """A linear layer takes its inputs in any order, as when a feature map is flattened."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Linear | ops.Conv) or not rewriter.made_by(x, ops.Copy):
        return None
    source, positions = _source(rewriter, x)
    positions, depth = positions.reshape(-1, x.shape[-1]), x.shape[-1]
    order = np.argsort(positions[0])
    if op.weights.shape[-1] != depth or not np.array_equal(positions[:, order].ravel(), np.arange(source.size)):
        return None
    return rewriter.add(replace(op, weights=op.weights[..., order]), rewriter.reshape(source, x.shape))


def _expand_into_broadcast(rewriter: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(node.op, ops.Add | ops.Mul) or node.inputs[0].size != node.inputs[1].size:
        return None
    if node.op.requant.multipliers.size > 1:  # the last axis must stay as it is
        return None
    for side, x in enumerate(node.inputs):
        if x.size == node.output.size and (found := rewriter.made_by(x, ops.Copy)):
            view, source = found[0].view, found[1].inputs[0]
            for whole in (node.output.shape, view.counts):  # the layer's own shape keeps its rows and its chain
                positions = view.indices.reshape(whole) - view.start
                shape = tuple(count if np.ptp(positions, axis).any() else 1 for axis, count in enumerate(whole))
                size = math.prod(shape)
                if size < x.size and np.all(positions == np.arange(size).reshape(shape)):
                    small = rewriter.add(ops.Copy(StridedView(view.start, (size,), (1,)), shape), source)
                    other = rewriter.reshape(node.inputs[1 - side], whole)
                    operands = (other, small) if side else (small, other)
                    return rewriter.reshape(rewriter.add(node.op, *operands), node.output.shape)
    return None


def _operands_into_matmul(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Heads are read where the projection left them."""
    if not isinstance(op := node.op, ops.MatMul):
        return None
    operands, placement = list(node.inputs), list(op.rows(*(x.shape for x in node.inputs)))
    for side, x in enumerate(node.inputs):
        source, positions = _source(rewriter, x)
        if rows := ops.Rows.of(positions):
            operands[side], placement[side] = source, rows
    return rewriter.add(replace(op, placement=(placement[0], placement[1], placement[2])), *operands)


def _result_into_matmul(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Heads are written where the next projection wants them."""
    x = node.inputs[0]
    if not isinstance(node.op, ops.Copy) or not rewriter.used_once(x) or not (found := rewriter.made_by(x, ops.MatMul)):
        return None
    op, product, sources = found[0], found[1], node.op.view.indices
    if not op.placement or not np.array_equal(np.sort(sources), np.arange(x.size)):
        return None
    if not (rows := ops.Rows.of(np.argsort(sources)[op.placement[2].indices])):
        return None
    rewriter.origin = product.origin
    y = rewriter.add(replace(op, placement=(*op.placement[:2], rows)), *product.inputs)
    return rewriter.reshape(y, node.output.shape)


def _with_results_in_arena(graph: Graph) -> Graph:
    """Outputs must lie in the arena. So must a state's next value, since the old one may still be needed."""
    graph = rewrite(graph, _collapse_rearrangements)
    views, states = Views(graph), {state.tensor for state in graph.states}

    def in_arena(tensor: Tensor) -> Tensor:
        root = views.root(tensor)
        if root.data is None and root not in states:
            return tensor
        return graph.add(ops.Copy.in_order(tensor.shape, forced=True), tensor, origin=Origin("result"))

    graph.outputs = [replace(port, tensor=in_arena(port.tensor)) for port in graph.outputs]
    graph.states = [replace(state, update=in_arena(state.update)) for state in graph.states]
    return graph
