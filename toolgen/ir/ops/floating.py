"""Float32 layers, and the ways into and out of float. toolgen.ir.float32 defines their arithmetic."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toolgen.ir.float32 import sums
from toolgen.ir.float32.arithmetic import divide, flush
from toolgen.ir.float32.formula import Term, evaluate, fma, variable
from toolgen.ir.float32.functions import exp_of_negative, sqrt
from toolgen.ir.ops.base import Op, require_zero_point
from toolgen.ir.ops.convolution import convolved_shape
from toolgen.ir.tensor import FLOAT32, INT8, INT16, UINT8, Array, Quant, Shape, Tensor, TensorType, require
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


class FloatMatMul(Op):
    """[B, M, K] by [B, K, N] gives [B, M, N]. Each sum starts from +0, and runs along K."""

    takes = (FLOAT32,)

    def result(self, left: Tensor, right: Tensor) -> TensorType:
        require(len(left.shape) == len(right.shape) == 3 and left.shape[::2] == right.shape[:2], f"{left} by {right}")
        return TensorType((*left.shape[:2], right.shape[2]), FLOAT32)

    @np.errstate(all="ignore")
    def compute(self, left: Array, right: Array) -> Array:
        left, right, start, by_turns = flush(left), flush(right), np.zeros(1, FLOAT32), alternates(left.shape[1:])
        factors = (
            sums.Factors(left[:, :, k, None], right[:, None, k], by_turns and k % 2 == 1) for k in range(left.shape[2])
        )
        return sums.sum_of_products(start, factors, sums.stay_normal(start, left, right))

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return output.size * inputs[0].shape[2]


class FloatSoftmax(Op):
    """Over the last axis."""

    takes = (FLOAT32,)

    def result(self, x: Tensor) -> TensorType:
        require(x.shape, "softmax needs an axis")
        return x.type

    @staticmethod
    def exponential(x: Term, largest: Term) -> Term:
        return exp_of_negative(x - largest)

    @np.errstate(all="ignore")
    def compute(self, x: Array) -> Array:
        exponentials = evaluate(self.exponential(variable(0), variable(1)), [x, x.max(-1, keepdims=True)])
        return evaluate(variable(0) * (1 / variable(1)), [exponentials, sums.total(exponentials, -1)])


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

    def gain(self, total_of_squares: Term) -> Term:
        return 1 / sqrt(total_of_squares / self.gamma.size + self.epsilon)

    @staticmethod
    def square(x: Term, mean: Term) -> Term:
        return (x - mean) * (x - mean)

    @staticmethod
    def normalised(x: Term, mean: Term, gain: Term, gamma: Term, beta: Term) -> Term:
        return fma((x - mean) * gain, gamma, beta)

    @np.errstate(all="ignore")
    def compute(self, x: Array) -> Array:
        mean = divide(sums.total(x, -1), np.float32(self.gamma.size)) if self.centred else np.zeros(1, FLOAT32)
        squares = sums.total(evaluate(self.square(variable(0), variable(1)), [x, mean]), -1)
        gain = evaluate(self.gain(variable(0)), [squares])
        return evaluate(self.normalised(*map(variable, range(5))), [x, mean, gain, self.gamma, self.beta])
