"""The ways to convolve on Helium: which one is chosen, and that each is exact on awkward shapes."""

import numpy as np
import pytest

from tests.support.nets import Net, check_on_target, kernels_of
from toolgen import ir
from toolgen.backends.helium.conv import Interleaved, Windowed
from toolgen.backends.helium.depthwise import LaneWiseDepthwise
from toolgen.ir import ops
from toolgen.ir.tensor import INT8, INT16


def test_the_cheaper_depthwise_kernel_is_chosen():
    net = Net()
    x = net.input(1, 24, 24, 32)
    graph = net.finish(*(net.conv(x, 32, (3, 3), stride, (1, 1), groups=32) for stride in ((1, 1), (4, 4))))
    assert [kernel for _, kernel in kernels_of(graph)] == ["helium_depthwise_s8", "helium_lanewise_depthwise_s8"]


@pytest.mark.parametrize("stock", [False, True])
def test_lane_wise_depthwise_on_any_window(stock, monkeypatch):
    monkeypatch.setattr(LaneWiseDepthwise, "cycles", lambda _: 0)
    net, outputs = Net(1, stock), []
    for _ in range(14):
        x = net.input(net.pick(1, 2), net.between(5, 8), net.between(7, 12), net.pick(2, 8, 13, 16, 40, 131))
        kernel, stride, before, after, dilation = (
            (net.between(*limits), net.between(*limits)) for limits in ((2, 3), (1, 3), (0, 2), (0, 2), (1, 2))
        )
        outputs.append(net.conv(x, x.shape[3], kernel, stride, before, after, dilation, groups=x.shape[3]))
    graph = net.finish(*outputs)
    assert {kernel for op, kernel in kernels_of(graph) if op == "conv"} == {"helium_lanewise_depthwise_s8"}
    check_on_target(graph, interrupts=stock)


def only(monkeypatch, kind):
    """The other ways to make a depthwise layer refuse it."""
    accepts = Windowed.accepts.__func__
    monkeypatch.setattr(Windowed, "accepts", classmethod(lambda cls, *rest: cls is kind and accepts(cls, *rest)))
    monkeypatch.setattr(LaneWiseDepthwise, "accepts", lambda *_: False)


@pytest.mark.parametrize("stock", [False, True])
def test_interleaved_depthwise_on_any_small_window(stock, monkeypatch):
    only(monkeypatch, Interleaved)
    net, outputs = Net(4, stock), []
    windows = [((3, 3), (1, 1))] * 6 + [((1, 9), (1, 1)), ((4, 4), (1, 1)), ((5, 1), (1, 1)), ((1, 1), (1, 1))]
    for kernel, dilation in [*windows, ((2, 2), (2, 3)), ((2, 3), (1, 2))]:
        x = net.input(net.pick(1, 2), net.between(5, 8), net.between(9, 14), net.pick(2, 4, 7, 8, 18, 45))
        stride = net.pick((1, 1), (1, 1), (2, 2), (1, 3))
        before, after = (tuple(net.between(0, size // 2) for size in kernel) for _ in range(2))
        outputs.append(net.conv(x, x.shape[3], kernel, stride, before, after, dilation, groups=x.shape[3]))
    check_on_target(net.finish(*outputs), fall_backs=(), interrupts=stock)


def test_neighbours_share_a_load_of_a_planar_window(monkeypatch):
    only(monkeypatch, Windowed)
    net = Net(5)
    x, windows = net.input(1, 9, 20, 10), (((3, 3), (1, 1)), ((3, 3), (2, 2)), ((1, 5), (1, 1)), ((2, 3), (1, 2)))
    check_on_target(net.finish(*(net.conv(x, 10, *window, (0, 1), groups=10) for window in windows)), fall_backs=())


def test_windows_that_end_in_half_a_chunk():
    net = Net(6, stock=True)
    shapes = ((1, 1, 7), (7, 3, 5), (9, 8, 18), (1, 24, 11), (5, 21, 16), (4, 200, 9), (1, 216, 6))
    check_on_target(net.finish(*(net.conv(net.input(1, 2, width, depth), outputs) for width, depth, outputs in shapes)))


def test_pixels_of_three_bytes_are_copied_as_words():
    net = Net(7)
    x, windows = net.input(2, 11, 21, 3), (((3, 3), (2, 2), (0, 0), (1, 1)), ((3, 3), (1, 1), (1, 1)))
    check_on_target(net.finish(*(net.conv(x, 6, *window) for window in (*windows, ((5, 5), (2, 1), (2, 2))))))


@pytest.mark.parametrize(("source", "result"), [(INT8, INT16), (INT16, INT8), (INT8, INT8), (INT16, INT16)])
def test_every_pair_of_types_is_tuned_even_with_a_bias_beyond_32_bits(source, result):
    """A channel whose weights have all but vanished has such a bias."""
    net, outputs = Net(8), []
    for depth, groups, size, huge in (
        (3, 1, 3, 0),
        (3, 1, 3, 1),
        (1, 1, 3, 1),
        (120, 1, 1, 1),
        (6, 6, 3, 1),
        (6, 6, 3, 0),
    ):
        weights, x = net.bytes(6, size, size, depth // groups), net.input(1, 5, 6, depth, dtype=source)
        gain = np.iinfo(result).max / np.iinfo(source).max / 200 / np.sqrt(weights[0].size)
        bias, factors = net.bytes(6).astype("int64"), np.full(6, gain)
        if huge:
            bias[2], factors[2] = 5 << 32, 1e-9
        requant = ir.Requant.of(factors, 3, dtype=result, rounding=ir.Rounding.SINGLE)
        window = ir.Window((size, size), (1, 1), (size // 2,) * 2, (size // 2,) * 2)
        outputs.append(net.add(ops.Conv(weights, bias, 0, requant, window), x))
    check_on_target(net.finish(*outputs), fall_backs=())


def test_windows_within_a_row_and_global_averages():
    net = Net(2)
    x, tall = net.input(2, 3, 41, 5), net.input(2, 30, 19, 11)
    rows = [net.conv(x, 13, (1, 4), (2, 3)), net.conv(x, 8, (1, 3), dilation=(1, 9)), net.conv(x, 3, (1, 41))]
    averages = [net.add(ops.AvgPool(ir.Window((height, 19), (height, 1))), tall) for height in (30, 17)]
    graph = net.finish(*rows, *averages)
    assert [kernel for _, kernel in kernels_of(graph)] == ["helium_conv_s8"] * 3 + ["helium_global_avg_pool_s8"] * 2
    check_on_target(graph)


def test_results_far_beyond_16_bits_still_saturate():
    """The first saturation is left out only where the weights prove that it cannot matter."""
    net = Net(3)
    x, weights = net.input(40, 2), net.bytes(12, 2)
    layers = (ops.Linear(weights, net.bytes(12).astype("int32"), 0, ir.Requant.of(factor, 5)) for factor in (0.01, 40))
    mild, wild = (net.add(layer, x) for layer in layers)
    check_on_target(net.finish(net.add(ops.Concat(1), mild, mild, wild)))
