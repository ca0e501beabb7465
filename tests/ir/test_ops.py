"""The integer references against float arithmetic that shares no code with them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.nets import Net
from toolgen import ir
from toolgen.ir import ops
from toolgen.ir.strides import StridedView

seeds = st.integers(0, 2**32)


@given(seeds, st.sampled_from([2, 7, 32, 100, 1000]), st.booleans(), st.sampled_from([1, 4, 30]))
def test_norm_is_within_a_step_of_float(seed, length, centred, quietness):
    net = Net(seed)
    x, gamma, beta, source, output = (
        net.bytes(4, length) // quietness,
        net.floats(length),
        net.floats(length),
        net.quant(),
        net.quant(),
    )
    real = source.dequantize(x).astype(float)
    real -= real.mean(1, keepdims=True) * centred
    exact = output.quantize(real / np.sqrt((real**2).mean(1, keepdims=True) + 1e-5) * gamma + beta)
    assert np.abs(ops.Norm(gamma, beta, 1e-5, centred, source, output).compute(x).astype(int) - exact).max() <= 1


@given(seeds, st.sampled_from([1, 10, 600, 9000]), st.floats(0.002, 0.5), st.integers(8, 16))
def test_softmax_is_within_a_step_of_float(seed, length, scale, bits):
    x, op = Net(seed).bytes(2, length), ops.Softmax.of(scale, bits)
    powers = np.exp((x - x.max(1, keepdims=True).astype(float)) * scale)
    assert np.abs(op.compute(x).astype(int) - op.output.quantize(powers / powers.sum(1, keepdims=True))).max() <= 1


def test_linear_weights_are_out_by_in():
    weights = np.array([[1, 2], [0, 0]], np.int8)
    op = ops.Linear(weights, np.zeros(2, np.int32), 0, ir.Requant.of(1, 0))
    assert op.compute(np.array([10, 1], np.int8)).tolist() == [12, 0]
    with pytest.raises(ir.GraphError, match=r"not \[out, in\]"):
        ops.Linear(np.ones((7, 5), np.int8), np.zeros(7, np.int32), 0, op.requant).result(ir.Tensor((1, 7), np.int8))


def test_average_ties_round_away_from_the_stored_zero():
    x = np.array([1, 2, -1, -2], np.int8).reshape(1, 1, 4, 1)
    assert ops.AvgPool(ir.Window((1, 2), (1, 2))).compute(x).ravel().tolist() == [2, -2]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 30)), min_size=1, max_size=4), st.integers(0, 9))
def test_a_walk_is_found_again_from_its_positions(loops, start):
    positions = StridedView(start, *zip(*loops, strict=True)).indices
    found = StridedView.through(positions)
    assert np.array_equal(found.indices, positions) and len(found.counts) <= len(loops)


def test_irregular_positions_are_no_walk():
    assert StridedView.through(np.array([0, 1, 2, 5, 6, 9])) is None
