"""Arithmetic, logic, activations and casts."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.replay import common, quantized
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder, torch_type
from toolgen.importers.tflite import file
from toolgen.importers.tflite_float.operators import OPERATORS as operator
from toolgen.importers.torch.tracing import Unsupported

# In the order of the schema's ActivationFunctionType, which goes on with TANH.
FUSED_BOUNDS = ((None, None), (0, None), (-1, 1), (0, 6))
TANH = len(FUSED_BOUNDS)
RELUS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}

# Those that torch calls the same, but for case.
SAME_NAMES = (
    "ABS",
    "CEIL",
    "COS",
    "EXP",
    "FLOOR",
    "LOG",
    "LOGICAL_NOT",
    "NEG",
    "ROUND",
    "SIGN",
    "SIN",
    "SQUARE",
    "TANH",
)
UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in SAME_NAMES},
    "ELU": F.elu, "HARD_SWISH": F.hardswish, "LOGISTIC": torch.sigmoid,
    "COMPLEX_ABS": torch.abs, "REAL": torch.real, "IMAG": torch.imag,
}  # fmt: skip
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "EQUAL": torch.eq, "NOT_EQUAL": torch.ne, "GREATER": torch.gt, "GREATER_EQUAL": torch.ge, "LESS": torch.lt,
    "LESS_EQUAL": torch.le, "LOGICAL_AND": torch.logical_and, "LOGICAL_OR": torch.logical_or, "ATAN2": torch.atan2,
    "FLOOR_DIV": partial(torch.div, rounding_mode="floor"), "FLOOR_MOD": torch.remainder,
    "BITWISE_XOR": torch.bitwise_xor, "RIGHT_SHIFT": torch.bitwise_right_shift,
}  # fmt: skip
COMMON: dict[str, Callable[..., Tensor]] = {
    "POW": common.power, "SQRT": common.sqrt, "RSQRT": common.rsqrt, "SQUARED_DIFFERENCE": common.squared_difference,
    "MAXIMUM": common.maximum, "MINIMUM": common.minimum, "PRELU": common.prelu, "SELECT_V2": common.where,
}  # fmt: skip
ARITHMETIC = {"ADD": common.add, "SUB": common.subtract, "MUL": common.multiply, "DIV": common.divide}


def activate(x: Tensor, fused: int) -> Tensor:
    if not 0 <= fused <= TANH:
        raise Unsupported(f"its fused activation {fused} is not supported")
    return x.tanh() if fused == TANH else common.clamp(x, *FUSED_BOUNDS[fused])


def _arithmetic(function: Any, recorder: Recorder, x: Value, y: Value, *, fused_activation_function: int = 0) -> Value:
    return recorder.call(activate, recorder.call(function, x, y), fused_activation_function)


operator.add_builtins(UNARY, BINARY)
operator.add(COMMON)
for name, function in ARITHMETIC.items():
    operator(name)(partial(_arithmetic, function))
for name, bounds in RELUS.items():
    operator(name)(partial(lambda bounds, x: x.clamp(*bounds), bounds))


@operator("LEAKY_RELU")
def leaky_relu(x: Tensor, *, alpha: float = 0) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("GELU")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


@operator("ADD_N")
def add_all(*terms: Tensor) -> Tensor:
    return reduce(torch.add, terms)


@operator("SELECT")
def select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A condition of one axis picks whole rows."""
    return torch.where(condition.reshape(-1, *[1] * (x.ndim - 1)) if condition.ndim == 1 else condition, x, y)


@operator("CAST")
def cast(x: Tensor, *, stated: file.Tensor) -> Tensor:
    if stated.scales.any():
        raise Unsupported("its result has a scale")
    return x.to(torch_type(stated.dtype))


@operator("QUANTIZE", "DEQUANTIZE")
def unchanged(x: Tensor) -> Tensor:
    """Quantised tensors, and those of float16, are real numbers already."""
    return x


@operator("FAKE_QUANT")
def fake_quant(recorder: Recorder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    if not 2 <= num_bits <= 16:
        raise Unsupported(f"it has {num_bits} bits")
    low, high = int(narrow_range), 2**num_bits - 1
    scale = (max - min) / (high - low)
    zero_point = sorted((low, int(low - min / scale + 0.5), high))[1]
    return quantized.snap(recorder, x, quantized.Grid(scale, zero_point - low, 0, high - low))
