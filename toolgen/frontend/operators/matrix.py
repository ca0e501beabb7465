"""Linear layers and matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.frontend.builder import Builder
from toolgen.frontend.core import Layer
from toolgen.frontend.operators.weights import Weighted, Weights
from toolgen.frontend.tracing import emit, rule, trained_scales, varies
from toolgen.frontend.values import Value
from toolgen.ir import Window, ops


@dataclass(eq=False)
class Linear(Weighted):
    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.linear(x, weight, bias)

    def lower(self, build: Builder, x: Value, weight: Weights, bias: Value) -> Value:
        x = build.arrange(build.int8(x), x.with_last(-1))
        integers, quant = weight.integers(build, x, bias.data)
        return build.apply(ops.Linear(*integers), x, quant=quant)

    def lower_float(self, build: Builder, x: Value, weight: Value, bias: Value) -> Value:
        x = build.arrange(build.float32(x), x.with_last(-1))
        *rows, width = x.tensor.shape
        op = ops.FloatConv(weight.data.reshape(-1, 1, 1, width), bias.data, Window((1, 1)))
        result = build.apply(op, build.view(x, (1, 1, math.prod(rows), width)))
        return build.view(result, (*rows, len(bias.data)), x.order)


@dataclass(eq=False)
class MatMul(Layer):
    """[..., M, K] by [..., K, N], with equal leading axes."""

    factor: float = 1.0

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right * self.factor

    def lower(self, build: Builder, left: Value, right: Value) -> Value:
        left, right = build.int8(left), build.int8(right)
        requant, quant = build.requant(left.q.scale * right.q.scale * self.factor, 255 * 255 * left.shape[-1])
        op = ops.MatMul(left.q.zero_point, right.q.zero_point, requant)
        product = build.apply(op, _stack(build, left, False), _stack(build, right, True), quant=quant)
        return build.view(product, (*left.shape[:-1], right.shape[-1]))

    def lower_float(self, build: Builder, left: Value, right: Value) -> Value:
        stacks = (_stack(build, build.float32(x), False) for x in (left, right))
        return build.view(build.apply(ops.FloatMatMul(), *stacks), (*left.shape[:-1], right.shape[-1]))


def _stack(build: Builder, x: Value, transposed: bool) -> Value:
    *batch, rows, columns = range(len(x.order))
    x = build.arrange(x, (*batch, columns, rows) if transposed else None)
    return build.view(x, (math.prod(x.tensor.shape[:-2]), *x.tensor.shape[-2:]))


@rule("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if varies(weight) or varies(bias) or weight.ndim != 2 or (bias is not None and bias.ndim != 1):
        product = x @ weight.t()
        return product if bias is None else product + bias
    bias = torch.zeros(len(weight)) if bias is None else bias.expand(len(weight))
    return emit(Linear(trained_scales=trained_scales(weight)), x, weight, bias)


@rule("matmul", "mm", "bmm", "mv", "dot")
def matmul(left: Tensor, right: Tensor) -> Tensor:
    if not left.is_floating_point():
        return NotImplemented
    if right.ndim == 1:
        return matmul(left, right.unsqueeze(1)).squeeze(-1)
    if left.ndim == 1:
        return matmul(left.unsqueeze(0), right).squeeze(-2)
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if not varies(right) and math.prod(right.shape[:-2]) == 1:
        return linear(left, right.reshape(right.shape[-2:]).T).reshape(shape)
    if not varies(left) and math.prod(left.shape[:-2]) == 1:
        return linear(right.transpose(-1, -2), left.reshape(left.shape[-2:])).transpose(-1, -2).reshape(shape)
    return emit(MatMul(), left.expand(*batch, -1, -1), right.expand(*batch, -1, -1))


@rule("addmm", "baddbmm", "addmv")
def add_product(x: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = matmul(left, right) * alpha
    return product + x * beta if beta else product


@rule("bilinear")
def bilinear(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    halfway = linear(right, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    product = matmul(halfway, left.unsqueeze(-1)).squeeze(-1)
    return product if bias is None else product + bias
