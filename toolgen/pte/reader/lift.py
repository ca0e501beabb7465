"""Turn dequantize, float operator, quantize into the integer operator that it stands for."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from toolgen.ir import Array, Graph, Node, Quant, Tensor, ops
from toolgen.ir.ops.normalisation import MAX_NORM_LENGTH
from toolgen.ir.rewrite import Rewriter, Rule, fold_constants, rewrite
from toolgen.ir.tensor import INT8, UINT8
from toolgen.pte.reader.ports import absorb_conversions

MAX_TABLE_STEPS = 64


def lift_all(graph: Graph) -> Graph:
    """For stock files and format version 1, where whatever can run in integers should."""
    graph = rewrite(graph, _fold_but_keep_integers, _dequantize_late, _find_rms_norm)
    return rewrite(rewrite(graph, _quantize_early), fold_constants)


def lift_stand_ins(graph: Graph) -> Graph:
    """Undo exactly what our writer restated, and nothing else."""

    def only_stand_ins(rule: Rule) -> Rule:
        return lambda rewriter, node: rule(rewriter, node) if node.origin.stand_in else None

    graph = absorb_conversions(graph, lambda node: node.origin.stand_in)
    graph = rewrite(graph, *map(only_stand_ins, (_fold_views, _dequantize_late, _find_rms_norm)))
    graph = rewrite(graph, only_stand_ins(partial(_quantize_early, exact=True)))
    for node in graph.nodes:
        node.origin = replace(node.origin, stand_in=False)
    return graph


def _fold_but_keep_integers(rewriter: Rewriter, node: Node) -> Tensor | None:
    """A quantised constant may be an operand of the layer that is to be lifted."""
    return None if isinstance(node.op, ops.Dequantize) else fold_constants(rewriter, node)


def _fold_views(rewriter: Rewriter, node: Node) -> Tensor | None:
    return fold_constants(rewriter, node) if isinstance(node.op, ops.Reshape) else None


def _dequantize_late(rewriter: Rewriter, node: Node) -> Tensor | None:
    if isinstance(node.op, ops.Rearrangement) and (found := rewriter.made_by(node.inputs[0], ops.Dequantize)):
        return rewriter.add(found[0], rewriter.add(node.op, *found[1].inputs))
    return None


def _find_rms_norm(rewriter: Rewriter, node: Node) -> Tensor | None:
    """x * rsqrt(mean(x * x) + epsilon) * gamma + beta, since the stock runtime has no kernel for the whole."""

    def operands(tensor: Tensor, name: str) -> tuple[Tensor, ...]:
        producer = node if tensor is node.output else rewriter.producers.get(tensor)
        if producer is None or producer.op.name != name:
            raise LookupError
        return producer.inputs

    try:
        scaled, beta = operands(node.output, "add")
        normalised, gamma = operands(scaled, "mul")
        x, inverse = operands(normalised, "mul")
        mean, epsilon = operands(operands(inverse, "rsqrt")[0], "add")
        squared = operands(operands(mean, "mean")[0], "mul")
    except LookupError:
        return None
    if squared != (x, x) or gamma.data is None or beta.data is None or epsilon.data is None or epsilon.size > 1:
        return None
    if mean.shape != (*x.shape[:-1], 1) or not gamma.size == beta.size == gamma.shape[-1] == x.shape[-1]:
        return None
    return rewriter.add(ops.FloatNorm(gamma.data.ravel(), beta.data.ravel(), epsilon.data.item(), centred=False), x)


def _quantize_early(rewriter: Rewriter, node: Node, exact: bool = False) -> Tensor | None:
    """With `exact`, the operator that was written is restored even where a table would serve."""
    if not isinstance(op := node.op, ops.Quantize):
        return None
    x, moves = node.inputs[0], list[ops.Op]()
    while (found := rewriter.made_by(x, ops.Rearrangement)) and rewriter.used_once(x):
        x = found[1].inputs[0]
        moves.append(found[0])
    ways = (_as_integer_layer, _as_table) if exact else (_as_table, _as_integer_layer)
    y = next(filter(None, (way(rewriter, x, op) for way in ways)), None) or rewriter.add(op, x)
    y.note_scale(op.quant)
    for move in reversed(moves):
        y = rewriter.add(move, y)
    return y


def _stays_float(node: Node) -> bool:
    return node.origin.keep_float and not node.origin.stand_in


def _as_table(rewriter: Rewriter, x: Tensor, quantize: ops.Quantize) -> Tensor | None:
    """Any float formula of one 8-bit tensor and scalars, tabulated."""
    sources: list[Tensor] = []
    values: dict[Tensor, Array] = {}

    def tabulate(tensor: Tensor, depth: int) -> Array:
        node = rewriter.producers.get(tensor)
        if tensor in values:
            return values[tensor]
        if tensor.data is not None and tensor.size == 1:
            return tensor.data.reshape(())
        if tensor.dtype in (INT8, UINT8) and tensor.shape == x.shape and not sources:
            sources.append(tensor)
            values[tensor] = (np.arange(256) + np.iinfo(tensor.dtype).min).astype(tensor.dtype)
        elif node and depth and isinstance(node.op, ops.Function | ops.Cast | ops.Dequantize):
            if _stays_float(node) and not isinstance(node.op, ops.Dequantize):
                raise LookupError
            compute = node.op.by_numpy if isinstance(node.op, ops.Function) else node.op.compute
            values[tensor] = compute(*(tabulate(operand, depth - 1) for operand in node.inputs))
        else:
            raise LookupError
        return values[tensor]

    try:
        entries = quantize.compute(tabulate(x, MAX_TABLE_STEPS))
    except LookupError:
        return None
    if quantize.dtype != INT8 or not sources:
        return None
    unchanged = sources[0].dtype == INT8 and np.array_equal(entries, values[sources[0]])
    return sources[0] if unchanged else rewriter.add(ops.Table(entries), sources[0])


def _as_integer_layer(rewriter: Rewriter, x: Tensor, quantize: ops.Quantize) -> Tensor | None:
    if found := rewriter.made_by(x, ops.Dequantize):
        source = found[1].inputs[0]
        if (found[0].quant, source.dtype) == (quantize.quant, quantize.dtype):
            return source
        return rewriter.add(ops.Rescale(found[0].quant, quantize.quant, quantize.dtype), source)
    node = rewriter.producers.get(x)
    if node is None or _stays_float(node) or quantize.dtype != INT8:
        return None
    conversions = [found for operand in node.inputs if (found := rewriter.made_by(operand, ops.Dequantize))]
    sources = [conversion.inputs[0] for _, conversion in conversions]
    if len(sources) < len(node.inputs) or any(source.dtype != INT8 for source in sources):
        return None
    if op := _integer_twin(node.op, [dequantize.quant for dequantize, _ in conversions], quantize.quant):
        rewriter.origin = node.origin
        return rewriter.add(op, *sources)
    return None


def _integer_twin(op: ops.Op, inputs: list[Quant], output: Quant) -> ops.Op | None:
    bits = -math.log2(output.scale)
    match op:
        case ops.FloatNorm() if op.gamma.size <= MAX_NORM_LENGTH:
            return ops.Norm(op.gamma, op.beta, op.epsilon, op.centred, inputs[0], output)
        case ops.FloatSoftmax() if output.zero_point == -128 and bits in range(8, 21):
            return ops.Softmax.of(inputs[0].scale, int(bits))
        case ops.Function(function="div"):
            return ops.ReciprocalDiv(inputs[0], inputs[1], output)
        case ops.AvgPool() | ops.MaxPool() | ops.Bilinear() if inputs[0] == output:
            return op
    return None
