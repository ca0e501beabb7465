import numpy as np
import pytest

from tests.support.nets import Net
from toolgen import ir
from toolgen.ir import ops
from toolgen.ir.printer import to_text


def two_layers():
    net = Net()
    return net.finish(net.table(net.linear(net.input(1, 7), 5)))


def reorder(graph):
    graph.nodes.reverse()


def widen(graph):
    graph.nodes[0].output.dtype = np.dtype(np.int16)


def shift_zero_point(graph):
    graph.nodes[0].output.quant = ir.Quant(0.1, 99)


def feed_floats(graph):
    graph.inputs[0].tensor.dtype, graph.inputs[0].tensor.quant = np.dtype(np.float32), None


@pytest.mark.parametrize(("spoil", "message"), [
    (reorder, "used before it is defined"), (widen, "its type rule gives int8"),
    (shift_zero_point, "computed for zero point"), (feed_floats, "linear takes int8 or int16, not float32"),
])  # fmt: skip
def test_a_fault_names_its_phase_and_layer(spoil, message):
    graph = ir.verify(two_layers(), "first")
    spoil(graph)
    with pytest.raises(ir.GraphError, match=f"after the phase 'second', in \\w+ .*{message}"):
        ir.verify(graph, "second")


def test_an_operator_without_a_reference_is_named():
    class Unfinished(ops.Op):
        def result(self, x):
            return x.type

    with pytest.raises(ir.GraphError, match="Unfinished has no `compute`"):
        ir.Graph().add(Unfinished(), ir.Tensor((1,), np.int8))


def test_the_printer_shows_types_operands_and_origins():
    lines = to_text(two_layers()).splitlines()
    assert lines[1].startswith("%1: int8[1, 5] scale 0.03 zero ") and "= Linear(%0, weights=int8[5, 7]," in lines[1]
    assert lines[2].endswith("= Table(%1, entries=int8[256])  # table1 net.py:1") and lines[3].endswith("= %2")


def test_outputs_match_only_if_every_bit_does():
    right = np.array([0, 1, np.nan], np.float32)
    assert ir.outputs_match([right], [right.copy()])
    assert not ir.outputs_match([right], [np.array([-0.0, 1, np.nan], np.float32)])
    assert not ir.outputs_match([right], [np.array([0, 1 + 2**-23, np.nan], np.float32)])
