"""Long sums, each in its one order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from toolgen.ir.float32.arithmetic import add, flush, fused, multiply, narrow, safe_sum_of_normals
from toolgen.ir.tensor import FLOAT32, Array

LANES = 4


class Factors(NamedTuple):
    a: Array
    b: Array
    round_first: bool = False  # the product is rounded before it is added


def running(operation: np.ufunc, x: Array) -> Array:
    """Every partial sum or product along the first axis, from left to right."""
    x = flush(np.concatenate([np.full_like(x[:1], operation.identity), x]))
    partial = operation.accumulate(x, axis=0, dtype=FLOAT32)
    if not ((np.abs(partial) > 2.0**-125) | (partial == 0)).all():  # something is to be flushed, or is NaN
        for index in range(1, len(x)):
            partial[index] = narrow(operation(partial[index - 1], x[index], dtype=np.float64))
    return np.asarray(partial[1:])


def total(x: Array, axis: int) -> Array:
    """Element i joins partial sum i % 4, and the four add up as (s0 + s1) + (s2 + s3). The axis stays."""
    x = np.moveaxis(x, axis, 0)
    lanes = [running(np.add, x[lane::LANES])[-1:] if lane < len(x) else np.zeros_like(x[:1]) for lane in range(LANES)]
    return np.moveaxis(add(add(*lanes[:2]), add(*lanes[2:])), 0, axis)


def stay_normal(start: Array, left: Array, right: Array) -> bool:
    """Whether all are finite, and so coarse that no sum of `start` and of products can be denormal."""

    def finest_step(x: Array) -> float:
        sizes = np.abs(x)
        return float(sizes.min(initial=1, where=sizes > 0)) * 2.0**-24 if sizes.max() < 2.0**48 else 0.0

    return min(finest_step(start), finest_step(left) * finest_step(right)) >= 2.0**-125


def sum_of_products(start: Array, factors: Iterable[Factors], all_normal: bool) -> Array:
    """Add each product in turn. All come flushed; `all_normal`, from `stay_normal`, only saves time."""
    sums = start
    for a, b, round_first in factors:
        if not all_normal:
            sums = add(sums, multiply(a, b)) if round_first else fused(a, b, sums)
        elif round_first:
            sums = sums + a * b
        else:
            sums = safe_sum_of_normals(np.multiply(a, b, dtype=np.float64), sums).astype(FLOAT32)
    return sums
