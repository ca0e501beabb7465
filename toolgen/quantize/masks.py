"""Find the masks in front of a softmax. Models write them as huge negative numbers, which no 8-bit scale holds."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import fx

from toolgen.quantize.core import add_constant, call_like, example, is_constant, layer_of, operands, origin
from toolgen.quantize.layers.attention import Mask, Softmax
from toolgen.quantize.layers.movement import Expand, Permute, Reshape, Slice
from toolgen.quantize.layers.pointwise import Activation, Affine, Function

HIDING = -1e3  # a bias below this is a mask
MAX_DEPTH = 12

Split = tuple[fx.Node, fx.Node]  # a tensor without its mask, and where the mask hides it; both may broadcast


def recognise_mask(node: fx.Node) -> fx.Node | None:
    if not isinstance(node.target, Softmax):
        return None
    scores = operands(node)[0]
    split = _split(scores, MAX_DEPTH)
    if split is None or is_constant(split[0]):
        return None
    masked = call_like(node, Mask(node.target.axis), _whole(split[0], scores), split[1])
    return call_like(node, node.target, masked)


def _split(node: fx.Node, depth: int) -> Split | None:
    layer, parts = layer_of(node), operands(node)
    if is_constant(node):
        hidden = example(node) < HIDING
        return _constants(node, example(node).masked_fill(hidden, 0), hidden) if hidden.any() else None
    if not depth or origin(node).keep_float:
        return None
    if isinstance(layer, Affine):
        return _split_affine(node, layer, depth)
    if isinstance(layer, Reshape | Permute | Slice | Expand) and (inner := _split(parts[0], depth - 1)):
        rest, hidden = (call_like(node, layer, _whole(part, parts[0])) for part in inner)
        return rest, hidden
    if isinstance(layer, Function) and layer.name == "where":
        condition, *choices = parts
        for hiding, kept in (choices, choices[::-1]):
            if is_constant(hiding) and (example(hiding) < HIDING).all():
                chosen = condition if hiding is choices[0] else call_like(node, Function("logical_not"), condition)
                rest, also = _split(kept, depth - 1) or (kept, None)
                return rest, _either(node, chosen, also)
    if isinstance(layer, Function) and layer.name == "add":
        (left, first), (right, second) = (_split(part, depth - 1) or (part, None) for part in parts)
        if first or second:
            rest = left if _is_zero(right) else right if _is_zero(left) else call_like(node, layer, left, right)
            return rest, _either(node, first, second)
    return None


def _split_affine(node: fx.Node, layer: Affine, depth: int) -> Split | None:
    x, values = operands(node)[0], example(node)
    if layer.gain.abs().min() > -HIDING and ((values < HIDING) | (values.abs() < 1e-3)).all():  # (1 - mask) * -1e4
        return add_constant(node.graph, torch.zeros(())), call_like(node, Activation(lambda x: x < HIDING), node)
    if layer.axis is not None and layer.offset.min() < HIDING <= layer.offset.max():
        hidden = layer.offset < HIDING
        layer = replace(layer, offset=layer.offset.masked_fill(hidden, 0))
        rest, also = _split(x, depth - 1) or (x, None)
        if (layer.gain != 1).any() or layer.offset.any():
            rest = call_like(node, layer, _whole(rest, x))
        along_axis = hidden.reshape(-1, *[1] * (values.ndim - 1 - (layer.axis or 0)))
        return rest, _either(node, add_constant(node.graph, along_axis), also)
    inner = _split(x, depth - 1) if layer.gain.min() > 0 else None
    return inner and (call_like(node, layer, _whole(inner[0], x)), inner[1])


def _constants(like: fx.Node, rest: torch.Tensor, hidden: torch.Tensor) -> Split:
    return add_constant(like.graph, rest), add_constant(like.graph, hidden)


def _is_zero(node: fx.Node) -> bool:
    return is_constant(node) and not example(node).any()


def _either(like: fx.Node, *masks: fx.Node | None) -> fx.Node:
    given = [mask for mask in masks if mask]
    return given[0] if len(given) == 1 else call_like(like, Function("logical_or"), *given)


def _whole(part: fx.Node, like: fx.Node) -> fx.Node:
    """The part, broadcast to the other node's shape."""
    shape, own = tuple(example(like).shape), tuple(example(part).shape)
    if own == shape:
        return part
    return call_like(like, Expand(shape), call_like(like, Reshape((1,) * (len(shape) - len(own)) + own), part))
