"""Integer arithmetic, bitwise operators and comparisons, exactly as PyTorch computes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer
from toolgen.floatgraph.values import Value
from toolgen.importers.torch.rules.pointwise import function
from toolgen.importers.torch.tracing import emit, integers_behind, rule, varies
from toolgen.ir.ops import IntegerFunction

DEVICE_NAMES = {
    "floor_divide": "floor_divide", "remainder": "floor_remainder", "fmod": "trunc_remainder", "pow": "power",
    "bitwise_left_shift": "shift_left", "__lshift__": "shift_left",
    "bitwise_right_shift": "shift_right", "__rshift__": "shift_right",
    **{name: f"bitwise_{logic}" for logic in ("and", "or", "xor") for name in (f"bitwise_{logic}", f"__{logic}__")},
}  # fmt: skip
ON_BOOL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "ne"}
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@dataclass(eq=False)
class Exact(Layer):
    """One of the device's INTEGER_FUNCTIONS."""

    name: str
    vectorises = False

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.from_numpy(IntegerFunction(self.name).compute(left.numpy(), right.numpy()))

    def lower_float(self, build: Builder, left: Value, right: Value) -> Value:
        return build.apply(IntegerFunction(self.name), *build.align(left, right))


def exact(name: str, left: Any, right: Any) -> Tensor:
    """The function, or NotImplemented if PyTorch would compute it in float."""
    dtype = torch.result_type(left, right)
    if dtype.is_floating_point or dtype.is_complex:
        return NotImplemented
    if dtype == torch.bool:
        return function(ON_BOOL[name], left, right) if name in ON_BOOL else NotImplemented
    left, right = (torch.as_tensor(x).to(dtype) for x in (left, right))
    if name == "floor_remainder" and not varies(right) and 0 < right.min() <= right.max() < 1 << 30:
        return function("remainder", left, right)  # ExecuTorch has this form too
    return emit(Exact(name), left, right)


@rule(*DEVICE_NAMES, with_op=True)
def binary(op: Any, left: Any, right: Any) -> Tensor:
    return exact(DEVICE_NAMES[op.overloadpacket.__name__], left, right)


@rule("div")
def divide(left: Any, right: Any, rounding_mode: str | None = None) -> Tensor:
    return exact(f"{rounding_mode}_divide", left, right) if rounding_mode else NotImplemented


@rule("bitwise_not")
def invert(x: Tensor) -> Tensor:
    return x.logical_not() if x.dtype == torch.bool else exact("bitwise_xor", x, -1)


@rule("floor", "ceil", "trunc", "round", "nan_to_num")
def already_whole(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return x if is_whole(x) else NotImplemented


@rule(*MIRRORED, with_op=True)
def compare(op: Any, left: Any, right: Any) -> Tensor:
    """Integers are compared as integers, even after `.float()`, and even with a fraction."""
    name = op.overloadpacket.__name__
    if not torch.result_type(left, right).is_floating_point:
        return NotImplemented
    if not varies(left):
        name, left, right = MIRRORED[name], right, left
    left, right = integers_behind(left), integers_behind(right)
    if not is_whole(left) or (varies(right) and not is_whole(right)):
        return NotImplemented
    if varies(right):
        return function(name, left.long(), right.long())
    limit = torch.as_tensor(right).float()
    is_fixed = ~(limit.abs() < 2.0**63) | (
        (limit != limit.floor()) & (name in ("eq", "ne"))
    )  # the same for any integer
    whole = (limit.floor() if name in ("gt", "le") else limit.ceil()).masked_fill(is_fixed, 0).long()
    result = function(name, left.long(), whole)
    return torch.where(is_fixed, getattr(torch, name)(torch.zeros(()), limit), result) if is_fixed.any() else result


@rule("matmul", "mm", "bmm", "mv", "dot")
def product(left: Tensor, right: Tensor) -> Tensor:
    if not is_whole(left):
        return NotImplemented
    if left.ndim == 1 or right.ndim == 1:
        return (left * right if right.ndim == 1 else left[:, None] * right).sum(-min(right.ndim, 2), dtype=left.dtype)
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2, dtype=left.dtype)


def is_whole(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())
