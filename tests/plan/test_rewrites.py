import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.nets import Net, samples_for
from tests.support.random_nets import random_graph
from toolgen import ir, pte
from toolgen.ir import ops
from toolgen.plan import is_view, optimise


def work(graph):
    return [node.op.name for node in optimise(pte.parse(pte.write(graph))).nodes if not is_view(node)]


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_a_file_and_the_rewrites_change_no_byte(seed):
    graph = random_graph(seed)
    (sample,) = samples_for(graph, 1)
    expected = ir.Reference(graph).run(sample)
    actual = ir.Reference(optimise(pte.parse(pte.write(graph)))).run(sample)
    assert all(map(np.array_equal, expected, actual))


def test_causal_padding_folds_into_its_convolution():
    net = Net()
    assert work(
        net.finish(net.conv(net.input(1, 1, 20, 4), 6, (1, 3), before=(0, 4), after=(0, 0), dilation=(1, 2)))
    ) == ["conv"]


def test_flattening_a_picture_folds_into_the_weights():
    net = Net()
    flat = net.add(ops.Reshape((1, 126)), net.add(ops.Transpose((0, 3, 1, 2)), net.input(1, 6, 7, 3)))
    assert work(net.finish(net.linear(flat, 5))) == ["linear"]


def test_broadcasting_copies_nothing():
    net = Net()
    assert work(net.finish(net.mul(net.input(2, 5, 6), net.input(2, 1, 6)))) == ["mul"]


def test_heads_are_split_and_joined_in_place():
    net = Net()
    q, k = (net.add(ops.Transpose((1, 0, 2)), net.input(6, 2, 8)) for _ in range(2))
    assert work(net.finish(net.add(ops.Transpose((1, 0, 2)), net.matmul(q, k)))) == ["matmul"]
