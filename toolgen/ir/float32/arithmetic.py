"""Single operations. Their operands must be flushed already, and NumPy's warnings turned off."""

from __future__ import annotations

from typing import Any

import numpy as np

from toolgen.ir.tensor import FLOAT32, Array

SMALLEST_NORMAL = 2.0**-126
_DROPPED_BITS, _HALF = (1 << 29) - 1, 1 << 28  # of a float64, when it becomes a float32


def flush(x: Array) -> Array:
    """Denormals become zeros."""
    tiny = np.abs(x) < SMALLEST_NORMAL
    return np.where(tiny, np.copysign(x.dtype.type(0), x), x) if tiny.any() else x


def narrow(wide: Array) -> Array:
    """From float64. As on Arm, a result is flushed if it is too small before it is rounded."""
    if not np.abs(wide).min(initial=1) >= SMALLEST_NORMAL:
        wide = np.where(np.isnan(wide), np.nan, flush(wide))
    return np.asarray(wide, FLOAT32)


def rounded(operation: np.ufunc, *operands: Any) -> Array:
    """For +, -, *, / and sqrt, float64 has so many more bits that rounding twice gives the same as rounding once."""
    return narrow(operation(*operands, dtype=np.float64))


def add(a: Any, b: Any) -> Array:
    return rounded(np.add, a, b)


def multiply(a: Any, b: Any) -> Array:
    return rounded(np.multiply, a, b)


def divide(a: Any, b: Any) -> Array:
    return rounded(np.divide, a, b)


def fused(a: Any, b: Any, c: Any) -> Array:
    """a * b + c, rounded once."""
    return narrow(safe_sum(np.multiply(a, b, dtype=np.float64), c))


def safe_sum(product: Array, addend: Array) -> Array:
    """A float64 that rounds to the same float32 as the exact sum does.

    The float64 sum fails only where its own rounding put it on a float32, or halfway between two. It then moves one
    step back towards the exact sum.
    """
    total = np.asarray(product + addend)
    suspect = (total.view(np.int64) & _DROPPED_BITS) == _HALF
    return _repaired(total, product, addend, suspect | (np.abs(total) == SMALLEST_NORMAL))


def safe_sum_of_normals(product: Array, addend: Array) -> Array:
    """Quicker, for sums that are known not to be near the smallest normal number."""
    total = product + addend
    return _repaired(total, product, addend, (total.view(np.int64) & _DROPPED_BITS) == _HALF)


def _repaired(total: Array, product: Array, addend: Array, suspect: Array) -> Array:
    if suspect.any():
        a, b = (np.broadcast_to(x, total.shape)[suspect] for x in (product, addend))
        near = total[suspect]
        part = near - a
        error = (a - (near - part)) + (b - part)  # Knuth's two-sum
        total[suspect] = np.where(error == 0, near, np.nextafter(near, np.copysign(np.inf, error)))
    return total
