"""The convolution driver's variants: each is exact, and costs choose well. For a longer run, set TOOLGEN_GRAPHS."""

import json
import os
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from tests.support import random_nets
from tests.support.narrow_nets import NarrowNet
from tests.support.nets import Net, check_on_target, kernels_of
from tests.support.target import options_for
from toolgen import codegen, ir, pte
from toolgen.backends.common.convolution import STAGING_UNIT, Convolution
from toolgen.backends.dsp.indirect import Indirect
from toolgen.backends.selection import offers_for
from toolgen.backends.tally import Tally
from toolgen.codegen.compilation import Compilation
from toolgen.ir import ops
from toolgen.target import Objective

FACTOR = int(os.environ.get("TOOLGEN_GRAPHS", "1"))
M55, M4 = {"kernels": "helium", "board": "corstone300"}, {"kernels": "dsp", "board": "mps2_an386"}
on_each_core = pytest.mark.parametrize("core", [M55, M4], ids=["m55", "m4"])


class TrainedNet(Net):
    """Weights stay above -128, as quantisers leave them."""

    def bytes(self, *shape):
        return np.maximum(super().bytes(*shape), -127)


def compiled(graph, core):
    return Compilation.of(graph, options_for(**core))


def force(monkeypatch, pick):
    """Each convolution gets the one variant that `pick` takes from them all. Returns those taken."""
    taken = {}

    def one_offer(node, backends, target):
        offers = offers_for(node, backends, target)
        if variants := [each for each in offers if isinstance(each, Convolution)]:
            offers = [taken.setdefault(node, pick(variants))]
        return offers

    monkeypatch.setattr("toolgen.backends.common.line_buffer.DEAR_SHARE", 0)
    monkeypatch.setattr("toolgen.codegen.compilation.offers_for", one_offer)
    monkeypatch.setattr("toolgen.backends.residual_fusion.pays", lambda *_: True)
    return taken.values()


@on_each_core
@pytest.mark.parametrize("seed", range(3 * FACTOR))
def test_any_variant_of_any_layer(core, seed, monkeypatch):
    net, outputs = TrainedNet(seed, stock=seed % 2 == 0), []
    layers = random_nets.conv, random_nets.pointwise, random_nets.grouped, random_nets.grouped, random_nets.residual
    for size in ((1, 90), (3, 41), (9, 5), (4, 26)):
        x = net.input(net.pick(1, 1, 2), *size, net.pick(1, 3, 4, 8, 13, 24, 48))
        outputs.append(net.pick(*layers)(net, x))
    taken = force(monkeypatch, lambda variants: net.pick(*variants))
    check_on_target(net.finish(*outputs), **core)
    assert len({kernel.schedule for kernel in taken}) > 1 or FACTOR > 1


@pytest.mark.parametrize("core", [M55, M4, {"kernels": "armv6m", "board": "microbit"}], ids=["m55", "m4", "m0"])
@pytest.mark.parametrize("seed", range(FACTOR))
def test_any_variant_of_a_layer_with_weights_of_four_bits(core, seed, monkeypatch):
    net = NarrowNet(seed)
    x = y = net.input(1, 4, net.pick(3, 9), net.pick(18, 24))
    for _ in range(3):
        y = net.conv(y, net.pick(20, 33, 64), *net.pick((), ((3, 3), (1, 1), (1, 1))))
        y = net.sum(net.conv(y, x.shape[3]), x)
    monkeypatch.setattr("toolgen.backends.dsp.conv.ROLLING_COSTS", 0)
    monkeypatch.setattr("toolgen.backends.common.packed_filters.LARGEST_WHOLE", 6000)  # to fit the smallest board
    taken = force(monkeypatch, lambda variants: net.pick(*variants))
    check_on_target(net.finish(y), **core)
    assert all(kernel.name.endswith("_w4") for kernel in taken) and len({kernel.schedule for kernel in taken}) > 1


@pytest.mark.parametrize("kind", ["direct", "pointwise"])
def test_panels_that_are_staged_one_at_a_time(kind, monkeypatch):
    net = TrainedNet(1, stock=True)
    x = net.input(1, 5, 9, 64)
    graph = net.finish(net.sum(net.conv(net.conv(x, 67), 64), x))
    taken = force(monkeypatch, lambda offers: next(k for k in offers if k.schedule.panel and k.kind == kind))
    check_on_target(graph, **M4)
    assert all(kernel.schedule.staged for kernel in taken) and len(taken) == 2


@pytest.mark.parametrize("seed", range(2 * FACTOR))
def test_the_variants_for_the_least_flash(seed, monkeypatch):
    net, outputs = TrainedNet(seed, stock=seed % 2 == 0), []
    for size, depth in (((1, 1), 12), ((3, 7), 8), ((5, 4), 6), ((2, 13), 20)):
        x = net.input(net.pick(1, 2), *size, depth)
        y = net.conv(x, net.pick(2, 6, 16), *net.pick((), ((3, 3), (1, 2), (1, 1))))
        kernel = net.pick((3, 3), (5, 5), (2, 4))
        y = net.conv(y, y.shape[3] * net.pick(1, 2), kernel, (1, net.pick(1, 2)), (2, 2), groups=y.shape[3])
        outputs += [y, net.sum(net.conv(x, depth), x)]
    monkeypatch.setattr("toolgen.backends.dsp.conv.ROLLING_COSTS", 0)
    taken = force(monkeypatch, lambda offers: net.pick(*[each for each in offers if each.schedule.compact] or offers))
    check_on_target(net.finish(*outputs), interrupts=True, **M4)
    assert {kernel.kind for kernel in taken if kernel.schedule.compact} >= {"depthwise", "direct"} or seed > 1


@pytest.mark.parametrize("seed", range(2 * FACTOR))
def test_winograd_on_any_width_and_padding(seed, monkeypatch):
    net, outputs = Net(seed, stock=seed % 2 == 0), []
    for size, depth, height in (((1, 45), 16, 1), ((5, 7), 8, 3), ((6, 8), 12, 3), ((4, 18), 20, 2)):
        x = net.input(1 if size[1] == 8 else net.pick(1, 2), *size, depth)
        before, after = (
            ((height // 2, 1),) * 2 if size[1] == 8 else ((net.between(0, height - 1), net.between(0, 3)),) * 2
        )
        y = net.conv(x, depth, (height, 3), (net.pick(1, 1, 2), 1), before, after)
        outputs.append(net.sum(y, x) if y.shape == x.shape else y)

    def pick(offers):
        winograds = [each for each in offers if "winograd" in each.kind]
        return next((each for each in winograds if "whole" in each.kind), None) or net.pick(*winograds)

    taken = force(monkeypatch, pick)
    check_on_target(net.finish(*outputs), interrupts=True, **M4)
    assert {kernel.kind for kernel in taken} == {"winograd", "whole_winograd"}


def test_winograd_is_exact_at_the_ends_of_the_range(monkeypatch):
    """Alternating signs make the transforms largest."""
    net, signs = Net(), np.array([[1, 1, 1], [1, -1, 1], [-1, 1, -1], [-1, -1, -1]])
    weights = np.broadcast_to(np.where(signs > 0, 127, -128)[:, None, :, None], (4, 3, 3, 64)).astype(np.int8)
    op = ops.Conv(
        weights, np.zeros(4, np.int32), 127, ir.Requant.of(6e-6, 0), ir.Window((3, 3), before=(1, 1), after=(1, 1))
    )
    graph = net.finish(net.add(op, x := net.input(1, 4, 64, 64)))
    force(monkeypatch, lambda offers: next(each for each in offers if each.kind == "winograd"))
    columns = (net.rng.choice([-128, 127], (64, 1)) for _ in range(3))
    check_on_target(graph, [[np.broadcast_to(each, x.shape).astype(np.int8)] for each in columns], **M4)


@pytest.mark.parametrize("seed", range(2 * FACTOR))
def test_the_kernels_that_need_no_scratch(seed, monkeypatch):
    net, outputs = TrainedNet(seed, stock=seed % 2 == 0), []
    for depth in (1, 3, 8, 16):
        x = net.input(net.pick(1, 2), net.between(12, 14), net.between(12, 15), depth)
        pairs = ((2, 3), (1, 2), (0, 2), (1, 2), (1, 2))  # kernel, stride, before, after and dilation
        for groups in (1, channels := net.pick(4, 12)):
            x = net.conv(x, channels, *((net.between(*ends), net.between(*ends)) for ends in pairs), groups=groups)
        outputs.append(x)
    monkeypatch.setattr(Indirect, "cycles", lambda _: -1e9)
    graph = net.finish(*outputs)
    assert {kernel for op, kernel in kernels_of(graph, **M4) if op == "conv"} == {"dsp_indirect_s8"} or FACTOR > 1
    check_on_target(graph, interrupts=True, **M4)


@pytest.mark.parametrize("seed", range(2 * FACTOR))
def test_a_pointwise_layer_writes_into_the_next_one_s_line_buffer(seed, monkeypatch):
    """Tall enough for the lines to drift all the way, and be filled afresh."""
    net, outputs = TrainedNet(seed, stock=seed % 2 == 0), []
    for size, kernel, stride in (((40, 7), 3, 1), ((9, 26), 3, 2), ((6, 12), 5, 1), ((3, 3), 3, 1)):
        x = net.conv(net.input(net.pick(1, 2), *size, net.pick(3, 8, 20)), net.pick(5, 8, 18))
        edges = (kernel // 2,) * 2
        outputs.append(net.conv(x, x.shape[3] * net.pick(1, 2), (kernel,) * 2, (stride,) * 2, edges, groups=x.shape[3]))
    monkeypatch.setattr("toolgen.backends.expansion_fusion.pays", lambda *_: True)
    monkeypatch.setattr("toolgen.backends.expansion_fusion.cheapest", lambda offers, _: net.pick(*offers))
    graph = net.finish(*outputs, net.conv(net.input(1, 40, 40, 1), 64))  # so large that no fusion grows the arena
    assert [kernel for _, kernel in kernels_of(graph, **M4)].count("dsp_pointwise_depthwise_s8") >= 3
    check_on_target(graph, interrupts=True, **M4)


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_depthwise_layer_of_two_long_rows_needs_little_more_than_its_input(is_read_again):
    net = TrainedNet(stock=is_read_again)
    x = net.table(net.input(1, 2, 95, 200))
    graph = net.finish(net.conv(x, 200, (5, 5), before=(2, 2), groups=200), *[x] * is_read_again)
    assert compiled(graph, M4).plan.arena_bytes < (3.5 if is_read_again else 1.15) * x.nbytes
    check_on_target(graph, **M4)


def test_a_large_depthwise_window_takes_more_pixels_than_can_wait_for_their_partners():
    net, sizes = TrainedNet(stock=True), ((28, 24), (15, 7), (20, 18))
    inputs = [net.input(1, 9, *size) for size in sizes]
    graph = net.finish(*(net.conv(x, x.shape[3], (5, 5), before=(2, 2), groups=x.shape[3]) for x in inputs))
    assert max(each.panels(each.lines[0])[0].tiling.pixels for each in compiled(graph, M55).kernels.values()) > 3
    check_on_target(graph, interrupts=True, **M55)


def test_results_made_in_place_move_to_an_output_that_starts_lower():
    net = TrainedNet(1)
    x = net.add(ops.Slice(1, 1, 3), net.input(1, 3, 40, 120))
    graph = net.finish(net.conv(x, 120, (3, 3), before=(1, 1), groups=120))
    assert compiled(graph, M4).plan.arena_bytes < 1.7 * x.nbytes
    check_on_target(graph, **M4)


def test_dearer_flash_gives_shared_routines_and_fewer_parameters():
    net = TrainedNet(stock=True)
    x = net.input(1, 6, 6, 16)
    for channels in (24, 32, 40, 48):
        x = net.conv(net.conv(x, channels), channels, (3, 3), before=(1, 1), groups=channels)
    graph, options = net.finish(x), options_for(**M4)
    dear = replace(options, target=replace(options.target, objective=Objective(code=300, constants=300)))
    fast, small = (Compilation.of(graph, each).cost for each in (options, dear))
    assert small.code < 0.7 * fast.code and small.constants < fast.constants and small.cycles < 1.8 * fast.cycles


def test_a_routine_that_makes_all_the_channels_is_offered_no_panels():
    net = TrainedNet()
    graph = net.finish(net.conv(net.input(1, 6, 40, 1), 64, (5, 8)))
    offers = [each for each in chain(*compiled(graph, M4).offers.values()) if each.name.startswith("dsp_depth")]
    assert offers and not any(each.schedule.panel for each in offers)


def test_filters_are_staged_only_from_slow_flash():
    net = TrainedNet()
    graph = net.finish(net.conv(net.input(1, 24, 24, 32), 32))
    for board, is_staged in (("mps2_an386", True), ("mps2_an500", False)):
        (kernel,) = compiled(graph, M4 | {"board": board}).kernels.values()
        assert kernel.schedule.staged == is_staged


@on_each_core
def test_a_cost_has_the_bytes_that_are_emitted(core):
    net = TrainedNet(2)
    x = net.input(1, 6, 20, 24)
    graph = net.finish(net.conv(x, 18), net.conv(x, 12, (3, 3), groups=2), net.conv(x, 24, (3, 3), groups=24))
    for kernel in compiled(graph, core).kernels.values():
        tally = Tally(kernel.node, not kernel.footprint().whole)
        tally.add_c(kernel.emit(tally))
        assert 0 <= tally.constant_bytes - kernel.cost.constants < STAGING_UNIT
        assert kernel.cost.code == pytest.approx(tally.code_bytes(kernel.instruction_bytes), rel=0.3)


@on_each_core
@pytest.mark.parametrize("rows", [1, 7])
def test_equal_weights_are_stored_once(core, rows, tmp_path):
    """As in an unrolled loop, where each step has its own zero point and factors."""
    net, steps = TrainedNet(3), 6
    weights, x = net.bytes(70, 70), net.input(rows, 70)
    for _ in range(steps):
        requant = ir.Requant.of(net.rng.uniform(1e-3, 2e-3, 70), net.between(-20, 20))
        op = ops.Linear(weights, net.bytes(70).astype(np.int32), x.quant.zero_point, requant)
        x = net.add(op, x, quant=replace(x.quant, zero_point=requant.zero_point))
    graph = net.finish(x)
    (tmp_path / "m.pte").write_bytes(pte.write(graph))
    summary = json.loads(codegen.generate(tmp_path / "m.pte", "m", options_for(**core))["m.json"])
    assert summary["weight_bytes"] < 1.2 * weights.size + steps * 70 * 16
    check_on_target(graph, **core)
