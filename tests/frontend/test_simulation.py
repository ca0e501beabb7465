"""The search's simulation, which runs its trials and streams side by side."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.torch_models import Net, draw, sqnr, with_attempt
from toolgen import Stream
from toolgen.accuracy import replay
from toolgen.quantize.precision import Precisions
from toolgen.quantize.search import simulation
from toolgen.quantize.search.prices import CycleCounter, Prices
from toolgen.quantize.search.roundings import Roundings


def step(m, x):
    m.h.copy_(0.5 * m.h + m.conv(x).sigmoid())
    return m.out(m.h.flatten(1) * m.gain)


@pytest.fixture(scope="module", params=["int8", "int16"])
def streams(request):
    torch.manual_seed(0)
    parts = {"conv": nn.Conv1d(2, 4, 3), "out": nn.Linear(24, 3), "h": torch.zeros(1, 4, 6), "gain": torch.randn(24)}
    samples = [Stream(draw((1, 2, 8), count=count, seed=count)) for count in (3, 9, 1, 5)]
    exported, attempt = with_attempt(Net(step, **parts), samples, precision=request.param)
    return exported, Roundings(attempt.scales)


def test_the_ram_of_a_state_in_float_has_a_price(streams):
    exported, roundings = streams
    ((state, _),) = roundings.scales.program.states
    prices = Prices(roundings.scales, [], lambda _: exported.graph, CycleCounter(1))
    assert prices.of(Precisions(floats=frozenset({state.name}))) > 0


def test_it_makes_the_reference_s_errors(streams):
    exported, roundings = streams
    calls = exported.samples.calibration
    ((simulated,),), (reference,) = simulation.simulate(roundings, calls, [None]), replay.outputs(exported.graph, calls)
    assert sqnr(reference, simulated) > sqnr(reference, calls.float_outputs[0]) + 6


def test_a_trial_is_the_same_whatever_runs_beside_it(streams, monkeypatch):
    exported, roundings = streams
    calls, trials = exported.samples.calibration, [(), *((name,) for name in roundings.names), None]
    together = np.array(simulation.simulate(roundings, calls, trials))
    monkeypatch.setattr(simulation, "BATCH_ELEMENTS", 1)
    alone = np.array(simulation.simulate(roundings, calls, trials))
    errors, differences = (np.abs(x - alone).mean((1, 2, 3, 4))[1:] for x in (alone[0], together))
    assert (differences < 0.1 * errors).all()
