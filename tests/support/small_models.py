"""Small .pte files for tests of everything after the export."""

from pathlib import Path

import numpy as np

from toolgen import ir, pte
from toolgen.ir.ops import Add, Linear

STOCK = Path(__file__).parents[1] / "data/stock"
_QUANT = ir.Quant(1 / 64, 0)


def _port(tensor):
    return ir.Port(tensor, tuple(range(len(tensor.shape))), _QUANT)


def linear(inputs=24, outputs=8, seed=0, rows=1):
    rng, x = np.random.default_rng(seed), ir.Tensor((rows, inputs), "int8", _QUANT)
    weights = rng.integers(-127, 128, (outputs, inputs), dtype=np.int8)
    layer = Linear(weights, np.zeros(outputs, np.int32), 0, ir.Requant.of(1 / (150 * inputs**0.5), 0))
    graph = ir.Graph([_port(x)])
    graph.outputs = [_port(graph.add(layer, x, origin=ir.Origin("dense"), quant=_QUANT))]
    return pte.write(graph)


def leaky_sum():
    """Each output is the input plus 7/8 of the output before."""
    x, state = (ir.Tensor((1, 16), "int8", _QUANT) for _ in range(2))
    graph = ir.Graph([_port(x)])
    total = graph.add(Add.between(_QUANT, _QUANT, _QUANT, alpha=7 / 8), x, state, quant=_QUANT)
    graph.outputs, graph.states = [_port(total)], [ir.State(state, np.zeros((1, 16), np.int8), total)]
    return pte.write(graph)
