import subprocess

import numpy as np
import pytest

from tests.support.every_kernel import float_functions, float_layers, integer_layers
from tests.support.nets import Net, check_on_target, kernels_of
from toolgen import codegen, ir, pte
from toolgen.ir import ops

KERNEL_SETS = ["helium", "cmsis-nn", "portable"]
FALL_BACKS = {"helium": {"cast", "argmax"}}


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("stock", [False, True])
def test_integer_layers_under_a_fast_interrupt(kernels, stock):
    check_on_target(integer_layers(stock), None, FALL_BACKS.get(kernels), kernels=kernels, interrupts=True)


def test_the_library_serves_its_layers():
    chosen = kernels_of(integer_layers(), "cmsis-nn")
    assert {kernel for op, kernel in chosen if op in ("linear", "avg_pool", "max_pool")} == {
        "arm_fully_connected_s8", "arm_avgpool_s8", "arm_max_pool_s8",
    }  # fmt: skip
    assert {"arm_convolve_wrapper_s8", "arm_depthwise_conv_wrapper_s8"} <= {kernel for _, kernel in chosen}


@pytest.mark.parametrize("graph", [float_layers, float_functions])
@pytest.mark.parametrize("board", ["corstone300", "mps2_an386"])
def test_float_layers(graph, board):
    check_on_target(graph(), kernels="portable", board=board)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_filters_larger_than_a_panel(kernels):
    net = Net()
    x = net.input(1, 3, 5, 200)
    check_on_target(net.finish(net.conv(x, 190), net.conv(x, 21, (3, 3), before=(1, 1))), kernels=kernels)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_ties_of_both_signs(kernels):
    """Each accumulator lies on a half, for the multiplier's rounding or the shift's."""
    net = Net()
    x, weights = net.input(1, 1, 256, 1), np.ones((4, 1, 1, 1), np.int8)
    requant = ir.Requant([1 << 30] * 4, [0, -1, -2, -3], 0)
    y = net.add(ops.Conv(weights, np.zeros(4, np.int32), 0, requant, ir.Window((1, 1))), x)
    ramp = np.arange(-128, 128).astype(np.int8).reshape(x.shape)
    graph = net.finish(y, net.add(ops.AvgPool(ir.Window((1, 2))), x))
    assert ir.Reference(graph).run([ramp])[0][0, 0, [128 - 6, 128 - 3, 128 + 3, 128 + 6], :2].tolist() == [
        [-3, -2],
        [-1, -1],
        [2, 1],
        [3, 2],
    ]
    check_on_target(graph, [[ramp], [ramp[:, :, ::-1]]], kernels=kernels)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_extreme_accumulators_and_factors(kernels):
    net = Net()
    x, weights = net.input(1, 1, 4, 2048), np.stack([np.full(2048, value, np.int8) for value in (127, -128, 0, 1)])
    requant = ir.Requant([2**31 - 1, 1 << 30, 1 << 30, 1 << 30], [-19, -31, -10, 2], -3)
    op = ops.Conv(weights[:, None, None], np.array([0, 0, 99_999, 0], np.int32), -128, requant, ir.Window((1, 1)))
    samples = [[np.full(x.shape, value, np.int8)] for value in (127, -128, 0)]
    check_on_target(net.finish(net.add(op, x)), samples, kernels=kernels)


@pytest.mark.parametrize("kernels", ["helium", "portable"])
def test_a_softmax_row_too_long_for_a_32_bit_total(kernels):
    net = Net()
    x = net.input(2, 9000)
    x.quant = ir.Quant(0.002, 0)
    check_on_target(net.finish(net.softmax(x, 20)), kernels=kernels)


@pytest.mark.parametrize("kernels", ["helium", "portable"])
def test_state_lasts_between_calls(kernels):
    net = Net()
    x, window, delayed = net.input(1, 6), net.input(3, 6), net.input(3, 6)
    del net.graph.inputs[1:]
    shifted = net.add(ops.Concat(0), net.add(ops.Slice(0, 1, 3), window), x)
    net.graph.states = [
        ir.State(window, net.bytes(3, 6), shifted),
        ir.State(delayed, np.zeros((3, 6), np.int8), window),
    ]
    check_on_target(net.finish(net.linear(shifted, 5), delayed), kernels=kernels)


def test_gnu_and_llvm_assemble_the_same_code(tmp_path):
    """binutils has mis-encoded Helium instructions before."""
    for stock in (False, True):
        (tmp_path / "m.pte").write_bytes(pte.write(integer_layers(stock)))
        (tmp_path / "m.S").write_text(codegen.generate(tmp_path / "m.pte", "m", codegen.Options())["m_helium.S"])
        listings = []
        for compiler in (["arm-none-eabi-gcc"], ["clang-19", "--target=arm-none-eabi"]):
            subprocess.run([*compiler, "-mcpu=cortex-m55", "-mfloat-abi=hard", "-c", "m.S"], cwd=tmp_path, check=True)
            dump = ["llvm-objdump-19", "-d", "--no-show-raw-insn", "--no-leading-addr", "--mcpu=cortex-m55", "m.o"]
            lines = subprocess.check_output(dump, cwd=tmp_path, text=True).splitlines()
            listings.append([line for line in lines if line.strip().startswith("v")])
        assert listings[0] == listings[1] and len(listings[0]) > 1000


@pytest.mark.parametrize("kernels", ["helium", "portable"])
def test_recurrent_state_at_every_scale_and_with_saturated_gates(kernels):
    net = Net(5)
    x = net.input(6, 2, 11)
    layers = [net.recurrent(x, cell, width) for cell in ("lstm", "gru") for width in (3, 4, 6, 9, 13, 17, 32, 50)]
    assert len({(node.op.hidden_bits, node.op.cell_bits) for node in net.graph.nodes}) > 6
    assert any(node.op.from_input.shifts.any() for node in net.graph.nodes)
    check_on_target(net.finish(*(tensor for outputs in layers for tensor in outputs)), kernels=kernels)
