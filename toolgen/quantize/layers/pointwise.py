"""Arithmetic and activations on single elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from toolgen.ir import Quant, Window, ops
from toolgen.ir.tensor import BOOL, FLOAT32, INT8, INT16
from toolgen.quantize.builder import Builder
from toolgen.quantize.core import Layer
from toolgen.quantize.layers.weights import Weights
from toolgen.quantize.values import Value, holds


@dataclass(eq=False)
class Activation(Layer):
    """Any function of one element. It always becomes a table."""

    function: Callable[[Tensor], Tensor]
    name: str = ""
    pointwise = True

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


@dataclass(eq=False)
class Clamp(Layer):
    low: float
    high: float
    pointwise = selects = True

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)


@dataclass(eq=False)
class Affine(Layer):
    """x * gain + offset, with constants that vary along one axis, or are scalars if `axis` is None."""

    gain: Tensor
    offset: Tensor
    axis: int | None = None

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.axis is None

    def forward(self, x: Tensor) -> Tensor:
        shape = () if self.axis is None else (-1, *[1] * (x.ndim - 1 - self.axis))
        return x * self.gain.reshape(shape) + self.offset.reshape(shape)

    def lower(self, build: Builder, x: Value) -> Value:
        assert self.axis is not None
        x = build.arrange(build.int8(x), x.with_last(self.axis))
        integers, quant = Weights.of(self.gain.numpy().reshape(-1, 1, 1, 1)).integers(build, x, self.offset.numpy())
        shape = x.tensor.shape
        picture = x if len(shape) == 4 else build.view(x, (1, 1, math.prod(shape[:-1]), shape[-1]))
        return build.view(build.apply(ops.Conv(*integers, Window((1, 1))), picture, quant=quant), shape, x.order)


@dataclass(eq=False)
class Function(Layer):
    """One of the device's FUNCTIONS, with broadcasting."""

    name: str
    pointwise = True

    @property
    def selects(self) -> bool:  # type: ignore[override]
        return self.name in ("minimum", "maximum", "where")

    def forward(self, *operands: Tensor) -> Tensor:
        return getattr(torch, self.name)(*operands)

    def lower(self, build: Builder, *operands: Value) -> Value:
        if self.selects:
            conditions, choices = operands[:-2], build.common(*operands[-2:])
            return build.apply(ops.Function(self.name), *build.align(*conditions, *choices), quant=choices[0].quant)
        if not operands[0].is_real or self.name not in ("add", "sub", "mul", "div"):
            return self.lower_float(build, *operands)
        left, right = build.align(*map(build.int8, operands))
        quant = build.target.quant
        op: ops.Op
        if self.name == "mul":
            requant, quant = build.requant(left.q.scale * right.q.scale, 255 * 255)
            op = ops.Mul(left.q.zero_point, right.q.zero_point, requant)
        elif self.name == "div":
            op = ops.ReciprocalDiv(left.q, right.q, quant)
        else:
            op = ops.Add.between(left.q, right.q, quant, 1 if self.name == "add" else -1, *build.target.bounds)
        return build.apply(op, left, right, quant=quant)

    def lower_float(self, build: Builder, *operands: Value) -> Value:
        return build.apply(ops.Function(self.name), *build.align(*map(build.float32, operands)))


@dataclass(eq=False)
class Cast(Layer):
    dtype: torch.dtype

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.dtype in (torch.float32, torch.bool)

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)

    def lower(self, build: Builder, x: Value) -> Value:
        """Integers become real numbers at a scale of 1, where calibration shows that they fit."""
        if self.dtype != torch.float32 or holds(build.target.quant, np.array([1 << 16])):
            return self.lower_float(build, x)
        if x.tensor.dtype == BOOL:
            return build.apply(ops.Cast(INT8), x, quant=Quant(1, 0))
        if x.tensor.dtype != INT16:
            for name, limit in (("maximum", -(1 << 15)), ("minimum", (1 << 15) - 1)):
                x = build.apply(ops.Function(name), x, Value.constant(np.array(limit, x.tensor.dtype)))
            x = build.apply(ops.Cast(INT16), x)
        return build.int8(replace(x, quant=Quant(1, 0)), build.target.quant)

    def lower_float(self, build: Builder, x: Value) -> Value:
        dtype = FLOAT32 if self.dtype.is_floating_point else torch.empty(0, dtype=self.dtype).numpy().dtype
        return build.apply(ops.Cast(dtype), build.float32(x))
