"""A format's operators are plain functions, and a function's signature says how it is called.

Positional parameters take the node's inputs, and any parameter takes the attribute of its name. So one function
serves both the versions in which `axes` is an attribute and those in which it is an input.

    x: Tensor            the tensor
    axes: Known          its values, as a number or nested lists; they may not depend on the model's inputs
    bound: Operand       a number where it is a single constant, and otherwise the tensor
    recorder: Recorder   first: the function runs once, takes Values for tensors, and records calls of its own
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

Known = Annotated[Any, "known"]
Operand = Annotated[Any, "a number or a tensor"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    parameters: dict[str, inspect.Parameter]
    records: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Operator":
        parameters = dict(inspect.signature(function).parameters)
        records = parameters.pop("recorder", None) is not None
        return cls(function, parameters, records)

    def takes(self, attribute: str) -> bool:
        return attribute in self.parameters or any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())


class Operators(dict[str, Operator]):
    def __call__(self, *names: str) -> Callable[[Function], Function]:
        """Register a function under these names."""

        def register(function: Function) -> Function:
            self.update(dict.fromkeys(names, Operator.of(function)))
            return function

        return register

    def add(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.update({name: Operator.of(function) for name, function in functions.items()})

    def add_builtins(self, unary: Mapping[str, Callable[..., Any]], binary: Mapping[str, Callable[..., Any]]) -> None:
        """Torch's own functions have no signature that says how to call them, so each is given one."""
        self.add({name: partial(lambda function, x: function(x), each) for name, each in unary.items()})
        self.add({name: partial(lambda function, x, y: function(x, y), each) for name, each in binary.items()})
