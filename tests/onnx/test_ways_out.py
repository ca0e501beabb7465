"""What the manual tells the owner of a refused model to do gives a model that compiles."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.support import replays
from tests.support.onnx_files import Net, run_onnxruntime
from tests.support.torch_models import sqnr
from toolgen.support.errors import ToolgenError

X, WEIGHTS = (np.random.default_rng(0).normal(size=shape).astype("f") for shape in ((64, 1, 8), (8, 8)))


def assert_compiles(path):
    exported = replays.export(path, X, precision="auto")
    (actual,) = exported.decoded(exported.stored_outputs(exported.samples.calibration))
    assert sqnr(np.array(run_onnxruntime(path, zip(X)))[:, 0], actual) > 20


def test_a_model_is_cut_before_a_custom_operator(tmp_path):
    net = Net()
    hidden = net.Tanh(net.MatMul(net.input("x", [1, 8]), WEIGHTS))
    model = net.model(y := net.Gate(hidden, domain="acme"))
    model.opset_import.append(helper.make_opsetid("acme", 1))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [1, 8]))
    onnx.save(model, whole := tmp_path / "whole.onnx")
    with pytest.raises(ToolgenError, match="custom operator"):
        replays.export(whole, X)
    onnx.utils.extract_model(whole, cut := tmp_path / "cut.onnx", ["x"], [hidden])
    assert_compiles(cut)


@pytest.mark.parametrize("fixed", ["Where", "TopK"])
def test_a_size_that_depends_on_the_data_is_fixed(fixed, tmp_path):
    net = Net()
    y = net.MatMul(net.input("x", [1, 8]), WEIGHTS)
    picked = net.Compress(y, net.Reshape(is_high := net.Greater(y, 0.0), [8]), axis=1)
    with pytest.raises(ToolgenError, match="depends on the data"):
        replays.export(net.save(tmp_path / "open.onnx", picked), X)
    kept = net.Where(is_high, y, 0.0) if fixed == "Where" else net.TopK(y, [3], results=2)[0]
    assert_compiles(net.save(tmp_path / "fixed.onnx", kept))
