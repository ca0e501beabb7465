"""Operators that take stored values as they are. On float32 they count as float operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.ir.float32 import sums
from toolgen.ir.float32.arithmetic import divide, flush
from toolgen.ir.float32.formula import evaluate, variable
from toolgen.ir.float32.functions import FORMULAS
from toolgen.ir.ops.base import Op, broadcast, require_type
from toolgen.ir.tensor import BOOL, FLOAT32, INT64, Array, Tensor, TensorType, require

_erf = np.vectorize(math.erf, otypes=[np.float32])

# The names are ATen's.
FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "reciprocal", "sin", "cos", "tan")},
    **{name: getattr(np, name) for name in ["sinh", "cosh", "tanh", "floor", "ceil", "trunc", "fmod"]},
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "round": np.rint, "div": np.divide, "pow": np.power, "erf": _erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip
NUMBER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "sign": np.sign,
    "minimum": np.minimum, "maximum": np.maximum, "where": np.where, "remainder": np.remainder,
}  # fmt: skip
PREDICATES: dict[str, Callable[..., Any]] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "logical_not": np.logical_not, "logical_and": np.logical_and, "logical_or": np.logical_or,
}  # fmt: skip
FUNCTIONS = FLOAT_FUNCTIONS | NUMBER_FUNCTIONS | PREDICATES
REDUCTIONS = ("sum", "mean", "prod", "amax", "amin", "any", "argmax", "argmin", "cumsum")


def arity(function: str) -> int:
    return 3 if function == "where" else getattr(FUNCTIONS[function], "nin", 1)


@dataclass(frozen=True, eq=False)
class Function(Op):
    """One of FUNCTIONS, element by element, with broadcasting. The operands have one type, but for where's first."""

    function: str

    @property
    def name(self) -> str:
        return self.function

    def result(self, *operands: Tensor) -> TensorType:
        require(self.function in FUNCTIONS and len(operands) == arity(self.function), "the operands do not fit")
        dtype = FLOAT32 if self.function in FLOAT_FUNCTIONS else operands[-1].dtype
        require_type(*operands[self.function == "where" :], dtype=dtype)
        require(self.function != "where" or operands[0].dtype.itemsize == 1, "the condition is not a truth value")
        require(dtype != BOOL or self.function in ("where", *PREDICATES), "there is no arithmetic on bool")
        return TensorType(broadcast(*operands), BOOL if self.function in PREDICATES else dtype)

    def compute(self, *operands: Array) -> Array:
        if operands[-1].dtype != FLOAT32:
            return self.by_numpy(*operands)
        formula = FORMULAS[self.function](*(variable(index, x.dtype) for index, x in enumerate(operands)))
        return evaluate(formula, operands).astype(BOOL if self.function in PREDICATES else FLOAT32, copy=False)

    def by_numpy(self, *operands: Array) -> Array:
        """With NumPy's own exp, log and so on, which define the tables that stored files hold as formulas."""
        with np.errstate(all="ignore"):
            return np.asarray(FUNCTIONS[self.function](*operands))


@dataclass(frozen=True, eq=False)
class Cast(Op):
    """A float that becomes an integer loses its fraction, and wraps. NaN, and what is beyond int64, give 0."""

    dtype: np.dtype[Any]

    def result(self, x: Tensor) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def compute(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            if x.dtype != FLOAT32 or self.dtype == FLOAT32:
                return x.astype(self.dtype)
            whole = flush(x) if self.dtype == BOOL else np.where(np.abs(x) < 2.0**63, x, 0).astype(INT64)
            return whole.astype(self.dtype)


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """One of REDUCTIONS along one axis, which stays, with extent 1 (cumsum keeps its extent)."""

    function: str
    axis: int

    @property
    def name(self) -> str:
        return self.function

    def result(self, x: Tensor) -> TensorType:
        require(self.function in REDUCTIONS and 0 <= self.axis < len(x.shape), f"{x} has no axis {self.axis}")
        if self.function in ("sum", "prod", "cumsum", "mean"):
            require(x.dtype == FLOAT32 or (x.dtype == INT64 and self.function != "mean"), f"the operand is {x.dtype}")
        dtype = {"any": BOOL, "argmax": INT64, "argmin": INT64}.get(self.function, x.dtype)
        shape = x.shape if self.function == "cumsum" else (*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :])
        return TensorType(shape, dtype, x.quant if self.function in ("amax", "amin") else None)

    def compute(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            if x.dtype == FLOAT32:
                return self._of_floats(x)
            if self.function == "cumsum":
                return np.cumsum(x, self.axis)
            return np.asarray(getattr(np, self.function)(x, self.axis, keepdims=True))

    def _of_floats(self, x: Array) -> Array:
        function, axis = self.function, self.axis
        if function in ("sum", "mean"):
            total = sums.total(x, axis)
            return divide(total, np.float32(x.shape[axis])) if function == "mean" else total
        if function in ("cumsum", "prod"):
            partial = sums.running(np.add if function == "cumsum" else np.multiply, np.moveaxis(x, axis, 0))
            return np.moveaxis(partial if function == "cumsum" else partial[-1:], 0, axis)
        if function in ("amax", "amin"):  # the first NaN, or else the first of the extremes
            return np.take_along_axis(x, getattr(np, f"arg{function[1:]}")(flush(x), axis, keepdims=True), axis)
        return np.asarray(getattr(np, function)(flush(x), axis, keepdims=True))
