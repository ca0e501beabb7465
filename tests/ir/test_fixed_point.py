from fractions import Fraction
from math import floor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from toolgen.ir import Quant, Requant, ops
from toolgen.ir.fixed_point import rescale

int32 = st.integers(-(2**31), 2**31 - 1)
quants = st.builds(Quant, st.floats(1e-3, 1), st.integers(-128, 127))


@given(int32, st.integers(0, 2**31 - 1), st.integers(-31, 0))
def test_rescale_rounds_ties_up_and_then_away_from_zero(value, multiplier, shift):
    high = floor(Fraction(value * multiplier, 2**31) + Fraction(1, 2))
    expected = floor(Fraction(abs(high), 2**-shift) + Fraction(1, 2)) * (-1 if high < 0 else 1)
    assert rescale(value, multiplier, shift) == expected


@given(st.floats(1e-12, 200), st.floats(-127, 127))
def test_our_multipliers_lose_almost_nothing(factor, steps):
    accumulator = int(np.clip(steps / factor, -(2**24), 2**24))
    if abs(accumulator * factor) < 127:
        assert abs(int(Requant.of(factor, 0).apply(np.array([accumulator]))[0]) - accumulator * factor) <= 0.51


@given(st.floats(0.02, 50), st.floats(0.2, 5), st.sampled_from([np.int8, np.int16]), st.booleans())
def test_a_wide_add_is_within_a_few_steps_of_the_real_sum(ratio, growth, dtype, in_halfwords):
    left, right = Quant(1 / 32767, 0), Quant(ratio / np.iinfo(dtype).max, 0)
    output, rng, wide = Quant(growth * max(ratio, 1) / 32767, 0), np.random.default_rng(0), np.dtype(np.int16)
    a, b = (rng.integers(np.iinfo(each).min, np.iinfo(each).max, 999).astype(each) for each in (wide, dtype))
    exact = np.clip((left.scale * a.astype(float) - right.scale * b) / output.scale, -32768, 32767)
    if in_halfwords:
        op = ops.Add.in_halfwords([(left, wide, 1), (right, b.dtype, -1)], output, -32768, 32767, wide)
    else:
        op = ops.Add.between(left, right, Quant(max(output.scale, right.scale / 2**14), 0), -1, dtype=wide, headroom=15)
    assert np.abs(op.compute(a, b) - exact).max() <= 1 + 12 / growth


@given(quants, quants, st.floats(0.05, 20), st.sampled_from([1, -1, 0.3]))
def test_add_is_the_real_sum_rounded(left, right, ratio, alpha):
    output = Quant(max(left.scale, right.scale) * ratio, 5)
    a, b = np.meshgrid(*[np.arange(-128, 128, 5).astype(np.int8)] * 2)
    exact = (left.dequantize(a).astype(float) + alpha * right.dequantize(b)) / output.scale + 5
    assert np.abs(ops.Add.between(left, right, output, alpha).compute(a, b) - np.clip(exact, -128, 127)).max() <= 0.53
