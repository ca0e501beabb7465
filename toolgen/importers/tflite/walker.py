"""Run a file's operators in order. A subclass says what is built of them: the IR, or torch calls."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from toolgen.importers.tflite import file, rules
from toolgen.importers.tflite.call import Call, Rule, empty
from toolgen.importers.tflite.rules import masks
from toolgen.ir import Graph, GraphError, Node, Tensor
from toolgen.ir.tensor import require
from toolgen.support.errors import ToolgenError
from toolgen.support.modules import import_all

import_all(rules.__name__)

ADVICE = "Change those layers and convert the model again. docs/tflite.md lists what compiles."
NAMES_SHOWN = 32
MAX_DEPTH = 16  # of subgraphs that call subgraphs
REFUSALS = {
    "STABLEHLO_WHILE": "it is StableHLO's loop. Convert the model with the built-in operators, which give a WHILE",
    "UNIQUE": "the size of its result depends on the data. Count with tf.one_hot and tf.reduce_sum",
    "ethos-u": "the file is already compiled by Vela. Give the .tflite that went into Vela",
}


class Unknown(GraphError):
    """An operand could not be worked out. That is no fault of the operator that reads it."""


class Walker(ABC):
    def __init__(self, model: file.Model, name: str, plain_rules: Mapping[str, Rule]) -> None:
        self.model, self.name = model, name
        self.plain_rules = plain_rules  # for operands that have no scale
        self.values: dict[file.Tensor, Tensor | None] = {}  # None where it could not be worked out
        self.makers = {y: op for graph in model.subgraphs for op in graph.operators for y in op.outputs}
        self.graph, self.producers = Graph(), dict[Tensor, Node]()  # where the walk builds the IR
        self.variables: dict[object, Tensor] = {}  # the latest value of each, by its name or its variable tensor
        self.initial: dict[object, Tensor] = {}
        self.masks: dict[file.Tensor | None, masks.Mask] = {}
        self.is_initialising, self.loop_steps = False, 0
        self._running: list[file.Subgraph] = []
        self._refusals: dict[tuple[str, str], list[str]] = defaultdict(list)  # tensors, by operator and reason
        self._doubtful: set[file.Tensor | None] = set()  # these depend on an operator that was refused

    @abstractmethod
    def declared(self, tensor: file.Tensor) -> Tensor:
        """A new tensor of the type that the rules see for this one."""

    @abstractmethod
    def constant(self, tensor: file.Tensor) -> Tensor: ...

    @abstractmethod
    def stand_in(self, like: Tensor) -> Tensor:
        """A tensor whose values are not known."""

    @abstractmethod
    def state(self, name: object, initial: Tensor) -> Tensor:
        """A new tensor that lasts between calls."""

    def rule_for(self, operator: file.Operator) -> Rule | None:
        return self.plain_rules.get(operator.name)

    @abstractmethod
    def call(self, operator: file.Operator) -> Call: ...

    def main(self, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """The model's outputs. One error lists every operator that was refused."""
        graph = self.model.subgraphs[0]
        try:
            require(graph.inputs and graph.outputs, "the model has no input, or no output")
            require(len(set(graph.inputs)) == len(graph.inputs), "an input is listed twice")
            self._initialise()
            return self.run(graph, inputs)
        finally:
            if self._refusals:
                raise ToolgenError(self._refusal_message()) from None

    def run(self, graph: file.Subgraph, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """A subgraph's outputs. It may run many times, and its constants are made once."""
        require(len(inputs) == len(graph.inputs), f"a subgraph takes {len(graph.inputs)} inputs, not {len(inputs)}")
        require(
            graph not in self._running and len(self._running) < MAX_DEPTH, "its subgraphs call each other without end"
        )
        self._running.append(graph)
        self.values.update(zip(graph.inputs, inputs, strict=True))
        for operator in graph.operators:
            try:
                self.apply(operator)
            except Unknown:
                self.values.update(dict.fromkeys(operator.outputs))
            except GraphError as error:
                self._refuse(operator, str(error))
            if self._doubtful.intersection(operator.inputs):
                self._doubtful.update(operator.outputs)
        self._running.pop()
        require(self.masks.keys().isdisjoint(graph.outputs), f"an output is refused: {masks.OPEN_SIZE}")
        return [self.value(tensor) for tensor in graph.outputs]

    def inner(self) -> Walker:
        """A walk for a loop's body, which has a graph of its own."""
        raise GraphError("this walk builds no IR")

    def trace(self, graph: file.Subgraph, inputs: Sequence[Tensor]) -> tuple[Graph, list[Tensor]] | None:
        """A subgraph as IR of its own, and its outputs; if this walk builds the IR, and the subgraph allows it."""
        try:
            outputs = (inner := self.inner()).run(graph, inputs)
        except GraphError:
            return None
        return None if inner._refusals or inner.variables else (inner.graph, outputs)

    def apply(self, operator: file.Operator) -> None:
        if not (rule := self.rule_for(operator)):
            custom = "it is a custom operator. Cut the model there, and do that step in your own C"
            if operator.name.startswith("Flex"):
                custom = "it needs all of TensorFlow. Convert without SELECT_TF_OPS, and replace the layers that fail"
            usual = "there is no rule for it" if operator.custom_options is None else custom
            raise GraphError(REFUSALS.get(operator.name, usual))
        call = self.call(operator)
        results = masks.apply(rule, call) if self.masks.keys() & operator.inputs else rule(call)
        outputs = [results] if isinstance(results, Tensor) else results
        require(len(outputs) == len(operator.outputs), f"it has {len(operator.outputs)} outputs, not {len(outputs)}")
        for tensor, y in zip(operator.outputs, outputs, strict=True):
            y = self.values[tensor] = call.as_stated(y, tensor) if y.size and tensor.dtype.kind != "O" else y
            if tensor.is_variable:
                self.variables[tensor] = y

    def value(self, tensor: file.Tensor) -> Tensor:
        if tensor.is_variable and not (like := self.declared(tensor)).quant:
            return self.variable(tensor, Tensor.constant(np.zeros(like.shape, like.dtype)))
        if tensor not in self.values:
            require(tensor.data is not None or not tensor.size, f"nothing before it makes '{tensor.name}'")
            self.values[tensor] = self.constant(tensor) if tensor.size else empty(tensor.shape, tensor.dtype)
        if (value := self.values[tensor]) is None:
            raise Unknown(f"'{tensor.name}' could not be worked out")
        return value

    def variable(self, name: object, initial: Tensor) -> Tensor:
        """A variable's value at this point. One that is read before it is written becomes state."""
        if name not in self.variables:
            self.variables[name] = self.state(name, initial)
        return self.variables[name]

    def _initialise(self) -> None:
        """CALL_ONCE's subgraphs run here, on the host, and what they assign is the initial state."""
        self.is_initialising = True
        for index in self.model.initialisers:
            require(0 < index < len(self.model.subgraphs), f"there is no subgraph {index}")
            self.run(self.model.subgraphs[index], [])
        require(all(x.data is not None for x in self.variables.values()), "a variable's first value is no constant")
        self.initial, self.variables, self.is_initialising = self.variables, {}, False

    def _refuse(self, operator: file.Operator, reason: str) -> None:
        """Note it and go on with stand-ins for its outputs, so that one message can list every refusal."""
        if not ("constant" in reason and self._doubtful.intersection(operator.inputs)):  # else it follows from another
            named = next((x.name for x in (*operator.outputs, *operator.inputs) if x), "")
            self._refusals[operator.name, reason].append(named)
        self._doubtful.update(operator.outputs)
        for tensor in operator.outputs:
            self.values[tensor] = None
            with contextlib.suppress(GraphError):
                self.values[tensor] = None if tensor.dynamic_axes else self.stand_in(self.declared(tensor))

    def _refusal_message(self) -> str:
        lines = [f"{self.name} has operators that toolgen cannot compile:"]
        for (operator, reason), tensors in self._refusals.items():
            names = list(dict.fromkeys(tensors))
            rest = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
            lines.append(f"  {operator} at {', '.join(map(repr, names[:NAMES_SHOWN]))}{rest}: {reason}")
        return "\n".join([*lines, ADVICE])
