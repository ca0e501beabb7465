"""Convolutions in one and two dimensions. One dimension is a picture with a single row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from toolgen.floatgraph.layers.convolution import Conv, TransposedConv, _swap_channels, on_maps
from toolgen.importers.torch.rules import volumes
from toolgen.importers.torch.tracing import Unsupported, emit, keeps_float, rule, trained_scales, varies
from toolgen.ir import Window
from toolgen.ir.window import Pair


def pair(values: int | Sequence[int], dimensions: int, neutral: int) -> Pair:
    """PyTorch's form of a window parameter, as (height, width)."""
    listed = [values] if isinstance(values, int) else list(values)
    return (neutral if dimensions == 1 else listed[0]), listed[-1]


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
        raise Unsupported(
            "its weights depend on the input; write it as a matrix product of its patches, as F.unfold gives"
        )
    if dimensions == 3 and transposed:
        return volumes.conv_transpose3d(x, weight, bias, stride, padding, dilation, output_padding, groups)
    if dimensions == 3:
        return volumes.conv3d(x, weight, bias, stride, padding, dilation, groups)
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
        result = on_maps(lambda x: spread(x, weight, bias), batch)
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
