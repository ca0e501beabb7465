"""Lengths that depend on the data. torch.export writes each as an expression in symbols, such as Min(10, u0)."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from toolgen.importers.torch.tracing import Unsupported

OPERATIONS: dict[str, Any] = {
    "Add": operator.add, "Mul": operator.mul, "Min": torch.minimum, "Max": torch.maximum,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "PythonMod": operator.mod,
}  # fmt: skip


@dataclass(frozen=True)
class Length:
    value: Tensor  # a scalar, which the device computes
    limit: int


class Lengths:
    def __init__(self) -> None:
        self._symbols: dict[sympy.Expr, Length] = {}

    def define(self, size: Any, length: Length) -> None:
        if expression(size).is_Symbol:
            self._symbols.setdefault(expression(size), length)

    def appear_in(self, node: fx.Node) -> bool:
        return any(size.free_symbols & self._symbols.keys() for size in sizes_in(node))

    def value(self, size: Any) -> Tensor:
        size = expression(size)
        if size.is_Integer:
            return torch.tensor(int(size))
        if size in self._symbols:
            return self._symbols[size].value
        if type(size).__name__ not in OPERATIONS:
            raise Unsupported("it takes a size that depends on the data, and has no known limit")
        return reduce(OPERATIONS[type(size).__name__], map(self.value, size.args))

    def limit(self, size: Any) -> int:
        size = expression(size)
        if not size.free_symbols <= self._symbols.keys():
            raise Unsupported("it takes a size that depends on the data, and has no known limit")
        ranges = {symbol: ValueRanges(0, self._symbols[symbol].limit) for symbol in size.free_symbols}
        return max(int(bound_sympy(size, ranges).upper), 1)


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt | torch.SymBool | torch.SymFloat) else sympy.sympify(size)


def sizes_in(node: fx.Node) -> list[Any]:
    """The symbolic parts of a node's result: the result itself, or its extents."""
    leaves = pytree.tree_leaves(node.meta.get("val"))
    sizes = [size for leaf in leaves for size in (leaf.shape if isinstance(leaf, Tensor) else [leaf])]
    return [expression(size) for size in sizes if isinstance(size, torch.SymInt) and expression(size).free_symbols]


def open_axis(value: Any) -> int | None:
    """The axis of an exported tensor whose extent depends on the data."""
    axes = [axis for axis, size in enumerate(getattr(value, "shape", ())) if not isinstance(size, int)]
    axes = [axis for axis in axes if expression(value.shape[axis]).free_symbols]
    if len(axes) > 1:
        raise Unsupported("more than one of a tensor's extents depends on the data")
    return axes[0] if axes else None
