"""The ways to convolve on Helium: which one is chosen, and that each is exact on awkward shapes."""

import pytest

from tests.support.nets import Net, check_on_target, kernels_of
from toolgen import ir
from toolgen.backends.helium.depthwise import LaneWiseDepthwise
from toolgen.ir import ops


def test_the_cheaper_depthwise_kernel_is_chosen():
    net = Net()
    x = net.input(1, 24, 24, 32)
    graph = net.finish(*(net.conv(x, 32, (3, 3), stride, (1, 1), groups=32) for stride in ((1, 1), (2, 2))))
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
