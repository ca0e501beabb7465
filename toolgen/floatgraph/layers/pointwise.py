"""Arithmetic and activations on single elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer
from toolgen.floatgraph.layers.weights import Weights
from toolgen.floatgraph.values import Storage, Value
from toolgen.ir import Quant, Window, ops
from toolgen.ir.ops import WideDiv
from toolgen.ir.ops.division import QUOTIENT_BITS
from toolgen.ir.ops.elementwise import ADD_HEADROOM, WIDE_ADD_HEADROOM
from toolgen.ir.tensor import BOOL, FLOAT32, INT8, INT16, limits_of

LARGE_MAP = 4096  # elements, from which a sum of feature maps gives up its last bits for speed
STEEPEST_IN_8_BITS = 2  # slope, above which the gentler ones would be too coarse


@dataclass(eq=False)
class Activation(Layer):
    """Any function of one element. Unless it runs in float, it becomes a table."""

    function: Callable[[Tensor], Tensor]
    name: str = ""
    settings: Hashable = None  # if given, two with equal settings compute the same
    pointwise = True

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)

    in_lanes = forward


@dataclass(eq=False)
class Clamp(Layer):
    low: float
    high: float
    pointwise = selects = True

    def forward(self, x: Tensor) -> Tensor:
        low, high = (None if math.isinf(bound) else bound for bound in (self.low, self.high))
        return x if low is None and high is None else x.clamp(low, high)

    in_lanes = forward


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
        scaled = x if (self.gain == 1).all() else x * self.gain.reshape(shape)  # in float, each step is a pass
        return scaled + self.offset.reshape(shape) if self.offset.any() else scaled

    def lower(self, build: Builder, x: Value) -> Value:
        assert self.axis is not None
        x = build.arrange(build.quantised(x), x.with_last(self.axis))
        integers, quant = Weights.of(self.gain.numpy().reshape(-1, 1, 1, 1)).integers(build, x, self.offset.numpy())
        shape = x.tensor.shape
        nhwc = x if len(shape) == 4 else build.view(x, (1, 1, math.prod(shape[:-1]), shape[-1]))
        return build.view(build.apply(ops.Conv(*integers, Window((1, 1))), nhwc, quant=quant), shape, x.order)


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
        left, right = build.align(*map(build.quantised, operands))
        if self.name == "div":
            return _divide(build, left, right)
        if self.name != "mul":
            return _add(build, left, right, 1 if self.name == "add" else -1)
        requant, quant = build.requant(left.q.scale * right.q.scale, left.largest * right.largest, left, right)
        return build.apply(ops.Mul(left.q.zero_point, right.q.zero_point, requant), left, right, quant=quant)

    def lower_float(self, build: Builder, *operands: Value) -> Value:
        return build.apply(ops.Function(self.name), *build.align(*map(build.float32, operands)))


@dataclass(eq=False)
class Prelu(Layer):
    """With a slope for each channel. Its integer steps are all elementwise, so that they fuse into one pass."""

    slopes: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return x.relu() + x.clamp(max=0) * self.slopes

    in_lanes = forward

    def lower(self, build: Builder, x: Value) -> Value:
        x, parts = build.quantised(x), []
        zero = Value.constant(np.array(x.q.zero_point, x.tensor.dtype), x.quant)
        for side, slopes in (("maximum", np.ones(1)), ("minimum", self.slopes.numpy())):
            steepest = float(np.abs(slopes).max()) or 1
            dtype = INT16 if build.is_wide(x) or steepest > STEEPEST_IN_8_BITS else INT8
            storage = Storage(Quant(steepest / np.iinfo(dtype).max, 0), dtype)
            half = build.apply(ops.Function(side), *build.align(x, zero), quant=x.quant)
            half, gains = build.align(half, Value.constant(storage.quantize(slopes), storage.quant))
            requant, quant = build.requant(x.q.scale * gains.q.scale, x.largest * gains.largest, x, gains)
            low, high = limits_of(requant.dtype)  # a clamp that follows applies to the sum
            multipliers = requant.multipliers >> 16 << 16 if dtype == INT8 else requant.multipliers  # for 16-bit lanes
            op = ops.Mul(x.q.zero_point, 0, replace(requant, multipliers=multipliers, low=low, high=high))
            parts.append(build.apply(op, half, gains, quant=quant))
        return _add(build, parts[0], parts[1], 1)


def _add(build: Builder, left: Value, right: Value, sign: int) -> Value:
    headroom = WIDE_ADD_HEADROOM if INT16 in (left.tensor.dtype, right.tensor.dtype) else ADD_HEADROOM
    target = build.target.no_finer_than(max(left.q.scale, right.q.scale) / (1 << headroom - 1))
    if headroom == WIDE_ADD_HEADROOM and len(left.shape) == 4 and left.tensor.size >= LARGE_MAP:
        sides = (left.q, left.tensor.dtype, 1), (right.q, right.tensor.dtype, sign)
        op = ops.Add.in_halfwords(sides, target.quant, *target.bounds, target.dtype)
    else:
        op = ops.Add.between(left.q, right.q, target.quant, sign, *target.bounds, target.dtype, headroom)
    return build.apply(op, left, right, quant=target.quant)


def _divide(build: Builder, left: Value, right: Value) -> Value:
    if not build.is_wide(left, right):
        return build.apply(
            ops.ReciprocalDiv(left.q, right.q, build.target.quant), left, right, quant=build.target.quant
        )
    left = build.convert(left, left.held_as.widened)
    step = left.q.scale / right.q.scale / (1 << QUOTIENT_BITS)
    requant, quant = build.requant(step, left.largest << QUOTIENT_BITS, left)
    return build.apply(WideDiv(0, right.q.zero_point, requant), left, right, quant=quant)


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
        too_large = x.tensor.dtype.itemsize > 2 and np.abs(build.target.storage.ends).max() >= 1 << 15
        if self.dtype != torch.float32 or too_large:
            return self.lower_float(build, x)
        if x.tensor.dtype == BOOL:
            return build.apply(ops.Cast(INT8), x, quant=Quant(1, 0))
        if x.tensor.dtype != INT16:
            for name, limit in (("maximum", -(1 << 15)), ("minimum", (1 << 15) - 1)):
                x = build.apply(ops.Function(name), x, Value.constant(np.array(limit, x.tensor.dtype)))
            x = build.apply(ops.Cast(INT16), x)
        return build.quantised(replace(x, quant=Quant(1, 0), storage=build.target.storage))

    def lower_float(self, build: Builder, x: Value) -> Value:
        dtype = FLOAT32 if self.dtype.is_floating_point else torch.empty(0, dtype=self.dtype).numpy().dtype
        return build.apply(ops.Cast(dtype), build.float32(x))
