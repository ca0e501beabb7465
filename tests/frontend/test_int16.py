"""precision=int16 lowers every kind of integer layer, far more precisely than int8, and the target equals it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.torch_models import Net, draw, export


def convolutional():
    def forward(m, x):
        y = F.relu6(m.conv(x))
        y = F.max_pool2d(y + m.depthwise(y) * y.mean((2, 3), keepdim=True).sigmoid(), 2)
        y = F.interpolate(F.avg_pool2d(m.up(y), 3, 1, 1), scale_factor=1.5, mode="bilinear")
        return torch.cat([F.pad(y, (1, 1), value=0.5), F.pad(y.amax(1, keepdim=True), (0, 2))], 1)

    layers = {"conv": nn.Conv2d(3, 8, 3), "depthwise": nn.Conv2d(8, 8, 3, 1, 1, groups=8)}
    return Net(forward, **layers, up=nn.ConvTranspose2d(8, 4, 2, 2)), [(1, 3, 10, 10)]


def attention():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True)
    return Net(lambda m, x: m.norm(m.layer(x, torch.ones(20, 20).triu(1).bool())), layer=layer, norm=nn.RMSNorm(16)), [
        (1, 20, 16)
    ]


def recurrent():
    return Net(lambda m, x: m.gru(m.lstm(x)[0])[0], lstm=nn.LSTM(5, 9), gru=nn.GRU(9, 6)), [(7, 1, 5)]


def arithmetic():
    def forward(m, a, b):
        return torch.where(a > 0.5, a / (b.abs() + 1), torch.minimum(a, b)).cumsum(1) - a.sum(1, keepdim=True)

    return Net(forward), [(3, 9), (3, 9)]


@pytest.mark.parametrize(
    ("make", "at_least"), [(convolutional, 42), (attention, 45), (recurrent, 42), (arithmetic, 70)]
)
@pytest.mark.parametrize(("kernels", "board"), [("helium", "corstone300"), ("dsp", "mps2_an386")])
def test_int16_throughout(make, at_least, kernels, board):
    torch.manual_seed(0)
    module, inputs = make()
    exported = export(module, draw(*inputs, count=6), precision="int16")
    assert not exported.float_layers and {str(port.tensor.dtype) for port in exported.graph.outputs} == {"int16"}
    assert min(exported.sqnrs(exported.on_target(kernels=kernels, board=board))) > at_least
