"""Float32 layers, and the ways into and out of float."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.ops.convolution import convolve, convolved_shape
from toolgen.ir.tensor import FLOAT32, INT8, INT16, UINT8, Array, Quant, Tensor, TensorType, require
from toolgen.ir.window import Window


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    takes = (FLOAT32,)
    converts_only = True

    quant: Quant
    dtype: np.dtype[Any] = INT8

    def result(self, x: Tensor) -> TensorType:
        require(self.dtype in (INT8, INT16), f"cannot quantise to {self.dtype}")
        require_zero_point(self.quant.zero_point, dtype=self.dtype)
        return TensorType(x.shape, self.dtype, self.quant)

    def compute(self, x: Array) -> Array:
        return self.quant.quantize(x, self.dtype)


@dataclass(frozen=True, eq=False)
class Dequantize(Op):
    takes = (INT8, UINT8, INT16)
    converts_only = True

    quant: Quant

    def result(self, x: Tensor) -> TensorType:
        return TensorType(x.shape, FLOAT32)

    def compute(self, x: Array) -> Array:
        return self.quant.dequantize(x)


@dataclass(frozen=True, eq=False)
class FloatConv(Op):
    """Laid out as Conv."""

    takes = (FLOAT32,)

    weights: Array
    bias: Array
    window: Window

    def result(self, x: Tensor) -> TensorType:
        require(self.weights.dtype == self.bias.dtype == FLOAT32, "the weights are not float32")
        require(self.bias.shape == self.weights.shape[:1], "the bias does not fit")
        return TensorType(convolved_shape(x, self.weights, self.window), FLOAT32)

    def compute(self, x: Array) -> Array:
        return np.asarray(convolve(x, self.weights, self.window) + self.bias, FLOAT32)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * int(self.weights[0].size)


class FloatMatMul(Op):
    """[B, M, K] by [B, K, N] gives [B, M, N]."""

    takes = (FLOAT32,)

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require(len(left.shape) == len(right.shape) == 3 and left.shape[::2] == right.shape[:2], f"{left} by {right}")
        return TensorType((*left.shape[:2], right.shape[2]), FLOAT32)

    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(left.astype(np.float64) @ right, FLOAT32)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * inputs[0].shape[2]


class FloatSoftmax(Op):
    """Over the last axis."""

    takes = (FLOAT32,)

    def result(self, x: Tensor) -> TensorType:
        require(x.shape, "softmax needs an axis")
        return x.type

    def compute(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            exponentials = np.exp(x - x.max(-1, keepdims=True))
            return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class FloatNorm(Op):
    """LayerNorm over the last axis, or RMSNorm when not `centred`."""

    takes = (FLOAT32,)

    gamma: Array
    beta: Array
    epsilon: float
    centred: bool

    def result(self, x: Tensor) -> TensorType:
        require(self.gamma.dtype == self.beta.dtype == FLOAT32, "the parameters are not float32")
        require(self.gamma.shape == self.beta.shape == x.shape[-1:], f"the parameters do not fit {x}")
        return x.type

    def compute(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            values = x - x.mean(-1, np.float64, keepdims=True) * self.centred
            deviation = np.sqrt((values * values).mean(-1, keepdims=True) + self.epsilon)
            return np.asarray(values / deviation * self.gamma + self.beta, FLOAT32)
