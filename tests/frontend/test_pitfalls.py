"""Kinds of fault that other tools have shipped, each from PyTorch to the emulated core."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from tests.frontend.layer_cases import fn, parameter
from tests.support.torch_models import Net, check, draw, export, sqnr, with_statistics
from toolgen.accuracy.samples import Calls


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def side_by_side(layers):
    return Net(
        lambda m, *inputs: [layer(x) for layer, x in zip(m.layers, inputs, strict=True)], layers=nn.ModuleList(layers)
    )


def test_weights_computed_from_constants_are_folded():
    model = Net(
        lambda m, x: m.normed(F.linear(F.linear(x, m.packed[2:7]), m.other.T)),
        packed=parameter(9, 6),
        other=parameter(5, 4),
        normed=weight_norm(nn.Linear(4, 3)),
    )
    assert [name for name in check(model, draw((2, 6))).operators if name != "reshape"] == ["linear"] * 3


def test_constants_may_steer_control_flow_and_shapes():
    def forward(m, x):
        for size in m.sizes[m.sizes > 0].tolist():
            x = x.reshape(torch.Size(torch.stack([torch.tensor(size), m.sizes[0]]))) * float(m.gain)
        return x.tanh() if m.gain > 1 else x

    exported = export(Net(forward, sizes=torch.tensor([-1, 2, 3]), gain=torch.tensor(1.5)), draw((1, 12)))
    assert exported.graph.outputs[0].shape == (3, 4)
    assert exported.sqnrs()[0] > 30


def test_linear_weights_are_out_by_in():
    layers = [nn.Linear(1280, 1000), nn.Linear(7, 5), nn.Linear(16, 16)]
    exported = check(side_by_side(layers), draw((1, 1280), (1, 7), (1, 16), count=4), 30)
    for layer in layers:
        weight = layer.weight.detach()
        stored = (weight * (1 / (weight.abs().max() / 127))).round().to(torch.int8)
        assert stored.numpy().tobytes() in exported.data


@pytest.mark.parametrize("kernels", ["helium", "portable", "cmsis-nn"])
def test_a_large_bias_and_a_far_zero_point(kernels):
    layer = nn.Linear(256, 4)
    layer.bias.data = torch.tensor([6.0, -5.0, 4.0, -3.0])
    exported = export(layer, draw(lambda: torch.rand(1, 256) * 4))
    assert exported.graph.inputs[0].quant.zero_point == -128
    assert min(exported.sqnrs(exported.on_target(kernels=kernels))) > 40


def test_grouped_and_wide_depthwise_convolutions_without_bias():
    layers = [nn.Conv2d(8, 12, 3, groups=4, bias=False), nn.Conv2d(256, 256, 3, groups=256, bias=False)]
    check(side_by_side(layers), draw((1, 8, 5, 5), (1, 256, 4, 4), count=4), 30)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_layout_does_not_come_from_strides(layout):
    shapes = [(1, 3, 6, 7), (1, 1, 6, 7), (1, 3, 1, 1)]
    layers = [
        nn.Sequential(nn.Conv2d(c, c, 3, padding=1), nn.Flatten(), nn.Linear(c * h * w, 5)) for _, c, h, w in shapes
    ]
    samples = [tuple(x.contiguous(memory_format=layout) for x in sample) for sample in draw(*shapes)]
    check(side_by_side(layers).to(memory_format=layout), samples, 30)


def test_squeeze_and_excite_stays_integer_in_both_orders():
    def forward(m, x):
        gate = m.gate(x)
        return x * gate, gate * x

    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(6, 3, 1), nn.ReLU(), nn.Conv2d(3, 6, 1), nn.Hardsigmoid())
    assert not check(Net(forward, gate=gate), draw((1, 6, 5, 4)), 30).float_layers


def test_every_pooling_edge_rule():
    layers = [nn.MaxPool2d(3, 2, 1, ceil_mode=ceil) for ceil in (False, True)]
    layers += [nn.AvgPool2d(3, 2, 1, *rules) for rules in itertools.product((False, True), repeat=2)]
    model = Net(lambda m, *inputs: [layer(x + 1) for x in inputs for layer in m.layers], layers=nn.ModuleList(layers))
    check(model, draw((1, 3, 7, 5), (1, 3, 6, 8)), 30)


def test_layers_that_need_scratch():
    layers = [nn.Conv2d(12, 6, 1, groups=3), nn.ConvTranspose2d(5, 3, 3, (1, 2)), nn.ConvTranspose2d(4, 3, 4, 2, 1)]
    check(side_by_side(layers), draw((1, 12, 3, 5), (1, 5, 4, 3), (1, 4, 3, 5)), 30)


@pytest.mark.parametrize("kernels", ["helium", "cmsis-nn"])
def test_strided_conv1d_at_every_length(kernels):
    layers = nn.ModuleList(nn.Conv1d(4, 3, kernel, 4) for kernel in (3, 5, 8))
    model = Net(lambda m, x: [layer(x[..., :length]) for layer in m.layers for length in range(13, 21)], layers=layers)
    exported = export(model, draw((1, 4, 20), count=6))
    assert min(exported.sqnrs(exported.on_target(kernels=kernels))) > 30


def test_causal_dilated_conv1d():
    check(nn.Sequential(nn.ConstantPad1d((2, 0), 0), nn.Conv1d(3, 5, 2, dilation=2)), draw((1, 3, 11)), 30)


def test_extreme_accumulators_saturate_with_the_right_sign():
    layer = nn.Linear(2048, 4, bias=False)
    signs = torch.tensor([1.0, -1.0]).repeat(1024)
    layer.weight.data = torch.stack([signs, -signs, signs, -signs])
    nearly_cancelling = [torch.full((1, 2048), level) for level in (-1.0, 1.0)]
    nearly_cancelling[0][0, 0] += 1e-4
    exported = export(layer, nearly_cancelling)
    rows = exported.on_target(Calls([np.stack([signs, -signs])[:, None]]))
    assert [row[0].ravel().tolist() for row in rows] == [[127, -128, 127, -128], [-128, 127, -128, 127]]


@pytest.mark.parametrize("size", [0, 1e-9])
def test_a_dead_channel_keeps_its_bias(size):
    layer = nn.Conv2d(3, 4, 3)
    layer.weight.data[1] *= size
    layer.bias.data[1] = 1.5
    exported = export(layer, draw((1, 3, 5, 5)))
    (outputs,) = exported.decoded(exported.on_target())
    assert np.allclose(outputs[:, :, 1], 1.5, atol=0.02)
    assert sqnr(exported.samples.calibration.float_outputs[0], outputs) > 30


def test_a_layer_that_was_dead_throughout_calibration():
    model = Net(lambda m, x: m.fc((x - 100).relu()) + x, fc=nn.Linear(6, 6))
    check(model, draw((2, 6)), 30)


def test_repeated_and_scalar_operands():
    check(fn(lambda x: (x + x, x * x, 0.5 * x, x + 3, torch.cat([x, x]), x)), draw((2, 7)), 30)


def test_modules_whose_names_could_collide():
    model = Net(lambda m, x: m.a.b(m.a_b(m.a_b(x))), a=nn.ModuleDict({"b": nn.Linear(4, 4)}), a_b=nn.Linear(4, 4))
    assert list(check(model, draw((3, 4))).samples.accuracy["layers"]) == ["a_b", "a_b_2", "a.b"]


def test_batch_norm_is_not_folded_into_a_convolution_with_a_second_user():
    def forward(m, x):
        y = m.conv(x)
        return m.norm(y) + y

    check(Net(forward, conv=nn.Conv2d(3, 5, 3), norm=with_statistics(nn.BatchNorm2d(5))), draw((1, 3, 6, 5)), 30)
