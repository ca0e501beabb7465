"""Convolutions in one and two dimensions. One dimension is a picture with a single row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.frontend.builder import Builder
from toolgen.frontend.core import channels_last
from toolgen.frontend.operators.weights import Weighted, Weights
from toolgen.frontend.tracing import Unsupported, emit, keeps_float, rule, trained_scales, varies
from toolgen.frontend.values import Value
from toolgen.ir import Window, ops
from toolgen.ir.window import Pair


def pair(values: int | Sequence[int], dimensions: int, neutral: int) -> Pair:
    """PyTorch's form of a window parameter, as (height, width)."""
    listed = [values] if isinstance(values, int) else list(values)
    return (neutral if dimensions == 1 else listed[0]), listed[-1]


def on_pictures(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x) if x.ndim == 4 else function(x.unsqueeze(2)).squeeze(2)


def padded(x: Tensor, window: Window, value: float = 0) -> Tensor:
    amounts = (window.before[1], window.after[1], window.before[0], window.after[0])
    return F.pad(x, amounts, value=value) if window.padded else x


def lower_on_pictures(build: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    """Apply what needs [N, H, W, C] to PyTorch's [N, C, H, W] or [N, C, L]."""
    x = build.arrange(x, channels_last(len(x.order)))
    if len(x.order) == 4:
        return function(x)
    batch, length, channels = x.tensor.shape
    result = function(build.view(x, (batch, 1, length, channels), channels_last(4)))
    return build.view(result, (batch, *result.tensor.shape[2:]), channels_last(3))


@dataclass(eq=False)
class Conv(Weighted):
    """The weight is [O, C / groups, Kh, Kw]."""

    window: Window
    groups: int
    spatial = True

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        window = self.window
        return on_pictures(
            lambda x: F.conv2d(padded(x, window), weight, bias, window.stride, 0, window.dilation, self.groups), x
        )

    def lower(self, build: Builder, x: Value, weight: Weights, bias: Value) -> Value:
        x = build.int8(x)
        integers, quant = weight.integers(build, x, bias.data)
        return lower_on_pictures(build, x, lambda x: build.apply(self.operator(*integers), x, quant=quant))

    def operator(self, *integers: Any) -> ops.Op:
        weights, bias, zero_point, requant = integers
        return ops.Conv(weights, bias, zero_point, requant, self.window)

    def lower_float(self, build: Builder, x: Value, weight: Value, bias: Value) -> Value:
        op = ops.FloatConv(np.ascontiguousarray(np.moveaxis(weight.data, 1, -1)), bias.data, self.window)
        return lower_on_pictures(build, build.float32(x), lambda x: build.apply(op, x))


@dataclass(eq=False)
class TransposedConv(Conv):
    """The weight is laid out as Conv's, not as PyTorch's."""

    output_padding: Pair

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        window, weight = self.window, _swap_channels(weight, self.groups)
        geometry = (window.stride, window.before, self.output_padding, self.groups, window.dilation)
        return on_pictures(lambda x: F.conv_transpose2d(x, weight, bias, *geometry), x)

    def operator(self, *integers: Any) -> ops.Op:
        weights, bias, zero_point, requant = integers
        return ops.TransposedConv(weights, bias, zero_point, requant, self.window, self.output_padding)

    def as_convolution(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """The same result from a plain convolution, over an input spread out with zeros."""
        window, margins = self.window, []
        for axis in (1, 0):
            x = F.pad(x.unsqueeze(-1), (0, window.stride[axis] - 1)).flatten(-2).transpose(-1, -2)
            reach = window.span[axis] - 1 - window.before[axis]
            margins += [reach, reach + self.output_padding[axis] - window.stride[axis] + 1]
        return F.conv2d(F.pad(x, margins), weight.flip(2, 3), bias, 1, 0, window.dilation, self.groups)


def _swap_channels(weight: Tensor, groups: int) -> Tensor:
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


@rule("convolution", "_convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *backend_flags: bool,
) -> Tensor:
    dimensions = weight.ndim - 2
    if varies(weight) or varies(bias):
        raise Unsupported("its weights depend on the input")
    if dimensions > 2:
        raise Unsupported("convolutions have one or two dimensions")
    scales = None if transposed else trained_scales(weight)
    weight = weight if dimensions == 2 else weight.unsqueeze(2)
    kernel = pair(weight.shape[2:], 2, 1)
    window = Window(kernel, pair(stride, dimensions, 1), dilation=pair(dilation, dimensions, 1))
    if padding == "same":
        height, width = window.span
        window = replace(window, before=((height - 1) // 2, (width - 1) // 2), after=(height // 2, width // 2))
    elif not isinstance(padding, str):
        window = replace(window, before=pair(padding, dimensions, 0), after=pair(padding, dimensions, 0))

    layer = Conv(window, groups, trained_scales=scales)
    if transposed:
        weight = _swap_channels(weight, groups)
        layer = TransposedConv(window, groups, pair(output_padding, dimensions, 0))
    bias = torch.zeros(len(weight)) if bias is None else bias
    batch = x if x.ndim == dimensions + 2 else x.unsqueeze(0)
    if isinstance(layer, TransposedConv) and keeps_float():
        spread = layer.as_convolution
        result = on_pictures(lambda x: spread(x, weight, bias), batch)
    else:
        result = emit(layer, batch, weight, bias)
    return result if batch is x else result.squeeze(0)


@rule("conv1d", "conv2d")
def plain_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Tensor:
    return convolution(x, weight, bias, stride, padding, dilation, False, (0,), groups)
