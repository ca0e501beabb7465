"""One tester serves every kernel: random graphs, on the emulated core, against the reference.

For a longer run, set TOOLGEN_GRAPHS to a factor for the number of graphs.
"""

import os

import pytest

from tests.support.nets import check_on_target
from tests.support.random_nets import random_graph

FACTOR = int(os.environ.get("TOOLGEN_GRAPHS", "1"))
TARGETS = [
    ("helium", "corstone300", 60),
    ("cmsis-nn", "corstone300", 15),
    ("portable", "corstone300", 12),
    ("cmsis-nn", "mps2_an386", 12),
    ("cmsis-nn", "mps2_an505", 4),
    ("portable", "mps2_an386", 4),
    ("portable", "mps2_an505", 4),
]
FALL_BACKS = {"helium": {"cast", "bilinear"}}  # of indices, and with one or two channels
CASES = [
    (kernels, board, 10_000 * index + seed)
    for index, (kernels, board, count) in enumerate(TARGETS)
    for seed in range(count * FACTOR)
]


@pytest.mark.parametrize(("kernels", "board", "seed"), CASES)
def test_the_target_equals_the_reference(kernels, board, seed):
    interrupts = kernels != "cmsis-nn" and seed % 2 == 1
    check_on_target(
        random_graph(seed), None, FALL_BACKS.get(kernels), kernels=kernels, board=board, interrupts=interrupts
    )
