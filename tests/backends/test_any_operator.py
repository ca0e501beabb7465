"""Every integer operator, at 8 and 16 bits and with either rounding, on the emulated cores."""

import numpy as np
import pytest

from tests.support.any_operator import INTEGER_MAKERS, any_graph
from tests.support.nets import samples_for
from tests.support.target import run_on_target
from toolgen import ir, pte


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("kernels", "board"), [("portable", "mps2_an386"), ("helium", "corstone300"), ("dsp", "mps2_an386")]
)
def test_the_target_equals_the_reference(kernels, board, seed):
    graph = any_graph(seed, 30, INTEGER_MAKERS)
    samples = samples_for(graph)
    expected = [ir.Reference(graph).run(sample) for sample in samples]
    assert np.mean([(a != b).any() for a, b in zip(*expected[:2], strict=True)]) > 0.6
    producers = graph.producers()
    for want, got in zip(expected, run_on_target(pte.write(graph), samples, kernels=kernels, board=board), strict=True):
        for port, *pair in zip(graph.outputs, got, want, strict=True):
            if port.tensor.dtype.kind != "f":
                np.testing.assert_array_equal(*pair, err_msg=producers[port.tensor].origin.layer)
