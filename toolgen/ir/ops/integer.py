"""Exact arithmetic on integers, with PyTorch's results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.ir.ops.base import Op, broadcast
from toolgen.ir.tensor import INT64, Array, Tensor, TensorType, require


def _trunc_divide(a: Array, b: Array) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


def _power(base: Array, exponent: Array) -> Any:
    """A negative power is a fraction, and so 0, unless the base is 1 or -1."""
    is_fraction = (exponent < 0) & (base != 1) & (base != -1)
    return np.where(is_fraction, 0, np.power(base, np.where(exponent < 0, exponent & 1, exponent)))


def _shift_left(value: Array, count: Array) -> Any:
    return np.where((count < 0) | (count > 63), 0, value << count.clip(0, 63))


def _shift_right(value: Array, count: Array) -> Any:
    return value >> np.where((count < 0) | (count > 63), 63, count)


INTEGER_FUNCTIONS: dict[str, Callable[[Array, Array], Any]] = {
    "floor_divide": np.floor_divide, "floor_remainder": np.remainder,
    "trunc_divide": _trunc_divide, "trunc_remainder": np.fmod, "power": _power,
    "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_xor": np.bitwise_xor,
    "shift_left": _shift_left, "shift_right": _shift_right,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class IntegerFunction(Op):
    """One of INTEGER_FUNCTIONS of two operands of one type, with broadcasting.

    It is computed in 64 bits, and wraps to the type. A divisor of 0 gives 0, where PyTorch raises an error.
    """

    function: str

    @property
    def name(self) -> str:
        return self.function

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require(self.function in INTEGER_FUNCTIONS, f"there is no integer function {self.function}")
        require(left.dtype == right.dtype and left.dtype.kind in "iu", f"the operands are {left} and {right}")
        return TensorType(broadcast(left, right), left.dtype)

    def compute(self, left: Array, right: Array) -> Array:
        with np.errstate(all="ignore"):
            wide = INTEGER_FUNCTIONS[self.function](left.astype(INT64), right.astype(INT64))
        return np.asarray(wide).astype(left.dtype)
