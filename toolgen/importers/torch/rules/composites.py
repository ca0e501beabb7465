"""Operators that PyTorch does not decompose, or only into steps that the device lacks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from toolgen.importers.torch.rules.assignment import index_put
from toolgen.importers.torch.rules.indexing import take
from toolgen.importers.torch.rules.ordering import ranked
from toolgen.importers.torch.tracing import rule


@rule("hypot")
def hypot(left: Tensor, right: Tensor) -> Tensor:
    return (left.square() + right.square()).sqrt()


@rule("fmax", "fmin", with_op=True)
def extreme(op: Any, left: Tensor, right: Tensor) -> Tensor:
    return (torch.maximum if "max" in op.name() else torch.minimum)(left, right)


@rule("copysign")
def copysign(size: Tensor, sign: Any) -> Tensor:
    size = size.float().abs()
    return torch.where(torch.as_tensor(sign) < 0, -size, size)


@rule("isnan", "isinf", "signbit", with_op=True)
def of_integers(op: Any, x: Tensor) -> Tensor:
    if x.is_floating_point() or x.is_complex():
        return NotImplemented
    return x < 0 if "signbit" in op.name() else torch.zeros(x.shape, dtype=torch.bool)


@rule("equal")
def equal(left: Tensor, right: Tensor) -> Any:
    return (left == right).all() if left.shape == right.shape else False


@rule("addbmm")
def addbmm(x: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), beta=beta, alpha=alpha)


@rule("cdist", "_cdist_forward")
def cdist(left: Tensor, right: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    return torch.linalg.vector_norm(left.unsqueeze(-2) - right.unsqueeze(-3), p, -1)


@rule("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate).reshape(x.shape)


@rule("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Tensor:
    index = index.long().reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand(source.shape)
    return x.scatter_reduce(dim, index, source, reduce, include_self=include_self)


@rule("nonzero_static")
def nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    flat = x.reshape(-1).bool()
    places = ranked(flat, 0, min(size, len(flat)), True)
    steps = torch.tensor(torch.empty(x.shape, device="meta").stride())
    found = places[:, None] // steps % torch.tensor(x.shape)
    found = torch.where(take(flat, 0, places)[:, None], found, fill_value)
    return torch.constant_pad_nd(found, [0, 0, 0, size - len(found)], fill_value)


@rule("cummax", "cummin", with_op=True)
def running_extreme(op: Any, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    values = _running(torch.maximum if "max" in op.name() else torch.minimum, x, dim)
    places = torch.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    return values, _running(torch.maximum, (x == values) * places, dim)


def _running(better: Any, x: Tensor, dim: int) -> Tensor:
    """Each step doubles how far back the result looks."""
    for step in range((x.shape[dim] - 1).bit_length()):
        x = better(x, take(x, dim, (torch.arange(x.shape[dim]) - (1 << step)).clamp(min=0)))
    return x
