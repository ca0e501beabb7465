"""From the calibrated core graph to the device's graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import fx

from toolgen.ir import Graph, GraphError, Port, Quant, State, Tensor
from toolgen.ir.tensor import INT8, INT16, UINT8
from toolgen.quantize.builder import Builder
from toolgen.quantize.calibration import Scales
from toolgen.quantize.core import FloatGraph, channels_last, example, is_constant, is_real, layer_of, operands, origin
from toolgen.quantize.layers.movement import Concat, Gather, Permute, Reshape
from toolgen.quantize.layers.recurrent import Recurrent, state_scales
from toolgen.quantize.values import Order, PendingTable, Value
from toolgen.support.errors import ToolgenError


@dataclass
class Lowered:
    graph: Graph
    values: dict[fx.Node, Value]  # of the core nodes that exist on the device


def lower(program: FloatGraph, scales: Scales) -> Lowered:
    build = Builder(*state_scales(program.graph, scales.magnitude))
    values: dict[fx.Node, Any] = {}
    for node in program.graph.nodes:
        if node.op == "output":
            continue
        build.origin, build.target = origin(node), scales.target(node)
        try:
            if is_constant(node):
                values[node] = scales.weight(node) or Value.constant(example(node).numpy())
            elif node.op == "placeholder":
                values[node] = _input(build, node)
            else:
                values[node] = _call(build, node, [values[operand] for operand in operands(node)])
        except GraphError as error:
            where = origin(node)
            raise ToolgenError(f"{where.source or 'the model'}: {where.layer} cannot be compiled: {error}") from None

    graph = build.graph
    graph.inputs = [_port(values[node], _index_limit(node)) for node in program.inputs]
    passes_state = any(port.quant and port.tensor.dtype == INT16 for port in graph.inputs)
    for node in program.outputs:
        build.origin = origin(node)
        graph.outputs.append(_port(_output(build, build.materialise(values[node]), passes_state)))
    for (state, update), initial in zip(program.states, program.initial_state, strict=True):
        build.origin = origin(update)
        graph.states.append(_state(build, values[state], build.materialise(values[update]), initial))
    graph.prune()
    made = {node: build.materialised.get(x) if isinstance(x, PendingTable) else x for node, x in values.items()}
    return Lowered(graph, {node: x for node, x in made.items() if isinstance(x, Value) and not x.is_constant})


def _call(build: Builder, node: fx.Node, inputs: list[Any]) -> Any:
    layer = layer_of(node)
    if layer.pointwise and not build.origin.keep_float and (mapped := _tabulate(build, node, inputs)):
        return mapped
    inputs = [build.materialise(x) for x in inputs]
    result = layer.lower_float(build, *inputs) if build.origin.keep_float else layer.lower(build, *inputs)
    if isinstance(result, Value):
        assert result.shape == example(node).shape, f"{node.name} changed shape to {result.shape}"
        if not layer.moves and result.narrow != build.target.quant:
            return replace(result, narrow=build.target.quant)
    return result


def _tabulate(build: Builder, node: fx.Node, inputs: list[Value | PendingTable]) -> PendingTable | None:
    """The node as a function of one byte, if all its operands are scalars or functions of the same one."""
    variables = [x for x in inputs if isinstance(x, PendingTable) or not x.is_constant]
    sources = {x.source if isinstance(x, PendingTable) else x for x in variables}
    if len(sources) > 1 or any(x.tensor.size > 1 for x in inputs if isinstance(x, Value) and x.is_constant):
        return None
    source = sources.pop()
    if source.shape != example(node).shape or not (source.is_real or source.tensor.dtype in (INT8, UINT8)):
        return None
    if source.is_real:
        source = build.int8(source)
        domain = source.q.dequantize(np.arange(-128, 128))
    else:
        domain = (np.arange(256) + np.iinfo(source.tensor.dtype).min).astype(source.tensor.dtype)
    arguments = [
        x.entries if isinstance(x, PendingTable) else torch.tensor(x.data.reshape(()) if x.is_constant else domain)
        for x in inputs
    ]
    return PendingTable(source, layer_of(node)(*arguments).reshape(256), build.target.quant, build.origin)


def _input(build: Builder, node: fx.Node) -> Value:
    sample = example(node).numpy()
    order = next(_orders_wanted(node, set()), tuple(range(sample.ndim)))
    shape = tuple(sample.shape[axis] for axis in order)
    if not is_real(node):
        return Value(Tensor(shape, sample.dtype), order)
    if origin(node).keep_float:
        return Value(Tensor(shape, sample.dtype), order, None, build.target.quant)
    wide = next(_state_scales_wanted(build, node), None)
    quant = wide or build.target.quant
    return Value(Tensor(shape, INT16 if wide else INT8, quant), order, quant, build.target.quant)


def _orders_wanted(node: fx.Node, seen: set[fx.Node]) -> Iterator[Order]:
    """The axis orders that would spare the first convolutions and pools a transpose."""
    shape = example(node).shape
    for user in (user for user in node.users if user not in seen and len(shape) in (3, 4)):
        seen.add(user)
        layer, result = layer_of(user), user.meta.get("example")
        if layer.spatial:
            yield channels_last(len(shape))
        elif isinstance(layer, Permute):
            for wanted in _orders_wanted(user, seen):
                order = tuple(layer.order[axis] for axis in wanted)
                yield order if order == channels_last(len(shape)) else tuple(range(len(shape)))
        elif isinstance(result, torch.Tensor) and result.ndim == len(shape) and not isinstance(layer, Reshape):
            yield from _orders_wanted(user, seen)


def _state_scales_wanted(build: Builder, node: fx.Node) -> Iterator[Quant]:
    """The int16 scales of the recurrent states that this tensor starts."""
    for user in node.users:
        layer = layer_of(user)
        if isinstance(layer, Recurrent):
            states = zip(operands(user)[1:], (build.hidden, build.cell), strict=False)
            yield from (quant for state, quant in states if state is node)
        elif layer.moves and not isinstance(layer, Concat):
            yield from _state_scales_wanted(build, user)


def _index_limit(node: fx.Node) -> int | None:
    """How many values of an integer input every table that it indexes has a row for."""
    limits = []
    for user in node.users if not is_real(node) else ():
        layer = layer_of(user)
        if isinstance(layer, Gather) and operands(user)[1] is node:
            limits.append(example(operands(user)[0]).shape[layer.axis])
        elif layer.moves and (limit := _index_limit(user)):
            limits.append(limit)
    return min(limits, default=None)


def _output(build: Builder, x: Value, passes_state: bool) -> Value:
    if x.is_real and not (passes_state and x.tensor.dtype == INT16):
        x = build.int8(x)
    rank, picture = len(x.order), channels_last(len(x.order))
    is_picture = rank in (3, 4) and x.lies_in(picture) and (x.order == picture or not x.lies_in(tuple(range(rank))))
    return build.arrange(x, picture if is_picture else None)


def _port(x: Value, limit: int | None = None) -> Port:
    return Port(x.tensor, x.order, x.quant, limit)


def _state(build: Builder, state: Value, update: Value, initial: torch.Tensor) -> State:
    stored = initial.numpy().transpose(state.order)
    if state.quant:
        stored = state.quant.quantize(stored, state.tensor.dtype)
        update = (build.int16 if state.tensor.dtype == INT16 else build.int8)(update, state.quant)
    return State(state.tensor, np.array(stored, order="C"), build.arrange(update, state.order).tensor)
