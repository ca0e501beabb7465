"""Our files against the ExecuTorch 1.4.1 wheel: its verifier, its Python references and its portable kernels."""

import executorch.backends.cortex_m.passes  # noqa: F401  registers the operators, and must come first
import numpy as np
import pytest
import torch
from executorch.backends.cortex_m.library import cmsis_nn
from executorch.exir import ExecutorchBackendConfig, schema, to_edge
from executorch.exir._serialize._program import PTEFile, deserialize_pte_binary, serialize_pte_binary
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime, Verification

from tests.support import random_nets
from tests.support.every_kernel import float_functions, float_layers
from tests.support.nets import Net, samples_for
from toolgen import ir, pte
from toolgen.ir import ops
from toolgen.pte.program import TYPE_CODES
from toolgen.pte.writer import to_program
from toolgen.support.errors import ToolgenError

STOCK_LAYERS = tuple(layer for layer in random_nets.LAYERS if layer is not random_nets.recurrent)
INEXACT = ("softmax", "quantized_avg_pool2d")  # the wheel computes these in float
DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}


def load(data):
    return Runtime.get().load_program(data, verification=Verification.InternalConsistency)


@pytest.mark.parametrize("seed", range(20))
def test_the_stock_runtime_lacks_only_the_cortex_m_kernels(seed):
    data = pte.write(random_nets.random_graph(seed, STOCK_LAYERS))
    with pytest.raises(RuntimeError, match=r"0x:?14"):
        load(data).load_method("forward")
    built_in = Runtime.get().operator_registry.operator_names
    for operator in deserialize_pte_binary(data).program.execution_plan[0].operators:
        space, name = operator.name.split("::")
        assert (
            hasattr(torch.ops.cortex_m, name)
            if space == "cortex_m"
            else f"{operator.name}.{operator.overload}" in built_in
        )


def without_conversions(graph):
    """The wheel has no cortex_m kernel to quantise with."""
    for port in graph.inputs + graph.outputs:
        port.quant = None
    for node in graph.nodes:
        if isinstance(node.op, ops.Quantize | ops.Dequantize):
            node.op = ops.Cast(node.output.dtype)
    return graph


def moved():
    net = Net()
    x, state = net.input(2, 3, 4, 5, 2), net.input(2, 3, 4, 5, 2)
    del net.graph.inputs[1:]
    net.graph.states = [ir.State(state, net.bytes(*state.shape), x)]
    y = net.add(ops.Concat(1), net.add(ops.Slice(1, 0, 3, 2), state), x)
    y = net.add(ops.Pad((0, 1, 0, 0, 2), (1, 0, 0, 0, 0), -5), net.add(ops.Transpose((4, 2, 0, 1, 3)), y))
    y = net.add(ops.Gather(1), y, net.input(2, 2, dtype=np.int32, limit=5))
    return net.finish(net.add(ops.Expand((2, *y.shape)), y))


@pytest.mark.parametrize("build", [float_layers, float_functions, moved])
def test_the_stock_runtime_runs_our_aten_calls(build):
    graph = without_conversions(build())
    data, reference = pte.write(graph), ir.Reference(graph)
    program = load(data)
    method = program.load_method("forward")
    for sample in samples_for(graph):
        results = method.execute([torch.from_numpy(array) for array in sample])
        for want, got in zip(reference.run(sample), results, strict=True):
            np.testing.assert_allclose(got.numpy(), want, rtol=1e-4, atol=1e-4)


def stock_calls(graph):
    """Each call as the wheel parses it: the operator's name and its arguments, with tensors left as schema objects."""
    program = deserialize_pte_binary(pte.write(graph)).program
    plan = program.execution_plan[0]

    def argument(index):
        match value := plan.values[index].val:
            case schema.Tensor() if value.data_buffer_idx:
                data = program.constant_buffer[value.data_buffer_idx].storage
                return torch.from_numpy(
                    np.frombuffer(data, DTYPES[value.scalar_type], np.prod(value.sizes)).reshape(value.sizes).copy()
                )
            case schema.IntList():
                return [argument(item) for item in value.items]
            case schema.Int() | schema.Bool() | schema.Double():
                return next(iter(vars(value).values()))
        return None if isinstance(value, schema.Null) else value

    calls = (instruction.instr_args for instruction in plan.chains[0].instructions)
    return [(plan.operators[call.op_index].name, [argument(index) for index in call.args]) for call in calls]


def run_python_references(graph, sample):
    """Run the file's cortex_m calls on a model of the stock arena."""
    memory = {}

    def fetch(value):
        if value.scalar_type == schema.ScalarType.BYTE:
            return torch.empty(0, dtype=torch.uint8)
        stored = memory[value.allocation_info.memory_offset].reshape([value.sizes[axis] for axis in value.dim_order])
        return stored.permute(*np.argsort(value.dim_order).tolist())

    inputs = iter(sample)
    for operator, (*arguments, out, _) in stock_calls(graph):
        name = operator.removeprefix("cortex_m::")
        if name == "quantize_per_tensor":
            memory[out.allocation_info.memory_offset] = torch.from_numpy(next(inputs))
            continue
        arguments = [fetch(value) if isinstance(value, schema.Tensor) else value for value in arguments]
        if name == "dequantize_per_tensor":
            return arguments[0].numpy()
        if "max_pool" in name:
            arguments[0] = arguments[0].contiguous()
        result = getattr(torch.ops.cortex_m, name)(*arguments)
        assert list(result.shape) == list(out.sizes)
        memory[out.allocation_info.memory_offset] = result.permute(*out.dim_order).contiguous()
    raise AssertionError("no output")


LAYERS = {
    "conv": lambda net, x: net.conv(x, 5, (3, 2), (2, 1), (1, 1)),
    "causal": lambda net, x: net.conv(x, 5, (1, 3), before=(0, 2), after=(0, 0)),
    "grouped": lambda net, x: net.conv(x, 6, (2, 2), groups=2),
    "depthwise": lambda net, x: net.conv(x, 8, (3, 3), before=(1, 1), groups=4),
    "transposed": lambda net, x: net.transposed(x, 3, (2, 3), (2, 2)),
    "linear": lambda net, x: net.linear(x, 9),
    "square linear": lambda net, x: net.linear(x, 4),
    "per-channel linear": lambda net, x: net.linear(x, 9, uniform=False),
    "add": lambda net, x: net.sum(x, net.input(*x.shape)),
    "sub": lambda net, x: net.sum(x, net.input(4), alpha=-1),
    "mul": lambda net, x: net.mul(net.input(1, 1, 1, 4), x),
    "matmul": lambda net, x: net.matmul(net.add(ops.Reshape((2, 21, 4)), x), net.input(2, 5, 4)),
    "table": lambda net, x: net.table(x),
    "minimum": lambda net, x: net.add(ops.Function("minimum"), x, net.input(7, 1)),
    "transpose": lambda net, x: net.add(ops.Transpose((2, 0, 3, 1)), x),
    "pad": lambda net, x: net.add(ops.Pad((0, 1, 2, 0), (0, 0, 1, 3), 7), x),
    "max pool": lambda net, x: net.add(ops.MaxPool(ir.Window((3, 3), (2, 2), (1, 1), (1, 1))), x),
    "quantized_avg_pool2d": lambda net, x: net.add(ops.AvgPool(ir.Window((2, 3), (2, 2))), x),
    "softmax": lambda net, x: net.softmax(x),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_operator_equals_the_wheels_reference(name):
    net = Net(7)
    graph = net.finish(LAYERS[name](net, net.input(1, 6, 7, 4)))
    (sample,) = samples_for(graph, 1)
    (ours,), theirs = ir.Reference(graph).run(sample), run_python_references(graph, sample)
    assert len(np.unique(ours)) > 10 and np.abs(ours.astype(int) - theirs).max() <= (name in INEXACT)


@pytest.mark.parametrize("seed", range(40))
def test_scratch_and_layout_are_what_the_stock_kernels_ask_for(seed):
    layers = (random_nets.conv, random_nets.pointwise, random_nets.grouped, random_nets.transposed)
    calls = [call for call in stock_calls(random_nets.random_graph(seed, layers)) if "conv2d" in call[0]]
    assert calls
    for name, (x, weights, _, stride, padding, *rest, out, _) in calls:
        assert list(x.dim_order) == list(out.dim_order) == [0, 2, 3, 1]
        shapes = {
            f"{key}_nhwc": [value.sizes[axis] for axis in value.dim_order]
            for key, value in (("input", x), ("output", out))
        }
        shapes |= {"filter_nhwc": list(weights.shape), "padding_hw": padding, "stride_hw": stride}
        core = cmsis_nn.Backend.MVE, cmsis_nn.DataType.A8W8
        if "transpose" in name:
            assert rest[:2] == [[0, 0], [1, 1]] and padding[0] % stride[0] == 0
            assert rest[-2].sizes[0] == cmsis_nn.transpose_conv_buffer_size(*core, **shapes, dilation_hw=rest[1])
            del shapes["output_nhwc"]
            assert rest[-1].sizes[0] == cmsis_nn.transpose_conv_reverse_conv_buffer_size(*core, **shapes)
        elif "depthwise" in name:
            wanted = cmsis_nn.depthwise_conv_wrapper_buffer_size(*core, **shapes, dilation_hw=rest[0], ch_mult=rest[1])
            assert x.sizes[0] == 1 and rest[-1].sizes[0] == wanted
        else:
            assert not (x.sizes[2] == weights.shape[1] == 1 < weights.shape[2]), "the wrapper is wrong for one row"
            assert rest[-1].sizes[0] == cmsis_nn.convolve_wrapper_buffer_size(*core, **shapes, dilation_hw=rest[0])


def test_linear_has_both_bias_and_kernel_sums():
    net = Net()
    _, weights, bias, sums, input_offset, *_ = to_program(net.finish(net.linear(net.input(1, 7), 5))).calls[1].arguments
    rows = np.frombuffer(weights.data, np.int8).reshape(5, 7).sum(1)
    assert (
        input_offset
        and (np.frombuffer(sums.data, np.int32) == np.frombuffer(bias.data, np.int32) + input_offset * rows).all()
    )


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(1, 4))
        self.layers = torch.nn.Sequential(
            torch.nn.Conv2d(2, 3, 3, padding=1),
            torch.nn.BatchNorm2d(3),
            torch.nn.GELU(),
            torch.nn.MaxPool2d(2, ceil_mode=True),
            torch.nn.Upsample(scale_factor=1.5),
            torch.nn.AvgPool2d(3, 2, 1),
            torch.nn.Flatten(),
            torch.nn.Linear(12, 8),
        )

    def forward(self, x):
        a, b = self.layers(x).flip(1).chunk(2, dim=1)
        self.total.add_(torch.stack([a, b.clamp(-0.1, 0.3)]).mean(0))
        return self.total.log_softmax(-1) * 2


def exported(model, *inputs, **options):
    edge = to_edge(torch.export.export(model, inputs, **options))
    return edge.to_executorch(ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])).buffer


@torch.no_grad()
def test_a_stock_float_export_with_state():
    torch.manual_seed(0)
    model, samples = Accumulator().eval(), torch.randn(3, 1, 2, 5, 6)
    graph = pte.parse(exported(model, samples[0]))
    reference = ir.Reference(graph)
    model.total.fill_(1)
    for sample in samples:
        np.testing.assert_allclose(reference.run([sample.numpy()])[-1], model(sample).detach(), atol=1e-5)


def test_dynamic_shapes_and_delegates_are_refused():
    batch = ({0: torch.export.Dim("batch", max=8)},)
    with pytest.raises(ToolgenError, match="dynamic shapes"):
        pte.parse(exported(torch.nn.ReLU(), torch.ones(2, 3), dynamic_shapes=batch))
    program = deserialize_pte_binary(exported(torch.nn.ReLU(), torch.ones(2, 3))).program
    blob = schema.BackendDelegateDataReference(schema.DataLocation.INLINE, 0)
    program.execution_plan[0].delegates = [schema.BackendDelegate("EthosUBackend", blob, [])]
    with pytest.raises(ToolgenError, match=r"delegated to 'EthosUBackend'.*without a partitioner"):
        pte.parse(bytes(serialize_pte_binary(PTEFile(program))))
