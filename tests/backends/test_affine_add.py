import numpy as np

from tests.support.nets import Net, check_on_target
from toolgen import ir
from toolgen.backends.affine_add import affine_add
from toolgen.ir import ops

PAIRS = [values.astype(np.int8) for values in np.mgrid[-128:128, -128:128]]


def test_most_stock_additions_have_an_equal_formula():
    net = Net(stock=True)
    for _ in range(30):
        net.sum(net.input(2), net.input(2))
    found = [(node.op, formula) for node in net.graph.nodes if (formula := affine_add(node))]
    assert len(found) >= sum(bool(formula.shift) for _, formula in found) >= 24
    for op, formula in found:
        np.testing.assert_array_equal(formula.apply(*PAIRS), op.compute(*PAIRS))


def test_every_pair_on_the_target_with_a_formula_and_without():
    """With no headroom each addend rounds by itself, which no affine formula can do."""
    net, half = Net(stock=True), ops.Addend(0, 1 << 30, 0)
    a, b = net.input(256, 256), net.input(256, 256)
    graph = net.finish(net.sum(a, b), net.add(ops.Add(half, half, ir.Requant([1 << 30], [1], 0), 0), a, b))
    assert [affine_add(node) is not None for node in graph.nodes] == [True, False]
    check_on_target(graph, [PAIRS, [PAIRS[0], PAIRS[1][:, ::-1]]], fall_backs=())
