"""The walk of a float file. What it has quantised is replayed as real numbers, which keep their scales."""

from __future__ import annotations

from collections import ChainMap
from pathlib import Path

import numpy as np

from toolgen.importers.replay import quantized
from toolgen.importers.replay.budget import Exhausted
from toolgen.importers.replay.declared import Declared
from toolgen.importers.replay.program import State, Value
from toolgen.importers.replay.recorder import Recorder, cause_of, constant, replayed_type
from toolgen.importers.replay.source import Graph
from toolgen.importers.tflite import file, replay
from toolgen.importers.tflite.call import Call, Rule, rule
from toolgen.importers.tflite.replay import litert
from toolgen.importers.tflite.replay.call import ReplayCall, from_stored, replay_rule, tensor_of, to_stored, value_of
from toolgen.importers.tflite.walker import ADVICE, Unknown, Walker
from toolgen.importers.torch.tracing import Unsupported
from toolgen.ir import GraphError, Tensor
from toolgen.ir.tensor import FLOAT32, require
from toolgen.support.errors import ToolgenError
from toolgen.support.modules import import_all

import_all(replay.__name__)

MAX_PARAMETERS = 1 << 26


def load(path: Path, signature: str | None = None) -> Graph:
    model = file.read(path, signature)
    inputs = []
    for tensor in model.subgraphs[0].inputs:
        if tensor.dtype.kind not in "biuf":
            raise ToolgenError(f"{path}: the input '{tensor.name}' is not a tensor of real numbers")
        shape = tuple("?" if axis in tensor.dynamic_axes else extent for axis, extent in enumerate(tensor.shape))
        inputs.append(Declared(tensor.name, tensor.dtype, shape))

    def walk(recorder: Recorder, values: list[Value]) -> list[Value]:
        recorder.warnings += model.port_warnings(path.name)
        return Replayer(model, str(path), recorder).walk(values)

    return Graph(path, inputs, walk, ADVICE, litert.of(path, model), model.port_names)


class Replayer(Walker):
    def __init__(self, model: file.Model, name: str, recorder: Recorder) -> None:
        super().__init__(model, name, ChainMap[str, Rule](replay_rule, rule))
        self.recorder, self._parameters = recorder, 0
        self._states: dict[object, State] = {}

    def walk(self, inputs: list[Value]) -> list[Value]:
        """Inputs that have no example only find the operators that have no rule."""
        graph, recorder = self.model.subgraphs[0], self.recorder
        try:
            pairs = zip(inputs, graph.inputs, strict=True)
            outputs = self.main([None if x.example is None else from_stored(recorder, x, t) for x, t in pairs])
            for name, state in self._states.items():
                state.current = value_of(self.variables[name])
            return [to_stored(recorder, y, t) for y, t in zip(outputs, graph.outputs, strict=True)]
        except Unknown:
            return [Value(None) for _ in graph.outputs]
        except (GraphError, Unsupported) as error:
            raise ToolgenError(f"{self.name}: {error}") from None

    def declared(self, tensor: file.Tensor) -> Tensor:
        require(tensor.dtype.kind in "biuf", f"'{tensor.name}' has the type {tensor.type}")
        return Tensor(tensor.shape, FLOAT32 if tensor.has_scale else replayed_type(tensor.dtype))

    def constant(self, tensor: file.Tensor) -> Tensor:
        self._parameters += tensor.size
        if self._parameters > MAX_PARAMETERS:
            raise Exhausted(f"the model passes the limit of {MAX_PARAMETERS:,} weights")
        stored = constant(tensor.data)
        if not tensor.has_scale:
            return tensor_of(stored)
        scales, zero_points = constant(tensor.scales).example, constant(tensor.zero_points).example
        return tensor_of(quantized.weights(self.recorder, stored, scales, zero_points, tensor.axis))

    def stand_in(self, like: Tensor) -> Tensor:
        return tensor_of(self.recorder.input(constant(np.zeros(like.shape, like.dtype)).example))

    def state(self, name: object, initial: Tensor) -> Tensor:
        state = self._states[name] = self.recorder.state(value_of(initial).example)
        return tensor_of(state.start)

    def call(self, operator: file.Operator) -> Call:
        call = ReplayCall(self, operator)
        call.recorder = self.recorder
        return call

    def apply(self, operator: file.Operator) -> None:
        names = tuple(tensor.name for tensor in (*operator.outputs[:1], *operator.outputs)) or (operator.name,)
        outer, self.recorder.names = self.recorder.names, names
        try:
            super().apply(operator)
        except (GraphError, Exhausted, ToolgenError):
            raise
        except Exception as error:  # torch checks what the rules leave to it
            raise GraphError(cause_of(error)) from None
        self.recorder.names = outer or names
