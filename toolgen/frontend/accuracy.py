"""Measure the quantised model against the float one. Its results come from the reference, as on the device."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import fx

from toolgen.frontend.calibration import owner
from toolgen.frontend.core import Program, is_real, layer_of, origin
from toolgen.frontend.data import Dataset
from toolgen.frontend.lowering import Lowered
from toolgen.frontend.operators.attention import Mask
from toolgen.frontend.values import Value
from toolgen.ir import Array, Graph, Reference, Tensor, ops
from toolgen.ir.tensor import INT8
from toolgen.samples import NO_LABEL, Calls, classes

EXACT_DB = 140.0  # what is shown where there is no error at all
LAYER_CALLS = 16
# The reference's time goes with the number of elements that it computes. These bound it for large models.
LAYER_ELEMENTS = 1 << 20
OUTPUT_ELEMENTS = 1 << 24


@dataclass
class Tally:
    signal: float = 0
    noise: float = 0
    saturated: int = 0
    count: int = 0

    def add(self, expected: Array, actual: Array) -> None:
        finite = np.isfinite(expected)
        expected, actual = expected[finite].astype(np.float64), actual[finite]
        self.signal += float(np.square(expected).sum())
        self.noise += float(np.square(expected - np.nan_to_num(actual)).sum())
        self.count += expected.size

    @property
    def sqnr_db(self) -> float:
        ratio = self.signal / self.noise if self.noise else math.inf
        return round(min(max(10 * math.log10(ratio or 1e-30), -EXACT_DB), EXACT_DB), 2)


def measure(
    program: Program, lowered: Lowered, dataset: Dataset, calls: Calls, validation: Calls | None
) -> dict[str, Any]:
    graph = lowered.graph
    elements = sum(node.output.size for node in graph.nodes if not node.op.moves_only) + 1
    layer_calls = min(max(LAYER_ELEMENTS // elements, 1), LAYER_CALLS)
    floats = _float_values(program, dataset)
    # Of the nodes that share a name, the last one stands for the layer.
    on_device = {node.origin.layer for node in graph.nodes if not isinstance(node.op, ops.Reshape | ops.Transpose)}
    measured = {
        origin(node).layer: node
        for node in lowered.values
        if origin(node).layer in on_device and is_real(node) and not isinstance(node.target, Mask)
    }
    overall, layers = Tally(), {name: Tally() for name in measured}
    real = [index for index, port in enumerate(graph.outputs) if port.dtype.kind == "f"]
    for row, values in enumerate(islice(_traces(graph, calls), max(OUTPUT_ELEMENTS // elements, 2))):
        for index in real or range(len(graph.outputs)):
            port = graph.outputs[index]
            overall.add(calls.float_outputs[index][row], port.decode(_stored(values, port.tensor)))
        if row < layer_calls:
            expected = next(floats)
            for name, node in measured.items():
                _add_layer(layers[name], node, lowered.values[node], expected, values)

    top1 = _top1(graph, validation) if validation else (None, None)
    by_layer = {
        name: {"sqnr_db": tally.sqnr_db, "saturated": tally.saturated / tally.count}
        for name, tally in layers.items()
        if tally.count
    }
    return {"sqnr_db": overall.sqnr_db, "top1_float": top1[0], "top1_quantised": top1[1], "layers": by_layer}


def _stored(values: dict[Tensor, Array], tensor: Tensor) -> Array:
    return values[tensor] if tensor.data is None else tensor.data


def _traces(graph: Graph, calls: Calls) -> Iterator[dict[Tensor, Array]]:
    reference = Reference(graph)
    for row in range(len(calls)):
        if calls.resets is not None and calls.resets[row]:
            reference.reset()
        yield reference.trace([port.encode(array[row]) for port, array in zip(graph.inputs, calls.inputs, strict=True)])


def _float_values(program: Program, dataset: Dataset) -> Iterator[dict[fx.Node, Any]]:
    """For each call, the value of every core node."""
    values: dict[fx.Node, Any] = {}

    def forward(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        given = iter(inputs)
        for node in program.graph.nodes:
            if node.op == "call_function":
                values[node] = layer_of(node)(*(values[operand] for operand in node.args))
            elif node.op != "output":
                values[node] = next(given) if node.op == "placeholder" else node.meta["example"]
        return [values[node] for node in (*program.outputs, *(update for _, update in program.states))]

    return (values for _ in program.run(forward, iter(dataset)))


def _add_layer(tally: Tally, node: fx.Node, x: Value, floats: dict[fx.Node, Any], values: dict[Tensor, Array]) -> None:
    if x.tensor not in values:
        return
    stored, expected, kept = x.logical(values[x.tensor]), floats[node], floats[owner(node)]
    actual = x.quant.dequantize(stored) if x.quant else stored
    if owner(node) is not node and kept.isfinite().all():  # what a later ReLU or pool discards is no error
        expected, actual = (
            np.clip(np.asarray(part), float(kept.min()), float(kept.max())) for part in (expected, actual)
        )
    tally.add(np.asarray(expected), actual)
    if x.quant and stored.dtype == INT8:
        tally.saturated += int((((stored == -128) | (stored == 127)) & (stored != x.quant.zero_point)).sum())


def _top1(graph: Graph, calls: Calls) -> tuple[float, float]:
    assert calls.labels is not None
    port, labels = graph.outputs[0], calls.labels
    quantised = np.stack([port.decode(_stored(values, port.tensor)) for values in _traces(graph, calls)])
    scored = labels != NO_LABEL
    in_float, in_integers = (
        float((classes(outputs, labels) == labels)[scored].mean()) for outputs in (calls.float_outputs[0], quantised)
    )
    return in_float, in_integers
