import torch
from torch import nn

from tests.support.torch_models import Net, draw, export, with_statistics


def test_batch_norm_joins_the_float_layer_before_it_and_other_scales_stay():
    def forward(net, x):
        return net.linear(net.norm(net.conv(x)).relu()) * net.by_row + net.by_row[:, 0]

    parts = {"conv": nn.Conv1d(3, 6, 3), "norm": with_statistics(nn.BatchNorm1d(6)), "linear": nn.Linear(7, 6)}
    module = Net(forward, by_row=torch.randn(6, 1), **parts)
    exported = export(module, draw((1, 3, 9)), keep_float=("*", "input0", "output0"))
    assert [exported.operators.count(name) for name in ("mul", "add")] == [1, 1]
    assert exported.sqnrs()[0] > 120
