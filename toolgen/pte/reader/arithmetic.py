"""ATen's elementwise operators and reductions, as Function and Reduce."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from toolgen.ir import Tensor, ops
from toolgen.ir.ops.plain import FLOAT_FUNCTIONS, FUNCTIONS, arity
from toolgen.ir.tensor import BOOL, FLOAT32
from toolgen.pte.program import Value
from toolgen.pte.reader.memory import Memory, axis_of
from toolgen.pte.reader.registry import reads

Ints = list[int]
Operand = Tensor | float
OVERLOADS = ("out", "Tensor_out", "Scalar_out", "Tensor_Tensor_out", "Tensor_Scalar_out")


def _name(memory: Memory) -> str:
    return memory.call.operator.removeprefix("aten::").partition(".")[0]


def cast(memory: Memory, x: Operand, dtype: np.dtype[Any]) -> Tensor:
    if isinstance(x, Tensor):
        return x if x.dtype == dtype else memory.add(ops.Cast(dtype), x)
    with np.errstate(all="ignore"):
        return Tensor.constant(np.array(x).astype(dtype))


def apply(memory: Memory, function: str, *operands: Operand) -> Tensor:
    """A Function, after PyTorch's promotion of its operands to one type."""
    condition = [cast(memory, operands[0], BOOL)] if function == "where" else []
    values = operands[len(condition) :]
    types = [x.dtype for x in values if isinstance(x, Tensor)]
    floating = function in FLOAT_FUNCTIONS or FLOAT32 in types or any(isinstance(x, float) for x in values)
    dtype = FLOAT32 if floating else np.result_type(*types)
    return memory.add(ops.Function(function), *condition, *(cast(memory, x, dtype) for x in values))


def _formula(memory: Memory, out: Value, formula: Callable[..., Tensor], *operands: Value | float) -> None:
    """Evaluate in the output's layout. The formula gets `apply`, then the operands."""
    loaded = [memory.load(x, out.dim_order) if isinstance(x, Value) else x for x in operands]
    memory.store(out, cast(memory, formula(partial(apply, memory), *loaded), out.dtype), out.dim_order)


@reads(*(f"aten::{name}.out" for name in FUNCTIONS if arity(name) == 1))
def unary(memory: Memory, x: Value, out: Value) -> None:
    _formula(memory, out, lambda f, x: f(_name(memory), x), x)


@reads(*(f"aten::{name}.{overload}" for name in FUNCTIONS if arity(name) == 2 for overload in OVERLOADS))
def binary(memory: Memory, a: Value | float, b: Value | float, out: Value) -> None:
    _formula(memory, out, lambda f, a, b: f(_name(memory), a, b), a, b)


@reads("aten::add.out", "aten::add.Scalar_out", "aten::sub.out", "aten::sub.Scalar_out")
def add(memory: Memory, a: Value, b: Value | float, alpha: float, out: Value) -> None:
    _formula(memory, out, lambda f, a, b: f(_name(memory), a, b if alpha == 1 else f("mul", b, alpha)), a, b)


@reads("aten::rsub.Scalar_out")
def rsub(memory: Memory, x: Value, other: float, alpha: float, out: Value) -> None:
    _formula(memory, out, lambda f, x: f("sub", other, f("mul", x, alpha)), x)


@reads("aten::where.self_out")
def where(memory: Memory, condition: Value, a: Value | float, b: Value, out: Value) -> None:
    _formula(memory, out, lambda f, *operands: f("where", *operands), condition, a, b)


@reads("aten::masked_fill.Scalar_out")
def masked_fill(memory: Memory, x: Value, mask: Value, value: float, out: Value) -> None:
    where(memory, mask, value, x, out)


@reads("aten::clamp.out", "aten::hardtanh.out")
def clamp(memory: Memory, x: Value, low: float | None, high: float | None, out: Value) -> None:
    def formula(f: Callable[..., Tensor], x: Tensor) -> Tensor:
        x = x if low is None else f("maximum", x, low)
        return x if high is None else f("minimum", x, high)

    _formula(memory, out, formula, x)


@reads("aten::relu.out")
def relu(memory: Memory, x: Value, out: Value) -> None:
    clamp(memory, x, 0, None, out)


@reads("aten::leaky_relu.out")
def leaky_relu(memory: Memory, x: Value, slope: float, out: Value) -> None:
    _formula(memory, out, lambda f, x: f("where", f("gt", x, 0), x, f("mul", x, slope)), x)


@reads("aten::elu.out")
def elu(memory: Memory, x: Value, alpha: float, scale: float, input_scale: float, out: Value) -> None:
    def formula(f: Callable[..., Tensor], x: Tensor) -> Tensor:
        return f("mul", f("where", f("gt", x, 0), x, f("mul", f("expm1", f("mul", x, input_scale)), alpha)), scale)

    _formula(memory, out, formula, x)


@reads("aten::gelu.out")
def gelu(memory: Memory, x: Value, approximation: str, out: Value) -> None:
    def formula(f: Callable[..., Tensor], x: Tensor) -> Tensor:
        if approximation == "tanh":
            gate = f("tanh", f("mul", f("add", x, f("mul", f("pow", x, 3), 0.044715)), math.sqrt(2 / math.pi)))
        else:
            gate = f("erf", f("mul", x, math.sqrt(0.5)))
        return f("mul", f("mul", x, 0.5), f("add", gate, 1))

    _formula(memory, out, formula, x)


@reads("aten::scalar_tensor.out")
def fill(memory: Memory, value: float, out: Value) -> None:
    memory.put(out, memory.add(ops.Expand(out.stored_shape), cast(memory, value, out.dtype)))


@reads("aten::full.out", "aten::fill.Scalar_out")
def full(memory: Memory, _: Ints | Value, value: float, out: Value) -> None:
    fill(memory, value, out)


@reads("aten::full_like.out")
def full_like(memory: Memory, _: Value, value: float, _format: int | None, out: Value) -> None:
    fill(memory, value, out)


@reads("aten::arange.start_out")
def arange(memory: Memory, start: float, _stop: float, step: float, out: Value) -> None:
    with np.errstate(all="ignore"):
        memory.put(out, Tensor.constant((start + step * np.arange(math.prod(out.sizes))).astype(out.dtype)))


@reads(
    "aten::amax.out", "aten::amin.out", "aten::argmax.out", "aten::argmin.out", "aten::any.out", "aten::any.dims_out"
)
def reduce(memory: Memory, x: Value, dims: Ints | int | None, _keep: bool, out: Value) -> None:
    function, y = _name(memory), memory.load(x)
    if function in ("sum", "prod", "mean", "cumsum"):
        y = cast(memory, y, out.dtype)
    if dims is None or dims == []:
        y, axes = memory.reshape(y, [y.size]), [0]
    else:
        axes = [axis_of(dim, x) for dim in (dims if isinstance(dims, list) else [dims])]
    for axis in axes:
        y = memory.add(ops.Reduce(function, axis), y)
    memory.store(out, y)


@reads("aten::sum.IntList_out", "aten::mean.out", "aten::prod.int_out")
def typed_reduce(memory: Memory, x: Value, dims: Ints | int | None, keep: bool, _type: int | None, out: Value) -> None:
    reduce(memory, x, dims, keep, out)


@reads("aten::cumsum.out")
def cumsum(memory: Memory, x: Value, dim: int, _type: int | None, out: Value) -> None:
    reduce(memory, x, dim, True, out)
