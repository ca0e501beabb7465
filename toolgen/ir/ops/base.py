"""What every operator provides."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from toolgen.ir.formula import Term, evaluate, variable
from toolgen.ir.tensor import ELEMENT_TYPES, INT8, Array, GraphError, Shape, Tensor, TensorType, limits_of, require

OPERATORS: dict[str, type[Op]] = {}  # every subclass that a .pte may hold, by its name


class Op:
    """An operator and its parameters, weights included. Its operands are in the node.

    Subclasses are frozen dataclasses. A .pte may store one by its class name and field names, so those never change.
    """

    takes: ClassVar[tuple[np.dtype[Any], ...]] = ELEMENT_TYPES  # the element types that its operands may have
    moves_only: ClassVar[bool] = False  # does no arithmetic, so its result has its operand's scale
    converts_only: ClassVar[bool] = False  # goes to or from float32, and so does not count as a float layer
    hides_float: ClassVar[bool] = False  # computes in float32, whatever its operands are

    result: Callable[..., Any]  # the type rule: Tensors to a TensorType, or to a list of them
    compute: Callable[..., Any]  # the reference: arrays to an array, or to a list of them

    def __init_subclass__(cls, storable: bool = True) -> None:
        """An operator that only the compiler makes is not `storable`: no .pte can name it."""
        if storable:
            OPERATORS[cls.__name__] = cls

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower().replace("mat_mul", "matmul")

    def result_types(self, inputs: Sequence[Tensor]) -> list[TensorType]:
        """Raises GraphError if the operands do not suit this operator."""
        for part in ("result", "compute"):
            require(hasattr(self, part), f"the operator {type(self).__name__} has no `{part}` method")
        for x in inputs:
            if x.dtype not in self.takes:
                raise GraphError(f"{self.name} takes {' or '.join(map(str, self.takes))}, not {x.dtype}")
        types = self.result(*inputs)
        return [types] if isinstance(types, TensorType) else list(types)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return 0


class Elementwise(Op, storable=False):
    """Integer arithmetic that one formula defines, for the reference and for every back end."""

    formula: Callable[..., Term]  # from each operand's stored value to the result's

    def compute(self, *operands: Array) -> Array:
        values = evaluate(_formula(self, *(x.dtype for x in operands)), operands)
        dtype = getattr(self, "requant", self).dtype  # type: ignore[union-attr]
        return np.full(np.broadcast(*operands).shape, values, dtype)


@lru_cache(maxsize=1024)
def _formula(op: Elementwise, *dtypes: np.dtype[Any]) -> Term:
    return op.formula(*(variable(position, dtype) for position, dtype in enumerate(dtypes)))


def require_type(*tensors: Tensor, dtype: np.dtype[Any] = INT8) -> None:
    for tensor in tensors:
        require(tensor.dtype == dtype, f"an operand is {tensor.dtype}, not {dtype}")


def require_zero_point(*zero_points: int, dtype: np.dtype[Any] = INT8) -> None:
    low, high = limits_of(dtype)
    require(all(low <= value <= high for value in zero_points), f"a zero point does not fit {dtype}")


def broadcast(*tensors: Tensor) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise GraphError(f"the operands {list(tensors)} do not broadcast") from None
