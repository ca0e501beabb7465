"""torch.cond, for a device that runs a fixed sequence of layers: compute both sides, and choose."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree


def choose(condition: Any, first: Any, second: Any) -> Any:
    if not isinstance(first, Tensor):
        return first
    if first.shape != second.shape:
        raise ValueError("the two sides of torch.cond give different shapes")
    return torch.where(torch.as_tensor(condition).reshape(()).bool(), first, second)


choose.__name__ = "cond"  # its layer's name


def inline(graph: fx.Graph) -> None:
    while conds := graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        for node in conds:
            condition, *sides, operands = node.args
            with graph.inserting_before(node):
                first, second = (_copy(graph, side, operands, node) for side in sides)
                for item in list(node.users):
                    assert item.target is operator.getitem
                    chosen = graph.call_function(choose, (condition, first[item.args[1]], second[item.args[1]]))
                    chosen.meta = node.meta | {"val": item.meta.get("val")}
                    item.replace_all_uses_with(chosen)
                    graph.erase_node(item)
            graph.erase_node(node)


def _copy(graph: fx.Graph, side: fx.Node, operands: Any, cond: fx.Node) -> list[Any]:
    """Add one side's nodes to the graph, and give its results."""
    module = operator.attrgetter(str(side.target))(graph.owning_module)
    copies = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
    results = graph.graph_copy(module.graph, copies)
    for original, copy in copies.items():
        if original.op == "get_attr":
            copy.target = f"{side.target}.{original.target}"
        elif original.op == "call_function":
            copy.meta = cond.meta | copy.meta
    return pytree.tree_leaves(results)
