"""The generated C, built for the host."""

import ctypes
import json
import subprocess

import numpy as np
import pytest

from tests.support.every_kernel import float_layers, integer_layers
from tests.support.nets import Net, samples_for
from toolgen import codegen, ir, pte
from toolgen.ir import ops
from toolgen.support.errors import ToolgenError

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


def generate(graph, folder, **options):
    (folder / "net.pte").write_bytes(pte.write(graph))
    for name, text in codegen.generate(folder / "net.pte", "net", codegen.Options("portable", **options)).items():
        (folder / name).write_text(text)
    return json.loads((folder / "net.json").read_text())


def run_on_host(graph, folder, inputs, compiler="gcc"):
    """Through the helpers, so from and to PyTorch's form."""
    size = generate(graph, folder)["arena_bytes"]
    command = [compiler, "-std=c11", "-O2", *STRICT, "-shared", "-fPIC", "net.c", "-lm", "-o", "net.so"]
    subprocess.run(command, cwd=folder, check=True)
    library, arena = ctypes.CDLL(str(folder / "net.so")), np.zeros(size // 16, np.complex128)
    for index, values in enumerate(inputs):
        library[f"net_set_input{index}"](arena.ctypes, values.ctypes)
    library.net_invoke(arena.ctypes)
    outputs = [np.zeros(port.shape, port.dtype) for port in graph.outputs]
    for index, values in enumerate(outputs):
        library[f"net_get_output{index}"](arena.ctypes, values.ctypes)
    return outputs


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("build", [integer_layers, float_layers])
def test_the_host_gives_the_reference_s_results(build, compiler, tmp_path):
    graph = build()
    (sample,) = samples_for(graph, 1)
    inputs = [port.decode(stored) for port, stored in zip(graph.inputs, sample, strict=True)]
    outputs = zip(graph.outputs, run_on_host(graph, tmp_path, inputs, compiler), strict=True)
    assert ir.outputs_match(ir.Reference(graph).run(sample), [port.encode(values) for port, values in outputs])


def test_the_helpers_reorder_round_and_saturate_as_the_host_does(tmp_path):
    net = Net()
    graph = net.finish(net.table(net.input(2, 4, 5, 3)))
    (source,), (result,) = graph.inputs, graph.outputs
    source.axis_order, result.axis_order = (0, 2, 3, 1), (0, 2, 3, 1)
    values = ((net.rng.integers(-400, 400, source.shape) / 2) * source.quant.scale).astype(np.float32)
    values.flat[:3] = np.inf, -1e30, np.nan
    expected = result.decode(ir.Reference(graph).run([source.encode(values)])[0])
    np.testing.assert_array_equal(run_on_host(graph, tmp_path, [values])[0], expected)


def test_a_layer_s_name_stays_text(tmp_path):
    net = Net()
    graph = net.finish(net.linear(net.linear(net.linear(net.input(1, 4), 4), 4), 4))
    for node, name in zip(graph.nodes, ("*/ #error\n#error \\", "int", "層 ??/"), strict=True):
        node.origin = ir.Origin(name, f"{name}.py", 1)
    assert len(np.unique(run_on_host(graph, tmp_path, [np.ones((1, 4), np.float32)]))) > 1


def test_a_float_layer_warns_or_fails_unless_it_was_asked_for(tmp_path):
    def graph(keep_float):
        net = Net()
        total = net.add(ops.Reduce("cumsum", 1), net.dequantize(net.input(2, 5)), keep_float=keep_float)
        return net.finish(net.quantize(total))

    summary = generate(graph(False), tmp_path)
    assert summary["float_ops"] == ["cumsum1"] and "cumsum1 (cumsum, net.py:1) runs in float" in summary["warnings"][0]
    with pytest.raises(ToolgenError, match=r"strict=1(.|\n)*cumsum1.*net.py:1"):
        generate(graph(False), tmp_path, strict=True)
    summary = generate(graph(True), tmp_path, strict=True)
    assert summary["float_ops"] == ["cumsum1"] and not summary["warnings"]
