"""Tensors whose length depends on the data, such as `boxes[scores > 0.5]` and what torchvision's nms gives.

A model may use them if what it returns has a fixed shape again. Each is held at its greatest possible length, with the
rows that exist first. The rest hold anything, so an operator must either work row by row or be handled here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from toolgen.importers.torch.lengths import Length, Lengths, expression, open_axis, sizes_in
from toolgen.importers.torch.origins import operator_name
from toolgen.importers.torch.rules.assignment import write
from toolgen.importers.torch.rules.indexing import take
from toolgen.importers.torch.rules.ordering import ranked, suppress
from toolgen.importers.torch.tracing import Unsupported

SELECTIONS = ("nms", "index", "masked_select", "nonzero", "argwhere", "where", "nonzero_numpy")
SHAPED = ("view", "reshape", "unsafe_view", "flatten", "unflatten")
ROW_BY_ROW = (
    "getitem", "to", "to_copy", "type_as", "copy", "clone", "contiguous", "detach", "alias", "unsqueeze", "squeeze",
    "permute", "transpose", "t", "numpy_T", "expand", "expand_as", "stack", "linear", "embedding", "one_hot", "where",
    "masked_fill", "floor_divide", "and", "or", "xor", "fill", "arange", "full", "zeros", "ones", "empty",
    "full_like", "zeros_like", "ones_like", "empty_like", "new_full", "new_zeros", "new_ones", "new_empty",
)  # fmt: skip
LARGEST_FIRST = ("max", "amax", "argmax")
SMALLEST_FIRST = ("min", "amin", "argmin")
CANNOT = "it works across a length that depends on the data; pad the tensor to a fixed length first"


class Bounded:
    """Interprets the nodes of an exported graph that make or take such a tensor."""

    def __init__(self) -> None:
        self._lengths = Lengths()

    def concerns(self, node: fx.Node) -> bool:
        return _selects(node) or any(map(self._lengths.appear_in, (node, *node.all_input_nodes)))

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """This runs under the tracer."""
        op: Any = node.target
        name, result = operator_name(node), node.meta["val"]
        if isinstance(result, torch.SymInt | int) and not isinstance(result, bool):
            return self._lengths.value(result)
        if _selects(node):
            return self._suppress(node, *args) if name == "nms" else self._select(node, *args)
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        given = _by_name(op, args, kwargs)
        exported = _by_name(op, *fx.map_arg((node.args, node.kwargs), lambda part: part.meta["val"]))
        along = {"slice": self._slice, "slice_scatter": self._slice_scatter, "cat": self._cat, "concat": self._cat}
        along |= {"index_put": self._put, "pad": self._pad, "constant_pad_nd": self._pad}
        if name in along and (made := along[name](result, given, exported)) is not NotImplemented:
            return made
        if name == "index" and (axis := open_axis(exported["self"])) is not None:  # -1 is the last row that exists
            length = self._lengths.value(exported["self"].shape[axis])
            given["indices"] = [
                torch.where(index < 0, index + length, index) if at == axis and index is not None else index
                for at, index in enumerate(given["indices"])
            ]
        if name == "scalar_tensor":
            return args[0].to(result.dtype)
        if _works_across_rows(name, op, exported, result):
            return self._across_rows(op, name, given, exported)
        for key, value in exported.items():  # a size becomes its limit; a number in arithmetic stays a tensor
            if key in ("size", "shape", "sizes") or (name, key) == ("arange", "end"):
                given[key] = pytree.tree_map_only(torch.SymInt, self._lengths.limit, value)
        return _invoke(op, given)

    def _select(self, node: fx.Node, x: Tensor, chosen: Any = None) -> Any:
        """The rows that a mask chooses, or their positions."""
        name, result = operator_name(node), pytree.tree_leaves(node.meta["val"])[0]
        axis, mask = 0, x.bool() if chosen is None else chosen
        if name == "index":
            axis, mask = next((axis, part) for axis, part in enumerate(chosen) if part is not None)
            if sum(part is not None for part in chosen) > 1:
                raise Unsupported("it mixes a mask that depends on the data with other indices; index in two steps")
        elif name == "masked_select":
            x, mask = torch.broadcast_tensors(x, mask)
        if open_axis(exported := _first_operand(node)) is not None:
            if open_axis(exported) != axis:
                raise Unsupported("more than one of a tensor's extents depends on the data")
            mask = mask & self._exists(exported).reshape(-1, *[1] * (mask.ndim - 1))
        self._lengths.define(result.shape[axis], Length(mask.sum(), mask.numel()))
        places = _fit(ranked(mask.reshape(-1), 0, mask.numel(), True), 0, self._lengths.limit(result.shape[axis]))
        if chosen is not None:
            return take(x.flatten(axis, axis + mask.ndim - 1), axis, places)
        coordinates = [places // math.prod(mask.shape[at + 1 :]) % extent for at, extent in enumerate(mask.shape)]
        coordinates = [part.long() for part in coordinates]
        return torch.stack(coordinates, 1) if name in ("nonzero", "argwhere") else coordinates

    def _suppress(self, node: fx.Node, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
        exported = _first_operand(node)
        if open_axis(exported) is not None:  # the spare rows rank last, and a copy of a box is soon suppressed
            exists = self._exists(exported)
            boxes, scores = torch.where(exists[:, None], boxes, boxes[:1]), torch.where(exists, scores, scores.amin())
        count = int(min(len(scores), _rows_read(node)))
        kept = suppress(boxes[None].float(), scores[None].float(), iou_threshold, count)[0]
        found = ((kept >= 0) & (kept < self._lengths.value(exported.shape[0]))).sum()
        self._lengths.define(node.meta["val"].shape[0], Length(found, count))
        return kept.clamp(min=0)

    def _slice(self, result: Any, given: dict[str, Any], exported: dict[str, Any]) -> Any:
        x, axis = given["self"], given["dim"] % result.ndim
        start, step = given["start"] or 0 if not torch.is_tensor(given["start"]) else given["start"], given["step"]
        count = self._lengths.limit(result.shape[axis])
        if isinstance(start, int) and start >= 0:
            return _fit(torch.ops.aten.slice(x, axis, min(start, x.shape[axis] - 1), None, step), axis, count)
        start = torch.as_tensor(start)
        start = torch.where(start < 0, start + self._lengths.value(exported["self"].shape[axis]), start).clamp(min=0)
        return take(x, axis, (start + step * torch.arange(count)).clamp(max=x.shape[axis] - 1))

    def _slice_scatter(self, result: Any, given: dict[str, Any], exported: dict[str, Any]) -> Any:
        x, axis, start = given["self"], given["dim"] % result.ndim, given["start"]
        if axis not in (open_axis(result), open_axis(exported["src"])) and not torch.is_tensor(start):
            return NotImplemented
        if given["step"] != 1:
            raise Unsupported(CANNOT)
        start = torch.as_tensor(0 if start is None else start)
        start = torch.where(start < 0, start + self._lengths.value(result.shape[axis]), start).clamp(min=0)
        rows = torch.arange(x.shape[axis]) - start
        is_written = (rows >= 0) & (rows < self._lengths.value(exported["src"].shape[axis]))
        source = take(given["src"].to(x.dtype), axis, rows.clamp(0, given["src"].shape[axis] - 1))
        return torch.where(_along(is_written, axis, x), source, x)

    def _cat(self, result: Any, given: dict[str, Any], exported: dict[str, Any]) -> Any:
        parts, axis = given["tensors"], given["dim"] % result.ndim
        if all(open_axis(part) != axis for part in exported["tensors"]):
            return NotImplemented
        rows = places = torch.arange(self._lengths.limit(result.shape[axis]))
        end = torch.tensor(0)
        for part, like in zip(parts[:-1], exported["tensors"], strict=False):  # step over each part's spare rows
            length = self._lengths.value(like.shape[axis])
            end = end + length
            places = places + (rows >= end) * (part.shape[axis] - length)
        whole = torch.cat(parts, axis)
        return take(whole, axis, places.clamp(max=whole.shape[axis] - 1))

    def _pad(self, result: Any, given: dict[str, Any], exported: dict[str, Any]) -> Any:
        x, amounts, axis = given["self"], list(given["pad"]), open_axis(exported["self"])
        if axis is None or given.get("mode", "constant") != "constant":
            raise Unsupported(CANNOT)
        amounts += [0] * (2 * x.ndim - len(amounts))
        amounts[2 * (x.ndim - 1 - axis) + 1], before = 0, amounts[2 * (x.ndim - 1 - axis)]
        if any(map(torch.is_tensor, amounts)):
            raise Unsupported("only the padding after the last row may depend on the data")
        value = torch.tensor(given["value"] or 0).to(x.dtype)
        x = _fit(torch.constant_pad_nd(x, amounts, value.item()), axis, self._lengths.limit(result.shape[axis]))
        exists = torch.arange(x.shape[axis]) < before + self._lengths.value(exported["self"].shape[axis])
        return torch.where(_along(exists, axis, x), x, value)

    def _put(self, result: Any, given: dict[str, Any], exported: dict[str, Any]) -> Any:
        """x[mask] = rows, as `x[mask] *= 2` ends in; or x[positions] = rows."""
        x, (index, *others), values = given["self"], given["indices"], given["values"]
        if others or index is None:
            raise Unsupported(CANNOT)
        if index.dtype == torch.bool and open_axis(exported["values"]) is not None:
            ranks = (index.reshape(-1).cumsum(0) - 1).clamp(0, len(values) - 1).reshape(index.shape)
            new = take(values.to(x.dtype), 0, ranks)
            return torch.where(
                index.reshape(*index.shape, *[1] * (x.ndim - index.ndim)), x + new if given["accumulate"] else new, x
            )
        if index.dtype != torch.bool and index.ndim == 1 and open_axis(exported["indices"][0]) is not None:
            index = torch.where(index < 0, index + self._lengths.value(result.shape[0]), index)
            index = torch.where(self._exists(exported["indices"][0]), index, len(x))  # out of range, so not written
            return write(
                x, 0, index, values.expand(len(index), *x.shape[1:]), "add" if given["accumulate"] else "replace"
            )
        return torch.ops.aten.index_put(x, [index], values, given["accumulate"])

    def _across_rows(self, op: Any, name: str, given: dict[str, Any], exported: dict[str, Any]) -> Any:
        """Give the spare rows a value that changes nothing. Of equal values the first is taken, which is no spare."""
        x, like = given.get("self"), exported.get("self", ())
        if not torch.is_tensor(x) or (axis := open_axis(like)) is None:
            raise Unsupported(CANNOT)
        if name in ("sort", "argsort", "topk") and not torch.is_tensor(given.get("k")):
            spare = x.amin() if given.get("descending", given.get("largest")) else x.amax()
        elif name in (*LARGEST_FIRST, *SMALLEST_FIRST):
            spare = x.narrow(axis, 0, 1)
        elif name in ("sum", "mean", "any", "cumsum", "all", "prod"):
            spare = torch.tensor(name in ("all", "prod")).to(x.dtype)
        else:
            raise Unsupported(CANNOT)
        result = _invoke(op, given | {"self": torch.where(_along(self._exists(like), axis, x), x, spare)})
        if name == "mean":
            return result * (x.shape[axis] / self._lengths.value(like.shape[axis]).clamp(min=1))
        return result

    def _exists(self, exported: Any) -> Tensor:
        size = exported.shape[open_axis(exported)]
        return torch.arange(self._lengths.limit(size)) < self._lengths.value(size)


def source_of_length(node: fx.Node) -> fx.Node | None:
    """If the node's shape depends on the data, the call that made it so."""
    if not isinstance(node.meta.get("val"), Tensor) or not (sizes := sizes_in(node)):
        return None
    return next(
        other for other in node.graph.nodes if any(x.free_symbols & sizes[0].free_symbols for x in sizes_in(other))
    )


def _selects(node: fx.Node) -> bool:
    name = operator_name(node)
    if name not in SELECTIONS or not sizes_in(node):
        return False
    if name == "index":
        return any(index is not None and index.meta["val"].dtype == torch.bool for index in node.args[1])  # type: ignore[union-attr]
    if name == "nms":
        return getattr(node.target, "namespace", "") == "torchvision"
    return name != "where" or len(node.args) == 1


def _first_operand(node: fx.Node) -> Any:
    return node.all_input_nodes[0].meta["val"]


def _rows_read(node: fx.Node) -> float:
    """How many results of nms the model can see: 10, if its length appears only as Min(10, length)."""
    symbol, most = expression(node.meta["val"].shape[0]), 0
    for user in node.users:
        for reader in filter(_is_live, user.users) if operator_name(user) == "sym_size" else [user]:
            caps = [
                part for size in sizes_in(reader) for part in size.args if _is_cap(size, symbol) and part.is_Integer
            ]
            starts_late = operator_name(reader) == "slice" and any(reader.args[2:3])
            if not caps or starts_late or operator_name(reader) not in ("slice", "sym_min"):
                return math.inf
            most = max(most, int(caps[0]))
    return most or math.inf


def _is_cap(size: Any, symbol: Any) -> bool:
    return type(size).__name__ == "Min" and symbol in size.args


def _is_live(node: fx.Node) -> bool:
    """Whether something other than an assertion reads it."""
    return node.op == "output" or ("assert" not in operator_name(node) and any(map(_is_live, node.users)))


def _works_across_rows(name: str, op: Any, exported: dict[str, Any], result: Any) -> bool:
    x: Any = exported.get("self", exported.get("input"))
    axis = open_axis(x)
    if torch.Tag.pointwise in op.tags or name in ROW_BY_ROW:
        return name == "linear" and axis == x.ndim - 1
    if name in ("index", "index_select", "gather", "cat", "concat", "slice_scatter"):
        return False
    if name in SHAPED:
        new = open_axis(result)
        return axis is None or new is None or math.prod(x.shape[:axis]) != math.prod(result.shape[:new])
    if name == "select" or name == "select_scatter":
        return exported["dim"] % x.ndim == axis and not (isinstance(exported["index"], int) and exported["index"] >= 0)
    if name in ("matmul", "mm"):
        return axis != 0 or x.ndim < 2
    dims = pytree.tree_leaves(exported.get("dim", exported.get("dims")))
    return axis is None or not dims or None in dims or axis in [dim % x.ndim for dim in dims]


def _by_name(op: Any, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    parameters = op._schema.arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters if parameter.has_default_value()}
    return defaults | dict(zip((parameter.name for parameter in parameters), args, strict=False)) | dict(kwargs)


def _invoke(op: Any, given: dict[str, Any]) -> Any:
    """Through the packet, which picks another overload where a number has become a tensor."""
    positional = [given[parameter.name] for parameter in op._schema.arguments if not parameter.kwarg_only]
    named = {parameter.name: given[parameter.name] for parameter in op._schema.arguments if parameter.kwarg_only}
    return op.overloadpacket(*positional, **named)


def _fit(x: Tensor, axis: int, count: int) -> Tensor:
    """Cut or padded to this many rows."""
    return torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - axis) + [0, count - x.shape[axis]])


def _along(flags: Tensor, axis: int, x: Tensor) -> Tensor:
    return flags.reshape(-1, *[1] * (x.ndim - 1 - axis))
