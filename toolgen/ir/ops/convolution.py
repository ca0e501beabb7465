"""Layers made of dot products. Weights always have the output channel first and the input channel last."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toolgen.ir import nibbles
from toolgen.ir.fixed_point import Requant, Rounding, wide, wrap
from toolgen.ir.float32 import sums
from toolgen.ir.float32.arithmetic import flush
from toolgen.ir.intervals import Interval
from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.tensor import (
    FLOAT32,
    INT8,
    INT32,
    INT64,
    QUANTISED,
    Array,
    Shape,
    Tensor,
    TensorType,
    require,
)
from toolgen.ir.window import Pair, Window

FEWEST_NARROW_WEIGHTS = 256


def convolve(x: Array, zero_point: int, weights: Array, window: Window) -> Array:
    """Grouped convolution of integers. It is made in the narrowest float that holds every sum, since BLAS is quick."""
    reach = (1 << 8 * x.dtype.itemsize) * (1 << 8 * weights.dtype.itemsize - 1) * weights[0].size
    real: Any = np.float32 if reach <= 1 << 24 else np.float64
    groups = x.shape[3] // weights.shape[3]
    grouped: Array = weights.astype(real).reshape(groups, -1, *weights.shape[1:])
    total: Array = np.zeros((x.shape[0], *window.output_size(x.shape), *grouped.shape[:2]), real)
    for row, column, under in window.taps(x.astype(real) - real(zero_point)):
        tap = grouped[:, :, row, column]
        if weights.shape[3] == 1:
            total += under[..., None] * np.ascontiguousarray(tap[..., 0])
        else:
            by_group = under.reshape(-1, groups, weights.shape[3]).transpose(1, 0, 2)
            total += (by_group @ tap.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(total.shape)
    return wide(total.reshape(*total.shape[:3], -1))


def convolved_shape(x: Tensor, weights: Array, window: Window) -> Shape:
    size = window.output_size(x.shape)
    require(weights.ndim == 4 and weights.shape[1:3] == window.kernel, "the weights do not match the kernel size")
    groups, rest = divmod(x.shape[3], weights.shape[3])
    require(not rest and weights.shape[0] % groups == 0, f"weights {list(weights.shape)} do not fit the input {x}")
    return (x.shape[0], *size, weights.shape[0])


@dataclass(frozen=True, eq=False)
class Weighted(Op):
    """int8 weights on int8 or int16 activations. The bias is int32, or int64 where the sums have 64 bits."""

    takes = QUANTISED

    weights: Array
    bias: Array
    input_zero_point: int
    requant: Requant

    def __post_init__(self) -> None:
        require(self.weights.dtype == INT8 and self.weights.ndim >= 2, "the weights are not an int8 matrix")
        require(self.weights.size, "the weights are empty")
        require(
            self.bias.dtype in (INT32, INT64) and self.bias.shape == self.weights.shape[:1], "the bias does not fit"
        )
        require(self.requant.multipliers.size in (1, len(self.weights)), "the multipliers do not fit")

    @cached_property
    def is_narrow(self) -> bool:
        """Whether its weights are stored in four bits. Those of a mean, or a depthwise or small layer, never are."""
        weights = self.weights
        is_dense = isinstance(self, Conv | Linear) and weights.shape[-1] > 1 and weights.size >= FEWEST_NARROW_WEIGHTS
        fits = is_dense and not getattr(self, "weight_zero_point", 0) and nibbles.fit(weights)
        return fits and len(np.unique(weights)) > 3

    @property
    def folded_bias(self) -> Array:
        """The bias for a kernel that multiplies raw inputs and pads with the zero point."""
        sums = self.weights.reshape(len(self.weights), -1).sum(axis=1, dtype=np.int64)
        folded = self.bias - self.input_zero_point * sums
        return wrap(folded).astype(INT32) if self.requant.rounding is Rounding.DOUBLE else wide(folded)

    @property
    def centred_weights(self) -> Array:
        return np.asarray(self.weights.astype(np.int16) - getattr(self, "weight_zero_point", 0))

    def sums(self, x: Interval) -> Interval:
        """Each channel's sum, bias included, for any input within these bounds."""
        steps, window = x - self.input_zero_point, getattr(self, "window", None)
        return (steps | 0 if window and window.padded else steps).dot(self.centred_weights) + self.bias

    def _result(self, x: Tensor, shape: Shape) -> TensorType:
        require_zero_point(self.input_zero_point, dtype=x.dtype)
        return self.requant.result(shape)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * int(self.weights[0].size)


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """[N, H, W, C] by weights [O, Kh, Kw, C / groups]. Depthwise is the case C / groups = 1."""

    window: Window

    def result(self, x: Tensor) -> TensorType:
        return self._result(x, convolved_shape(x, self.weights, self.window))

    def compute(self, x: Array) -> Array:
        return self.requant.apply(convolve(x, self.input_zero_point, self.weights, self.window) + self.bias)


@dataclass(frozen=True, eq=False)
class Linear(Weighted):
    """[..., in] by weights [out, in]."""

    weight_zero_point: int = 0

    def result(self, x: Tensor) -> TensorType:
        require_zero_point(self.weight_zero_point)
        require(x.shape[-1:] == self.weights.shape[1:], f"weights {list(self.weights.shape)} are not [out, in] for {x}")
        return self._result(x, (*x.shape[:-1], len(self.weights)))

    def compute(self, x: Array) -> Array:
        weights = self.centred_weights.astype(np.float64)
        return self.requant.apply(wide((x.astype(np.float64) - self.input_zero_point) @ weights.T) + self.bias)


@dataclass(frozen=True, eq=False)
class TransposedConv(Weighted):
    """Weights [O, Kh, Kw, C / groups], not flipped. The window's padding is what is cut from the full result."""

    window: Window
    output_padding: Pair = (0, 0)

    def output_size(self, shape: Shape) -> Pair:
        window = self.window
        height, width = (
            (shape[1 + axis] - 1) * window.stride[axis] + window.span[axis] + self.output_padding[axis]
            - window.before[axis] - window.after[axis]
            for axis in (0, 1)
        )  # fmt: skip
        return height, width

    def result(self, x: Tensor) -> TensorType:
        require(min(self.output_padding) >= 0, "output padding must not be negative")
        convolved_shape(x, self.weights, Window(self.window.kernel, before=self.window.kernel))
        return self._result(x, (x.shape[0], *self.output_size(x.shape), len(self.weights)))

    def compute(self, x: Array) -> Array:
        window, (height, width) = self.window, self.output_size(x.shape)
        shape = len(x), x.shape[1] * window.stride[0], x.shape[2] * window.stride[1], x.shape[3]
        spread = np.full(shape, self.input_zero_point, x.dtype)
        spread[:, :: window.stride[0], :: window.stride[1]] = x
        reach = (window.span[0] - 1, window.span[1] - 1)
        after = (reach[0] + self.output_padding[0], reach[1] + self.output_padding[1])
        whole = Window(window.kernel, (1, 1), reach, after, window.dilation)
        full = convolve(spread, self.input_zero_point, self.weights[:, ::-1, ::-1], whole)
        kept = full[:, window.before[0] :, window.before[1] :][:, :height, :width]
        return self.requant.apply(kept + self.bias)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return inputs[0].size // inputs[0].shape[3] * self.weights.size


def alternates(output: Shape) -> bool:
    """Whether a sum of products rounds those of odd input channels before it adds them. It fuses all others.

    One output pixel uses each weight once. A Cortex-M4 then needs the cycle that a product saves by not being fused.
    """
    return math.prod(output[:-1]) == 1


@dataclass(frozen=True, eq=False)
class FloatConv(Op):
    """Laid out as Conv. Each sum starts from the bias, and runs in the order of the weights. Padding is +0."""

    takes = (FLOAT32,)

    weights: Array
    bias: Array
    window: Window

    def result(self, x: Tensor) -> TensorType:
        require(self.weights.dtype == self.bias.dtype == FLOAT32, "the weights are not float32")
        require(self.bias.shape == self.weights.shape[:1], "the bias does not fit")
        return TensorType(convolved_shape(x, self.weights, self.window), FLOAT32)

    @cached_property
    def _taps(self) -> Array:
        """[kernel height, kernel width, depth, outputs]"""
        return np.ascontiguousarray(np.moveaxis(flush(self.weights), 0, -1))

    @np.errstate(all="ignore")
    def compute(self, x: Array) -> Array:
        x, depth = flush(x), self.weights.shape[3]
        groups, shape = x.shape[3] // depth, (x.shape[0], *self.window.output_size(x.shape), len(self.weights))
        start, by_turns = flush(self.bias).reshape(groups, -1), alternates(shape)

        def factors() -> Iterator[sums.Factors]:
            for row, column, under in self.window.taps(x):
                inputs, weights = (
                    under.reshape(-1, groups, depth, 1),
                    self._taps[row, column].reshape(depth, groups, -1),
                )
                yield from (sums.Factors(inputs[:, :, k], weights[k], by_turns and k % 2 == 1) for k in range(depth))

        return sums.sum_of_products(start, factors(), sums.stay_normal(start, x, self._taps)).reshape(shape)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * int(self.weights[0].size)
