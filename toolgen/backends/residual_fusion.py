"""Find the additions that are cheaper as part of the layer that runs just before them. See residual.py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from toolgen.backends.affine_add import affine_add
from toolgen.backends.kernel import Kernel, Target
from toolgen.backends.residual import Fused, ResidualHost, WithResidual
from toolgen.backends.selection import candidates
from toolgen.backends.table import Backend
from toolgen.ir import Graph, Node, Tensor, ops
from toolgen.ir.strides import StridedView
from toolgen.plan import is_view


@dataclass(frozen=True)
class Fusion:
    add: Node
    nodes: tuple[Node, ...]  # that replace it: the kernel's own, and any changes of shape round that
    kernel: Fused


def find_fusions(
    graph: Graph, kernels: Mapping[Node, Kernel], backends: Sequence[Backend], target: Target
) -> Iterator[Fusion]:
    """A layer that ran earlier would have to wait for the residual, and keep its input in the arena meanwhile."""
    if any(backend.preferred for backend in backends):  # the user asked for that library's own layers
        return
    users = graph.users()
    for layer, add in pairwise(node for node in graph.nodes if not is_view(node)):
        if not (isinstance(layer.op, ops.Conv | ops.Linear) and isinstance(add.op, ops.Add)):
            continue
        result, y = _last_shape_of(layer.output, users), add.output
        is_elementwise = all((x.size, x.dtype) == (y.size, y.dtype) for x in add.inputs)
        if users[result] != [add] or not is_elementwise or not (formula := affine_add(add)):
            continue
        side = add.inputs.index(result)
        op = WithResidual(layer, add, formula.swapped if side else formula)
        node, nodes = _replacement(op, add.inputs[1 - side])
        hosts = (kernel for backend in backends for kernel in candidates(layer, backend, target))
        offers = [Fused(node, host) for host in hosts if isinstance(host, ResidualHost) and host.takes(op.formula)]
        best = min(offers, key=Fused.cycles, default=None)
        if best and best.cycles() <= kernels[layer].cycles() + kernels[add].cycles():
            yield Fusion(add, nodes, best)


def with_fusions(graph: Graph, fusions: Sequence[Fusion]) -> Graph:
    replacements = {fusion.add: fusion.nodes for fusion in fusions}
    graph = replace(graph, nodes=[new for node in graph.nodes for new in replacements.get(node, (node,))])
    graph.prune()
    return graph


def _last_shape_of(x: Tensor, users: Mapping[Tensor, list[Node | None]]) -> Tensor:
    """Follow a tensor for as long as its only use is a change of shape."""
    while len(users[x]) == 1 and (user := users[x][0]) and is_view(user) and user.output.size == x.size:
        x = user.output
    return x


def _replacement(op: WithResidual, residual: Tensor) -> tuple[Node, tuple[Node, ...]]:
    """The fused node, and all the nodes. Its kernel needs the residual and the sum in the layer's own shape."""
    layer, y = op.layer, op.add.output
    origin = replace(layer.origin, layer=" + ".join(dict.fromkeys(node.origin.layer for node in (layer, op.add))))

    def in_shape(x: Tensor) -> Tensor:
        return x if x.shape == layer.output.shape else Tensor(layer.output.shape, x.dtype, x.quant)

    def view(x: Tensor, new: Tensor) -> list[Node]:
        return [] if new is x else [Node(ops.Copy(StridedView(0, (x.size,), (1,)), new.shape), (x,), (new,), origin)]

    node = Node(op, (layer.inputs[0], in_shape(residual)), (in_shape(y),), origin)
    return node, (*view(residual, node.inputs[1]), node, *view(node.output, y))
