"""Helium's kernels for 16-bit activations. For a longer run, set TOOLGEN_GRAPHS to a factor."""

import os

import numpy as np
import pytest

from tests.support.nets import Net, check_on_target, kernels_of, samples_for
from tests.support.target import run_on_target
from tests.support.wide_nets import wide_graph
from toolgen import ir, pte
from toolgen.ir import ops
from toolgen.ir.tensor import INT16, INT64


@pytest.mark.parametrize("seed", range(5 * int(os.environ.get("TOOLGEN_GRAPHS", "1"))))
def test_random_layers_run_on_helium_and_equal_the_reference(seed):
    graph = wide_graph(seed)
    assert [pair for pair in kernels_of(graph) if not pair[1].startswith("helium")] == []
    samples = samples_for(graph)
    expected = [ir.Reference(graph).run(sample) for sample in samples]
    assert np.mean([(a != b).any() for a, b in zip(*expected[:2], strict=True)]) > 0.8
    for want, got in zip(expected, run_on_target(pte.write(graph), samples, interrupts=seed % 2 == 1), strict=True):
        for node, *pair in zip(graph.nodes, got, want, strict=True):
            np.testing.assert_array_equal(*pair, err_msg=f"{node.origin.layer} on {node.inputs}")


def test_sums_on_either_side_of_32_bits():
    """Weights of 127 on inputs of -32768 leave 32 bits at a depth of 517."""
    net, outputs = Net(), []
    for depth in (516, 517, 4000):
        weights = np.stack([np.full(depth, value, np.int8) for value in (127, -127, 1)])
        requant = ir.Requant.of([3e-3 / depth] * 3, 0, dtype=INT16, rounding=ir.Rounding.SINGLE)
        outputs.append(net.add(ops.Linear(weights, np.zeros(3, INT64), 0, requant), net.input(2, depth, dtype=INT16)))
    graph = net.finish(*outputs)
    samples = [[np.full(port.tensor.shape, value, INT16) for port in graph.inputs] for value in (-32768, 32767, 5)]
    check_on_target(graph, samples, fall_backs=())


def test_ties_round_up_with_every_form_of_factor():
    net, weights = Net(), np.ones((4, 1), np.int8)
    x, forms = (
        net.input(256, 1, dtype=INT16),
        [([1 << 30] * 4, [0, -1, -2, 3]), ([1 << 30, 1 << 30, 3, 5], [0, 4, -1, 30])],
    )
    requants = [ir.Requant(*form, 0, dtype=INT16, rounding=ir.Rounding.SINGLE) for form in forms]
    graph = net.finish(*(net.add(ops.Linear(weights, np.zeros(4, INT64), 0, requant), x) for requant in requants))
    ramp = np.arange(-128, 128).astype(INT16).reshape(x.shape)
    assert ir.Reference(graph).run([ramp])[0][[128 - 6, 128 - 3, 128 + 3], :2].tolist() == [[-3, -1], [-1, -1], [2, 1]]
    check_on_target(graph, [[ramp], [ramp * 255]], fall_backs=())
