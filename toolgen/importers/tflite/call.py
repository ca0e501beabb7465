"""What a rule sees: one operator of the file, and the graph that is being built."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolgen.importers.tflite import file
from toolgen.ir import Array, Graph, Node, Origin, Quant, Shape, State, Tensor, ops
from toolgen.ir.reference import evaluate
from toolgen.ir.tensor import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, require

TYPES = (INT8, UINT8, INT16, INT32, INT64, FLOAT32, BOOL)
FOLDED_BYTES = 1024  # a constant may grow to this size when it is computed ahead

Rule = Callable[["Call"], Tensor | Sequence[Tensor]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A rule returns its operator's outputs. It refuses by `require`."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def quant_of(tensor: file.Tensor) -> Quant | None:
    if not tensor.scales.size or tensor.dtype.kind not in "iu" or not tensor.scales[0]:
        return None
    return Quant(float(tensor.scales[0]), int(tensor.zero_points[0]))


def blank(tensor: file.Tensor) -> Tensor:
    require(tensor.dtype in TYPES, f"'{tensor.name}' has the type {tensor.type}")
    return Tensor(tensor.shape, tensor.dtype, quant_of(tensor))


@dataclass
class Translation:
    """All that lasts from one operator to the next."""

    graph: Graph = field(default_factory=Graph)
    values: dict[file.Tensor, Tensor] = field(default_factory=dict)
    producers: dict[Tensor, Node] = field(default_factory=dict)
    handles: dict[file.Tensor, object] = field(default_factory=dict)  # the name of the variable behind each
    assigned: dict[object, Tensor] = field(default_factory=dict)  # the latest value of each variable
    initial: dict[object, Array] = field(default_factory=dict)
    states: dict[object, State] = field(default_factory=dict)
    has_open_shapes: bool = False  # a dynamic axis turned out not to be 1
    warnings: list[str] = field(default_factory=list)

    def value(self, tensor: file.Tensor) -> Tensor:
        if tensor not in self.values:
            require(tensor.data is not None, f"nothing before it makes '{tensor.name}'")
            self.values[tensor] = blank(tensor)
            self.values[tensor].data = tensor.data
        return self.values[tensor]

    def variable(self, name: object, initial: Array, quant: Quant | None = None) -> Tensor:
        """A variable's value at this point. One that is read before it is written becomes state."""
        if name not in self.assigned:
            tensor = self.assigned[name] = Tensor(initial.shape, initial.dtype, quant)
            self.states[name] = State(tensor, initial, tensor)
        return self.assigned[name]


class Call:
    def __init__(self, translation: Translation, operator: file.Operator) -> None:
        self.translation, self.operator, self.options = translation, operator, operator.options
        self.origin = Origin(operator.outputs[0].name if operator.outputs else "")

    def warn(self, text: str) -> None:
        self.translation.warnings.append(f"{self.operator.name} at {self.origin.layer!r}: {text}")

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def stored(self, index: int) -> file.Tensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        require(tensor, f"operand {index} is missing")
        assert tensor
        return tensor

    def input(self, index: int, *types: np.dtype[Any], rank: int | None = None) -> Tensor:
        x = self.translation.value(self.stored(index))
        require(x.dtype != UINT8 or not types or UINT8 in types, "it computes in uint8. Convert the model to int8")
        require(not types or x.dtype in types, f"operand {index} is {x.dtype}, not {' or '.join(map(str, types))}")
        require(rank in (None, len(x.shape)), f"operand {index} is {x}, not of rank {rank}")
        return x

    def inputs(self, *types: np.dtype[Any]) -> list[Tensor]:
        return [self.input(index, *types) for index in range(max(len(self.operator.inputs), 1))]

    def constant(self, index: int, *types: np.dtype[Any], rank: int | None = None) -> Array:
        data = self.input(index, *types, rank=rank).data
        require(data is not None, f"operand {index} ('{self.stored(index).name}') is not a constant")
        assert data is not None
        return data

    def integers(self, index: int, count: int | None = None) -> list[int]:
        """A short constant list, such as axes or sizes."""
        values = self.constant(index, INT32, INT64).ravel() if self.stored(index).size else np.zeros(0, INT32)
        require(count in (None, values.size), f"operand {index} has {values.size} values, not {count}")
        require(values.size <= file.MAX_OPERANDS, f"operand {index} has {values.size:,} values")
        return [int(value) for value in values]

    @property
    def output(self) -> Tensor:
        """The first output's type, shape and scale, as the file states them."""
        require(self.operator.outputs, "it has no output")
        return blank(self.operator.outputs[0])

    def add(self, op: ops.Op, *inputs: Tensor, quant: Quant | None = None) -> Tensor:
        """Append a node, or compute it now if it is small and its operands are constant, as shapes are."""
        graph = self.translation.graph
        output = graph.add(op, *inputs, origin=self.origin, quant=quant)
        node, constants = graph.nodes[-1], [x.data for x in inputs if x.data is not None]
        small = output.nbytes <= max(sum(x.nbytes for x in inputs), FOLDED_BYTES)
        if len(constants) == len(inputs) and len(node.outputs) == 1 and small and node.macs <= 1 << 24:
            return Tensor.constant(evaluate(graph.nodes.pop(), constants)[0], output.quant)
        self.translation.producers[output] = node
        return output

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(ops.Reshape(tuple(shape)), x)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == list(range(len(x.shape))) else self.add(ops.Transpose(tuple(order)), x)

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self.add(ops.Expand(shape), x)

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return x if x.dtype == dtype else self.add(ops.Cast(dtype), x)

    def function(self, name: str, *operands: Tensor) -> Tensor:
        return self.add(ops.Function(name), *operands)


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} at rank {rank}")
    return axis % rank


def without(shape: Shape, axes: Container[int]) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
