import re

import pytest

from tests.support.project import report, scons, shared_image
from tests.support.small_models import STOCK
from toolgen import meter
from toolgen.meter import pipeline
from toolgen.support.errors import ToolgenError


def test_each_step_s_instructions_agree_with_the_target_s_timer(tmp_path):
    printed = scons("run", "profile=1", f"model={STOCK / 'conv_pools.pte'}", f"build_dir={tmp_path}")
    timed = [int(count.replace(",", "")) for count in re.findall(r"^ {4,}([\d,]+)  ", printed, re.MULTILINE)]
    image = tmp_path / "corstone300/firmware.elf"
    counted = [cost.instructions for cost in meter.measure(image, "conv_pools")]
    assert len(counted) == len(report(image)["models"]["conv_pools"]["steps"]) > 1
    assert counted == pytest.approx(timed, abs=100)  # the timer also counts the mark


def test_the_steps_include_saving_the_state():
    (whole,), steps = (meter.measure(shared_image("leaky", *words), "leaky") for words in ((), ("profile=1",)))
    assert sum(step.instructions for step in steps) >= whole.instructions - 2


def test_two_instructions_on_one_pipe_cost_more_than_two_that_overlap():
    load, product = "vldrb.u8 q0, [r0] ", "vmlava.s8 r2, q1, q2 "
    costs = pipeline.cycles([(load, load), (load, product), (load, product, "le lr, 0x10 "), ("b 0x10 ",)])
    assert list(costs.values()) == pytest.approx([4, 2, 2, 2], abs=0.2)


def test_an_absent_model_is_named():
    with pytest.raises(ToolgenError, match="has no function other_invoke"):
        meter.measure(shared_image(), "other")
