"""Quantise the body of each loop, as a model of its own whose samples are the loop's steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, fx

from toolgen.accuracy.quality import Floors, Tally
from toolgen.accuracy.replay import spread
from toolgen.accuracy.samples import Calls
from toolgen.floatgraph.graph import FloatGraph, float_values, is_variable, keep_in_float, operands, origin, output_name
from toolgen.floatgraph.layers.loop import Loop
from toolgen.floatgraph.ranges import cover
from toolgen.floatgraph.rewrites.masks import separate_masks
from toolgen.ir import Graph, Port, loop, ops
from toolgen.quantize.driver import Request, choose

MOST_STEPS = 2048  # that a body is calibrated on
FEWEST_RUNS, JUDGED_RUNS = 16, 8
ENOUGH_DB = 25


def quantise_bodies(program: FloatGraph, calls: Calls, request: Request) -> None:
    """What a step carries comes round again, so such a body has 16 bits; or float, if those lose too much."""
    loops = {node: node.target for node in program.graph.nodes if isinstance(node.target, Loop)}
    if not loops:
        return
    calls = spread(calls, max(MOST_STEPS // min(layer.steps for layer in loops.values()), FEWEST_RUNS))
    rows = [{node: [values[x] for x in operands(node)] for node in loops} for values in float_values(program, calls)]
    may_float = request.precision == "auto" and not request.strict
    for node, layer in loops.items():
        runs = [row[node] for row in rows]
        if not origin(node).keep_float:
            is_wide = layer.carried or origin(node).layer in request.keep_int16
            layer.quantised = _quantise(layer, runs, replace(request, precision="int16") if is_wide else request)
        if not layer.quantised or (may_float and _lowest_ratio(layer, runs) < ENOUGH_DB):
            keep_in_float(filter(is_variable, layer.body.graph.nodes))
            outputs = [output_name(index) for index in range(len(layer.body.outputs))]
            layer.quantised = _quantise(layer, runs[:1], replace(request, precision="int8"), outputs)
        if layer.quantised.hides_float:
            node.meta["precision"] = "float32"


def _quantise(layer: Loop, runs: list[list[Tensor]], request: Request, floats: Sequence[str] = ()) -> loop.Loop:
    body, steps = layer.body, [step for given in runs for step in layer.calls(*given)]
    inputs, outputs = ([torch.stack(x).numpy() for x in zip(*side, strict=True)] for side in zip(*steps, strict=True))
    calls = Calls(inputs, outputs)
    for index, pair in enumerate(zip(body.inputs[: layer.carried], body.outputs, strict=False)):
        values = np.nan_to_num([inputs[index], outputs[index]], posinf=0, neginf=0)
        for node in filter(is_variable, pair):  # one range gives them one scale
            cover(node, float(values.min()), float(values.max()))
    request = replace(request, keep_int16=(), keep_float=floats, floors=Floors(None, None), keeps_layout=True)
    separate_masks(body, calls, may_float=False)
    quantise_bodies(body, calls, request)
    graph = choose(body, calls, None, request, lambda text: None).final.lowered.graph
    for index in range(layer.carried):
        graph.outputs[index] = _at_scale_of(graph.inputs[index], graph.outputs[index], graph, body.outputs[index])
    return loop.Loop(graph, layer.steps, layer.carried, layer.scanned, layer.stacked)


def _at_scale_of(first: Port, port: Port, graph: Graph, node: fx.Node) -> Port:
    if not (port.quant and first.quant) or port.quant == first.quant:
        return port
    tensor = graph.add(ops.Rescale(port.quant, first.quant, first.tensor.dtype), port.tensor, origin=origin(node))
    return replace(port, tensor=tensor, quant=first.quant)


def _lowest_ratio(layer: Loop, runs: list[list[Tensor]]) -> float:
    """In dB, of the whole loop's real results."""
    assert layer.quantised
    body = layer.quantised.body
    tallies = {index: Tally() for index, port in enumerate(body.outputs) if port.quant}
    for given in runs[:: max(len(runs) // JUDGED_RUNS, 1)]:
        pairs = zip(body.inputs, (x.numpy() for x in given), strict=True)
        stored = layer.quantised.compute(*(p.quant.quantize(x, p.tensor.dtype) if p.quant else x for p, x in pairs))
        for index, (port, result, expected) in enumerate(zip(body.outputs, stored, layer(*given), strict=True)):
            if port.quant:
                tallies[index].add(expected.numpy(), port.quant.dequantize(result))
    return min((tally.sqnr_db for tally in tallies.values()), default=ENOUGH_DB)
