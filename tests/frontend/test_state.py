"""Buffers that forward updates, and recurrent state."""

import collections
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.torch_models import Net, check, draw, export
from toolgen import Stream
from toolgen.accuracy.samples import Calls
from toolgen.support.errors import ToolgenError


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


def ring_of_windows(m, x):
    oldest = m.past[..., m.position : m.position + 2].clone()
    m.past[..., m.position : m.position + 2] = x
    at = m.position.item()
    m.past[0, :, at : at + 2] += oldest[0] / 2
    m.position = (m.position + 2) % 4
    return m.past.narrow(2, m.position, 2) + oldest


def average(m, x):
    m.past.mul_(0.75).add_(0.25 * x.repeat(1, 1, 2))
    return m.past


def difference(m, x):
    change = x - m.past[..., :2]
    m.past[..., :2] = x
    return change


@pytest.mark.parametrize(
    "forward", [causal_convolution, rolled, ring, ring_by_subscript, ring_of_windows, average, difference]
)
def test_a_buffer_lasts_between_calls(forward):
    torch.manual_seed(0)
    model = Net(forward, conv=nn.Conv1d(3, 4, 3, dilation=2), past=torch.randn(1, 3, 4), position=torch.tensor(0))
    exported = check(model, streams((1, 3, 2)), 30)
    assert exported.graph.states
    assert not exported.float_layers


def test_a_window_that_moves_cannot_be_changed_through_a_view():
    def forward(m, x):
        m.past[..., m.position : m.position + 2].copy_(x)
        m.position = 2 - m.position
        return m.past * 2

    with pytest.raises(ToolgenError, match=r"is changed in place; assign to it"):
        export(Net(forward, past=torch.zeros(1, 3, 4), position=torch.tensor(0)), streams((1, 3, 2)))


def test_what_a_state_holds_is_not_rounded_again():
    model = Net(causal_convolution, conv=nn.Conv1d(3, 4, 3, dilation=2), past=torch.zeros(1, 3, 4))
    assert "table" not in export(model, streams((1, 3, 2))).operators


def shifted(m, x):
    y = x + m.older
    m.older, m.old = m.old, x
    return y


def returns_the_old_value(m, x):
    y, m.old = m.old, x
    return y


def through_data(m, x):
    y = x - m.old + m.older
    m.older.data.copy_(m.old)
    m.old.data = x * 2
    return y


def through_an_object(m, x):
    m.holder.parts[0].mul_(0.5).add_(x)
    return m.old + 1


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.register_buffer("old", torch.zeros(1, 4))

    def forward(self, x):
        self.old = (self.fc(x) + self.old).tanh()
        return self.old


def test_state_lasts_in_any_submodule_however_it_is_written():
    torch.manual_seed(0)
    parts = []
    for forward in (shifted, returns_the_old_value, through_data, through_an_object):
        zeros = torch.zeros(1, 4)
        parts.append(Net(forward, old=zeros, older=zeros if forward is shifted else zeros.clone()))
        parts[-1].holder = types.SimpleNamespace(parts=[zeros]) if forward is through_an_object else None
    parts += [torch.jit.script(Scripted()), Scripted()]
    parts.append(parts[-1])  # one module, and so one state, used twice in a call

    def forward(m, x):
        m.old = m.old * 0.5 + x  # the same name as in the submodules
        return m.old, *(part(x) for part in m.parts)

    model = Net(forward, old=torch.ones(1, 4), parts=nn.ModuleList(nn.Sequential(part) for part in parts))
    assert len(check(model, streams((1, 4)), 28).graph.states) == 9


def count(m, x):
    m.memory += 1
    return x * (1 if m.memory < 1000 else -1)


def append(m, x):
    m.memory.append(x)
    return sum(m.memory)


def previous(m, x):
    y, m.memory = x + m.memory, x
    return y


def overwrite(m, x):
    y = x + torch.as_tensor(m.memory)
    m.memory[:] = x if torch.is_tensor(m.memory) else x.numpy()
    return y


def latch(m, x):
    m.memory = x if m.memory is None else m.memory
    return x - m.memory


def toggle(m, x):
    m.memory.flag = not m.memory.flag
    return x if m.memory.flag else -x


def keyed(m, x):
    y, m.memory["x"] = x + m.memory.get("x", 0), x
    return y


REMEMBERING = {
    "counter": (count, 0),
    "list": (append, []),
    "deque": (append, collections.deque([torch.zeros(1, 4)] * 3, 3)),
    "tensor": (previous, torch.zeros(1, 4)),
    "tensor in place": (overwrite, torch.zeros(1, 4)),
    "array": (overwrite, np.zeros((1, 4), np.float32)),
    "first input": (latch, None),
    "object": (toggle, types.SimpleNamespace(flag=True)),
    "dict": (keyed, {}),
}


@pytest.mark.parametrize("case", REMEMBERING)
def test_state_in_a_python_attribute_is_refused_by_name(case):
    part = Net(REMEMBERING[case][0])
    part.memory = REMEMBERING[case][1]
    silence_first = [(torch.zeros(1, 4),)] * 4 + draw((1, 4))
    with pytest.raises(ToolgenError, match=r"Python attribute 1\.memory\b.*register_buffer"):
        export(nn.Sequential(nn.Identity(), part), silence_first)


class Counting(nn.Module):
    calls: int

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_state_in_torchscript_attributes_and_closures_is_refused_by_name(tmp_path):
    torch.jit.script(nn.Sequential(Counting())).save(tmp_path / "counting.pt")
    with pytest.raises(ToolgenError, match=r"attribute 0\.0\.calls,"):
        export(nn.Sequential(torch.jit.load(tmp_path / "counting.pt")), draw((1, 4)))
    history = []
    with pytest.raises(ToolgenError, match="attribute history,"):
        export(Net(lambda m, x: history.append(x) or sum(history)), draw((1, 4)))


@pytest.mark.parametrize(("initial", "said"), [(None, "None"), (torch.zeros(1, 4), r"float32\[1, 4\]")])
def test_a_buffer_that_changes_its_shape_is_refused_by_name(initial, said):
    def grow(m, x):
        m.past = x if m.past is None else torch.cat([m.past, x])
        return m.past.mean(0)

    model = Net(grow)
    model.register_buffer("past", initial)
    with pytest.raises(ToolgenError, match=rf"the buffer past starts as {said}, but a call leaves"):
        export(model, draw((1, 4)))


def test_attributes_that_remember_nothing_are_no_state():
    def forward(m, x):
        if m.table is None:
            m.table = torch.arange(4.0).cos()
        m.fc.weight.data *= m.pruned
        m.seen["features"] = m.last = m.fc(x)
        return m.seen["features"] * m.table

    torch.manual_seed(0)
    fc = nn.Linear(4, 4)
    model = Net(forward, fc=fc, table=None, seen={}, pruned=torch.rand(4, 4) < 0.7)
    exported = export(model, draw((1, 4)))
    assert not exported.graph.states
    assert exported.sqnrs()[0] > 30
