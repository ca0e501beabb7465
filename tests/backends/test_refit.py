"""The shorter requantisations give the rule's byte for every sum."""

import numpy as np
import pytest

from toolgen import ir
from toolgen.backends.dsp.scaling import refitted_scaling
from toolgen.backends.helium.scaling import Scaling
from toolgen.ir.fixed_point import high_product
from toolgen.ir.intervals import Interval


@pytest.fixture(params=range(6))
def layer(request):
    """With a channel that never fires, one that hardly moves, and one with no factor at all."""
    rng = np.random.default_rng(request.param)
    multipliers, shifts = [*rng.integers(1 << 30, 1 << 31, 7), 0], [*rng.integers(-9, -5, 5), -8, -24, 0]
    zero_point_and_clamp = ((-128, -128, 127), (5, 5, 127), (-30, -20, 90))[request.param % 3]
    if request.param % 3 == 0:  # all 255 steps leave no bits to spare for such channels
        multipliers[6:], shifts[6:] = multipliers[:2], shifts[:2]
    sums = np.arange(-150_000, 150_001)[:, None] + np.array([0, 9, -900, 5000, 7, -1 << 18, 1 << 20, 3])
    return ir.Requant(multipliers, shifts, *zero_point_and_clamp), sums, Interval.of(sums[0], sums[-1])


def test_on_helium(layer):
    requant, sums, bounds = layer
    factors, scaling = Scaling.refitted(requant, bounds)
    product, shift = high_product(sums + factors.offsets, factors.multipliers) + scaling.addend, scaling.output.shift
    short = product.astype(np.int16).astype(int) + (1 << shift >> 1) >> shift
    assert np.abs(sums + factors.offsets).max() < 1 << 31
    np.testing.assert_array_equal(short.clip(requant.low, requant.high), requant.apply(sums))


@pytest.mark.parametrize("gain", [8, 12])
def test_with_the_dsp_extension(layer, gain):
    requant, sums, bounds = layer
    scaling = refitted_scaling(requant, bounds, gain)
    (_, addend, shift), held = scaling.requantiser.constants, (sums << gain) + scaling.offsets
    short = ((held * scaling.parameters[:, 0] >> 32) + addend >> shift) + scaling.requantiser.clamp.origin
    assert np.abs(held).max() < 1 << 31
    np.testing.assert_array_equal(short.clip(requant.low, requant.high), requant.apply(sums))


def test_negative_results_are_not_refitted():
    """Their ties round the other way, so the steps lie on no one line."""
    assert Scaling.refitted(ir.Requant([1 << 30], [-7], 0), Interval.of(-9999, 9999)) is None
