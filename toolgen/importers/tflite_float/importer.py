"""Walk a .tflite graph and hand each operator to the recorder.

Whatever the file has quantised is replayed as the real numbers that it stands for, and keeps its scales.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from toolgen.importers.replay import quantized
from toolgen.importers.replay.declared import Declared
from toolgen.importers.replay.operators import Operator
from toolgen.importers.replay.program import State, Value
from toolgen.importers.replay.quantized import Grid
from toolgen.importers.replay.recorder import Node, Recorder, constant, torch_type
from toolgen.importers.replay.source import Graph
from toolgen.importers.tflite import file
from toolgen.importers.tflite_float.operators import OPERATORS, REFUSALS
from toolgen.support.errors import ToolgenError

MAX_PARAMETERS = 1 << 26
STATEFUL = ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
ADVICE = "Change those layers and convert the model again. docs/onnx.md lists what a float file may hold."

Conversion = Callable[[Recorder, Value, file.Tensor], Value]


def load(path: Path) -> Graph:
    model = file.read(path)
    inputs = []
    for tensor in model.subgraphs[0].inputs:
        if tensor.dtype.kind not in "biuf":
            raise ToolgenError(f"{path}: the input '{tensor.name}' is not a tensor of real numbers")
        shape = tuple("?" if axis in tensor.dynamic_axes else extent for axis, extent in enumerate(tensor.shape))
        inputs.append(Declared(tensor.name, tensor.dtype, shape))
    return Graph(path, inputs, lambda recorder, values: _Walk(path, model, recorder).main(values), ADVICE)


class _Walk:
    def __init__(self, path: Path, model: file.Model, recorder: Recorder) -> None:
        self._path, self._model, self._recorder = path, model, recorder
        self._values: dict[file.Tensor, Value] = {}
        self._states: dict[object, State] = {}  # by variable tensor, or by the name of a resource variable
        self._handles: dict[file.Tensor, object] = {}
        self._assigned: dict[object, Value] = {}  # what each resource variable holds now
        self._initial: dict[object, Value] = {}
        self._parameters = 0

    def main(self, inputs: list[Value]) -> list[Value]:
        graph = self._model.subgraphs[0]
        if not graph.outputs:
            raise self._damaged("the model has no output")
        for tensor, value in zip(graph.inputs, inputs, strict=True):
            self._values[tensor] = self._convert(_from_stored, tensor, value)
        self._initialise(graph)
        self._run(graph)
        for key, state in self._states.items():
            state.current = self._assigned.get(key, state.current)
            if state.current.example is not None and state.current.shape != state.start.shape:
                raise ToolgenError(f"{self._path}: a variable changes its shape. Give samples of the file's own shape.")
        return [self._convert(_to_stored, tensor, self._value(tensor)) for tensor in graph.outputs]

    def _initialise(self, graph: file.Subgraph) -> None:
        """What CALL_ONCE's subgraph assigns is the initial state."""
        indices = {op.options["init_subgraph_index"] for op in graph.operators if op.name == "CALL_ONCE"}
        for index in sorted(indices):
            if not 0 < index < len(self._model.subgraphs):
                raise self._damaged(f"there is no subgraph {index}")
            self._run(self._model.subgraphs[index])
        self._initial, self._assigned = self._assigned, {}

    def _run(self, graph: file.Subgraph) -> None:
        self._handles |= {
            handle: (op.options["container"], op.options["shared_name"])
            for op in graph.operators
            if op.name == "VAR_HANDLE"
            for handle in op.outputs
        }
        written = {self._key(op) for op in graph.operators if op.name == "ASSIGN_VARIABLE"}
        for op in graph.operators:
            if op.name == "ASSIGN_VARIABLE":
                self._assigned[self._key(op)] = self._value(op.inputs[-1])
            elif op.name == "READ_VARIABLE" and op.outputs:
                self._values[op.outputs[0]] = self._read(self._key(op), op.outputs[0], self._key(op) in written)
            elif op.name not in ("VAR_HANDLE", "CALL_ONCE"):
                self._operator(op)

    def _operator(self, op: file.Operator) -> None:
        """An operator gives its results, and then the new values of its variable tensors."""
        variables = [tensor for tensor in op.inputs if tensor and tensor.is_variable and op.name in STATEFUL]
        operands = [self._value(tensor) if tensor else None for tensor in op.inputs]
        names = tuple(tensor.name for tensor in (*op.outputs[:1], *op.outputs)) or (op.name,)
        stated = op.outputs[0] if op.outputs else None
        context = op.options | {"options": op.options, "custom_options": op.custom_options, "stated": stated}
        node = Node(op.name, names, operands, len(op.outputs) + len(variables), context=context)
        if op.name in OPERATORS:
            results = self._recorder.run(node, OPERATORS[op.name])
        else:
            custom = "it is a custom operator; cut the model there, and do that step in your own C"
            problem = REFUSALS.get(op.name, "it is not supported" if op.custom_options is None else custom)
            results = self._recorder.fail(node, problem)
        for tensor, value in zip((*op.outputs, *variables), results, strict=False):
            self._values[tensor] = self._convert(_rounded, tensor, value)
        self._assigned |= {tensor: self._values[tensor] for tensor in (*op.outputs, *variables) if tensor.is_variable}

    def _value(self, tensor: file.Tensor | None) -> Value:
        if tensor is None:
            raise self._damaged("an operator lacks an input")
        if tensor not in self._values:
            if tensor.is_variable:
                self._values[tensor] = self._read(tensor, tensor, True)
            elif tensor.data is not None or not tensor.size:
                self._count(tensor)
                self._values[tensor] = self._convert(_constant, tensor, Value(torch.zeros(())))
            elif tensor.dtype.kind == "O":
                node = Node("a tensor", (tensor.name,), (), 1)
                self._values[tensor] = self._recorder.fail(node, f"its type is {tensor.type}")[0]
            else:
                raise self._damaged(f"nothing gives the tensor '{tensor.name}' before it is needed")
        return self._values[tensor]

    def _read(self, key: object, like: file.Tensor, is_written: bool) -> Value:
        if key in self._assigned:
            return self._assigned[key]
        if key not in self._initial:
            self._count(like)
            is_real = like.dtype.kind not in "biu" or _is_quantised(like)
            self._initial[key] = constant(np.zeros(like.shape, np.float32 if is_real else like.dtype))
        if not is_written or not self._initial[key].is_constant:
            return self._initial[key]
        if key not in self._states:
            self._states[key] = self._recorder.state(self._initial[key].example)
        return self._states[key].start

    def _key(self, op: file.Operator) -> object:
        if not op.inputs or op.inputs[0] not in self._handles:
            raise self._damaged(f"{op.name} names no variable")
        return self._handles[op.inputs[0]]

    def _convert(self, function: Conversion, tensor: file.Tensor, value: Value) -> Value:
        """Run a change of representation as an operator, so that its failure is listed like any other."""
        node = Node(f"a tensor of {tensor.type}", (tensor.name,), [value], 1)
        return self._recorder.run(node, Operator.of(lambda recorder, x: function(recorder, x, tensor)))[0]

    def _count(self, tensor: file.Tensor) -> None:
        self._parameters += tensor.size
        if self._parameters > MAX_PARAMETERS:
            limit = f"the limit of {MAX_PARAMETERS:,} weights"
            raise ToolgenError(f"{self._path}: with '{tensor.name}', the model passes {limit}")

    def _damaged(self, reason: str) -> ToolgenError:
        return ToolgenError(f"{self._path} is damaged: {reason}. Convert or copy it again.")


def _is_quantised(tensor: file.Tensor) -> bool:
    return tensor.dtype.kind in "iu" and bool(tensor.scales.any())


def _grid(tensor: file.Tensor) -> Grid:
    limits = np.iinfo(tensor.dtype)
    return Grid(tensor.scales.item(), tensor.zero_points.item(), limits.min, limits.max)


def _constant(recorder: Recorder, _: Value, tensor: file.Tensor) -> Value:
    stored = constant(np.zeros(tensor.shape, tensor.dtype) if tensor.data is None else tensor.data)
    if not _is_quantised(tensor):
        return stored
    scales, zero_points = constant(tensor.scales).example, constant(tensor.zero_points).example
    return quantized.weights(recorder, stored, scales, zero_points, tensor.axis)


def _from_stored(recorder: Recorder, x: Value, tensor: file.Tensor) -> Value:
    return quantized.dequantize(recorder, x, _grid(tensor)) if _is_quantised(tensor) else x


def _to_stored(recorder: Recorder, x: Value, tensor: file.Tensor) -> Value:
    return quantized.quantize(recorder, x, _grid(tensor), torch_type(tensor.dtype)) if _is_quantised(tensor) else x


def _rounded(recorder: Recorder, x: Value, tensor: file.Tensor) -> Value:
    is_rounded = _is_quantised(tensor) and x.example.is_floating_point() and not x.is_constant
    return quantized.snap(recorder, x, _grid(tensor)) if is_rounded else x
