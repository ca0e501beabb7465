"""Ordinary PyTorch compiles, stays in integers and is right on the emulated core."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from tests.frontend.layer_cases import FAMILIES, fn
from tests.support.nets import kernels_of
from tests.support.torch_models import Net, check, draw, export, is_lively, sqnr, with_attempt
from toolgen.quantize.search.roundings import Roundings
from toolgen.quantize.search.simulation import simulate

CASES_AN_IMAGE = 12
GROUPS = [
    pytest.param(family, start, id=f"{family.__name__}-{start}")
    for family in FAMILIES
    for start in range(0, len(family()), CASES_AN_IMAGE)
]


class Together(nn.Module):
    """Several cases side by side, each with its own inputs and outputs, so that one image tests them all."""

    def __init__(self, family, start):
        super().__init__()
        torch.manual_seed(0)
        self.cases = list(family().items())[start : start + CASES_AN_IMAGE]
        self.parts = nn.ModuleList(case[0] for _, case in self.cases)
        self.samples = draw(*(x for _, case in self.cases for x in case[1:]), count=8)

    def by_case(self, inputs):
        rest = iter(inputs)
        for name, (module, *wanted) in self.cases:
            results = pytree.tree_leaves(module(*(next(rest) for _ in wanted)))
            yield from ((name, result) for result in results if result is not None)

    def forward(self, *inputs):
        return [result for _, result in self.by_case(inputs)]

    def output_names(self):
        return [name for name, _ in self.by_case(self.samples[0])]


def below(floor, names, sqnrs):
    return {name: round(sqnr, 1) for name, sqnr in zip(names, sqnrs, strict=True) if sqnr < floor}


@pytest.mark.parametrize(("family", "start"), GROUPS)
def test_runs_in_integers_on_the_target(family, start):
    model = Together(family, start)
    exported, attempt = with_attempt(model, model.samples)
    calls = exported.samples.calibration
    exact, _ = simulate(Roundings(attempt.scales), calls, [(), None])  # lanes without rounding, beside lanes with it
    assert not below(50, model.output_names(), map(sqnr, calls.float_outputs, exact))
    rows, names = exported.on_target(), model.output_names()
    assert not exported.float_layers
    assert not below(23, names, exported.sqnrs(rows))
    outputs = zip(names, exported.graph.outputs, zip(*rows, strict=True), strict=True)
    assert not [name for name, port, stored in outputs if not is_lively(port, stored)]


@pytest.mark.parametrize(("family", "start"), GROUPS)
def test_can_be_kept_in_float(family, start):
    model = Together(family, start)
    exported = export(model, model.samples, keep_float=("*",))
    assert not {"conv", "linear", "matmul", "norm", "softmax", "lstm", "gru", "divide"} & set(exported.operators)
    assert not below(30, model.output_names(), exported.sqnrs())


def test_a_kept_layer_is_the_only_float_one():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.Sequential(nn.Conv2d(4, 4, 1), nn.GELU()), nn.Flatten(), nn.Linear(36, 5)
    )
    exported = check(model, draw((1, 2, 5, 5)), keep_float=("1",))
    assert exported.float_layers == {"1.0", "1.1"}
    assert {node.origin.keep_float for node in exported.graph.nodes if node.is_float} == {True}


def test_an_operator_with_no_integer_kernel_runs_in_float():
    model = Net(lambda m, x, y: m.fc(torch.atan2(x, y.exp()).cumsum(1)), fc=nn.Linear(6, 4))
    exported = check(model, draw((2, 6), (2, 6)))
    assert exported.float_layers == {"atan2"}
    assert "linear" in exported.operators


def test_a_chain_of_activations_is_one_table():
    exported = export(fn(lambda x: (x * F.relu6(x + 3) / 6).tanh() * 2 - 1), draw((3, 7)))
    assert exported.operators == ["table"]


@pytest.mark.parametrize(
    ("precision", "steepest", "least_db"), [("int8", 1.5, 35), ("int8", 40, 30), ("int16", 1.5, 60)]
)
def test_a_prelu_fuses_even_before_a_clamp(precision, steepest, least_db):
    model, samples = nn.Sequential(nn.PReLU(8), nn.Hardtanh(0.5, 9)), draw((1, 8, 12, 12))
    model[0].weight.data = torch.tensor([-steepest, -0.5, -0.1, 0, 0.01, 0.3, 1, steepest])
    exported = export(model, samples, precision=precision)
    assert exported.samples.accuracy["sqnr_db"] > least_db
    assert [op for op, _ in kernels_of(exported.graph)] in (["elementwise"], ["elementwise"] * 2)


def test_batch_norm_and_relu_cost_nothing_and_pictures_are_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.ReLU6(), nn.Dropout())
    exported = export(model, draw((1, 3, 8, 6)))
    assert exported.operators == ["conv", "max_pool"]
    assert [port.axis_order for port in (*exported.graph.inputs, *exported.graph.outputs)] == [(0, 2, 3, 1)] * 2


def test_reflecting_a_long_signal_needs_tables_only_for_its_edges():
    exported = export(fn(lambda x: (F.pad(x, (20, 30), "reflect"), x[:, -1])), draw((1, 4000), count=3))
    assert [node.inputs[1].size for node in exported.graph.nodes if node.op.name == "gather"] == [20, 30]
    assert exported.sqnrs()[0] > 30


def test_a_class_is_an_integer_output():
    torch.manual_seed(0)
    exported = export(Net(lambda m, x: m.fc(x).argmax(1), fc=nn.Linear(9, 5)), draw((8, 9)))
    (classes,) = exported.decoded(exported.on_target())
    assert not exported.float_layers
    assert len(set(classes.ravel())) == 5
    assert (classes == exported.samples.calibration.float_outputs[0]).mean() > 0.9


def test_token_ids_keep_their_type_and_know_their_limit():
    (port,) = export(nn.Embedding(37, 4), draw(lambda: torch.randint(37, (1, 5)))).graph.inputs
    assert (port.dtype, port.limit) == ("int64", 37)


@pytest.mark.parametrize(("padding", "convolutions"), [(0, 1), (1, 2)])
def test_a_camera_picture_stays_uint8_and_its_normalisation_folds(padding, convolutions):
    torch.manual_seed(0)
    model = Net(
        lambda m, x: m.conv((x.permute(0, 3, 1, 2).float() / 255 - m.mean) / m.deviation),
        conv=nn.Conv2d(3, 4, 3, padding=padding),
        mean=torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1),
        deviation=torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1),
    )
    exported = check(model, draw(lambda: torch.randint(256, (1, 6, 7, 3), dtype=torch.uint8)), 35)
    assert exported.graph.inputs[0].dtype == "uint8"
    assert [name for name in exported.operators if name != "reshape"] == ["table"] + ["conv"] * convolutions


def test_an_input_that_is_never_read_keeps_its_place():
    exported = check(fn(lambda unused, x: x.tanh()), draw((2, 3), (4, 5)))
    assert [port.shape for port in exported.graph.inputs] == [(2, 3), (4, 5)]
