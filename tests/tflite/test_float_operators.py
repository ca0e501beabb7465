"""Each float operator, with random shapes and options, against TensorFlow Lite Micro or else LiteRT."""

import re

import numpy as np
import pytest

from tests.support import replays
from tests.support.tflite_files import File, run_litert, run_tflm
from tests.tflite.float_cases import CASES, build
from toolgen import ir, pte
from toolgen.importers.tflite import file
from toolgen.importers.tflite.call import integer_rule, rule
from toolgen.importers.tflite.importer import to_graph
from toolgen.importers.tflite.replay import importer
from toolgen.importers.tflite.replay.call import replay_rule

MANY_FORMS = ("CONV", "POOL", "RESIZE", "STRIDED_SLICE", "LSTM", "Detection")
ONLY_IN_LITERT = (
    "RELU_N1_TO_1", "RELU_0_TO_1", "SIGN", "GELU", "LOCAL_RESPONSE_NORMALIZATION", "POW", "ATAN2", "SELECT",
    "REDUCE_PROD", "TOPK_V2", "TILE", "STRIDED_SLICE with new axes", "ONE_HOT", "RANGE", "RANK", "RFFT2D", "CONV_3D",
    "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "BITWISE_XOR", "RIGHT_SHIFT", "FAKE_QUANT", "REDUCE_ANY",
    "CONV_3D_TRANSPOSE", "CONV_3D with strides", "SCATTER_ND", "MATRIX_DIAG", "MATRIX_SET_DIAG", "REVERSE_SEQUENCE",
    "BUCKETIZE", "WHERE", "STABLEHLO_COMPOSITE",
    *(name for name in CASES if re.search("SEGMENT|computed|indices", name)),
)  # fmt: skip


def expected(name, data, samples):
    if "Detection" in name:  # the wheel leaves old bytes after the results that it finds
        calls = run_tflm(data, samples)
        for *results, count in calls:
            for result in results:
                result[:, int(count[0]) :] = 0
        return calls
    return (run_litert if name in ONLY_IN_LITERT else run_tflm)(data, samples)


def test_every_operator_has_a_float_form_and_a_case():
    assert {*rule, *replay_rule} == {*rule, *integer_rule}  # which the manual lists
    within_others = ("COMPLEX_ABS", "REAL", "IMAG", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL")
    with_subgraphs = ("IF", "WHILE")  # below, and in tests/frontend/test_loops.py
    assert not {*rule, *replay_rule} - {*CASES, *within_others, *with_subgraphs}


def test_a_float_if_gives_tflms_results(tmp_path):
    main = File()
    for name in ("TANH", "RELU"):
        side = main.subgraph()
        side.finish(side.op(name, [side.input((4,), "float32")], side.tensor((4,))))
    given = [main.input((1,), "bool"), main.input((4,), "float32")]
    data = main.finish(main.op("IF", given, main.tensor((4,)), then_subgraph_index=1, else_subgraph_index=2))
    (path := tmp_path / "model.tflite").write_bytes(data)
    samples = [[np.array([flag]), np.float32([-2, -0.3, 0.5, 3])] for flag in (True, False)]
    replays.assert_close(replays.traced(importer.load(path), samples), run_tflm(data, samples))


@pytest.mark.parametrize("name", CASES)
def test_operator(name, tmp_path):
    for seed in range(12 if any(word in name for word in MANY_FORMS) else 3):
        data, samples = build(name, seed)
        (path := tmp_path / f"seed{seed}.tflite").write_bytes(data)
        for run in (replays.replayed, replays.traced)[: 1 + (seed == 1)]:
            replays.assert_close(run(importer.load(path), samples), expected(name, data, samples), what=path.name)


@pytest.mark.parametrize("name", CASES)
def test_operator_as_a_mixed_file_has_it(name):
    for seed in range(12 if any(word in name for word in MANY_FORMS) else 3):
        data, samples = build(name, seed)
        reference = ir.Reference(pte.parse(pte.write(to_graph(file.parse(data), name))))
        replays.assert_close([reference.run(x) for x in samples], expected(name, data, samples), what=f"seed {seed}")
