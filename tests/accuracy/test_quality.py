import numpy as np
import pytest

from toolgen.accuracy import quality
from toolgen.accuracy.samples import Calls


def test_large_values_in_one_output_do_not_hide_a_ruined_one():
    boxes, scores, classes = np.full((2, 4), 100.0), np.full((2, 1), 0.1), np.array([3, 4])
    calls = Calls([boxes], [boxes, scores, classes])
    assert quality.sqnr_db(calls, [boxes + 1, scores * 2, classes]) == 0
    assert quality.sqnr_db(calls, [boxes + 1, scores, classes * 0]) == 40


@pytest.mark.parametrize(("shape", "axis"), [((2, 3), 1), ((1, 3, 5, 3), 1), ((1, 3, 7), 1), ((1, 7, 3), 2)])
def test_the_axis_of_the_classes_is_found(shape, axis):
    scores = np.random.default_rng(0).normal(size=(4, *shape))
    calls = Calls([scores], [scores], labels=scores.argmax(axis + 1).reshape(4, -1))
    assert (quality.top1(calls, [scores]), quality.top1(calls, [-scores])) == (1, 0)
