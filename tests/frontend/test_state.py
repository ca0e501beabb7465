"""Buffers that forward updates, and recurrent state."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.torch_models import Net, check, draw, export
from toolgen import Stream
from toolgen.accuracy.samples import Calls


def streams(shape, steps=6, count=4):
    return [Stream(draw(shape, count=steps, seed=seed)) for seed in range(count)]


def carry(m, x):
    y, (hidden, cell) = m.lstm(x, (m.hidden, m.cell))
    m.hidden.copy_(hidden)
    m.cell = cell.detach()
    return y


def test_twelve_steps_at_once_equal_three_calls_of_four_and_reset_restores():
    torch.manual_seed(0)
    lstm, sequences = nn.LSTM(5, 9, 2), [x for (x,) in draw((12, 1, 5), count=4)]
    whole = check(Net(lambda m, x: m.lstm(x)[0], lstm=lstm), sequences)
    model = Net(carry, lstm=lstm, hidden=torch.zeros(2, 1, 9), cell=torch.zeros(2, 1, 9))
    parts = export(model, [Stream(x.split(4)) for x in sequences])
    assert [state.tensor.dtype for state in parts.graph.states] == ["int16"] * 2
    assert not model.hidden.any()  # calibration left the state where it was

    steps = sequences[0].reshape(3, 4, 1, 5).numpy()[[0, 1, 2, 0, 0]]
    rows = parts.on_target(Calls([steps], resets=np.array([True, False, False, False, True])))
    first, second, third, unreset, reset = (row[0] for row in rows)
    assert np.array_equal(np.concatenate([first, second, third]), whole.stored_outputs(whole.samples.calibration)[0][0])
    assert np.array_equal(reset, first)
    assert not np.array_equal(unreset, first)


def test_state_that_the_caller_carries_has_one_scale_in_and_out():
    torch.manual_seed(0)
    samples = [(x, (hidden.tanh(), 3 * cell)) for x, hidden, cell in draw((4, 2, 5), (1, 2, 6), (1, 2, 6))]
    graph = check(nn.LSTM(5, 6), samples).graph
    assert [(port.tensor.dtype, port.quant) for port in graph.inputs[1:]] == [
        ("int16", x.quant) for x in graph.outputs[1:]
    ]


def causal_convolution(m, x):
    window = torch.cat([m.past, x], 2)
    m.past.copy_(window[..., -4:])
    return m.conv(window)


def rolled(m, x):
    m.past.copy_(m.past.roll(-2, 2))
    m.past[..., -2:] = x
    return F.conv1d(m.past, m.conv.weight)


def ring(m, x):
    m.past.index_copy_(2, m.position[None], x.sum(2, keepdim=True))
    m.position.add_(1).remainder_(4)
    return F.conv1d(m.past, m.conv.weight)


def ring_by_subscript(m, x):
    m.past[:, :, m.position] = x[..., 0]
    m.position = (m.position + 1) % 4
    return m.past.mean(2) + m.past[:, :, m.position]


def average(m, x):
    m.past.mul_(0.75).add_(0.25 * x.repeat(1, 1, 2))
    return m.past


def difference(m, x):
    change = x - m.past[..., :2]
    m.past[..., :2] = x
    return change


@pytest.mark.parametrize("forward", [causal_convolution, rolled, ring, ring_by_subscript, average, difference])
def test_a_buffer_lasts_between_calls(forward):
    torch.manual_seed(0)
    model = Net(forward, conv=nn.Conv1d(3, 4, 3, dilation=2), past=torch.randn(1, 3, 4), position=torch.tensor(0))
    exported = check(model, streams((1, 3, 2)), 30)
    assert exported.graph.states
    assert not exported.float_layers


def test_what_a_state_holds_is_not_rounded_again():
    model = Net(causal_convolution, conv=nn.Conv1d(3, 4, 3, dilation=2), past=torch.zeros(1, 3, 4))
    assert "table" not in export(model, streams((1, 3, 2))).operators
