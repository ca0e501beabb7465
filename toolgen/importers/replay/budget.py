"""Refuse an operator that is too large before it runs, by trying it on shapes alone."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from toolgen.importers.torch.tracing import Unsupported

MAX_ELEMENTS = 1 << 26
MAX_RANK = 12
MAX_BYTES = 4 << 30  # of all the results of one call of the model
MAX_PRODUCTS = 1 << 36
MAX_CALLS = 200_000
PRODUCTS_PER_POOLED_ELEMENT = 32  # torch's pools are about this much slower than its matrix products


class Exhausted(Exception):
    """The model as a whole is too large."""


class Budget(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._bytes = self._products = self._calls = 0

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        results = [x for x in pytree.tree_leaves(_on_shapes(op, args, kwargs)) if isinstance(x, Tensor)]
        for result in results:
            require_size(result.shape)
        self._calls += max(len(results), 1)
        if results and not op.is_view:
            self._bytes += sum(result.nbytes for result in results)
            self._products += _products(op.overloadpacket.__name__, args, results[0])
        for used, limit, what in (
            (self._bytes >> 20, MAX_BYTES >> 20, "MiB of results"),
            (self._products, MAX_PRODUCTS, "multiplications"),
            (self._calls, MAX_CALLS, "steps"),
        ):
            if used > limit:
                raise Exhausted(f"one call of the model takes more than the limit of {limit:,} {what}")
        return op(*args, **kwargs)


def require_size(shape: Any) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"its result has {len(shape)} axes, and the limit is {MAX_RANK}")
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        raise Unsupported(f"its result {list(shape)} is beyond the limit of {MAX_ELEMENTS:,} elements")


def _on_shapes(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    if op.is_view:
        return op(*args, **kwargs)
    args, kwargs = pytree.tree_map_only(Tensor, lambda x: torch.empty_like(x, device="meta"), (args, kwargs))
    try:
        return op(*args, **(kwargs | {"device": torch.device("meta")} if "device" in kwargs else kwargs))
    except Exception:  # its size depends on the data, or it is wrong, which the real call says better
        return None


def _products(name: str, args: Any, result: Tensor) -> int:
    if name == "convolution":
        x, weight, is_transposed = args[0], args[1], args[6]
        return (x if is_transposed else result).numel() * math.prod(weight.shape[1:])
    if name in ("mm", "bmm", "addmm"):
        return result.numel() * args[-2].shape[-1]
    if name.startswith(("max_pool", "avg_pool")):
        return result.numel() * math.prod(args[1]) * PRODUCTS_PER_POOLED_ELEMENT
    return result.numel()
