"""Tensors. A shape always lists the axes in memory order, so no layout hides in strides."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

INT8, UINT8, INT16, INT32, INT64, FLOAT32, BOOL = (
    np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "int64", "float32", "bool")
)
ELEMENT_TYPES = (INT8, UINT8, INT16, INT32, INT64, FLOAT32, BOOL)
QUANTISED = (INT8, INT16)  # the types that activations are quantised to
MAX_ELEMENTS = 1 << 25


class GraphError(ValueError):
    """An operator was given operands or parameters that break its rules."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)


@dataclass(frozen=True)
class Quant:
    """real = (stored - zero_point) * scale"""

    scale: float
    zero_point: int
    nominal: bool = False  # the scale is a placeholder: a stock .pte gives only ratios for its hidden tensors

    def __post_init__(self) -> None:
        require(1e-37 < self.scale < 1e37, f"the scale {self.scale} is not a positive float32")
        require(-(1 << 15) <= self.zero_point < 1 << 15, f"the zero point {self.zero_point} is out of range")
        object.__setattr__(self, "scale", float(np.float32(self.scale)))
        object.__setattr__(self, "zero_point", int(self.zero_point))

    def quantize(self, real: Array, dtype: DTypeLike = INT8) -> Array:
        limits = np.iinfo(np.dtype(dtype).name)
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(real, FLOAT32) * (np.float32(1) / np.float32(self.scale)))
            return np.asarray(np.clip(np.nan_to_num(steps) + self.zero_point, limits.min, limits.max), dtype)

    def dequantize(self, stored: Array) -> Array:
        return np.asarray((stored.astype(INT32) - self.zero_point).astype(FLOAT32) * np.float32(self.scale))


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: np.dtype[Any]
    quant: Quant | None = None

    def __str__(self) -> str:
        text = f"{self.dtype}{list(self.shape)}"
        if self.quant is None:
            return text
        scale = "?" if self.quant.nominal else f"{self.quant.scale:.6g}"
        return f"{text} scale {scale} zero {self.quant.zero_point}"


@cache
def limits_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: np.dtype[Any]
    quant: Quant | None = None  # set where integers stand for real numbers; operators carry their own multipliers
    data: Array | None = None  # set on constants

    def __post_init__(self) -> None:
        self.shape = tuple(int(extent) for extent in self.shape)
        self.dtype = np.dtype(self.dtype)
        require(all(extent > 0 for extent in self.shape), f"the shape {list(self.shape)} is empty")
        require(self.size <= MAX_ELEMENTS, f"the shape {list(self.shape)} has more than {MAX_ELEMENTS:,} elements")

    @classmethod
    def constant(cls, data: Array, quant: Quant | None = None) -> Tensor:
        return cls(data.shape, data.dtype, quant, np.asarray(data, order="C"))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype, self.quant)

    @property
    def storage(self) -> tuple[Shape, np.dtype[Any]]:
        """The type without its scale: what decides the bytes."""
        return self.shape, self.dtype

    def note_scale(self, quant: Quant | None) -> bool:
        """Take this scale if the tensor's own is not known. Returns whether it did."""
        if quant is None or self.dtype.kind not in "iu":
            return False
        unknown = self.quant is None or (self.quant.nominal and self.quant.zero_point == quant.zero_point)
        if unknown:
            self.quant = quant
        return unknown

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"
