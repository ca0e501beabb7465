"""Measure the quantised model against the float one. Its results come from the reference, as on the device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import fx

from toolgen.accuracy.quality import Tally, sqnr_db, top1
from toolgen.accuracy.samples import Calls
from toolgen.ir import Array, Graph, Reference, Tensor, ops
from toolgen.ir.tensor import INT8
from toolgen.quantize.calibration import owner
from toolgen.quantize.core import FloatGraph, is_real, layer_of, origin
from toolgen.quantize.dataset import Dataset
from toolgen.quantize.layers.attention import Mask
from toolgen.quantize.lowering import Lowered
from toolgen.quantize.values import Value

LAYER_CALLS = 16
# The reference's time goes with the number of elements that it computes. These bound it for large models.
LAYER_ELEMENTS = 1 << 20
OUTPUT_ELEMENTS = 1 << 24


def measure(
    program: FloatGraph, lowered: Lowered, dataset: Dataset, calibration: Calls, validation: Calls | None
) -> dict[str, Any]:
    """The layers are measured on held-out samples where there are any: calibration's own never saturate."""
    graph = lowered.graph
    elements = sum(node.output.size for node in graph.nodes if not node.op.moves_only) + 1
    layer_calls = min(max(LAYER_ELEMENTS // elements, 1), LAYER_CALLS)
    layers = _Layers(program, lowered, dataset, layer_calls)

    def outputs(calls: Calls, count: int) -> list[Array]:
        rows = []
        for values in islice(_traces(graph, calls), count):
            rows.append([port.decode(_stored(values, port.tensor)) for port in graph.outputs])
            if calls is (validation or calibration):
                layers.add(values)
        return [np.stack(column) for column in zip(*rows, strict=True)]

    figures: dict[str, Any] = dict.fromkeys(("validation_sqnr_db", "top1_float", "top1_quantised"))
    figures["sqnr_db"] = sqnr_db(calibration, outputs(calibration, max(OUTPUT_ELEMENTS // elements, 2)))
    if validation:
        results = outputs(validation, len(validation))
        figures["validation_sqnr_db"] = sqnr_db(validation, results)
        figures |= {
            "top1_float": top1(validation, validation.float_outputs),
            "top1_quantised": top1(validation, results),
        }
    return figures | {"layers": layers.figures()}


class _Layers:
    def __init__(self, program: FloatGraph, lowered: Lowered, dataset: Dataset, calls: int) -> None:
        self._lowered, self._floats = lowered, islice(_float_values(program, dataset), calls)
        moves = ops.Reshape | ops.Transpose
        on_device = {node.origin.layer for node in lowered.graph.nodes if not isinstance(node.op, moves)}
        self._nodes = {  # of the nodes that share a name, the last one stands for the layer
            origin(node).layer: node
            for node in lowered.values
            if origin(node).layer in on_device and is_real(node) and not isinstance(node.target, Mask)
        }
        self._tallies = {name: Tally() for name in self._nodes}

    def add(self, values: dict[Tensor, Array]) -> None:
        if expected := next(self._floats, None):
            for name, node in self._nodes.items():
                _add_layer(self._tallies[name], node, self._lowered.values[node], expected, values)

    def figures(self) -> dict[str, dict[str, float]]:
        return {
            name: {"sqnr_db": tally.sqnr_db, "saturated": tally.saturated / tally.count}
            for name, tally in self._tallies.items()
            if tally.count
        }


def _stored(values: dict[Tensor, Array], tensor: Tensor) -> Array:
    return values[tensor] if tensor.data is None else tensor.data


def _traces(graph: Graph, calls: Calls) -> Iterator[dict[Tensor, Array]]:
    reference = Reference(graph)
    for row in range(len(calls)):
        if calls.resets is not None and calls.resets[row]:
            reference.reset()
        yield reference.trace([port.encode(array[row]) for port, array in zip(graph.inputs, calls.inputs, strict=True)])


def _float_values(program: FloatGraph, dataset: Dataset) -> Iterator[dict[fx.Node, Any]]:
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
