"""Where PyTorch is exact, so is the device."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.frontend.layer_cases import fn, ids
from tests.support.torch_models import Net, draw, export
from toolgen import Stream
from toolgen.accuracy.samples import Calls


def differing(functions, samples, **options):
    """The functions whose results on the emulated core are not PyTorch's, in value or in type."""
    exported = export(fn(lambda *inputs: [function(*inputs) for function in functions.values()]), samples, **options)
    pairs = zip(exported.samples.calibration.float_outputs, exported.decoded(exported.on_target()), strict=True)
    is_same = [want.dtype == got.dtype and np.array_equal(want, got) for want, got in pairs]
    return exported, [name for name, same in zip(functions, is_same, strict=True) if not same]


def edgy(dtype, count):
    """Values from all over the type's range, small ones, and the extremes."""
    limits = torch.iinfo(dtype)
    wide = torch.randint(limits.min, limits.max, (count,), dtype=dtype) >> torch.randint(limits.bits, (count,)).to(
        dtype
    )
    special = torch.tensor([limits.min, limits.min + 1, limits.max, -1, 0, 1, 2, 7, -7, 14, 21]).to(dtype)
    return torch.where(torch.rand(count) < 0.5, wide, special[torch.randint(len(special), (count,))])


def divisor(a, b):
    """PyTorch raises for a divisor of 0, and the host's processor may trap on the lowest value over -1."""
    return torch.where((b == 0) | ((b == -1) & (a == torch.iinfo(a.dtype).min)), 3, b)


ARITHMETIC = {
    "//": lambda a, b: a // divisor(a, b),
    "%": lambda a, b: a % divisor(a, b),
    "fmod": lambda a, b: a.fmod(divisor(a, b)),
    "trunc": lambda a, b: a.div(divisor(a, b), rounding_mode="trunc"),
    "floor": lambda a, b: a.div(7, rounding_mode="floor"),
    "% 7": lambda a, b: a % 7,
    "% 100": lambda a, b: a % 100,
    "% -7": lambda a, b: a % -7,
    "100 //": lambda a, b: 100 // divisor(a, b),
    "**": lambda a, b: a**b,
    "** 3": lambda a, b: a**3,
    "2 **": lambda a, b: 2 ** (b % 9),
    "square": lambda a, b: a.square(),
    "wrapping": lambda a, b: a * b + a - b,
    "signs": lambda a, b: torch.stack([-a, a.abs(), a.sign(), a.round(), a.relu(), a.clamp(3, 90)]),
    "bits": lambda a, b: torch.stack([a & b, a | 5, a ^ b, ~a]),
    "shifts": lambda a, b: torch.stack([a << b, a >> b, a << 3, a >> 2, 1 << (b % 7)]),
    "compared": lambda a, b: torch.stack([a < b, a == b, a >= 7, a != -1, (a > 0) ^ True, (a > 0) & (b > 0)]),
    "fractions": lambda a, b: torch.stack([a > 6.5, a <= 1.9, a == 7.0, a != 7.5, a.float() < 14, a < 1e30, a >= -0.5]),
    "mixed": lambda a, b: a // torch.tensor([3], dtype=torch.int16) + (b > 0),
    "sums": lambda a, b: torch.stack([a.sum(), a[:3].prod(), a.cumsum(0)[5], (a > b).sum(), a.amax().long()]),
    "narrow sums": lambda a, b: torch.stack([a.sum(dtype=a.dtype), a.cumsum(0, dtype=a.dtype)[9], a @ b]),
    "pooled": lambda a, b: F.max_pool2d(a.view(1, 1, 6, 8), 3, 2, 1),
    "ordered": lambda a, b: torch.cat([a.sort().values, a.topk(3).values, a.median()[None]]),
    "ranks": lambda a, b: torch.cat([a.argsort(stable=True, descending=True), a.view(6, 8).median(0).indices]),
    "histogram": lambda a, b: torch.zeros(5, dtype=a.dtype).index_put((b.long() % 5,), a, accumulate=True),
}


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integer_arithmetic_is_pytorchs(dtype):
    exported, wrong = differing(ARITHMETIC, draw(*[lambda: edgy(dtype, 48)] * 2, count=8))
    assert not wrong
    assert not exported.float_layers


def test_counting_in_float_is_exact():
    functions = {
        "row": lambda place: (place / 48).long(),
        "floor": lambda place: torch.floor(place / 48).int(),
        "column": lambda place: (place.float() % 48).long(),
        "scaled": lambda place: (place * 0.3).round().long(),
        "compared": lambda place: place / 2 > 1000.25,
        "votes": lambda place: (place % 3 == 0).float().sum() == 100,
    }
    assert not differing(functions, draw(ids(48 * 48, 300), count=40))[1]


def test_a_function_of_one_byte_needs_no_float_but_one_of_two_does():
    functions = {"one": lambda a, b: (a / 3).floor().long(), "two": lambda a, b: (a.float() - b).abs() > 20}
    exported, wrong = differing(functions, draw(*[ids(256, 300, dtype=torch.uint8)] * 2, count=4))
    assert not wrong
    assert {"sub", "abs"} <= exported.float_layers and not {"div", "floor"} & exported.float_layers


def test_the_positions_of_peaks_are_exact():
    def distinct():  # also in 8 bits
        return torch.randperm(120).view(1, 2, 6, 10) * 2.125

    def unpooled(x):
        values, places = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(values + 100, places, 2) > 50

    functions = {
        "row": lambda x: x.flatten(1).argmax(1) // 10,
        "pool": lambda x: F.max_pool2d(x, (3, 2), 2, 1, (1, 2), True, return_indices=True)[1],
        "1d": lambda x: F.max_pool1d(x[0], 3, return_indices=True)[1],
        "3d": lambda x: F.max_pool3d(x, 2, 1, return_indices=True)[1],
        "adaptive": lambda x: F.adaptive_max_pool2d(x, (4, 3), return_indices=True)[1],
        "unpooled": unpooled,
        "topk": lambda x: x.topk(4, 2).indices,
        "median": lambda x: x.median(-1).indices,
    }
    assert not differing(functions, draw(distinct))[1]


def test_counters_run_on_beyond_what_calibration_saw():
    def forward(m, x):
        m.calls += 1
        m.seconds = m.seconds + 0.25
        m.events += (x > 0).float().sum()
        m.total += x
        waves = torch.stack([x * torch.sin(m.calls * 0.7), m.total / m.calls])
        return m.calls // 7, m.seconds % 10 < 5, m.events.long(), waves

    def model():
        floats = {"seconds": torch.zeros(1), "events": torch.zeros(()), "total": torch.zeros(4)}
        return nn.Sequential(Net(forward, calls=torch.tensor(0), **floats))

    inputs = draw(lambda: (torch.rand(4) < 0.8) * 2.0 - 1, count=300)
    exported, original = export(model(), [Stream(inputs[:12])]), model()
    *exact, waves = exported.decoded(exported.on_target(Calls([np.stack([x for (x,) in inputs])])))
    *expected, expected_waves = (np.stack(column) for column in zip(*(original(*x) for x in inputs), strict=True))
    for want, got in zip(expected, exact, strict=True):
        np.testing.assert_array_equal(got, want)
    assert np.abs(waves - expected_waves).max() < 0.05


def test_a_total_that_is_returned_warns_unless_it_stays_in_float():
    def model():
        return Net(lambda m, x: m.total.add_(x), total=torch.zeros(4))

    assert "output0 is a running total" in export(model(), draw(4)).samples.accuracy["warnings"][0]
    kept = export(model(), draw(4), keep_float=("output0",))
    assert not kept.samples.accuracy["warnings"]
    assert kept.decoded(kept.stored_outputs(Calls([np.ones((500, 4), np.float32)])))[0][-1, 0] > 490
