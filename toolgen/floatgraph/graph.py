"""The float graph: an FX graph in PyTorch's axis order whose every call is to one of a few `Layer`s."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import fx

from toolgen.accuracy.samples import Calls
from toolgen.floatgraph import lanes
from toolgen.ir import Origin

if TYPE_CHECKING:
    from toolgen.floatgraph.builder import Builder


class Layer:
    """An operator of the float graph: what it computes in float, and how it becomes device operators."""

    forward: Callable[..., Any]  # torch tensors to a tensor, or to a tuple of them

    pointwise: ClassVar[bool] = False  # can join a table, where all its operands derive from one tensor
    selects: ClassVar[bool] = False  # only picks among its operands' values, so they may take its result's scale
    moves: ClassVar[bool] = False  # picks by position alone
    spatial: ClassVar[bool] = False  # wants its channels last
    float_only: ClassVar[bool] = False  # runs in float by design, and so with no warning
    can_float: ClassVar[bool] = True  # precision=auto may run it in float
    vectorises: ClassVar[bool] = True  # `forward` is all PyTorch, and never branches on its operands' values

    def lower(self, build: Builder, *operands: Any, **unused: Any) -> Any:
        """In integers. A layer that has no such form runs in float."""
        return self.lower_float(build, *operands)

    def lower_float(self, build: Builder, *operands: Any, **unused: Any) -> Any:
        """In float32. By default, as the simpler layers that `forward` reduces to."""
        return build.spelled_out(self.forward, *operands)

    def macs(self, node: fx.Node) -> int:
        return 0

    def __call__(self, *operands: Any) -> Any:
        return self.forward(*operands)

    def in_lanes(self, *operands: Any) -> Any:
        if self.spatial and all(len(x) == 1 for x in operands[1:]):
            return lanes.as_one_batch(self.forward, *operands)
        return (lanes.vectorised if self.vectorises else lanes.one_by_one)(self.forward, operands)

    @property
    def __name__(self) -> str:  # FX names its nodes by this
        return str(type(self).__name__).lower()


@dataclass
class FloatGraph:
    """The graph takes the inputs and then the states; it returns the outputs and then the states' updates."""

    graph: fx.Graph
    initial_state: list[torch.Tensor]

    @property
    def inputs(self) -> list[fx.Node]:
        placeholders = self.graph.find_nodes(op="placeholder")
        return placeholders[: len(placeholders) - len(self.initial_state)]

    @property
    def outputs(self) -> list[fx.Node]:
        results = operands(self.graph.output_node())
        return results[: len(results) - len(self.initial_state)]

    @property
    def states(self) -> list[tuple[fx.Node, fx.Node]]:
        """Each state with its update."""
        placeholders = self.graph.find_nodes(op="placeholder")[len(self.inputs) :]
        return list(zip(placeholders, operands(self.graph.output_node())[len(self.outputs) :], strict=True))

    def copy(self) -> FloatGraph:
        """One whose nodes have the same names, and can be given other layers and constants."""
        graph = fx.Graph()
        graph.output(graph.graph_copy(self.graph, {}))
        return FloatGraph(graph, self.initial_state)

    def module(self) -> fx.GraphModule:
        """A copy that can run. Its nodes have the same names."""
        graph = self.copy().graph
        return fx.GraphModule({node.target: example(node) for node in graph.find_nodes(op="get_attr")}, graph)

    def run(
        self, forward: Callable[..., Any], calls: Iterator[tuple[bool, Sequence[torch.Tensor]]]
    ) -> Iterator[list[torch.Tensor]]:
        """Carry the state through calls of `forward`, which stands for the graph, and give each call's outputs."""
        state, count = self.initial_state, len(self.outputs)
        for reset, inputs in calls:
            results = list(forward(*inputs, *(self.initial_state if reset else state)))
            state = results[count:]
            yield results[:count]


def float_values(program: FloatGraph, calls: Calls) -> Iterator[dict[fx.Node, Any]]:
    """For each call, the value of every node."""
    values: dict[fx.Node, Any] = {}

    def forward(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        nonlocal values
        given = dict(zip(program.graph.find_nodes(op="placeholder"), inputs, strict=True))
        values = evaluate(program.graph.nodes, given)
        return [values[node] for node in operands(program.graph.output_node())]

    return (values for _ in program.run(forward, tensors_of(calls)))


def evaluate(nodes: Iterable[fx.Node], given: dict[fx.Node, Any]) -> dict[fx.Node, Any]:
    """The given values, and those of the nodes that follow from them and from constants."""
    values = dict(given)
    for node in nodes:
        if is_constant(node):
            values[node] = example(node)
        elif node.op == "call_function" and node not in given and all(x in values for x in node.args):
            values[node] = layer_of(node)(*(values[x] for x in node.args))  # type: ignore[index]
    return values


def tensors_of(calls: Calls) -> Iterator[tuple[bool, list[torch.Tensor]]]:
    for row in range(len(calls)):
        reset = calls.resets is not None and bool(calls.resets[row])
        yield reset, [torch.tensor(array[row]) for array in calls.inputs]


def add_constant(graph: fx.Graph, value: torch.Tensor) -> fx.Node:
    node = graph.create_node("get_attr", "constant")
    node.target = node.name
    node.meta["example"] = value.detach().clone(memory_format=torch.contiguous_format)
    return node


def add_call(graph: fx.Graph, layer: Layer, inputs: Sequence[fx.Node], source: Origin) -> fx.Node:
    node = graph.call_function(layer, tuple(inputs))
    node.meta.update(example=layer(*map(example, inputs)), origin=source)
    return node


def call_like(like: fx.Node, layer: Layer, *inputs: fx.Node | torch.Tensor) -> fx.Node:
    """A new node with another's origin, or a constant if all its inputs are."""
    nodes = [x if isinstance(x, fx.Node) else add_constant(like.graph, x) for x in inputs]
    if all(map(is_constant, nodes)):
        return add_constant(like.graph, layer(*map(example, nodes)))
    return add_call(like.graph, layer, nodes, origin(like))


def substitute(node: fx.Node, new: fx.Node) -> None:
    if "trained" in node.meta:
        new.meta["trained"] = node.meta["trained"]
    node.replace_all_uses_with(new)
    node.graph.erase_node(node)


def drop_unused(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and node.op not in ("placeholder", "output"):
            graph.erase_node(node)


def reach(starts: Iterable[fx.Node], onward: Callable[[fx.Node], Iterable[fx.Node]]) -> set[fx.Node]:
    """These nodes, and all that repeated steps lead to."""
    waiting = list(starts)
    found = set(waiting)
    while waiting:
        new = set(onward(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def keep_in_float(nodes: Iterable[fx.Node], widens_ports: bool = True) -> None:
    """Never round these tensors: what makes each and what reads it run in float."""
    for node in nodes:
        node.meta["unrounded"] = widens_ports
        for each in (node, *node.users):
            if each.op != "output" and layer_of(each).can_float:
                each.meta["precision"] = "float32"


def example(node: fx.Node) -> Any:
    """The node's value for the first sample, which for a constant is its only value."""
    return node.meta["example"]


def origin(node: fx.Node) -> Origin:
    return node.meta.get("origin", Origin(node.name))


def layer_of(node: fx.Node) -> Any:
    """The node's layer, or for an input, a constant or the output, one that has no properties."""
    return node.target if isinstance(node.target, Layer) else Layer()


def operands(node: fx.Node) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.map_arg(node.args, found.append)
    return found


def is_constant(node: fx.Node) -> bool:
    return node.op == "get_attr"


def is_real(node: fx.Node) -> bool:
    value = node.meta.get("example")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def is_variable(node: fx.Node) -> bool:
    """Whether it holds real numbers that vary from call to call, and so may need a scale."""
    return is_real(node) and not is_constant(node)


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def only_moves(node: fx.Node) -> bool:
    """Whether its result is made of its first operand's stored values, at their scale."""
    return bool(layer_of(node).moves) and not any(is_real(other) for other in operands(node)[1:])


def before_moves(node: fx.Node) -> fx.Node:
    while only_moves(node) and not is_constant(operands(node)[0]):
        node = operands(node)[0]
    return node


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


class Item(Layer):
    """One of a layer's several results."""

    def __init__(self, index: int) -> None:
        self.index = index

    def forward(self, results: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return results[self.index]

    in_lanes = forward

    def lower_float(self, build: Any, results: Any) -> Any:
        return results[self.index]


def output_name(index: int) -> str:
    return f"output{index}"
