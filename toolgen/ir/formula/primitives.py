"""What formulas are made of, as NumPy computes it. A back end translates these, and nothing else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from toolgen.ir.fixed_point import clamp, high_product, shift_right, wide
from toolgen.ir.float32.arithmetic import add, divide, fused, multiply, rounded
from toolgen.ir.tensor import FLOAT32, INT32, Array, limits_of

SEGMENT_BITS = 7  # an interpolated table has an entry for every 128 values


@dataclass(frozen=True)
class Table:
    """Constants that a formula looks up. Index 0 is at `origin`."""

    data: bytes
    dtype: np.dtype[Any]
    origin: int = 0

    @cached_property
    def entries(self) -> Array:
        return np.frombuffer(self.data, self.dtype)


def _to_int(whole: Array) -> Array:
    """Saturating. NaN gives 0."""
    return np.asarray(np.clip(np.nan_to_num(whole.astype(np.float64)), *limits_of(INT32)), INT32)


def _interpolate(x: Array, table: Table) -> Array:
    index, share = np.divmod(wide(x) + (1 << 15), 1 << SEGMENT_BITS)
    base = wide(table.entries[index])
    rise = table.entries[index + 1] - base
    return wide(base + ((rise * share + (1 << SEGMENT_BITS - 1)) >> SEGMENT_BITS))


# These flush their operands and their results.
FLOAT: dict[str, Callable[..., Any]] = {
    "add": add, "subtract": partial(rounded, np.subtract), "multiply": multiply, "divide": divide, "fused": fused,
    "square_root": partial(rounded, np.sqrt), "modulo": partial(rounded, np.fmod),
    "greater": np.greater, "at_least": np.greater_equal, "equal": np.equal,
}  # fmt: skip
# These are on int32, and wrap. Each is monotonic in each operand, so its extremes lie where its operands' do.
MONOTONIC: dict[str, Callable[..., Any]] = {
    "int_add": np.add, "int_subtract": np.subtract, "int_multiply": np.multiply,
    "int_min": np.minimum, "int_max": np.maximum,
    "clamp": lambda x, bounds: clamp(x, *bounds),
    "shift_left": np.left_shift, "shift_right": np.right_shift,
    "round_shift": lambda x, count: (wide(x) >> count - 1) + 1 >> 1,  # ties go up
    "round_shift_away": shift_right,  # ties go away from zero
    "high_product": high_product, "floor_product": lambda x, multiplier: wide(x) * multiplier >> 31,
}  # fmt: skip
OTHERS: dict[str, Callable[..., Any]] = {
    "negate": np.negative, "magnitude": np.abs, "int_abs": np.abs, "select": np.where, "nonzero": lambda x: x != 0,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "to_bits": lambda x: x.view(INT32), "from_bits": lambda x: x.view(FLOAT32), "to_float": lambda x: x.astype(FLOAT32),
    "round_to_int": lambda x: _to_int(np.rint(x)),
    "round_away": lambda x: _to_int(np.trunc(x + np.copysign(0.5, x, dtype=np.float64))),
    "lookup": lambda index, table: table.entries[index + table.origin], "interpolate": _interpolate,
    "long_multiply": lambda a, b: wide(a) * b,  # an int64, which only `requantise` takes
    "requantise": lambda sums, requant: requant.apply(sums),
}  # fmt: skip
PRIMITIVES = FLOAT | MONOTONIC | OTHERS
