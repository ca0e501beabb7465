"""A quantised .tflite to the IR. The result computes the bytes that TensorFlow Lite Micro (TFLM) does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from toolgen.importers.tflite import file, rules
from toolgen.importers.tflite.call import RULES, Call, Translation, blank
from toolgen.ir import Graph, GraphError, Port, Reference, Tensor, ops
from toolgen.ir.tensor import require
from toolgen.support.errors import ToolgenError
from toolgen.support.modules import import_all

import_all(rules.__name__)

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
CONTROL_FLOW = ("IF", "WHILE", "CALL", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")
NAMES_SHOWN = 32
MAX_TOTAL_ELEMENTS = 1 << 27  # layers may share a buffer, so the size of the file is no bound


def is_quantised(model: file.Model) -> bool:
    """Whether the file computes in integers. One with float or hybrid layers of weights has yet to be quantised."""
    graph = model.subgraphs[0]
    if any(y.dtype.kind == "f" for operator in graph.operators if operator.name in WEIGHTED for y in operator.outputs):
        return False
    computed = [*graph.inputs, *(y for operator in graph.operators for y in operator.outputs)]
    has_scales = any(y.scales.size and y.type in ("int8", "uint8", "int16") for y in computed)
    return has_scales or not any(y.dtype.kind == "f" for y in computed)


def to_graph(model: file.Model, name: str, warn: Callable[[str], None] = print) -> Graph:
    if any(operator.name == "ethos-u" for graph in model.subgraphs for operator in graph.operators):
        raise ToolgenError(f"{name} is already compiled by Vela. Give the .tflite that went into Vela.")
    importer, translation = _Importer(model), Translation()
    try:
        with np.errstate(all="ignore"):
            importer.main(translation)
    except GraphError as error:
        if not importer.refusals:
            raise ToolgenError(f"{name}: {error}") from None
    if importer.refusals:
        raise ToolgenError(_refusal_message(name, importer.refusals))
    if translation.has_open_shapes:
        warn(f"warning: {name} leaves inner shapes open, which TFLM does not resolve. toolgen does, as LiteRT would.")
    for text in translation.warnings:
        warn(f"warning: {name}: {text}")
    return translation.graph


def _refusal_message(name: str, refusals: dict[tuple[str, str], list[str]]) -> str:
    lines = [f"{name} has operators that toolgen cannot compile:"]
    for (operator, reason), tensors in refusals.items():
        rest = f" and {len(tensors) - NAMES_SHOWN:,} more" if len(tensors) > NAMES_SHOWN else ""
        lines.append(f"  {operator} at {', '.join(map(repr, tensors[:NAMES_SHOWN]))}{rest}: {reason}")
    return "\n".join([*lines, "Change those layers and convert the model again. docs/tflite.md lists what compiles."])


class _Importer:
    def __init__(self, model: file.Model) -> None:
        self._model = model
        self.refusals: dict[tuple[str, str], list[str]] = defaultdict(list)  # tensors, by operator and reason
        self._unknown: set[file.Tensor] = set()  # made by an operator that was refused
        self._initialised: set[int] = set()
        self._elements = 0

    def main(self, translation: Translation) -> None:
        subgraph, graph = self._model.subgraphs[0], translation.graph
        require(subgraph.inputs and subgraph.outputs, "the model has no input, or no output")
        require(len(set(subgraph.inputs)) == len(subgraph.inputs), "an input is listed twice")
        translation.values.update((tensor, blank(tensor)) for tensor in subgraph.inputs)
        graph.inputs = [_port(translation.value(tensor)) for tensor in subgraph.inputs]
        self._run(translation, subgraph, may_call=True)
        graph.outputs = [_port(translation.value(tensor)) for tensor in subgraph.outputs]
        graph.states = [replace(state, update=translation.assigned[key]) for key, state in translation.states.items()]
        graph.prune()

    def _run(self, translation: Translation, subgraph: file.Subgraph, may_call: bool) -> None:
        for operator in subgraph.operators:
            try:
                if operator.name == "CALL_ONCE" and may_call:
                    self._initialise(translation, operator.options["init_subgraph_index"])
                else:
                    _translate(Call(translation, operator))
            except GraphError as error:
                self._refuse(translation, operator, str(error))
            constants = [x for x in operator.inputs if x and x.data is not None]
            self._elements += sum(translation.values.get(x, x).size for x in (*constants, *operator.outputs))
            require(self._elements <= MAX_TOTAL_ELEMENTS, "its weights and results are more than any target holds")

    def _initialise(self, translation: Translation, index: int) -> None:
        """CALL_ONCE's subgraph runs here, on the host, and what it assigns is the initial state."""
        require(0 < index < len(self._model.subgraphs), f"there is no subgraph {index}")
        require(not translation.assigned, "it comes after a variable's first use")
        require(index not in self._initialised, "its subgraph is called twice")
        self._initialised.add(index)
        once = Translation()
        self._run(once, self._model.subgraphs[index], may_call=False)
        require(not once.states, "its subgraph reads a variable that has no value")
        once.graph.outputs = [_port(tensor) for tensor in once.assigned.values()]
        if not self.refusals:
            made = sum(node.output.nbytes + node.macs for node in once.graph.nodes)
            require(made <= file.MAX_ELEMENTS, "its subgraph computes too much")
            translation.initial.update(zip(once.assigned, Reference(once.graph).run([]), strict=True))

    def _refuse(self, translation: Translation, operator: file.Operator, reason: str) -> None:
        """Note it and go on with stand-ins for its outputs, so that one message can list every refusal."""
        lacks_value = "not a constant" in reason or "nothing before" in reason
        if not (lacks_value and self._unknown.intersection(operator.inputs)):  # else it only follows from another
            named = next((x for x in (*operator.outputs, *operator.inputs) if x), None)
            self.refusals[operator.name, reason].append(named.name if named else "")
        for tensor in operator.outputs:
            self._unknown.add(tensor)
            try:
                translation.values[tensor] = blank(tensor)
            except GraphError:
                translation.values.pop(tensor, None)


def _port(tensor: Tensor) -> Port:
    return Port(tensor, tuple(range(len(tensor.shape))), stated=tensor.quant)


def _translate(call: Call) -> None:
    operator = call.operator
    if operator.name in CONTROL_FLOW:
        raise GraphError("it is control flow. Unroll the loop (unroll=True in Keras), or make each branch a model")
    if operator.name not in RULES:
        custom = "it is a custom operator. Cut the model there, and do that step in your own C"
        raise GraphError(custom if operator.custom_options is not None else "there is no rule for it")
    results = RULES[operator.name](call)
    outputs: Sequence[Tensor] = [results] if isinstance(results, Tensor) else results
    stated = [tensor for tensor in operator.outputs if tensor.type != "resource"]
    require(len(outputs) == len(stated), f"it has {len(stated)} outputs, not {len(outputs)}")
    for tensor, y in zip(stated, outputs, strict=True):
        call.translation.values[tensor] = _as_stated(call, y, tensor)


def _as_stated(call: Call, y: Tensor, tensor: file.Tensor) -> Tensor:
    """TFLM believes the file's shapes and scales, so they override a rule's, but for what the converter left open."""
    stated = blank(tensor)
    if call.operator.custom_options is not None and not stated.shape:
        stated.shape = y.shape
    elif y.size != stated.size and len(y.shape) == len(stated.shape):
        stated.shape = tuple((y if axis in tensor.dynamic_axes else stated).shape[axis] for axis in range(len(y.shape)))
        call.translation.has_open_shapes = True
    require((y.size, y.dtype) == (stated.size, stated.dtype), f"its output is {y}, but the file says {tensor}")
    producer = call.translation.producers.get(y)
    if producer and producer.origin is call.origin and (y.quant is None or y.quant.nominal):
        y.quant = stated.quant
    if (y.shape, y.quant) != (stated.shape, stated.quant):
        y = call.add(ops.Reshape(stated.shape), y)
        y.quant = stated.quant
    return y
