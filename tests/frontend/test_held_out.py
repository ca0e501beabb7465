"""The build judges itself on samples that it was not fitted to, and is right on what its samples never do."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support import torch_models
from tests.support.torch_models import Net, draw, sqnr
from toolgen import Stream
from toolgen.accuracy import replay
from toolgen.accuracy.samples import Calls
from toolgen.support.errors import ToolgenError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def export(module, samples, **options):
    return torch_models.export(module, samples, calibration="tail", **options)


def auto(module, samples, **options):
    return export(module, samples, precision="auto", **options)


def compare(exported, module, samples):
    """The float model's output and the quantised one's, for consecutive calls."""
    calls = Calls([torch.stack(column).numpy() for column in zip(*samples, strict=True)])
    with torch.no_grad():
        expected = np.stack([module(*sample).numpy().copy() for sample in samples])
    return expected, replay.outputs(exported.graph, calls)[0]


def said(exported, kind="warnings"):
    return " ".join(exported.samples.accuracy[kind])


def types(exported):
    return {str(node.output.dtype) for node in exported.graph.nodes}


def perceptron(inputs, hidden, outputs, bias=True):
    return nn.Sequential(nn.Linear(inputs, hidden, bias), nn.ReLU(), nn.Linear(hidden, outputs, bias))


@pytest.mark.parametrize("sample", [
    (1, 8), lambda: torch.randn(1, 8).mul(0.6).exp(), lambda: torch.randn(1, 8) * torch.randn(()).mul(0.3).exp(),
], ids=["normal", "lognormal", "levels"])  # fmt: skip
def test_a_hundred_samples_serve_thousands_at_the_reported_ratio(sample):
    module = perceptron(8, 32, 3)
    exported = auto(module, draw(sample, count=100))
    fresh = sqnr(*compare(exported, module, draw(sample, count=2000, seed=1)))
    assert fresh > 31 and fresh == pytest.approx(exported.samples.accuracy["held_out"]["sqnr_db"], abs=3)
    assert types(exported) == {"int8"} and not said(exported)


def test_no_room_is_spent_beyond_a_hard_limit():
    graph = export(nn.Sigmoid(), draw(lambda: (3 * torch.randn(1, 4)).clamp(0, 6), count=40)).graph
    assert graph.inputs[0].quant.scale == pytest.approx(6 / 255) and graph.outputs[0].quant.scale <= 1.001 / 255


def test_held_out_samples_set_no_scale():
    """Each sample is twice as large as the last, so the last ones lie far beyond what the others show."""
    samples = [(x * 2.0**index,) for index, (x,) in enumerate(draw(lambda: torch.rand(1, 64) + 1, count=12))]
    figures = export(nn.ReLU(), samples).samples.accuracy
    assert figures["sqnr_db"] > 25 > figures["held_out"]["sqnr_db"]
    with pytest.raises(ToolgenError, match="on held-out samples is"):
        export(nn.ReLU(), samples, min_sqnr=figures["held_out"]["sqnr_db"] + 0.1)


def test_too_few_and_too_alike():
    assert "too few: give 100 in place of 3" in said(auto(nn.Linear(8, 1), draw((1, 8), count=3)))
    copies = [(x + 0.01 * torch.randn(1, 8),) for (x,) in draw((1, 8), count=4) * 25]
    assert "the 100 count as 4. Give 100" in said(auto(nn.Linear(8, 1), copies))
    assert re.search(r"may be \d+ dB off.*give \d+ in place of 12", said(auto(nn.Linear(8, 1), draw((1, 8))), "notes"))


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("sample", [(1, 8), lambda: torch.randn(1, 8).mul(0.5).exp()], ids=["normal", "lognormal"])
def test_as_many_samples_as_it_asks_for_will_do(sample, count):
    module = perceptron(8, 16, 1)
    few = auto(module, draw(sample, count=count))
    wanted = int(re.search(r"give (\d+) in place of", said(few) + said(few, "notes"))[1])
    enough = auto(module, draw(sample, count=wanted))
    fresh = sqnr(*compare(enough, module, draw(sample, count=500, seed=1)))
    assert not said(enough) and fresh == pytest.approx(enough.samples.accuracy["held_out"]["sqnr_db"], abs=3)


def test_weights_are_not_fitted_to_copies():
    module, used = perceptron(64, 16, 4), torch.arange(64) > 0
    module[0].weight.data[:, 0] *= 100
    copies = [((x + 0.01 * torch.randn(1, 64)) * used,) for (x,) in draw((1, 64), count=20) for _ in range(10)]
    exported = auto(module, copies)
    fresh = sqnr(*compare(exported, module, draw(lambda: torch.randn(1, 64) * used, count=100, seed=1)))
    assert fresh > 25 and fresh == pytest.approx(exported.samples.accuracy["held_out"]["sqnr_db"], abs=3)


def test_quiet_samples_are_judged_by_themselves():
    module, loud = perceptron(16, 32, 4, bias=False), draw((1, 16), count=100)
    samples = [(x * (1, 0.005)[index % 2],) for index, (x,) in enumerate(loud)]
    assert "on the quiet samples" in said(export(module, samples))
    assert sqnr(*compare(auto(module, samples), module, [(0.005 * x,) for (x,) in draw((1, 16), seed=1)])) > 22


def readings(count, faults):
    """The first feature is large and tells two classes apart. The last is tiny, unless there is a fault."""
    x = torch.randn(count, 1, 4) * torch.tensor([300, 1, 1, 0.02])
    x[:faults, 0, 3] += 1
    return [(row,) for row in x]


@pytest.mark.parametrize("faults", [0, 5])
@pytest.mark.parametrize("ending", [lambda x: x.argmax(1), lambda x: x.softmax(1), lambda x: x])
def test_a_rare_or_unseen_class_is_chosen(ending, faults):
    head = nn.Linear(4, 3)
    head.weight.data, head.bias.data = torch.tensor([[-4.0, 0, 0, 0], [4, 0, 0, 0], [0, 0, 0, 30]]), torch.zeros(3)
    head.bias.data[2] = -10
    module = Net(lambda m, x: ending(m.head((x * m.units).tanh())), head=head, units=torch.tensor([1 / 300, 1, 1, 1]))
    exported = auto(module, readings(160, faults))
    actual = compare(exported, module, readings(16, 16))[1]
    assert ((actual.argmax(-1) if actual.ndim > 2 else actual) == 2).all() and not said(exported)
    assert ("never chooses class 2" in said(exported, "notes")) == (not faults)


def test_the_whole_of_a_long_stream_is_judged(monkeypatch):
    def forward(m, x):
        m.last, y = (level := m.linear(x * m.units)), level + m.last
        return y

    monkeypatch.setattr(replay, "ELEMENTS", 400)
    module = Net(forward, linear=nn.Linear(4, 4, False), units=torch.tensor([5e-3, 1, 1, 1]), last=torch.zeros(1, 4))
    sound = draw(lambda: torch.randn(1, 4) / module.units, count=40)
    exported = auto(module, [Stream([torch.zeros(1, 4)] * 100 + [x for (x,) in sound])])
    assert sqnr(*compare(exported, module, sound)) > 25


def anomalies(score):
    return Net(lambda m, x: score(m.coder(x) - x), coder=perceptron(16, 4, 16)), draw((1, 16), count=64)


@pytest.mark.parametrize("precision", ["auto", "int8"])
@pytest.mark.parametrize("alarm", [
    lambda e: e.square().mean(1) > 5, lambda e: (-e.abs().amax(1) <= -9).float(),
    lambda e: (e.square().sum(1) / 8 - 10).sigmoid(),
])  # fmt: skip
def test_an_alarm_that_no_sample_raises_fires(alarm, precision):
    module, samples = anomalies(alarm)
    exported, spike = export(module, samples, precision=precision), 16.0 * (torch.arange(16) == 3)
    expected, actual = compare(exported, module, [x for (x,) in samples[:4] for x in ((x,), (8 * x,), (x + spike,))])
    assert expected.round().ravel().tolist() == actual.round().ravel().tolist() == [0, 1, 1] * 4
    assert "is never" in said(exported, "notes")


@pytest.mark.parametrize("score", [
    lambda e: ((e @ (torch.eye(16) + 0.05)) * e).sum(1), lambda e: e.square().mean(1).log(),
    lambda e: F.smooth_l1_loss(e, 0 * e.detach(), reduction="none").mean(1), lambda e: -3 - (e * e).sum(1),
], ids=["mahalanobis", "log", "huber", "likelihood"])  # fmt: skip
def test_any_distance_has_room_and_the_advice_silences_the_warning(score):
    module, samples = anomalies(score)
    exported, far = auto(module, samples), [(5 * x,) for (x,) in draw((1, 16), count=4, seed=1)]
    np.testing.assert_allclose(*compare(exported, module, far), rtol=0.03)
    assert "is a distance" in said(exported) and "is a distance" not in said(export(module, samples + far))


def test_a_network_that_only_grows_with_its_input_is_no_distance():
    layers = nn.Conv1d(3, 8, 5), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(8, 2)
    exported = auto(nn.Sequential(*layers), draw((1, 3, 32), count=200))
    assert types(exported) == {"int8"} and not said(exported)


def test_an_input_that_never_changes_may():
    module = Net(lambda m, x, gain, flag: torch.where(flag, 5 * x, x) * gain)
    exported = auto(module, draw((1, 8), lambda: torch.ones(1), lambda: torch.tensor([False]), count=40))
    fresh = draw((1, 8), lambda: 0.5 + torch.rand(1), lambda: torch.tensor([True]), seed=1)
    assert sqnr(*compare(exported, module, fresh)) > 20 and "input1 never changes" in said(exported)


def test_rounding_before_a_sign_is_not_taken_for_noise():
    module = Net(lambda m, x: m.last(m.first(x).sign()), first=nn.Linear(16, 64), last=nn.Linear(64, 4))
    assert sqnr(*compare(auto(module, draw((1, 16), count=100)), module, draw((1, 16), count=100, seed=1))) > 23


def integrator(m, x):
    m.a.copy_(0.999 * m.a + m.linear(x))
    return m.a.clone()


def resonator(m, x):
    m.a, m.b = x + 1.99 * m.a - 0.995 * m.b, m.a
    return m.a.clone()


def tracker(m, x):
    m.a.copy_(0.995 * m.a + 0.005 * (x + 3))
    return m.wide(x + 3 - m.a)


@pytest.mark.parametrize("step", [integrator, resonator, tracker])
def test_a_slow_state_lasts_beyond_the_samples(step):
    parts = {"linear": nn.Linear(4, 4, False), "wide": perceptron(4, 2048, 4)}
    module = Net(step, a=torch.zeros(1, 4), b=torch.zeros(1, 4), **parts)
    exported = auto(module, [Stream(torch.randn(25, 1, 4)) for _ in range(4)])
    assert sqnr(*compare(exported, module, draw((1, 4), count=600))) > 25 and not said(exported)


def test_events_are_counted_exactly():
    def forward(m, x):
        m.steps += (x.abs().amax() > 1.5).float()
        return m.steps * 0.75

    module = Net(forward, steps=torch.zeros(1))
    assert np.array_equal(*compare(auto(module, draw((1, 4), count=40)), module, draw((1, 4), count=600, seed=1)))


def mixed_units():
    mean, deviation = torch.tensor([5e4, 20, 0.002]), torch.tensor([1e4, 4, 0.0005])
    module = Net(lambda m, x: m.head((x - mean) / deviation), head=nn.Linear(3, 2))
    return module, draw(lambda: mean + deviation * torch.randn(1, 3), count=32)


def one_huge_weight():
    module = perceptron(16, 16, 4)
    module[0].weight.data[:, 0] *= 300
    return module, draw(lambda: torch.randn(1, 16) * (torch.arange(16) > 0), count=24)


def offset():
    return Net(lambda m, x: m.linear(x) + 500, linear=nn.Linear(8, 2)), draw((1, 8), count=32)


@pytest.mark.parametrize("make", [mixed_units, one_huge_weight, offset])
@pytest.mark.parametrize("pinned", [{"precision": "int8"}, {"precision": "int8", "min_sqnr": 25}])
def test_advice_works_when_followed(make, pinned):
    module, samples = make()
    try:
        text = said(export(module, samples, **pinned))
    except ToolgenError as error:
        text = str(error)
    advice = {option: tuple(names.split(",")) for option, names in re.findall(r"(keep_\w+)=(\S*[^\s,])", text)}
    assert advice and not said(export(module, samples, **pinned, **advice))


def test_all_float_is_advised_only_once_it_has_passed():
    """No few layers are to blame for missing so high a floor."""
    module, samples = nn.Sequential(*(perceptron(8, 8, 8) for _ in range(4))), draw((1, 8), count=24)
    with pytest.raises(ToolgenError, match=r"Add keep_float=\*,input0,output0, which rounds nothing"):
        export(module, samples, min_sqnr=90)
    assert not said(export(module, samples, min_sqnr=90, keep_float=("*", "input0", "output0")))
    with pytest.raises(ToolgenError, match="No choice of precisions that the build tried"):
        export(module, samples, min_sqnr=139.9)


def test_channels_get_scales_of_their_own_through_sums_and_shuffles():
    def forward(m, x):
        skip = m.first(x).relu()
        total = F.pad(skip, (0, 0, 0, 4)) + m.branch(skip)
        return m.last(F.channel_shuffle(torch.cat([total.relu(), skip], 1), 2))

    first, branch, last = nn.Conv1d(3, 8, 3), nn.Conv1d(8, 12, 1), nn.Conv1d(20, 4, 1)
    gains = torch.logspace(-1.5, 1.5, 12)
    for layer, made, read in ((first, gains[:8], torch.ones(3)), (branch, gains, gains[:8])):
        layer.weight.data *= made[:, None, None] / read[:, None]
        layer.bias.data *= made
    last.weight.data /= F.channel_shuffle(torch.cat([gains, gains[:8]])[None, :, None], 2)
    module, samples = Net(forward, first=first, branch=branch, last=last), draw((1, 3, 16), count=32)
    exported, fresh = auto(module, samples), draw((1, 3, 16), seed=1)
    assert sqnr(*compare(export(module, samples), module, fresh)) < 20 < 28 < sqnr(*compare(exported, module, fresh))
    assert types(exported) == {"int8"}


def test_an_offset_between_two_layers_costs_no_steps():
    module, samples = nn.Sequential(nn.Conv1d(4, 4, 3, groups=4), nn.Conv1d(4, 4, 1)), draw((1, 4, 16), count=32)
    module[0].bias.data = torch.tensor([200.0, -150, 90, -300])
    module[1].bias.data = -module[1].weight.data[..., 0] @ module[0].bias.data
    exported = auto(module, samples)
    assert sqnr(*compare(exported, module, draw((1, 4, 16), seed=1))) > 28 and types(exported) == {"int8"}


def test_a_dead_channel_does_not_make_the_sums_long():
    module = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU())
    module[0].weight.data[1] *= 1e-9
    exported = export(module, draw((1, 3, 16)), keep_int16=("0", "output0"))
    assert [node.op.bias.dtype for node in exported.graph.nodes if node.op.name == "conv"] == ["int32"]


@pytest.mark.parametrize(("score", "calibration"), [(torch.abs, "histogram"), (lambda e: e.round().abs(), "tail")])
def test_an_alarm_fires_with_a_histogram_and_without_a_gradient(score, calibration):
    module, samples = anomalies(lambda e: score(e).mean(1) > 3)
    exported = torch_models.export(module, samples, calibration=calibration)
    assert all(each.all() for each in compare(exported, module, [(8 * x,) for (x,) in samples[:4]]))


def test_pixels_between_minus_one_and_one_do_not_round_on_ties():
    samples = draw(lambda: torch.randint(256, (1, 3, 16, 16)) / 127.5 - 1)
    quant, pixels = auto(nn.Conv2d(3, 4, 3), samples).graph.inputs[0].quant, np.arange(256) / 127.5 - 1
    assert np.std(quant.dequantize(quant.quantize(pixels)) - pixels) < 0.3 / 127.5
