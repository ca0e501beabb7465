"""The kernels for Armv6-M. For a longer run, set TOOLGEN_GRAPHS to a factor."""

import os
import subprocess
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tests.support import random_nets
from tests.support.cores import board_with
from tests.support.every_kernel import integer_layers
from tests.support.extreme_ops import extreme_graph
from tests.support.nets import Net, check_on_target, kernels_of, samples_for
from tests.support.target import build_image, options_for, run_on_target
from tests.support.wide_nets import wide_graph
from toolgen import codegen, ir, pte
from toolgen.asm import thumb1
from toolgen.backends.armv6m import conv
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.selection import choose
from toolgen.backends.table import ARMV6M
from toolgen.codegen.compilation import Compilation
from toolgen.image.toolchain import Toolchain
from toolgen.ir import ops
from toolgen.ir.tensor import INT8, INT16, UINT8
from toolgen.target import CPUS, Objective, Target, meter

FACTOR = int(os.environ.get("TOOLGEN_GRAPHS", "1"))
CORES = ("m0plus", "m23", "m0plus", "m33_no_dsp")


def check_each_layer(graph, seed=0, samples=None, **options):
    samples = samples or samples_for(graph)
    expected = [ir.Reference(graph).run(sample) for sample in samples]
    assert np.mean([(a != b).any() for a, b in zip(*expected[:2], strict=True)]) > 0.6
    options = {"kernels": "armv6m", "board": board_with(CORES[seed % 4]), "interrupts": seed % 2 == 1} | options
    made_by = {tensor: node for node in graph.nodes for tensor in node.outputs}
    for want, got in zip(expected, run_on_target(pte.write(graph), samples, **options), strict=True):
        for port, *pair in zip(graph.outputs, got, want, strict=True):
            node = made_by[port.tensor]
            np.testing.assert_array_equal(*pair, err_msg=f"{node.origin.layer} on {node.inputs}")


@pytest.fixture
def always_tuned(monkeypatch):
    """Plain C is smaller, and so may win on the few values that a test has."""
    monkeypatch.setattr("toolgen.codegen.compilation.with_prices", lambda target, graph: target)


def names(graph):
    return [kernel for _, kernel in kernels_of(graph, "armv6m", board_with("m0plus"))]


def test_every_integer_layer_under_a_fast_interrupt():
    check_on_target(integer_layers(stock=True), kernels="armv6m", board=board_with("m0plus"), interrupts=True)


@pytest.mark.parametrize("seed", range(4 * FACTOR))
def test_random_graphs(seed):
    graph = random_nets.random_graph(90_000 + seed)
    check_on_target(graph, kernels="armv6m", board=board_with(CORES[seed % 4]), interrupts=seed % 2 == 1)


@pytest.mark.parametrize("seed", range(FACTOR))
def test_random_layers_of_16_bits(seed, always_tuned):
    graph = wide_graph(seed, rounds=2)
    assert sum(name.startswith("armv6m") and "s16" in name for name in names(graph)) >= 3
    check_each_layer(graph, seed)


@pytest.mark.parametrize("seed", range(FACTOR))
def test_formulas_with_extreme_parameters(seed, always_tuned):
    graph = extreme_graph(seed, 4)
    assert np.mean([name.startswith("armv6m") for name in names(graph)]) > 0.4
    check_each_layer(graph, seed, samples_for(graph, 6))


@pytest.mark.parametrize(("depth", "outputs"), [(100, 30), (700, 7)])
def test_layers_with_equal_weights_store_them_once(depth, outputs):
    net = Net(4)
    results = [net.linear(net.input(2, depth), outputs, uniform=False)]
    op = net.graph.nodes[0].op
    results += [net.add(replace(op, bias=op.bias + 999 * n), net.input(2, depth)) for n in range(1, 6)]
    graph = net.finish(*results)
    assert all(name.startswith("armv6m") for name in names(graph))
    assert Compilation.of(graph, options_for("armv6m", board_with("m0plus"))).cost.constants < 2 * op.weights.size
    check_each_layer(graph)


@pytest.mark.parametrize("encoding", [Encoding.INT8, Encoding.PAIRED, Encoding.INT16])
@pytest.mark.parametrize("seed", range(FACTOR))
def test_each_encoding_on_random_windows_and_extreme_values(encoding, seed, monkeypatch):
    monkeypatch.setattr(conv.Windowed, "encodings", lambda _: [encoding])
    monkeypatch.setattr(conv.Direct, "accepts", lambda *_: False)
    net, outputs = Net((seed, encoding.value), stock=seed % 2 == 0), []
    net.bytes = lambda *shape: net.rng.choice([-127, 127, *range(-127, 128, 32)], shape).astype(INT8)
    for layer in (random_nets.conv, random_nets.conv, random_nets.pointwise, random_nets.grouped) * 3:
        size = net.pick((1, 1), (1, 90), (3, 21), (14, 4), (7, 7))
        outputs.append(layer(net, net.input(net.pick(1, 1, 2), *size, net.pick(1, 2, 3, 4, 6, 13))))
    graph = net.finish(*outputs)
    assert (
        sum(name.startswith("armv6m") and ("pairs" in name) != (encoding is Encoding.INT8) for name in names(graph))
        >= 5
    )
    samples = samples_for(graph, 2)
    check_each_layer(graph, seed, [*samples, [np.where(x < 0, -128, 127).astype(INT8) for x in samples[0]]])


def test_recurrent_layers_with_saturated_gates(always_tuned):
    net = Net(5)
    x = net.input(4, 2, 11)
    layers = [net.recurrent(x, cell, width) for cell in ("lstm", "gru") for width in (3, 6, 9, 17)]
    graph = net.finish(*(tensor for outputs in layers for tensor in outputs))
    assert any(node.op.from_input.shifts.any() for node in graph.nodes)
    check_on_target(graph, fall_backs=(), kernels="armv6m", board=board_with("m0plus"))


def test_two_weights_of_minus_128_are_not_paired():
    net = Net()
    weights = np.full((8, 1, 1, 16), -128, INT8)
    op = ops.Conv(weights, np.zeros(8, np.int32), 0, ir.Requant.of([4e-4], 0), ir.Window((1, 1)))
    graph = net.finish(net.add(op, x := net.input(1, 8, 8, 16)))
    check_each_layer(graph, samples=[[np.full(x.shape, value, INT8)] for value in (-128, 127)])


def test_every_way_to_rescale_on_every_sum(always_tuned):
    """A ramp puts sums on each tie, of both signs. The biases of 2^30 are those of channels that training killed."""
    net, half, full = Net(), 1 << 30, 2**31 - 1
    x, outputs = net.input(1, 1, 256, 2), []
    factors = [
        ([half] * 4, [-1, -2, -3, -1], [0, 1, -1, 7]),
        ([half, full, half + 0x8000, half + 0x7FFF], [0, -1, -2, 1], [0] * 4),
        ([half, half // 2, 0, 5], [0, 2, 0, 23], [0] * 4),
        ([half, half, full, half], [-1, -22, -31, -23], [0, half - 2**22, -half, 2**23 - half]),
    ]
    clamps = [(0, -128, 127, INT8), (-128, -128, 127, INT8), (5, 9, 50, INT8), (0, -40, 32767, INT16)]
    weights = np.array([0, 1] * 4, INT8).reshape(4, 1, 1, 2)
    for (multipliers, shifts, bias), clamp, rounding in product(factors, clamps, ir.Rounding):
        requant = ir.Requant(multipliers, shifts, *clamp, rounding)
        outputs.append(net.add(ops.Conv(weights, np.array(bias, np.int32), 0, requant, ir.Window((1, 1))), x))
    graph = net.finish(*outputs)
    assert [name for name in names(graph) if not name.startswith("armv6m")] == []
    ramp = np.arange(-128, 128).astype(INT8).repeat(2).reshape(x.shape)
    check_each_layer(graph, samples=[[ramp], [ramp[:, :, ::-1]]])


def test_strides_beyond_the_reach_of_an_offset(always_tuned):
    net = Net(2, stock=True)
    deep, broad = net.input(1, 3, 9, 600), net.input(1, 3, 400, 3)
    outputs = [
        net.conv(deep, 5, (3, 3), before=(1, 1)),
        net.conv(deep, 600, (3, 3), before=(1, 1), groups=600),
        net.conv(net.conv(deep, 3), 700),
        net.conv(broad, 6, (1, 70), (1, 3), groups=3),
        net.conv(broad, 9, (2, 3), (1, 1), dilation=(2, 50)),
        net.conv(broad, 3, (3, 3), (1, 1), dilation=(1, 100), groups=3),
        *(net.add(kind(ir.Window((2, 9), (1, 2), (1, 2), (0, 2))), deep) for kind in (ops.MaxPool, ops.AvgPool)),
        *(net.add(ops.AvgPool(ir.Window((3, width), (1, 50))), broad) for width in (85, 86)),
    ]
    graph = net.finish(*outputs)
    assert [name for name in names(graph) if not name.startswith("armv6m")] == []
    samples = samples_for(graph, 2)
    check_each_layer(graph, samples=[*samples, *([np.full_like(x, n) for x in samples[0]] for n in (-128, 127))])


def test_floats_on_either_side_of_every_step(always_tuned):
    net, quant = Net(), ir.Quant(0.0371, 5)
    steps = ((np.arange(-135, 255) + 0.5) * np.float32(quant.scale)).astype(np.float32).view(np.int32)
    near = (steps[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    values = np.append(near, np.float32([0, -0.0, 1e-42, -1e-42, 3e38, np.inf, -np.inf, np.nan, -np.nan]))
    x, kinds = net.input(len(values), dtype=np.float32), (ops.Quantize(quant), ops.DividingQuantize(quant, INT8))
    graph = net.finish(*(net.add(op, x, quant=quant) for op in (*kinds, ops.DividingQuantize(quant, UINT8))))
    assert set(names(graph)) == {"armv6m_quantize_f32_s8", "armv6m_dividing_quantize_f32_s8"}
    check_each_layer(graph, samples=[[values], [values[::-1]]])


def small_network():
    """Its depths are odd, and a slice leaves the second layer's input on an odd address."""
    net = Net(3, stock=True)
    x = net.add(ops.Slice(1, 1, 12), net.conv(net.input(1, 12, 9, 3), 5, (3, 3), before=(1, 1)))
    x = net.conv(x, 12, (3, 3), (2, 1), (1, 1))
    x = net.sum(net.conv(net.conv(x, 12, (3, 3), before=(1, 1), groups=12), 12), x)
    x = net.add(ops.MaxPool(ir.Window((2, 2), (2, 2))), x)
    return net.finish(net.linear(net.add(ops.Reshape((1, x.size)), x), 22))


def test_a_true_armv6m_core(always_tuned):
    check_on_target(small_network(), fall_backs={"copy"}, kernels="armv6m", board="microbit")


def test_a_loop_too_long_for_one_branch_goes_back_in_hops(always_tuned, monkeypatch):
    monkeypatch.setattr(thumb1, "CONDITIONAL_REACH", 60)
    monkeypatch.setattr(thumb1, "BRANCH_REACH", 100)
    net = Net(5)
    graph = net.finish(net.conv(net.input(1, 3, 7, 22), 9))
    check_on_target(graph, fall_backs=(), kernels="armv6m", board=board_with("m0plus"))


def test_the_cost_is_what_the_meter_finds(tmp_path):
    graph, board = small_network(), board_with("m0plus")
    image = build_image(pte.write(graph), tmp_path, kernels="armv6m", board=board)
    estimate = Compilation.of(graph, options_for("armv6m", board)).cost
    assert estimate.cycles == pytest.approx(meter.measure(image, "model", board)[0].cycles, rel=0.1)


def test_dearer_bytes_give_a_smaller_build():
    net = Net(1)
    net.bytes = lambda *shape: net.rng.integers(-127, 128, shape).astype(INT8)
    (node,) = net.finish(net.conv(net.input(1, 8, 64, 16), 16, (3, 3))).nodes

    def cost(**prices):
        return choose(node, [ARMV6M], Target(CPUS["cortex-m0plus"], objective=Objective(**prices))).cost

    fast = cost()
    assert cost(code=1000).code < 0.9 * fast.code
    assert cost(constants=1000).constants < 0.6 * fast.constants
    assert cost(scratch=1000).scratch < 0.3 * fast.scratch


def test_clang_takes_the_same_sources(tmp_path):
    board = board_with("m0plus")
    (tmp_path / "m.pte").write_bytes(pte.write(small_network()))
    for name, text in codegen.generate(tmp_path / "m.pte", "m", options_for("armv6m", board)).items():
        (tmp_path / name).write_text(text)
    flags = [*Toolchain(board.cpu, "clang").target_flags, "-O2", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["clang-19", *flags, "-c", "m.c", "m_helium.S"], cwd=tmp_path, check=True)
