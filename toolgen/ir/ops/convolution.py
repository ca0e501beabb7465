"""Layers made of dot products. Weights always have the output channel first and the input channel last."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.ir.fixed_point import Requant, wide, wrap
from toolgen.ir.ops.base import Op, require_type, require_zero_point
from toolgen.ir.tensor import INT8, INT32, Array, Shape, Tensor, TensorType, require
from toolgen.ir.window import Pair, Window


def convolve(x: Array, weights: Array, window: Window) -> Array:
    """Grouped convolution in float64, which holds sums of int8 products exactly."""
    groups = x.shape[3] // weights.shape[3]
    grouped = weights.astype(np.float64).reshape(groups, -1, *weights.shape[1:])
    total = np.zeros((x.shape[0], *window.output_size(x.shape), *grouped.shape[:2]))
    for row, column, under in window.taps(x.astype(np.float64)):
        tap = grouped[:, :, row, column]
        if weights.shape[3] == 1:
            total += under[..., None] * tap[..., 0]
        else:
            by_group = under.reshape(-1, groups, weights.shape[3]).transpose(1, 0, 2)
            total += (by_group @ tap.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(total.shape)
    return total.reshape(*total.shape[:3], -1)


def convolved_shape(x: Tensor, weights: Array, window: Window) -> Shape:
    size = window.output_size(x.shape)
    require(weights.ndim == 4 and weights.shape[1:3] == window.kernel, "the weights do not match the kernel size")
    groups, rest = divmod(x.shape[3], weights.shape[3])
    require(not rest and weights.shape[0] % groups == 0, f"weights {list(weights.shape)} do not fit the input {x}")
    return (x.shape[0], *size, weights.shape[0])


@dataclass(frozen=True, eq=False)
class Weighted(Op):
    weights: Array
    bias: Array
    input_zero_point: int
    requant: Requant

    def __post_init__(self) -> None:
        require(self.weights.dtype == INT8 and self.weights.ndim >= 2, "the weights are not an int8 matrix")
        require(self.bias.dtype == INT32 and self.bias.shape == self.weights.shape[:1], "the bias does not fit")
        require(self.requant.multipliers.size in (1, len(self.weights)), "the multipliers do not fit")
        require_zero_point(self.input_zero_point)

    @property
    def folded_bias(self) -> Array:
        """The bias for a kernel that multiplies raw inputs and pads with the zero point."""
        sums = self.weights.reshape(len(self.weights), -1).sum(axis=1, dtype=np.int64)
        return wrap(self.bias - self.input_zero_point * sums).astype(INT32)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * int(self.weights[0].size)


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """[N, H, W, C] by weights [O, Kh, Kw, C / groups]. Depthwise is the case C / groups = 1."""

    window: Window

    def result(self, x: Tensor) -> TensorType:
        require_type(x)
        return TensorType(convolved_shape(x, self.weights, self.window), INT8)

    def compute(self, x: Array) -> Array:
        return self.requant.apply(
            wide(convolve(wide(x) - self.input_zero_point, self.weights, self.window)) + self.bias
        )


@dataclass(frozen=True, eq=False)
class Linear(Weighted):
    """[..., in] by weights [out, in]."""

    weight_zero_point: int = 0

    def result(self, x: Tensor) -> TensorType:
        require_type(x)
        require_zero_point(self.weight_zero_point)
        require(x.shape[-1:] == self.weights.shape[1:], f"weights {list(self.weights.shape)} are not [out, in] for {x}")
        return TensorType((*x.shape[:-1], len(self.weights)), INT8)

    def compute(self, x: Array) -> Array:
        weights = self.weights.astype(np.float64) - self.weight_zero_point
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
        require_type(x)
        require(min(self.output_padding) >= 0, "output padding must not be negative")
        convolved_shape(x, self.weights, Window(self.window.kernel, before=self.window.kernel))
        return TensorType((x.shape[0], *self.output_size(x.shape), len(self.weights)), INT8)

    def compute(self, x: Array) -> Array:
        window, (height, width) = self.window, self.output_size(x.shape)
        spread = np.zeros((len(x), x.shape[1] * window.stride[0], x.shape[2] * window.stride[1], x.shape[3]))
        spread[:, :: window.stride[0], :: window.stride[1]] = wide(x) - self.input_zero_point
        reach = (window.span[0] - 1, window.span[1] - 1)
        after = (reach[0] + self.output_padding[0], reach[1] + self.output_padding[1])
        full = convolve(
            spread, self.weights[:, ::-1, ::-1], Window(window.kernel, (1, 1), reach, after, window.dilation)
        )
        kept = full[:, window.before[0] :, window.before[1] :][:, :height, :width]
        return self.requant.apply(wide(kept) + self.bias)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return inputs[0].size // inputs[0].shape[3] * self.weights.size


@dataclass(frozen=True)
class Rows:
    """Where a batch of matrices lies inside a tensor. Each row is contiguous."""

    starts: tuple[int, ...]
    stride: int
    count: int
    length: int

    @classmethod
    def of(cls, indices: Array) -> Rows | None:
        """Describe the flat positions [B, rows, length], if they have this form."""
        stride = int(indices[0, 1, 0] - indices[0, 0, 0]) if indices.shape[1] > 1 else indices.shape[2]
        rows = cls(tuple(indices[:, 0, 0].tolist()), stride, indices.shape[1], indices.shape[2])
        return rows if np.array_equal(rows.indices, indices) else None

    @classmethod
    def dense(cls, shape: Shape) -> Rows:
        batch, count, length = shape
        return cls(tuple(range(0, batch * count * length, count * length)), length, count, length)

    @property
    def indices(self) -> Array:
        return wide(self.starts)[:, None, None] + np.arange(self.count)[:, None] * self.stride + np.arange(self.length)


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """[B, M, K] by [B, N, K] gives [B, M, N]. The planner sets `placement` when it folds head splits in."""

    left_zero_point: int
    right_zero_point: int
    requant: Requant
    placement: tuple[Rows, Rows, Rows] | None = None

    def rows(self, left: Shape, right: Shape) -> tuple[Rows, Rows, Rows]:
        return self.placement or (Rows.dense(left), Rows.dense(right), Rows.dense((*left[:2], right[1])))

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require_type(left, right)
        require_zero_point(self.left_zero_point, self.right_zero_point)
        require(self.requant.multipliers.size == 1, "a matrix product has one multiplier")
        if self.placement:
            output = self.placement[2]
            return TensorType((len(output.starts), output.count, output.length), INT8)
        require(len(left.shape) == len(right.shape) == 3 and left.shape[::2] == right.shape[::2], f"{left} by {right}")
        return TensorType((*left.shape[:2], right.shape[1]), INT8)

    def compute(self, left: Array, right: Array) -> Array:
        at_left, at_right, at_output = (rows.indices for rows in self.rows(left.shape, right.shape))
        a = left.ravel()[at_left].astype(np.float64) - self.left_zero_point
        b = right.ravel()[at_right].astype(np.float64) - self.right_zero_point
        output = np.empty(at_output.size, INT8)
        output[at_output] = self.requant.apply(wide(a @ b.transpose(0, 2, 1)))
        return output.reshape(at_output.shape)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * self.rows(inputs[0].shape, inputs[1].shape)[0].length
