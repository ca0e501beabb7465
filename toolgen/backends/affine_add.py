"""An Add as one affine formula that gives the same bytes.

TFLite and ExecuTorch rescale each addend and then their sum, and round each twice. But int8 addends make only 65,536
pairs, so a cheaper formula can be searched for, and proved equal on them all.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from toolgen.ir import Array, Node, Requant, ops
from toolgen.ir.fixed_point import INT32_MAX, high_product, wide, wrap
from toolgen.ir.tensor import INT8

MULTIPLIERS_TRIED = 400
NEAR_A_TIE = 2.0**-10  # of a step: only such pairs can tell the candidates apart
MOST_TIES = 1000


@dataclass(frozen=True)
class AffineAdd:
    """clamp(high_product(left * a + right * b + offset, multiplier) + zero point), on the stored a and b.

    The sum wraps to 32 bits. The zero point and the clamp are the Add's own.
    """

    left: int
    right: int
    offset: int
    multiplier: int

    def apply(self, a: Array, b: Array, requant: Requant) -> Array:
        total = wrap(self.left * wide(a) + self.right * wide(b) + self.offset)
        return np.asarray(np.clip(high_product(total, self.multiplier) + requant.zero_point, requant.low, requant.high))


def affine_add(node: Node) -> AffineAdd | None:
    op = node.op
    assert isinstance(op, ops.Add)
    if not op.requant.uniform:
        return None
    left, right, (multiplier, shift) = op.whole_factor(op.left), op.whole_factor(op.right), op.requant.factor
    if left is not None and right is not None and shift == 0:
        return AffineAdd(left, right, -left * op.left.zero_point - right * op.right.zero_point, multiplier)
    return _search(op) if all(x.dtype == INT8 for x in (*node.inputs, node.output)) else None


@lru_cache(maxsize=256)
def _search(op: ops.Add) -> AffineAdd | None:
    requant, sides = op.requant, (op.left, op.right)
    a, b = (values.ravel() for values in np.mgrid[-128:128, -128:128])
    wanted = wide(op.compute(a, b))
    last_factor = math.ldexp(requant.factor[0], requant.factor[1] - 31)
    left, right = (math.ldexp(side.multiplier, side.shift - 31 + op.headroom) * last_factor for side in sides)
    real = left * (a - op.left.zero_point) + right * (b - op.right.zero_point)
    close = np.argsort(np.abs(real % 1 - 0.5))[:MOST_TIES]
    close = close[np.abs(real[close] % 1 - 0.5) <= max(NEAR_A_TIE, abs(real[close[0]] % 1 - 0.5))]
    steps = wanted[close] - requant.zero_point

    finest = math.ceil(np.abs(real).max()) + 2  # a smaller multiplier would need a sum beyond 32 bits
    for multiplier in range(finest, finest + MULTIPLIERS_TRIED):
        factors = [round(math.ldexp(factor, 31) / multiplier) for factor in (left, right)]
        centring = -factors[0] * op.left.zero_point - factors[1] * op.right.zero_point
        sums = factors[0] * a[close] + factors[1] * b[close] + centring
        # Each pair allows a range of nudges to its sum. A clamped result sets no bound on that side.
        lowest, beyond = (-(-((steps + edge << 31) - (1 << 30)) // multiplier) - sums for edge in (0, 1))
        least = lowest[wanted[close] > requant.low].max(initial=-INT32_MAX)
        most = beyond[wanted[close] < requant.high].min(initial=INT32_MAX) - 1
        if least <= most:
            formula = AffineAdd(factors[0], factors[1], centring + int(np.clip(0, least, most)), multiplier)
            if np.array_equal(formula.apply(a, b, requant), wanted):
                return formula
    return None
