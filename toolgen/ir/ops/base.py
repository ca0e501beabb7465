"""What every operator provides."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from toolgen.ir.tensor import INT8, GraphError, Shape, Tensor, require


class Op:
    """An operator and its parameters, weights included. Its operands are in the node."""

    result: Callable[..., Any]  # the shape rule: Tensors to a TensorType, or to a list of them
    compute: Callable[..., Any]  # the reference: arrays to an array, or to a list of them
    moves_only: ClassVar[bool] = False  # does no arithmetic, so it serves any type

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower().replace("mat_mul", "matmul")

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return 0


def require_type(*tensors: Tensor, dtype: np.dtype[Any] = INT8) -> None:
    for tensor in tensors:
        require(tensor.dtype == dtype, f"an operand is {tensor.dtype}, not {dtype}")


def require_zero_point(*zero_points: int) -> None:
    require(all(-128 <= value <= 127 for value in zero_points), "a zero point does not fit int8")


def broadcast(*tensors: Tensor) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise GraphError(f"the operands {list(tensors)} do not broadcast") from None
