"""Matrix products, normalisation and softmax."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.onnx.operators import OPERATORS as operator
from toolgen.importers.replay import common
from toolgen.importers.replay.common import axis_of
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder
from toolgen.importers.torch.tracing import Unsupported


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, weight = a.t() if transA else a, b if transB else b.t()
    if c is not None and alpha == beta == 1 and c.shape in ((len(weight),), (1, len(weight))):
        return F.linear(a, weight, c.reshape(-1))
    product = F.linear(a, weight) if alpha == 1 else F.linear(a, weight) * alpha
    return product if c is None or not beta else product + c * beta


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    result_count: int,
) -> Tensor:
    if training_mode or result_count > 1:
        raise Unsupported("it is in training mode; export the model in evaluation mode")
    _require_per_channel(x, scale, bias, mean, variance)
    return F.batch_norm(x, mean, variance, scale, bias, False, 0, epsilon)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if len(scale) == num_groups != x.shape[1]:  # until opset 21
        scale, bias = (part[:, None].expand(-1, x.shape[1] // num_groups).flatten() for part in (scale, bias))
    _require_per_channel(x, scale, bias)
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    result_count: int,
) -> tuple[Tensor, ...]:
    row = x.shape[axis_of(axis, x.ndim) :]
    if scale.shape == row and (bias is None or bias.shape == row):
        y = F.layer_norm(x, row, scale, bias, epsilon)
    else:
        y = F.layer_norm(x, row, eps=epsilon) * scale + (0 if bias is None else bias)
    if result_count == 1:
        return (y,)
    variance, mean = torch.var_mean(x, tuple(range(-len(row), 0)), correction=0, keepdim=True)
    return y, mean, (variance + epsilon).rsqrt()


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    row = x.shape[axis_of(axis, x.ndim) :]
    return F.rms_norm(x, row, scale, epsilon) if scale.shape == row else F.rms_norm(x, row, eps=epsilon) * scale


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return common.unit_length(x, axis, 1e-12) if p == 2 else F.normalize(x, p, axis)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    if size % 2:
        return F.local_response_norm(x, size, alpha, beta, bias)
    return F.local_response_norm(x.flip(1), size, alpha, beta, bias).flip(1)  # torch's window leans the other way


def _along_axis(
    function: Callable[..., Tensor], recorder: Recorder, x: Value, *, axis: Any = None, opset: int
) -> Value:
    """Until opset 13, all the axes from `axis` on count as one."""
    axis = axis_of((1 if opset < 13 else -1) if axis is None else axis, len(x.shape))
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return recorder.call(function, x, axis)
    rows = recorder.call(common.reshape, x, (*x.shape[:axis], -1))
    return recorder.call(common.reshape, recorder.call(function, rows, axis), x.shape)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return (x.argmax(axis, keepdim=True) == positions).to(x.dtype)


operator("Softmax")(partial(_along_axis, common.softmax))
operator("LogSoftmax")(partial(_along_axis, torch.log_softmax))
operator("Hardmax")(partial(_along_axis, _hardmax))


def _require_per_channel(x: Tensor, *parameters: Tensor) -> None:
    if any(part.shape != x.shape[1:2] for part in parameters):
        raise Unsupported(f"its parameters do not have one value for each channel of {list(x.shape)}")
