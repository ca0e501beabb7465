"""What a rule sees: one operator of the file, and ways to compute its results."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from toolgen.importers.tflite import file
from toolgen.ir import Array, GraphError, Origin, Quant, Shape, Tensor, ops
from toolgen.ir.ops.functions import INTEGER_FUNCTIONS
from toolgen.ir.tensor import INT32, INT64, require

if TYPE_CHECKING:
    from toolgen.importers.tflite.walker import Walker

SomeCall = TypeVar("SomeCall", bound="Call")
SomeRule = TypeVar("SomeRule", bound=Callable[..., Tensor | Sequence[Tensor]])
Rule = Callable[[SomeCall], Tensor | Sequence[Tensor]]


class Rules(dict[str, Rule[SomeCall]]):
    """By operator. A rule returns its operator's outputs, and refuses by `require`."""

    def __call__(self, *names: str) -> Callable[[SomeRule], SomeRule]:
        def register(function: SomeRule) -> SomeRule:
            self.update(dict.fromkeys(names, function))
            return function

        return register


rule = Rules["Call"]()
integer_rule = Rules["Call"]()  # comes first where the operands are quantised


class NoIntegerForm(GraphError):
    """A rule does not take these quantised operands."""


class Transient(Tensor):
    """A tensor that never reaches the IR, and so may be empty or hold no numbers."""

    def __post_init__(self) -> None:
        pass


def constant(data: Array) -> Tensor:
    return Tensor.constant(data) if data.size else Transient(data.shape, data.dtype, data=data)


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
    require(min(shape) == 0 and math.prod(filter(None, shape)) <= file.MAX_ELEMENTS, f"{list(shape)} is no shape")
    return constant(np.zeros(shape, dtype))


def scalar(value: float, like: Tensor) -> Tensor:
    return Tensor.constant(np.array(value, like.dtype))


class Call(ABC):
    def __init__(self, walker: Walker, operator: file.Operator) -> None:
        self.walker, self.operator = walker, operator
        self.name, self.options = operator.name, operator.options
        self.origin = Origin(operator.outputs[0].name if operator.outputs else "")
        self._replaced: dict[int, Tensor] = {}

    def with_operands(self, operands: dict[int, Tensor]) -> Self:
        """The same operator, with others in place of some operands."""
        other = copy.copy(self)
        other._replaced = self._replaced | operands
        return other

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def stored(self, index: int) -> file.Tensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        require(tensor, f"operand {index} is missing")
        assert tensor
        return tensor

    def input(self, index: int, *types: np.dtype[Any], rank: int | None = None) -> Tensor:
        x = self._replaced.get(index) or self.walker.value(self.stored(index))
        if types and x.dtype not in types:
            error = NoIntegerForm if x.quant else GraphError
            raise error(f"operand {index} is {x.dtype}, not {' or '.join(map(str, types))}")
        require(rank in (None, len(x.shape)), f"operand {index} is {x}, not of rank {rank}")
        return x

    def inputs(self, *types: np.dtype[Any]) -> list[Tensor]:
        return [self.input(index, *types) for index in range(max(len(self.operator.inputs), 1))]

    def number(self, index: int, rank: int | None = None) -> Tensor:
        """An operand whose stored values are what it stands for."""
        x = self.input(index, rank=rank)
        if x.quant and x.dtype.itemsize <= 2:
            raise NoIntegerForm(f"it has no form for quantised {x.dtype}")
        return x

    def constant(self, index: int, *types: np.dtype[Any], rank: int | None = None) -> Array:
        data = self.known(self.input(index, *types, rank=rank))
        require(data is not None, f"operand {index} ('{self.stored(index).name}') is not a constant")
        assert data is not None
        return data

    def integers(self, index: int, count: int | None = None) -> list[int]:
        """A short constant list, such as axes or sizes."""
        values = self.constant(index, INT32, INT64).ravel()
        require(count in (None, values.size), f"operand {index} has {values.size} values, not {count}")
        require(values.size <= file.MAX_OPERANDS, f"operand {index} has {values.size:,} values")
        return [int(value) for value in values]

    def single(self, index: int, *types: np.dtype[Any]) -> Any:
        """A constant of one element, as a Python number."""
        values = self.constant(index, *types)
        require(values.size == 1, f"operand {index} has {values.size} values, not 1")
        return values.item()

    def axis(self, index: int, rank: int) -> int:
        return axis_of(self.single(index, INT32, INT64), rank)

    @property
    def output(self) -> Tensor:
        """The first output's type, shape and scale, as the file states them."""
        require(self.operator.outputs, "it has no output")
        return self.walker.declared(self.operator.outputs[0])

    @abstractmethod
    def add(self, op: ops.Op, *inputs: Tensor, quant: Quant | None = None) -> Tensor:
        """The first result of one of the IR's operators. A small one is a constant if the operands are."""

    @abstractmethod
    def as_stated(self, y: Tensor, tensor: file.Tensor) -> Tensor:
        """A rule's result, on the scale that the file gives it."""

    def assign(self, index: int, value: Tensor) -> None:
        """To an operand that is a variable."""
        tensor = self.stored(index)
        self.walker.variables[tensor] = self.as_stated(self.reshape(value, self.input(index).shape), tensor)

    def known(self, x: Tensor) -> Array | None:
        return x.data

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if not x.size and not math.prod(shape):
            return empty(shape, x.dtype)
        return x if x.shape == tuple(shape) else self.add(ops.Reshape(tuple(shape)), x)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == list(range(len(x.shape))) else self.add(ops.Transpose(tuple(order)), x)

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        if not math.prod(shape):
            return empty(shape, x.dtype)
        return x if x.shape == shape else self.add(ops.Expand(shape), x)

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return x if x.dtype == dtype else self.add(ops.Cast(dtype), x)

    def function(self, name: str, *operands: Tensor) -> Tensor:
        require(name not in INTEGER_FUNCTIONS or len(operands) == 2, "the operands do not fit")
        return self.add((ops.IntegerFunction if name in INTEGER_FUNCTIONS else ops.Function)(name), *operands)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        for function, bound in (("maximum", low), ("minimum", high)):
            x = self.function(function, x, scalar(bound, x)) if math.isfinite(bound) else x
        return x


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} at rank {rank}")
    return axis % rank


def without(shape: Shape, axes: Container[int]) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
