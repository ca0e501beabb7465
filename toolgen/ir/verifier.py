"""Check that a graph is well formed. It runs between the compiler's phases, so that a fault names the one to blame."""

from __future__ import annotations

from toolgen.ir.graph import Graph, Node
from toolgen.ir.tensor import ELEMENT_TYPES, GraphError, Tensor, require


def verify(graph: Graph, phase: str) -> Graph:
    """Return the graph, or raise GraphError. `phase` is the one that made it."""
    try:
        _verify(graph)
    except GraphError as error:
        raise GraphError(f"after the phase '{phase}', {error}") from None
    return graph


def _verify(graph: Graph) -> None:
    defined: set[Tensor] = set()

    def define(tensor: Tensor) -> None:
        require(tensor not in defined and tensor.data is None, f"a tensor {tensor} is defined twice")
        _check_type(tensor)
        defined.add(tensor)

    def use(tensor: Tensor) -> None:
        if tensor.data is None:
            require(tensor in defined, f"a tensor {tensor} is used before it is defined")
        else:
            require((tensor.data.shape, tensor.data.dtype) == tensor.storage, f"a constant is not a {tensor}")

    for tensor in (*(port.tensor for port in graph.inputs), *(state.tensor for state in graph.states)):
        define(tensor)
    for node in graph.nodes:
        try:
            for tensor in node.inputs:
                use(tensor)
            _check_results(node)
            for tensor in node.outputs:
                define(tensor)
        except GraphError as error:
            raise GraphError(f"in {node.origin.layer or 'a layer'} ({node.op.name}), {error}") from None
    for tensor in graph.results:
        use(tensor)
    for port in (*graph.inputs, *graph.outputs):
        require(sorted(port.axis_order) == list(range(len(port.tensor.shape))), "a port's axis order does not fit")
        require(not port.quant or port.tensor.dtype.kind in "iu", f"a quantised port is {port.tensor.dtype}")
    for state in graph.states:
        forms = {state.tensor.storage, state.update.storage, (state.initial.shape, state.initial.dtype)}
        require(len(forms) == 1, f"a state {state.tensor} is started or updated with another type")


def _check_type(tensor: Tensor) -> None:
    require(tensor.dtype in ELEMENT_TYPES, f"{tensor.dtype} is no element type of the device")
    require(not tensor.quant or tensor.dtype.kind in "iu", f"a tensor {tensor} has a scale")


def _check_results(node: Node) -> None:
    types = node.op.result_types(node.inputs)
    require(len(types) == len(node.outputs), f"it has {len(node.outputs)} results, not {len(types)}")
    for kind, tensor in zip(types, node.outputs, strict=True):
        require((kind.shape, kind.dtype) == tensor.storage, f"the result is {tensor}, but its type rule gives {kind}")
        if requant := getattr(node.op, "requant", None):
            agrees = tensor is not node.output or (tensor.quant and tensor.quant.zero_point == requant.zero_point)
            require(agrees, f"the result is {tensor.type}, but it is computed for zero point {requant.zero_point}")
