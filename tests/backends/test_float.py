"""Float layers give the reference's bytes everywhere, also for denormals, infinities and NaNs."""

import pytest

from tests.support.float_nets import (
    awkward_samples,
    every_function,
    every_layer,
    every_transform,
    few_channels,
    random_products,
    run_on_host,
)
from tests.support.nets import check_on_target, kernels_of, samples_for
from toolgen import ir

TARGETS = [("helium", "corstone300"), ("dsp", "mps2_an386")]
GRAPHS = [every_function, every_layer, random_products, few_channels, every_transform]


@pytest.mark.parametrize("build", GRAPHS)
@pytest.mark.parametrize(("kernels", "board"), TARGETS)
def test_on_the_core(build, kernels, board):
    graph = build()
    check_on_target(graph, [*samples_for(graph, 2), *awkward_samples(graph)], kernels=kernels, board=board)


@pytest.mark.parametrize("build", [every_function, every_layer, every_transform])
def test_on_the_host(build, tmp_path):
    graph = build()
    samples = [*samples_for(graph, 1), *awkward_samples(graph)]
    for sample, outputs in zip(samples, run_on_host(graph, tmp_path, samples), strict=True):
        for node, want, got in zip(graph.outputs, ir.Reference(graph).run(sample), outputs, strict=True):
            assert want.tobytes() == got.tobytes(), graph.producers()[node.tensor].origin.layer


def test_helium_serves_nearly_all():
    chosen = [*kernels_of(every_function()), *kernels_of(every_layer())]
    others = {op for op, kernel in chosen if not kernel.startswith("helium")}
    assert others <= {"fmod", "remainder", "pow", "cast", "bilinear"} | {
        "prod", "amax", "amin", "any", "argmax", "argmin", "cumsum",
    }  # fmt: skip
