"""Exact restatements of one operator by others, for the .pte writer and the planner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from toolgen.ir.ops import Conv, FloatConv, MaxPool, Pad, Slice, Transpose, TransposedConv
from toolgen.ir.rewrite import Rewriter
from toolgen.ir.tensor import FLOAT32, INT8, Tensor, limits_of
from toolgen.ir.window import Pair, Window


def crop(rewriter: Rewriter, x: Tensor, start: Sequence[int], size: Sequence[int]) -> Tensor:
    """Cut an NHWC tensor to `size`."""
    for axis in (0, 1):
        if size[axis] != x.shape[1 + axis]:
            x = rewriter.add(Slice(1 + axis, start[axis], start[axis] + size[axis]), x)
    return x


def pad_first(rewriter: Rewriter, op: Conv | FloatConv | MaxPool, x: Tensor) -> Tensor:
    """The same layer with its padding as a separate operator."""
    lowest = -np.inf if x.dtype == FLOAT32 else limits_of(x.dtype)[0]
    value = op.input_zero_point if isinstance(op, Conv) else lowest if isinstance(op, MaxPool) else 0.0
    padded = rewriter.add(Pad((0, *op.window.before, 0), (0, *op.window.after, 0), value), x)
    return rewriter.add(replace(op, window=replace(op.window, before=(0, 0), after=(0, 0))), padded)


def swap_axes(op: Conv) -> Conv:
    """The same layer for an input whose height and width have changed places."""
    window = op.window
    pairs = (window.kernel, window.stride, window.before, window.after, window.dilation)
    return replace(op, window=Window(*(pair[::-1] for pair in pairs)), weights=op.weights.swapaxes(1, 2).copy())


def swap_line(rewriter: Rewriter, op: Conv, x: Tensor) -> Tensor:
    """A convolution along a row as one along a column, or the other way round. No byte moves."""
    batch, height, width, channels = x.shape
    turned = rewriter.add(swap_axes(op), rewriter.reshape(x, (batch, width, height, channels)))
    return rewriter.reshape(turned, (batch, turned.shape[2], turned.shape[1], turned.shape[3]))


def transposed_as_conv(rewriter: Rewriter, op: TransposedConv, x: Tensor) -> Tensor:
    """A plain convolution that makes each phase of the stride as channels, which are then interleaved."""
    window, size, groups = op.window, op.output_size(x.shape), x.shape[3] // op.weights.shape[3]
    (stride_h, stride_w), per_group, depth = window.stride, len(op.weights) // groups, op.weights.shape[3]
    taps: Pair = (-(-window.span[0] // stride_h), -(-window.span[1] // stride_w))
    dense = np.zeros((len(op.weights), taps[0] * stride_h, taps[1] * stride_w, depth), INT8)
    dense[:, : window.span[0] : window.dilation[0], : window.span[1] : window.dilation[1]] = op.weights
    phases = dense.reshape(groups, per_group, taps[0], stride_h, taps[1], stride_w, depth)[:, :, ::-1, :, ::-1]

    def each_phase(values: np.ndarray) -> np.ndarray:
        return values.reshape(groups, 1, per_group).repeat(stride_h * stride_w, axis=1).ravel()

    skipped = [min(window.before[axis] // window.stride[axis], taps[axis] - 1) for axis in (0, 1)]
    last = [(window.before[axis] + size[axis] - 1) // window.stride[axis] for axis in (0, 1)]
    before: Pair = (taps[0] - 1 - skipped[0], taps[1] - 1 - skipped[1])
    after: Pair = (max(last[0] + 1 - x.shape[1], 0), max(last[1] + 1 - x.shape[2], 0))
    multipliers, shifts = map(each_phase, op.requant.per_channel(len(op.weights)))
    conv = Conv(
        phases.transpose(0, 3, 5, 1, 2, 4, 6).reshape(-1, *taps, depth),
        each_phase(op.bias),
        op.input_zero_point,
        replace(op.requant, multipliers=multipliers, shifts=shifts),
        Window(taps, (1, 1), before, after),
    )
    y = rewriter.add(conv, x)
    batch, height, width, _ = y.shape
    y = rewriter.reshape(y, (batch * height, width, groups, stride_h, stride_w, per_group))
    y = rewriter.add(Transpose((0, 3, 1, 4, 2, 5)), y)
    y = rewriter.reshape(y, (batch, height * stride_h, width * stride_w, len(op.weights)))
    return crop(rewriter, y, [window.before[axis] - skipped[axis] * window.stride[axis] for axis in (0, 1)], size)
