"""Subscripts at a position that is a tensor, as ring buffers have: `ring[at] = x` and `ring[:, at : at + 4]`.

PyTorch reads such a position as a Python number, which stops torch.export. An index tensor says the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

aten = torch.ops.aten
CHANGED_COPY = "a slice at a position that depends on the data is changed in place; assign to it: x[at : at + n] = y"


@contextmanager
def as_indices() -> Iterator[None]:
    copies: list[Tensor] = []  # of what would have been views

    def read(x: Tensor, subscript: Any) -> Tensor:
        if (indexed := _window_as_index(subscript)) is None:
            return torch._C.TensorBase.__getitem__(x, subscript)
        copies.append(torch._C.TensorBase.__getitem__(x, indexed))
        return copies[-1]

    def assign(x: Tensor, subscript: Any, value: Any) -> None:
        copies[:] = [copy for copy in copies if copy is not value]  # `+=` ends in an assignment
        parts = _window_as_index(subscript) or _parts(subscript)
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if len(tensors) == 1 and tensors[0].ndim == 0 and tensors[0].dtype != torch.bool:
            parts, slot = (tuple(new if x is tensors[0] else x for x in parts) for new in (tensors[0][None], 0))
            value = value.expand(x[slot].shape).reshape(x[parts].shape) if isinstance(value, Tensor) else value
        is_rewritten = any(new is not old for new, old in zip(parts, _parts(subscript), strict=True))
        torch._C.TensorBase.__setitem__(x, parts if is_rewritten else subscript, value)

    def narrow(x: Tensor, dim: int, start: Any, length: Any) -> Tensor:
        if isinstance(start, Tensor) and isinstance(length, int):
            return read(x, (*[slice(None)] * (dim % x.ndim), slice(start, start + length)))
        return torch.narrow(x, dim, start, length)

    read.__name__ = "__getitem__"  # by which torch.export knows a subscript
    with patch.multiple(Tensor, __getitem__=read, __setitem__=assign, narrow=narrow):
        yield
    if any(copy._version for copy in copies):
        raise ValueError(CHANGED_COPY)


def _parts(subscript: Any) -> tuple[Any, ...]:
    return subscript if isinstance(subscript, tuple) else (subscript,)


def _window_as_index(subscript: Any) -> tuple[Any, ...] | None:
    """The subscript with an index in place of its one slice that moves, if that has a fixed length."""
    parts = _parts(subscript)
    moving = [x for x in parts if isinstance(x, slice) and isinstance(x.start, Tensor | torch.SymInt)]
    if len(moving) != 1 or any(isinstance(x, Tensor | list) for x in parts):
        return None
    start, length = moving[0].start, _distance(moving[0].start, moving[0].stop)
    if not length or length < 0:
        return None
    index = torch.arange(0, length, moving[0].step or 1) + start
    return tuple(index if x is moving[0] else x for x in parts)


def _distance(start: Any, stop: Any) -> int | None:
    if isinstance(start, torch.SymInt) and isinstance(stop, torch.SymInt):
        difference = stop.node.expr - start.node.expr
        return int(difference) if difference.is_Integer else None
    if not isinstance(start, Tensor) or not isinstance(stop, Tensor) or not (mode := get_proxy_mode()):
        return None
    nodes: list[Any] = [get_proxy_slot(x, mode.tracer, None, lambda slot: slot.proxy.node) for x in (start, stop)]
    first, last = nodes
    for early, late, sign in ((first, last, 1), (last, first, -1)):  # at : at + n, or at - n : at
        is_step = late and late.target in (aten.add.Tensor, aten.sub.Tensor) and not late.kwargs
        if is_step and late.args[0] is early and isinstance(late.args[1], int):
            return sign * late.args[1] * (1 if late.target is aten.add.Tensor else -1)
    return None
