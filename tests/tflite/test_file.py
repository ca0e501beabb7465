import numpy as np
import pytest

from tests.support.tflite_files import File, run_tflm
from toolgen.importers.tflite import file as files
from toolgen.support.errors import ToolgenError

WEIGHTS = np.arange(-7, 8, dtype=np.int8).reshape(3, 5)


def dense():
    file = File()
    x, y = file.input((1, 5), "int8", 0.5, -3, name="x"), file.tensor((1, 3), "int8", 0.5, 0)
    file.op("FULLY_CONNECTED", [x, file.constant(WEIGHTS, 1.0, type="int4"), None], y, fused_activation_function=1)
    return file, y


def test_a_file_reads_as_it_was_written_and_as_tflm_reads_it():
    file, y = dense()
    graph = files.parse(data := file.finish(y)).subgraphs[0]
    (operator,) = graph.operators
    x, weights, bias = operator.inputs
    assert (operator.name, operator.options["fused_activation_function"], bias) == ("FULLY_CONNECTED", 1, None)
    assert (x, x.name, x.scales.tolist(), x.zero_points.tolist()) == (graph.inputs[0], "x", [0.5], [-3])
    np.testing.assert_array_equal(weights.data, WEIGHTS)
    assert run_tflm(data, [[np.full((1, 5), -2, np.int8)]])[0][0].tolist() == [[0, 0, 25]]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("shape", [3, 50], r"is int4\[3, 50\], but has 8 bytes"),
        ("shape", [3, -5], "has the shape"),
        ("shape", [1 << 30, 1 << 30], "more than a microcontroller holds"),
        ("buffer", 9, "there is no buffer 9"),
    ],
)
def test_a_tensor_that_cannot_be_is_refused(field, value, message):
    file, y = dense()
    setattr(file.graph.tensors[-1], field, value)
    with pytest.raises(ToolgenError, match=message):
        files.parse(file.finish(y))


def test_other_files_are_told_apart():
    file, y = dense()
    for data, message in [
        (b"", "lacks the mark"),
        (file.finish(y)[:99], "cut short"),
    ]:
        with pytest.raises(ToolgenError, match=message):
            files.parse(data)


def test_a_git_lfs_pointer_is_told_apart(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(b"version https://git-lfs")
    with pytest.raises(ToolgenError, match="LFS"):
        files.read(path)
