"""Convolutions and pools in three dimensions, made of those in two. With channels last, the reshapes are free."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.torch.tracing import rule

aten = torch.ops.aten


def triple(values: int | Sequence[int]) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    return listed * 3 if len(listed) == 1 else listed


def batched(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(function)
    def with_a_batch(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(x, *args, **kwargs) if x.ndim == 5 else function(x[None], *args, **kwargs)[0]

    return with_a_batch


def on_planes(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply what takes [N, C, H, W] to each plane of [N, C, D, H, W]."""
    return function(x.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(x), -1)).transpose(1, 2)


def in_depth(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply it to [N, C, D, H * W]."""
    return function(x.flatten(3)).unflatten(3, x.shape[3:])


def _taps_as_channels(x: Tensor, taps: int, stride: int, dilation: int) -> Tensor:
    """Channel c * taps + t of the result is what tap t sees of channel c, for each position of the window in depth."""
    reach = x.shape[2] - (taps - 1) * dilation
    seen = [x[:, :, tap * dilation : tap * dilation + reach : stride] for tap in range(taps)]
    return torch.stack(seen, 2).flatten(1, 2)


def _pad_depth(x: Tensor, before: int, after: int) -> Tensor:
    return torch.constant_pad_nd(x, [0, 0, 0, 0, before, after])


@rule("conv3d")
@batched
def conv3d(
    x: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Tensor:
    """The taps in depth become channels, so that each sum is still rounded once."""
    stride, dilation, taps = triple(stride), triple(dilation), weight.shape[2]
    if isinstance(padding, str):
        total = (taps - 1) * dilation[0] * (padding == "same")
        x = _pad_depth(x, total // 2, total - total // 2)
    else:
        depth, *padding = triple(padding)
        x = _pad_depth(x, depth, depth)
    x, flat = _taps_as_channels(x, taps, stride[0], dilation[0]), weight.flatten(1, 2)
    return on_planes(lambda x: F.conv2d(x, flat, bias, stride[1:], padding, dilation[1:], groups), x)


@batched
def conv_transpose3d(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, extra: Any, groups: int
) -> Tensor:
    """In depth it is a plain convolution, of the input spread out with zeros."""
    stride, padding, dilation, extra = map(triple, (stride, padding, dilation, extra))
    taps = weight.shape[2]
    x = torch.constant_pad_nd(x.unsqueeze(3), [0, 0, 0, 0, 0, stride[0] - 1]).flatten(2, 3)
    margin = (taps - 1) * dilation[0] - padding[0]
    x = _taps_as_channels(_pad_depth(x, margin, margin + extra[0] - stride[0] + 1), taps, 1, dilation[0])
    flat = weight.flip(2).transpose(1, 2).flatten(0, 1)
    geometry = (stride[1:], padding[1:], extra[1:], groups, dilation[1:])
    return on_planes(lambda x: F.conv_transpose2d(x, flat, bias, *geometry), x)


@rule("max_pool3d")
@batched
def max_pool3d(
    x: Tensor, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    settings = [triple(values) for values in (kernel, stride or kernel, padding, dilation)]
    x = on_planes(lambda x: aten.max_pool2d(x, *(values[1:] for values in settings), ceil_mode), x)
    depth = [[values[0], neutral] for values, neutral in zip(settings, (1, 1, 0, 1), strict=True)]
    return x if depth[0] == depth[1] == [1, 1] else in_depth(lambda x: aten.max_pool2d(x, *depth, ceil_mode), x)


@rule("avg_pool3d")
@batched
def avg_pool3d(
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    settings, edges = [triple(values) for values in (kernel, stride or kernel, padding)], (ceil_mode, count_include_pad)
    plane = [values[1:] for values in settings]
    depth = [[values[0], neutral] for values, neutral in zip(settings, (1, 1, 0), strict=True)]
    if not plane[0] == plane[1] == [1, 1]:
        x = on_planes(lambda x: aten.avg_pool2d(x, *plane, *edges, divisor_override and 1), x)
    if depth[0] == depth[1] == [1, 1] and not divisor_override:
        return x
    return in_depth(lambda x: aten.avg_pool2d(x, *depth, *edges, divisor_override), x)


@rule("adaptive_avg_pool3d", "_adaptive_avg_pool3d")
@batched
def adaptive_avg_pool3d(x: Tensor, size: Sequence[int]) -> Tensor:
    if list(size) == [1, 1, 1]:
        return x.mean((2, 3, 4), keepdim=True)
    x = on_planes(lambda x: aten.adaptive_avg_pool2d(x, size[1:]), x)
    return in_depth(lambda x: aten.adaptive_avg_pool2d(x, [size[0], x.shape[3]]), x)


@batched
def adaptive_max_pool3d(x: Tensor, size: Sequence[int], pool: Callable[..., Tensor]) -> Tensor:
    x = on_planes(lambda x: pool(x, size[1:]), x)
    return in_depth(lambda x: pool(x, [size[0], x.shape[3]]), x)


@rule("upsample_trilinear3d")
def trilinear(x: Tensor, size: Any, align_corners: bool, *factors: Any) -> Tensor:
    shape = aten.upsample_trilinear3d(torch.zeros(1, 1, *x.shape[2:]), size, align_corners, *factors).shape
    given = factors[0] if factors and isinstance(factors[0], list) else [*factors, None, None, None][:3]
    resize = aten.upsample_bilinear2d.default
    x = on_planes(lambda x: resize(x, shape[3:], align_corners, *given[1:]), x)
    return in_depth(lambda x: resize(x, [shape[2], x.shape[3]], align_corners, given[0], given[0] and 1.0), x)
