"""Arithmetic and activations on single elements."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from toolgen.floatgraph.layers.pointwise import Activation, Affine, Cast, Clamp, Function, Prelu
from toolgen.importers.torch.tracing import ANY_POINTWISE, emit, keeps_float, node_of, rule, varies
from toolgen.ir import Quant
from toolgen.ir.ops.functions import FLOAT_FUNCTIONS, FUNCTIONS, PREDICATES

aten = torch.ops.aten
VERY_LOW = -1e9  # stands for lower finite values: float32's lowest would overflow a range
MAX_AFFINE_CHANNELS = 2048  # beyond this, a byte for each constant is worth more than its precision


@rule("_to_copy", "to", "type_as", "convert_element_type", with_op=True)
def cast(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    args = tuple(torch.empty(0, dtype=arg.dtype) if isinstance(arg, Tensor) else arg for arg in args)
    if not varies(x):
        return op(x, *args, **kwargs)
    dtype = op(torch.empty(x.shape, dtype=x.dtype), *args, **kwargs).dtype
    if dtype.is_complex:
        return NotImplemented
    dtype = torch.float32 if dtype.is_floating_point else dtype
    if x.is_floating_point() and dtype not in (torch.float32, torch.bool) and not keeps_float():
        return emit(Activation(partial(Tensor.to, dtype=dtype), settings=dtype), x)
    return x if dtype == x.dtype else emit(Cast(dtype), x)


@rule("quantize_per_tensor")
def quantize(x: Tensor, scale: Any, zero_point: Any, low: int, high: int, dtype: torch.dtype) -> Tensor:
    """A model that comes quantised keeps its 8-bit scales."""
    if dtype in (torch.int8, torch.uint8):
        quant = Quant(float(scale), int(zero_point) - 128 * (dtype == torch.uint8))
        node_of(x).meta.setdefault("trained", quant)
    return x


@rule("dequantize_per_tensor")
def dequantize(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return x if x.is_floating_point() else (x.float() - args[1]) * args[0]


@rule("relu", "relu6", "hardtanh", "clamp", "clamp_min", "clamp_max", with_op=True)
def clamp(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    name = op.overloadpacket.__name__
    given = [*args, *kwargs.values()] if name != "clamp_max" else [None, *args]
    defaults: Any = {"relu": [0, None], "relu6": [0, 6], "hardtanh": [-1, 1]}.get(name, [None, None])
    low, high = given + defaults[len(given) :]
    if not keeps_float() and x.is_floating_point() and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        return emit(Clamp(-math.inf if low is None else low, math.inf if high is None else high), x)
    x = x if low is None else function("maximum", x, low)
    return x if high is None else function("minimum", x, high)


def affine(x: Tensor, gain: Any, offset: Any) -> Tensor:
    """x * gain + offset for constants that broadcast, or NotImplemented if they do not suit `Affine`."""
    gain, offset = torch.broadcast_tensors(torch.as_tensor(gain).float(), torch.as_tensor(offset).float())
    shape = torch.broadcast_shapes(x.shape, gain.shape)
    long = [axis for axis, extent in enumerate(gain.shape, len(shape) - gain.ndim) if extent > 1]
    suits = len(long) <= 1 and math.prod(shape) == x.numel() and gain.numel() <= MAX_AFFINE_CHANNELS
    if keeps_float() or not suits or not (gain.isfinite().all() and offset.isfinite().all()):
        return NotImplemented
    x = x.float().reshape(shape)
    if (gain == 1).all() and (offset == 0).all():
        return x
    return emit(Affine(gain.reshape(-1), offset.reshape(-1), long[0] if long else None), x)


def scale_and_shift(x: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
    result = NotImplemented if varies(gain) or varies(offset) else affine(x, gain, offset)
    return x * gain + offset if result is NotImplemented else result


@rule("add", "sub", "rsub", "mul", "div", with_op=True)
def arithmetic(op: Any, left: Any, right: Any, alpha: Any = 1, rounding_mode: str | None = None) -> Tensor:
    name = op.overloadpacket.__name__
    if name == "rsub":
        name, left, right = "sub", right, left
    if alpha != 1:
        right = right * alpha
    dtype = torch.result_type(left, right)
    if rounding_mode:
        return getattr(torch, rounding_mode)(left / right) if dtype.is_floating_point else NotImplemented
    if dtype == torch.bool and name != "div":
        return function("logical_or" if name == "add" else "logical_and", left, right)
    result: Any = NotImplemented
    if (dtype.is_floating_point or name == "div") and not varies(right):
        constant = torch.as_tensor(right).float()
        forms = {"add": (1, constant), "sub": (1, -constant), "mul": (constant, 0), "div": (1 / constant, 0)}
        result = affine(left, *forms[name])
        if result is NotImplemented and name == "div" and not keeps_float():
            return function("mul", left, 1 / constant)
    elif dtype.is_floating_point and not varies(left) and name != "div":
        result = affine(right, *{"add": (1, left), "sub": (-1, left), "mul": (left, 0)}[name])
    return function(name, left, right) if result is NotImplemented else result


@rule("where")
def where(condition: Tensor, *choices: Any) -> Tensor:
    return function("where", condition, *choices) if choices else NotImplemented


@rule("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return function("where", mask, torch.as_tensor(value).to(x.dtype), x)


@rule("prelu", "_prelu_kernel")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.reshape(-1, *[1] * (x.ndim - 2)) if weight.ndim == 1 and x.ndim else weight
    if varies(x) and not varies(slopes) and slopes.numel() > 1 and not keeps_float():
        return emit(Prelu(slopes.detach().float()), x)
    return x.relu() + x.clamp(max=0) * slopes


@rule("rrelu", "rrelu_with_noise_functional", with_op=True)
def rrelu(op: Any, x: Tensor, *args: Any) -> Any:
    """Its random slope is the mean one, outside training."""
    given = [arg for arg in args if isinstance(arg, float)]
    result = torch.ops.aten.leaky_relu(x, sum([*given, *(1 / 8, 1 / 3)[len(given) :]]) / 2)
    return result if len(op._schema.returns) == 1 else (result, None)


@rule("glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


@rule("lerp")
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    return start + weight * (end - start)


@rule("logical_xor")
def logical_xor(left: Tensor, right: Tensor) -> Tensor:
    return function("ne", left.bool(), right.bool())


@rule(ANY_POINTWISE, "hardswish", "log_sigmoid", "floor_divide", with_op=True)
def activation(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    tensors = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Tensor)]
    x, *others = [arg for arg in tensors if varies(arg)] or tensors
    scalars = all(arg is x or (arg.numel() == 1 and arg.ndim <= x.ndim) for arg in tensors)
    tabulates = x.is_floating_point() or (x.dtype in (torch.int8, torch.uint8) and "floor_divide" not in op.name())
    if others or not scalars or not tabulates or keeps_float() or len(op._schema.returns) != 1:
        return NotImplemented
    exponent = f"{args[1]:g}" if op is aten.pow.Tensor_Scalar else ""
    name = op.overloadpacket.__name__ + exponent
    given = (None if arg is x else arg.item() if isinstance(arg, Tensor) else arg for arg in (*args, *kwargs.values()))
    layer = Activation(lambda value: op(*(value if arg is x else arg for arg in args), **kwargs), name, (op, *given))
    return emit(layer, x)


@rule(ANY_POINTWISE, "floor_divide", with_op=True)
def device_function(op: Any, *operands: Any, **kwargs: Any) -> Tensor:
    name = op.overloadpacket.__name__
    if name == "floor_divide":
        return torch.div(*operands, rounding_mode="floor")
    if name not in FUNCTIONS or kwargs:
        return NotImplemented
    dtype = torch.result_type(operands[0], operands[-1])
    if name in PREDICATES and not name.startswith("logical") and dtype.is_floating_point and not keeps_float():
        return getattr(torch, name)(operands[0] - operands[1], 0)  # the difference needs no common scale
    return function(name, *operands)


def function(name: str, *operands: Any) -> Tensor:
    """One of FUNCTIONS, with PyTorch's type promotion made explicit."""
    conditions, values = (operands[:1], operands[1:]) if name == "where" else ((), operands)
    dtype = torch.result_type(values[0], values[-1])
    if name.startswith("logical"):
        dtype = torch.bool
    elif dtype.is_floating_point or name in FLOAT_FUNCTIONS:
        dtype = torch.float32
    tensors = [value.to(dtype) if isinstance(value, Tensor) else torch.tensor(value).to(dtype) for value in values]
    if name == "where" and dtype == torch.float32:
        tensors = [x if varies(x) else x.clamp(min=VERY_LOW).where(x.isfinite(), x) for x in tensors]
    return emit(Function(name), *conditions, *tensors)
