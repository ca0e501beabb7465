"""Follow what each address holds, since a view in a .pte is only a second tensor at the same place."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from toolgen.ir import Array, Graph, Origin, Port, State, Tensor
from toolgen.ir.ops import Op, Transpose
from toolgen.ir.tensor import require
from toolgen.pte.program import Call, Program, Spec

Order = Sequence[int]


def _key(value: Spec) -> Hashable:
    return value.address or value


def stored_array(value: Spec) -> Array:
    data = bytes(value.nbytes) if value.data is None else value.data
    return np.frombuffer(data, value.dtype).reshape(value.stored_shape)


class GraphReader:
    def __init__(self, program: Program) -> None:
        self.graph = Graph()
        self.call = Call("", [], Origin())
        self._contents: dict[Hashable, Tensor] = {}
        self._states: dict[Hashable, State] = {}
        for value in program.inputs:
            self._contents[_key(value)] = Tensor(value.stored_shape, value.dtype)
            self.graph.inputs.append(Port(self._contents[_key(value)], value.dim_order))
        values = [value for call in program.calls for value in call.arguments if isinstance(value, Spec)]
        initialised = {value.address: value for value in values if value.address and value.data is not None}
        for call in program.calls:
            if call.operator == "aten::copy_" and call.arguments and isinstance(value := call.arguments[0], Spec):
                self._declare_state(initialised.get(value.address, value) if value.address else value)
        for value in initialised.values():
            self._declare_state(value)

    def _declare_state(self, value: Spec) -> None:
        if _key(value) not in self._contents:
            tensor = self._contents[_key(value)] = Tensor(value.stored_shape, value.dtype)
            self._states[_key(value)] = State(tensor, stored_array(value), tensor)

    def finish(self, program: Program) -> Graph:
        self.graph.outputs = [Port(self.stored(value), value.dim_order) for value in program.outputs]
        for key, state in self._states.items():
            require(self._contents[key].dtype == state.tensor.dtype, "a buffer changes its type")
            state.update = self.reshape(self._contents[key], state.tensor.shape)
            self.graph.states.append(state)
        return self.graph

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        return self.graph.add(op, *inputs, origin=self.call.origin)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.graph.reshape(x, shape, self.call.origin)

    def transpose(self, x: Tensor, order: Order) -> Tensor:
        return x if list(order) == list(range(len(x.shape))) else self.add(Transpose(tuple(order)), x)

    def stored(self, value: Spec, shape: Sequence[int] | None = None) -> Tensor:
        """The value's bytes as they lie, under the given shape."""
        if _key(value) not in self._contents:
            require(value.data is not None, "a tensor is read before it is written")
            self._contents[_key(value)] = Tensor.constant(stored_array(value))
        tensor = self._contents[_key(value)]
        require(tensor.dtype == value.dtype, "a tensor is read as another type than it was written")
        return self.reshape(tensor, value.stored_shape if shape is None else shape)

    def load(self, value: Spec, order: Order | None = None) -> Tensor:
        """The value with PyTorch's axes in `order` (by default their own), after any leading axes that it lacks."""
        order = range(len(value.sizes)) if order is None else order
        missing = len(order) - len(value.sizes)
        require(missing >= 0, f"an operand of shape {list(value.sizes)} has too many axes")
        present = [*range(missing), *(axis + missing for axis in value.dim_order)]
        tensor = self.stored(value, (1,) * missing + value.stored_shape)
        return self.transpose(tensor, [present.index(axis) for axis in order])

    def constant(self, value: Spec, dtype: np.dtype[Any]) -> Array:
        """A weight, in PyTorch's axis order."""
        require(value.data is not None and not value.address, "a weight is not a constant")
        require(value.dtype == dtype and value.nbytes, f"a weight is {value.dtype}{list(value.sizes)}, not {dtype}")
        return stored_array(value).transpose(tuple(np.argsort(value.dim_order)))

    def bias(self, value: Spec | None, count: int, dtype: np.dtype[Any]) -> Array:
        return self.constant(value, dtype).ravel() if value else np.zeros(count, dtype)

    def put(self, value: Spec, tensor: Tensor) -> None:
        """Write bytes as they lie."""
        fits = tensor.dtype == value.dtype and tensor.size == math.prod(value.sizes)
        require(fits, f"the result is {tensor}, but the file says {value.dtype}{list(value.sizes)}")
        tensor.note_scale(self.call.quant)
        self._contents[_key(value)] = tensor

    def store(self, value: Spec, tensor: Tensor, order: Order | None = None) -> None:
        """Write a tensor that has PyTorch's axes in `order`."""
        order = list(range(len(value.sizes)) if order is None else order)
        require(len(order) == len(value.sizes), f"the result is {tensor}, but the file says {list(value.sizes)}")
        shape = [value.sizes[axis] for axis in order]
        same = [extent for extent in shape if extent != 1] == [extent for extent in tensor.shape if extent != 1]
        require(same, f"the result is {tensor}, but the file says {shape}")
        tensor.note_scale(self.call.quant)
        self.put(value, self.transpose(self.reshape(tensor, shape), [order.index(axis) for axis in value.dim_order]))


def pair(values: Sequence[int]) -> tuple[int, int]:
    require(len(values) in (1, 2), f"{list(values)} is not a pair")
    return values[0], values[-1]


def axis_of(dim: int, value: Spec) -> int:
    rank = len(value.sizes)
    require(-rank <= dim < rank, f"a tensor of shape {list(value.sizes)} has no axis {dim}")
    return dim % rank
