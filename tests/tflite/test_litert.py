"""Hybrid layers, and the check of every float build against LiteRT."""

import numpy as np
import pytest
import torch

from tests.support import replays
from tests.support.tflite_files import run_litert
from tests.support.torch_models import sqnr
from tests.tflite.float_cases import CASES, Case, build
from toolgen import ir
from toolgen.importers.tflite import file
from toolgen.importers.tflite.importer import to_graph
from toolgen.importers.tflite.replay import call, importer
from toolgen.support.errors import ToolgenError

IGNORE_ZERO_POINTS = ("CONV_2D", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")


class Hybrid(Case):
    """Its matrices are symmetric int8, but labelled otherwise."""

    def __init__(self, seed, type, zero_point):
        super().__init__(seed)
        self.type, self.zero_point = type, zero_point

    def weights(self, *shape):
        if len(shape) < 2:
            return super().weights(*shape)
        return self.constant(self.rng.integers(-127, 128, shape, np.int8).view(self.type), 0.004, self.zero_point)


@pytest.mark.parametrize("type", ["uint8", "int8"])
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "EMBEDDING_LOOKUP", *IGNORE_ZERO_POINTS])
def test_a_hybrid_layer_reads_its_weights_as_litert_does(name, type, tmp_path):
    f = Hybrid(1, type, 20 * (name in IGNORE_ZERO_POINTS))
    (path := tmp_path / "hybrid.tflite").write_bytes(data := f.finish(CASES[name](f, name)))
    samples = [[draw() for draw in f.draws] for _ in range(3)]
    expected, mixed = np.array(run_litert(data, samples)), ir.Reference(to_graph(file.parse(data), name))
    assert sqnr(expected, np.array(replays.replayed(importer.load(path), samples))) > 30
    assert name == "EMBEDDING_LOOKUP" or sqnr(expected, np.array([mixed.run(x) for x in samples])) > 30


def source(folder, data, samples):
    (path := folder / "model.tflite").write_bytes(data)
    return replays.source(path, *map(np.stack, zip(*samples, strict=True)))


@pytest.mark.parametrize("name", ["VAR_HANDLE", "QUANTIZE", "TFLite_Detection_PostProcess"])
def test_litert_agrees_on_state_integer_edges_and_lists_of_detections(name, tmp_path):
    assert not source(tmp_path, *build(name, 1)).warnings


def test_the_check_allows_for_a_hybrid_layer_s_rounding_but_not_for_wrong_weights(tmp_path, monkeypatch):
    """LiteRT rounds the input by its largest feature, which here wipes out the others."""
    f, rng = Case(0), np.random.default_rng(0)
    stored = rng.integers(-127, 128, (8, 6), np.int8) * np.int8([0, 1, 1, 1, 1, 1])
    data = f.finish(f.layer("FULLY_CONNECTED", [f.real(1, 6), f.constant(stored.view(np.uint8), 0.01)], (1, 8)))
    x = rng.normal(size=(6, 1, 1, 6)).astype("f")
    assert not source(tmp_path, data, x * np.float32([1000, 1, 1, 1, 1, 1])).warnings
    monkeypatch.setattr(file, "_symmetric", lambda weights: weights)
    with pytest.raises(ToolgenError, match="as LiteRT does"):
        source(tmp_path, data, x)


def test_a_misreading_stops_the_build_and_its_layer_is_named(tmp_path, monkeypatch):
    f = Case(0)
    x = f.op("SIN", [f.layer("NEG", [f.real(8)], (8,))], f.tensor((8,), name="wave"))
    monkeypatch.setitem(call.FUNCTIONS, "sin", torch.cos)
    with pytest.raises(ToolgenError, match=r"as LiteRT does.*'wave'"):
        source(tmp_path, f.finish(f.layer("ABS", [x], (8,))), [[f.draws[0]()]])


def test_a_file_that_litert_cannot_run_is_built_with_a_warning(tmp_path):
    f = Case(0)
    y = f.layer("SIN", [f.real(8)], (8,))
    f.model.operatorCodes[0].version = 99
    (warning,) = source(tmp_path, f.finish(y), [[f.draws[0]()]]).warnings
    assert "LiteRT cannot run model.tflite" in warning
