"""A quantised or mixed .tflite to the IR. Its integer layers compute the bytes of TensorFlow Lite Micro (TFLM)."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from toolgen.importers.tflite import file, integer
from toolgen.importers.tflite.call import Call, NoIntegerForm, Rule, integer_rule, rule
from toolgen.importers.tflite.integer.conversion import in_float, with_real_weights
from toolgen.importers.tflite.integer.uint8 import as_int8
from toolgen.importers.tflite.rules import spectra
from toolgen.importers.tflite.rules.weighted import WEIGHT_ORDERS
from toolgen.importers.tflite.walker import Walker
from toolgen.ir import Graph, GraphError, Port, Quant, State, Tensor, ops
from toolgen.ir.reference import evaluate
from toolgen.ir.tensor import ELEMENT_TYPES, FLOAT32, require
from toolgen.pte.reader.ports import absorb_conversions
from toolgen.support.errors import ToolgenError
from toolgen.support.modules import import_all

import_all(integer.__name__)

WEIGHTED = (*WEIGHT_ORDERS, "FULLY_CONNECTED", "BATCH_MATMUL", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
FOLDED_BYTES = 1024  # a constant may grow to this size when it is computed ahead
FOLDED_MACS = 1 << 24
MAX_TOTAL_ELEMENTS = 1 << 27  # layers may share a buffer, so the size of the file is no bound


def is_quantised(model: file.Model) -> bool:
    """Whether the file goes straight to the IR, where its float layers stay float. The others go to the quantiser."""
    graph = model.subgraphs[0]
    operators = [operator for each in model.subgraphs for operator in each.operators]
    arithmetic = integer_rule.keys() - {"QUANTIZE"}
    if any(_is_quantised(y) for op in operators if op.name in arithmetic for y in op.outputs):
        return True
    computed = [*graph.inputs, *(y for operator in graph.operators for y in operator.outputs)]
    has_float_layers = any(map(_is_float_layer, operators))
    return not has_float_layers and (any(map(_is_quantised, computed)) or not any(map(_is_float, computed)))


def to_graph(model: file.Model, name: str, warn: Callable[[str], None] = print) -> Graph:
    builder = GraphBuilder(as_int8(model), name)
    try:
        with np.errstate(all="ignore"):
            graph = builder.build()
    except GraphError as error:
        raise ToolgenError(f"{name}: {error}") from None
    graph.name_ports(*model.port_names)
    for text in model.port_warnings(name):
        warn(f"warning: {text}")
    if builder.has_open_shapes:
        warn(f"warning: {name} leaves inner shapes open, which TFLM does not resolve. toolgen does, as LiteRT would.")
    return graph


def with_integer_ports(graph: Graph, name: str, warn: Callable[[str], None] = print) -> Graph:
    """The conversions at float edges leave the graph, for `_set_input0` and `_get_output0` to do."""
    graph = absorb_conversions(graph)
    graph.prune()
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        for index in (index for index, port in enumerate(ports) if port.tensor.dtype == FLOAT32):
            warn(f"warning: {name}: {side}{index} stays float despite integer_ports=, as no one scale serves it")
    return graph


def _is_float(tensor: file.Tensor) -> bool:
    return tensor.dtype.kind == "f"


def _is_float_layer(operator: file.Operator) -> bool:
    """A hybrid one too, whose weights alone are quantised."""
    return operator.name in WEIGHTED and any(map(_is_float, operator.outputs))


def _in_integers_or_float(call: Call) -> Tensor | Sequence[Tensor]:
    try:
        return ChainMap(integer_rule, rule)[call.name](call)
    except NoIntegerForm:
        if call.name not in rule:
            raise
        return in_float(call, rule[call.name])


def _is_quantised(tensor: file.Tensor) -> bool:
    return bool(tensor.scales.size) and tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2


class GraphBuilder(Walker):
    def __init__(self, model: file.Model, name: str) -> None:
        super().__init__(model, name, ChainMap(rule, integer_rule))
        self.has_open_shapes = False  # a dynamic axis turned out not to be 1
        self._elements = 0
        self._states: dict[object, State] = {}

    def build(self) -> Graph:
        graph, inputs = self.graph, [self.declared(tensor) for tensor in self.model.subgraphs[0].inputs]
        outputs = self.main(inputs)
        require(all(y.size and y.dtype in ELEMENT_TYPES for y in outputs), "an output holds no real numbers")
        graph.inputs, graph.outputs = (
            [Port(x, tuple(range(len(x.shape))), stated=x.quant) for x in side] for side in (inputs, outputs)
        )
        graph.states = [replace(state, update=self.variables[name]) for name, state in self._states.items()]
        graph.prune()
        return graph

    def inner(self) -> Walker:
        return GraphBuilder(self.model, self.name)

    def declared(self, tensor: file.Tensor) -> Tensor:
        require(tensor.dtype in ELEMENT_TYPES, f"'{tensor.name}' has the type {tensor.type}")
        scale = float(tensor.scales[0]) if tensor.has_scale else 0
        return Tensor(tensor.shape, tensor.dtype, Quant(scale, int(tensor.zero_points[0])) if scale else None)

    def constant(self, tensor: file.Tensor) -> Tensor:
        return replace(self.declared(tensor), data=tensor.data)

    def stand_in(self, like: Tensor) -> Tensor:
        return like

    def state(self, name: object, initial: Tensor) -> Tensor:
        assert initial.data is not None
        tensor = replace(initial, data=None)
        self._states[name] = State(tensor, initial.data, tensor)
        return tensor

    def rule_for(self, operator: file.Operator) -> Rule | None:
        operands, plain = [x for x in operator.inputs if x], super().rule_for(operator)
        is_integer = any(map(_is_quantised, operands)) and not any(map(_is_float, operands))
        if _is_float_layer(operator):
            return with_real_weights
        return _in_integers_or_float if plain and is_integer else plain

    def apply(self, operator: file.Operator) -> None:
        self.count(sum(x.size for x in operator.inputs if x and x.data is not None))
        super().apply(operator)

    def call(self, operator: file.Operator) -> Call:
        return GraphCall(self, operator)

    def count(self, elements: int) -> None:
        self._elements += elements
        if self._elements > MAX_TOTAL_ELEMENTS:
            raise ToolgenError(f"{self.name}: its weights and results are more than any target holds")


class GraphCall(Call):
    walker: GraphBuilder

    def add(self, op: ops.Op, *inputs: Tensor, quant: Quant | None = None) -> Tensor:
        """Append a node, or compute it now if it is small and its operands are constant, as shapes are."""
        require(all(x.size for x in inputs), "an operand is empty")
        if any(isinstance(x, spectra.Complex) for x in inputs):
            return spectra.moved(self, op, *inputs)
        output = self.walker.graph.add(op, *inputs, origin=self.origin, quant=quant)
        node, constants = self.walker.graph.nodes[-1], [x.data for x in inputs if x.data is not None]
        small = self.walker.is_initialising or output.nbytes <= max(sum(x.nbytes for x in inputs), FOLDED_BYTES)
        if len(constants) == len(inputs) and len(node.outputs) == 1 and small and node.macs <= FOLDED_MACS:
            return Tensor.constant(evaluate(self.walker.graph.nodes.pop(), constants)[0], output.quant)
        self.walker.producers[output] = node
        return output

    def as_stated(self, y: Tensor, tensor: file.Tensor) -> Tensor:
        """TFLM believes the file's shapes and scales, so they override a rule's, but for what is left open."""
        self.walker.count(y.size)
        if isinstance(y, spectra.Complex):
            return y
        stated = self.walker.declared(tensor)
        if self.operator.custom_options is not None and not stated.shape:
            stated.shape = y.shape
        elif y.size != stated.size and len(y.shape) == len(stated.shape):
            extents = enumerate(zip(y.shape, stated.shape, strict=True))
            stated.shape = tuple(found if axis in tensor.dynamic_axes else given for axis, (found, given) in extents)
            self.walker.has_open_shapes |= tensor not in self.walker.masks
        require((y.size, y.dtype) == (stated.size, stated.dtype), f"its output is {y}, but the file says {tensor}")
        producer = self.walker.producers.get(y)
        if producer and producer.origin is self.origin and (y.quant is None or y.quant.nominal):
            y.quant = stated.quant
        if (y.shape, y.quant) != (stated.shape, stated.quant):
            y = self.add(ops.Reshape(stated.shape), y)
            y.quant = stated.quant
        return y
