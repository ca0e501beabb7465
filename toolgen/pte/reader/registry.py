"""One function reads each operator. Its annotations are the operator's signature, and are checked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from toolgen.ir import GraphError
from toolgen.ir.tensor import require
from toolgen.pte import generic
from toolgen.pte.program import Call, Refusal, Spec
from toolgen.pte.reader.graph_reader import GraphReader, stored_array

Reader = TypeVar("Reader", bound=Callable[..., None])
READERS: dict[str, list[Callable[..., None]]] = {}  # several where releases differ in the arguments


def reads(*operators: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        for operator in operators:
            READERS.setdefault(operator, []).append(reader)
        return reader

    return register


@cache
def _signature(function: Callable[..., None]) -> list[Any]:
    return [hint for name, hint in get_type_hints(function).items() if name not in ("reader", "return")]


def _fits(value: object, hint: Any) -> bool:
    if isinstance(hint, UnionType):
        return any(_fits(value, choice) for choice in get_args(hint))
    if get_origin(hint) is list:
        return isinstance(value, list) and all(_fits(item, get_args(hint)[0]) for item in value)
    return isinstance(value, int | float if hint is float else hint)


def is_known(operator: str) -> bool:
    return operator in READERS or generic.class_of(operator) is not None


def _read_generic(
    reader: GraphReader, inputs: list[Spec], fields: str, arrays: list[Spec], outputs: list[Spec]
) -> None:
    kind = generic.class_of(reader.call.operator)
    assert kind
    require(inputs and all(array.data is not None for array in arrays), "its operands or parameters are missing")
    op = generic.rebuild(kind, fields, [stored_array(array) for array in arrays])
    try:
        reader.add(op, *map(reader.load, inputs))
    except TypeError:
        raise GraphError("it has the wrong number of operands") from None
    for spec, tensor in zip(outputs, reader.graph.nodes[-1].outputs, strict=True):
        reader.store(spec, tensor)


def read_call(reader: GraphReader, call: Call) -> None:
    is_primitive = call.operator.startswith("executorch_prim::")
    arguments = call.arguments if is_primitive else call.arguments[:-1]  # the return value only repeats the outputs
    reader.call = call
    try:
        for function in READERS.get(call.operator, [_read_generic]):
            signature = _signature(function)
            if len(arguments) == len(signature) and all(map(_fits, arguments, signature)):
                return function(reader, *arguments)
        raise GraphError("its arguments do not fit its signature")
    except (ValueError, IndexError, OverflowError, ZeroDivisionError) as error:  # NumPy's too, on absurd sizes
        raise Refusal(
            f"cannot compile {call.operator} (at {call.origin.layer!r}): {error}. If the file is not damaged, "
            "give toolgen the PyTorch model instead."
        ) from None
