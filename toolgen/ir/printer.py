"""A graph as text, one node a line."""

from __future__ import annotations

from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from toolgen.ir.graph import Graph, Node
from toolgen.ir.tensor import Tensor

LONGEST_SHOWN = 4  # elements of an array


def to_text(graph: Graph) -> str:
    names: dict[Tensor, str] = {}
    lines = []

    def define(tensor: Tensor) -> str:
        names[tensor] = f"%{len(names)}"
        return f"{names[tensor]}: {tensor.type}"

    def use(tensor: Tensor) -> str:
        return names.get(tensor, "%undefined") if tensor.data is None else _value(tensor.data)

    for index, port in enumerate(graph.inputs):
        lines.append(f"{define(port.tensor)} = input{index}(axis_order={port.axis_order})")
    for index, state in enumerate(graph.states):
        lines.append(f"{define(state.tensor)} = state{index}")
    for node in graph.nodes:
        arguments = ", ".join([*map(use, node.inputs), *_parameters(node.op)])
        place = " ".join(filter(None, (node.origin.layer, node.origin.source)))
        results = ", ".join(map(define, node.outputs))
        lines.append(f"{results} = {type(node.op).__name__}({arguments})" + (f"  # {place}" if place else ""))
    for index, port in enumerate(graph.outputs):
        lines.append(f"output{index}(axis_order={port.axis_order}) = {use(port.tensor)}")
    lines += [f"state{index} = {use(state.update)}" for index, state in enumerate(graph.states)]
    return "".join(f"{line}\n" for line in lines)


def _parameters(record: Any) -> list[str]:
    """The fields that differ from their defaults."""
    texts = {field: _value(getattr(record, field.name)) for field in (fields(record) if is_dataclass(record) else ())}
    return [
        f"{field.name}={text}"
        for field, text in texts.items()
        if field.default is MISSING or text != _value(field.default)
    ]


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.ravel().tolist()) if value.size <= LONGEST_SHOWN else f"{value.dtype}{list(value.shape)}"
    if isinstance(value, Graph):
        return f"{len(value.nodes)} nodes"
    if isinstance(value, Node):
        return type(value.op).__name__ + _value(value.op)
    if is_dataclass(value):
        return f"({', '.join(_parameters(value))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_value, value))})"
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    return str(value.value if isinstance(value, Enum) else value)
