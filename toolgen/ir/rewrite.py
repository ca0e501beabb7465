"""Graph rewriting: a rule looks at one node and may build a replacement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from toolgen.ir.graph import UNKNOWN, Graph, Node
from toolgen.ir.ops import Op, Reshape
from toolgen.ir.reference import evaluate
from toolgen.ir.tensor import Quant, Tensor

AnOp = TypeVar("AnOp", bound=Op)


class Rewriter:
    """What a rule sees: the new graph up to its node."""

    def __init__(self, old: Graph) -> None:
        self.graph = Graph()
        self.origin = UNKNOWN
        self.producers: dict[Tensor, Node] = {}
        self.use_counts = {tensor: len(users) for tensor, users in old.users().items()}

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        output = self.graph.add(op, *inputs, origin=self.origin)
        self.producers[output] = self.graph.nodes[-1]
        return output

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(Reshape(tuple(shape)), x)

    def made_by(self, tensor: Tensor, kind: type[AnOp]) -> tuple[AnOp, Node] | None:
        node = self.producers.get(tensor)
        return (node.op, node) if node and isinstance(node.op, kind) else None

    def note_scale(self, tensor: Tensor, quant: Quant | None) -> None:
        """On a tensor whose own is not known, and on those that it was merely moved from."""
        if tensor.note_scale(quant) and (node := self.producers.get(tensor)) and node.op.moves_only:
            self.note_scale(node.inputs[0], quant)

    def used_once(self, tensor: Tensor) -> bool:
        return self.use_counts.get(tensor, 1) == 1


Rule = Callable[[Rewriter, Node], Tensor | None]


def rewrite(old: Graph, *rules: Rule) -> Graph:
    """One pass over the graph. At each node with one output, the first rule that returns a tensor replaces it."""
    rewriter, renamed = Rewriter(old), dict[Tensor, Tensor]()
    graph = rewriter.graph
    for node in old.nodes:
        node = replace(node, inputs=tuple(renamed.get(tensor, tensor) for tensor in node.inputs))
        rewriter.origin = node.origin
        results = (rule(rewriter, node) for rule in rules if len(node.outputs) == 1)
        if new := next(filter(None, results), None):
            assert new.storage == node.output.storage, f"a rule changed {node.op.name} from {node.output} to {new}"
            rewriter.note_scale(new, node.output.quant)
            renamed[node.output] = new
            rewriter.use_counts[new] = rewriter.use_counts.get(new, 1) - 1 + rewriter.use_counts.get(node.output, 0)
        else:
            graph.nodes.append(node)
            rewriter.producers.update(dict.fromkeys(node.outputs, node))
    graph.inputs = old.inputs
    graph.outputs = [replace(port, tensor=renamed.get(port.tensor, port.tensor)) for port in old.outputs]
    graph.states = [replace(state, update=renamed.get(state.update, state.update)) for state in old.states]
    graph.prune()
    return graph


def fold_constants(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Compute now what depends on constants alone, unless the result would take more flash."""
    operands = [tensor.data for tensor in node.inputs if tensor.data is not None]
    if len(operands) < len(node.inputs) or node.output.nbytes > max(sum(data.nbytes for data in operands), 64):
        return None
    return Tensor.constant(evaluate(node, operands)[0], node.output.quant)
