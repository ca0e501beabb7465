"""Files that are more than plain int8: with float parts, 16 bits, uint8, sparse weights, masks or float edges."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from tests.support.project import scons
from tests.support.target import run_on_target
from tests.support.tflite_files import File, run_litert, run_tflm, schema
from tests.support.torch_models import sqnr
from tests.tflite.cases import CASES, Maker
from tests.tflite.float_cases import CASES as FLOAT_CASES
from tests.tflite.float_cases import Case, picked_rows
from toolgen import ir, pte
from toolgen.importers.tflite import file, importer
from toolgen.support.errors import ToolgenError

WINDOW = {"padding": 0, "stride_h": 1, "stride_w": 1}


def graph_of(data):
    model = file.parse(data)
    assert importer.is_quantised(model)
    return pte.parse(pte.write(importer.to_graph(model, "model.tflite")))


def run(data, samples):
    reference = ir.Reference(graph_of(data))
    return np.array([reference.run(sample) for sample in samples])


def by_litert(data, samples):
    return np.array(run_litert(data, samples, OpResolverType.BUILTIN_REF))


def dense(m, x, count, size=1.0):
    weights = m.weights((count, x.shape[-1]), x.shape[-1])
    y = m.y((*x.shape[:-1], count), size, x.type)
    return m.op("FULLY_CONNECTED", [x, weights, None], y, keep_num_dims=True)


def test_integer_layers_between_float_ones_give_tflm_s_bytes():
    m = Maker(0)
    weights, bias = (m.constant(m.values(shape, "float32") / 8) for shape in ((4, 3, 3, 2), (4,)))
    real = m.op("CONV_2D", [m.input((1, 5, 5, 2)), weights, bias], m.tensor((1, 5, 5, 4)), **WINDOW)
    logits = dense(m, m.op("QUANTIZE", [real], m.y(real.shape, type="int8")), 6)
    y = m.op("LOG_SOFTMAX", [m.op("DEQUANTIZE", [logits], m.tensor(logits.shape))], m.tensor(logits.shape))
    data, samples = m.finish(logits, y), m.samples(4)
    results, expected = run(data, samples), np.array(run_tflm(data, samples))
    np.testing.assert_array_equal(results[:, 0], expected[:, 0])
    np.testing.assert_allclose(results[:, 1], expected[:, 1], atol=1e-5)


@pytest.mark.parametrize(("board", "kernels"), [("corstone300", "helium"), ("mps2_an386", "dsp")])
def test_a_spectrum_a_volume_and_a_mask_run_on_the_target(board, kernels):
    m, f = Maker(0), Case(0)
    f.graph, f.model, f.inputs = m.graph, m.model, m.inputs
    spectrum = f.layer(
        "RESHAPE",
        [f.layer("RFFT2D", [f.real(4, 1, 30), [1, 32]], (4, 1, 17), "complex64"), [4, 17]],
        (4, 17),
        "complex64",
    )
    magnitudes = m.op("QUANTIZE", [f.layer("COMPLEX_ABS", [spectrum], (4, 17))], m.tensor((4, 17), "int8", 0.2, -128))
    ones = {option: 1 for axis in "dhw" for option in (f"stride_{axis}", f"dilation_{axis}_factor")}
    volume = f.layer("CONV_3D", [f.real(1, 4, 3, 3, 2), f.weights(2, 3, 3, 2, 5)], (1, 3, 1, 1, 5), padding=1, **ones)
    mean = f.layer("MEAN", [picked_rows(f, f.real(12, 4))[0], [0]], (4,))
    data, samples = m.finish(dense(m, magnitudes, 5, 8), volume, mean), m.samples(3)
    graph = graph_of(data)
    assert [node.op.magnitude is not None for node in graph.nodes if node.op.name == "stft"] == [True]
    results = run_on_target(pte.write(graph), samples, board=board, kernels=kernels)
    for sample, outputs, expected in zip(samples, results, run_litert(data, samples), strict=True):
        assert ir.reference.outputs_match(ir.Reference(graph).run(sample), outputs)
        assert min(map(sqnr, expected, outputs)) > 35


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"])
def test_integer_layers_stay_exact_beside_a_recurrent_float_one(name):
    m, f = Maker(0), Case(1)
    f.graph, f.model, f.inputs = m.graph, m.model, m.inputs
    logits = dense(m, m.op("QUANTIZE", [m.input((1, 8))], m.y((1, 8), type="int8")), 6)
    data, samples = m.finish(logits, FLOAT_CASES[name](f, name)), m.samples(4)
    results = run_on_target(pte.write(graph_of(data)), samples)
    for (exact, real), expected in zip(results, run_tflm(data, samples), strict=True):
        np.testing.assert_array_equal(exact, expected[0])
        np.testing.assert_allclose(real, expected[1], atol=1e-4)


@pytest.mark.parametrize("name", ["GELU", "EXP", "LOG"])
def test_a_function_of_int16_is_litert_s_table(name):
    f, values = File(), np.arange(-32768 if name != "LOG" else 256, 32768, 7).astype(np.int16)
    data = f.finish(f.op(name, [f.input(values.shape, "int16", 1e-4)], f.tensor(values.shape, "int16", 9e-4)))
    assert np.abs(run(data, [[values]]) - by_litert(data, [[values]]).astype(int)).max() <= 1
    assert not any(node.is_float for node in graph_of(data).nodes)


@pytest.mark.parametrize(
    ("name", "type", "function"),
    [
        ("HARD_SWISH", "int16", lambda x: x * (x + 3).clip(0, 6) / 6),
        ("SIN", "int16", np.sin),
        ("NEG", "int8", np.negative),
    ],
)
def test_an_operator_that_has_no_integer_form_goes_through_float(name, type, function):
    f, values, step = (
        File(),
        np.arange(-128, 128).astype(type) * (1 if type == "int8" else 200),
        0.03 if type == "int8" else 2e-4,
    )
    data = f.finish(f.op(name, [f.input((256,), type, step)], f.tensor((256,), type, 1.5 * step)))
    assert np.abs(run(data, [[values]]).ravel() - function(values * step) / (1.5 * step)).max() < 0.51
    assert any(node.is_float for node in graph_of(data).nodes) == (type == "int16")  # int8's is a table


@pytest.mark.parametrize("step", [0.01, 0.02])
@pytest.mark.parametrize(("name", "function"), [("GREATER", np.greater), ("EQUAL", np.equal)])
def test_a_comparison_of_int16_heeds_the_scales(name, function, step):
    f, a, b = File(), np.int16([0, 100, 101, 199, 200, 201]), np.int16([100])
    y = f.op(name, [f.input((6,), "int16", 0.01), f.input((1,), "int16", step)], f.tensor((6,), "bool"))
    assert run(f.finish(y), [[a, b]]).ravel().tolist() == function(a, b * round(step / 0.01)).tolist()


def test_16_bit_resizing_is_close_to_litert_s(monkeypatch):
    monkeypatch.setitem(CASES, "resize", (*CASES["RESIZE_BILINEAR-int8"][:2], "int16"))
    for m in map(Maker, range(8)):
        data, samples = m.finish(*m.add_case("resize")), m.samples(1)
        assert sqnr(by_litert(data, samples), run(data, samples)) > 40


@pytest.mark.parametrize(
    "name", ["ADD", "MUL", "MAX_POOL_2D", "RELU6", "PAD", "GREATER", "CAST", "MEAN", "AVERAGE_POOL_2D"]
)
def test_an_operator_on_uint8_is_within_a_step_of_litert(name, monkeypatch):
    monkeypatch.setitem(CASES, "old", (*CASES[f"{name}-int8"][:2], "uint8"))
    for m in map(Maker, range(4)):
        data, samples = m.finish(*m.add_case("old")), m.samples(2)
        errors = np.abs(run(data, samples).astype(float) - by_litert(data, samples))
        assert errors.max() <= (name in ("RELU6", "MEAN", "AVERAGE_POOL_2D"))


def test_a_concatenation_of_uint8_rescales():
    m = Maker(0)
    parts = [m.input((2, 9), "uint8", *scale) for scale in ((0.1, 100), (0.03, 140))]
    data, samples = m.finish(m.op("CONCATENATION", parts, m.like(parts[0], (2, 18)), axis=1)), m.samples(2)
    assert np.abs(run(data, samples).astype(int) - by_litert(data, samples)).max() <= 1


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_uint8_weights_lose_their_zero_point_and_only_a_channel_that_overflows_changes(name):
    m, is_linear = Maker(0), name == "FULLY_CONNECTED"
    shape = {"CONV_2D": (8, 3, 3, 8), "DEPTHWISE_CONV_2D": (1, 3, 3, 8), "FULLY_CONNECTED": (8, 8)}[name]
    stored = m.values(shape, "uint8", 0, 200)
    stored.flat[0] = 255  # 165 above the zero point, in channel 0
    x = m.input((1, 6, 6, 8), "uint8", 2.0**-5, 120)
    operands = [x, m.constant(stored, 2.0**-9, 90), m.constant(m.values(8, "int32", -999, 999), 2.0**-14)]
    options = {"keep_num_dims": True} if is_linear else WINDOW | ({"depth_multiplier": 1} if shape[0] == 1 else {})
    data, samples = m.finish(m.op(name, operands, m.tensor(x.shape, "uint8", 0.05, 130), **options)), m.samples(2)
    errors = np.abs(run(data, samples).astype(int) - by_litert(data, samples))
    assert errors[..., 0].max() == 1 and not errors[..., 1:].any()
    assert not any(getattr(node.op, "weight_zero_point", 0) for node in graph_of(data).nodes)


def sparse_layer(block, densify):
    """Its weights, [6, 16], are stored as rows of blocks of 1 x `block`."""
    m = Maker(0)
    blocks = m.values((6, 16 // block, block), "int8") * (kept := m.values((6, 16 // block), "bool"))[..., None]
    x, weights = m.input((3, 16), "int8", 0.03), m.constant(blocks[kept], 0.004)
    vectors = [schema.Int32VectorT([0, *kept.sum(1).cumsum()]), schema.Uint8VectorT(kept.nonzero()[1].astype(np.uint8))]
    levels = [schema.DimensionMetadataT(0, 6), schema.DimensionMetadataT(1, 0, 1, vectors[0], 3, vectors[1])]
    levels += [schema.DimensionMetadataT(0, block)] * (block > 1)
    tensor = m.graph.tensors[weights.index]
    tensor.shape, tensor.sparsity = (
        [6, 16],
        schema.SparsityParametersT([*range(len(levels))], [1] * (block > 1), levels),
    )
    if densify:
        weights = m.op("DENSIFY", [weights], m.tensor((6, 16), "int8", 0.004))
    return m, m.op("FULLY_CONNECTED", [x, weights, None], m.tensor((3, 6), "int8", 0.05)), blocks.reshape(6, 16)


@pytest.mark.parametrize(("block", "densify"), [(1, True), (4, True), (4, False)])
def test_sparse_weights_are_made_dense(block, densify):
    m, y, weights = sparse_layer(block, densify)
    data, samples = m.finish(y), m.samples(2)
    (stored,) = (node.op.weights for node in graph_of(data).nodes if hasattr(node.op, "weights"))
    np.testing.assert_array_equal(stored.reshape(6, 16), weights)
    assert not densify or np.abs(run(data, samples).astype(int) - by_litert(data, samples)).max() <= 1


def test_sparse_indices_out_of_range_are_refused():
    m, y, _ = sparse_layer(4, False)
    m.graph.tensors[1].sparsity.dimMetadata[1].arrayIndices.values[0] = 4
    with pytest.raises(ToolgenError, match="the indices of the sparse 't1' do not fit"):
        file.parse(m.finish(y))


def test_a_mean_of_picked_int8_rows_counts_only_those():
    m = Maker(0)
    x, mask = m.input((12, 4), "int8", 0.1, 7), m.input((12,), "bool")
    rows = m.op("GATHER_ND", [x, m.op("WHERE", [mask], m.tensor((12, 1), "int64"))], m.like(x, (12, 4)))
    data, samples = m.finish(m.op("MEAN", [rows, m.constant([0])], m.tensor((4,), "int8", 0.05, -3))), m.samples(4)
    expected = [[((x[mask] - 7.0).mean(0) * 2 - 3).clip(-128, 127)] for x, mask in samples]
    assert np.abs(run(data, samples) - expected).max() < 0.51


@pytest.mark.parametrize("name", ["output", "CUMSUM", "ADD", "RESHAPE", "SOFTMAX"])
def test_picked_rows_are_refused_where_the_dropped_ones_would_show(name):
    f = Case(0)
    y, rows = picked_rows(f, x := f.real(12, 4))
    if name == "SOFTMAX":
        y = f.layer(name, [f.layer("TRANSPOSE", [y, [1, 0]], (4, 12))], (4, 12), beta=1.0)
    elif name != "output":
        y = rows(name, [y, {"CUMSUM": 0, "ADD": x, "RESHAPE": [-1, 2]}[name]], 2 if name == "RESHAPE" else 4)
    with pytest.raises(ToolgenError, match="its size depends on a mask"):
        importer.to_graph(file.parse(f.finish(y if name == "output" else f.layer("SUM", [y, [0, 1]], ()))), "model")


APPLICATION = """
#include <stdio.h>
#include "edges.h"
static _Alignas(16) uint8_t arena[EDGES_ARENA_BYTES];
static const float input[] = {%s};
static float output[sizeof input / sizeof *input];
int main(void)
{
    edges_set_input0(arena, input);
    edges_invoke(arena);
    edges_get_output0(arena, output);
    for (unsigned n = 0; n < sizeof input / sizeof *input; n++) printf("<%%d>", (int)(output[n] * 1000));
    printf("arena %%d\\n", EDGES_ARENA_BYTES);
}
"""


def test_integer_ports_shrink_the_arena_and_keep_every_result(tmp_path):
    """The inputs lie at and beside ties, where TFLM rounds otherwise than a port of a PyTorch model does."""
    f, ties = File(), ((np.arange(-40, 40) + 0.5) * np.float32(0.1)).astype("f")
    x = (ties.view(np.int32)[:, None] + np.arange(-1, 2, dtype=np.int32)).view("f").ravel()
    stored = f.op("QUANTIZE", [f.input(x.shape)], f.tensor(x.shape, "int8", 0.1, 3))
    doubled = f.op("ADD", [stored, stored], f.tensor(x.shape, "int8", 0.2, -5))
    (tmp_path / "edges.tflite").write_bytes(data := f.finish(f.op("DEQUANTIZE", [doubled], f.tensor(x.shape))))
    ((expected,),) = run_tflm(data, [[x]])
    (tmp_path / "main.c").write_text(APPLICATION % ", ".join(f"{float(value).hex()}f" for value in x))
    (tmp_path / "SConstruct").write_text(
        'import toolgen\nenv = Environment(tools=["cortex_m"], toolpath=[toolgen.TOOLPATH])\n'
        'env.Alias("run", env.Run(env.Firmware("firmware", ["main.c", env.ModelSources(env.Pte("edges.tflite"))])))\n'
    )
    printed = scons("-Q", "run", "integer_ports=1", cwd=tmp_path)
    assert "".join(f"<{int(value)}>" for value in expected * np.float32(1000)) in printed
    assert int(printed.split("arena ")[-1].split()[0]) <= 2 * x.size
    graph = pte.read(tmp_path / "build/models/edges.pte")
    (result,) = ir.Reference(graph).run([graph.inputs[0].encode(x)])
    np.testing.assert_array_equal(graph.outputs[0].decode(result), expected)
