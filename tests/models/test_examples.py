"""The benchmark models and the digit examples, from their sources to the emulated core."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.torch_models import export_file, is_lively
from toolgen.accuracy.samples import NO_LABEL

MODELS = Path(__file__).parents[2] / "models"
# ExecuTorch 1.4.1's own figures on these samples, less 2 dB (3 for mobilenet_v1, which has only two outputs).
FLOORS = {"ds_cnn": 37.4, "resnet8": 40.6, "mobilenet_v1": 37.3, "autoencoder": 25.9, "mobilenet_v2": 32.6}


def first_calls(calls, count):
    return replace(calls, inputs=[array[:count] for array in calls.inputs])


@pytest.mark.parametrize("name", FLOORS)
def test_a_benchmark_model_is_accurate_and_exact_on_the_target(name):
    exported = export_file(MODELS / "benchmarks" / f"{name}.py")
    rows = exported.on_target(first_calls(exported.samples.calibration, 2))
    assert is_lively(exported.graph.outputs[0], [row[0] for row in rows])
    assert not exported.float_layers
    assert exported.sqnrs()[0] >= FLOORS[name]


def test_the_transformer_is_all_integer_and_needs_only_stock_operators():
    exported = export_file(MODELS / "benchmarks" / "transformer.py")
    assert not exported.float_layers
    assert b"toolgen::" not in exported.data
    for kernels in ("helium", "portable", "cmsis-nn"):
        assert exported.sqnrs(exported.on_target(kernels=kernels))[0] >= 28


@pytest.mark.parametrize(("name", "allowed_loss"), [("digits", 0.01), ("digits_vit", 0.015), ("digits_gru", 0.015)])
def test_a_digit_example_reads_held_out_digits_on_the_target(name, allowed_loss):
    exported = export_file(MODELS / "digits" / f"{name}.py")
    held_out, figures = exported.samples.validation, exported.samples.accuracy
    (scores,) = exported.decoded(exported.on_target(held_out))
    scored = held_out.labels != NO_LABEL
    accuracy = np.mean((scores[:, 0].argmax(1) == held_out.labels)[scored])
    assert scored.sum() == 360
    assert not exported.float_layers
    assert accuracy == figures["top1_quantised"]
    assert accuracy >= max(0.97, figures["top1_float"] - allowed_loss)
