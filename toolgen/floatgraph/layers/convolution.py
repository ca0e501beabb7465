"""Convolutions in one and two dimensions. One dimension is an NHWC tensor with a single row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import channels_last
from toolgen.floatgraph.layers.weights import Weighted, Weights
from toolgen.floatgraph.values import Value
from toolgen.ir import Window, ops
from toolgen.ir.window import Pair


def on_maps(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x) if x.ndim == 4 else function(x.unsqueeze(2)).squeeze(2)


def padded(x: Tensor, window: Window, value: float = 0) -> Tensor:
    amounts = (window.before[1], window.after[1], window.before[0], window.after[0])
    return F.pad(x, amounts, value=value) if window.padded else x


def lower_on_maps(build: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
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
    channel_axis = 1

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        window, is_even = self.window, self.window.before == self.window.after
        settings = window.stride, window.before if is_even else 0, window.dilation, self.groups
        return on_maps(lambda x: F.conv2d(x if is_even else padded(x, window), weight, bias, *settings), x)

    def patches(self, x: Tensor) -> Tensor | None:
        """The groups' are mixed, since neighbouring pixels are alike in much the same way in them all."""
        window, maps = self.window, (x if x.ndim == 4 else x.unsqueeze(2)).unflatten(1, (self.groups, -1)).flatten(0, 1)
        return F.unfold(padded(maps, window), window.kernel, window.dilation, 0, window.stride).mT.flatten(0, 1)

    def lower(self, build: Builder, x: Value, weight: Weights, bias: Value) -> Value:
        x = build.quantised(x)
        integers, quant = weight.integers(build, x, bias.data)
        return lower_on_maps(build, x, lambda x: build.apply(self.operator(*integers), x, quant=quant))

    def operator(self, *integers: Any) -> ops.Op:
        weights, bias, zero_point, requant = integers
        return ops.Conv(weights, bias, zero_point, requant, self.window)

    def lower_float(self, build: Builder, x: Value, weight: Value, bias: Value) -> Value:
        op = ops.FloatConv(np.ascontiguousarray(np.moveaxis(weight.data, 1, -1)), bias.data, self.window)
        return lower_on_maps(build, build.float32(x), lambda x: build.apply(op, x))


@dataclass(eq=False)
class TransposedConv(Conv):
    """The weight is laid out as Conv's, not as PyTorch's."""

    output_padding: Pair

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        window, weight = self.window, _swap_channels(weight, self.groups)
        geometry = (window.stride, window.before, self.output_padding, self.groups, window.dilation)
        return on_maps(lambda x: F.conv_transpose2d(x, weight, bias, *geometry), x)

    def patches(self, x: Tensor) -> Tensor | None:
        return None

    def operator(self, *integers: Any) -> ops.Op:
        weights, bias, zero_point, requant = integers
        return ops.TransposedConv(weights, bias, zero_point, requant, self.window, self.output_padding)

    def lower_float(self, build: Builder, x: Value, weight: Value, bias: Value) -> Value:
        return build.spelled_out(lambda x, *rest: on_maps(lambda x: self.as_convolution(x, *rest), x), x, weight, bias)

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
