"""`toolgen inspect`: a .pte as toolgen reads it, before any kernel is chosen."""

from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from toolgen import pte
from toolgen.ir import Node, Port, Quant
from toolgen.report.table import table

_PORTS = ("port", "in PyTorch", "stored as", "axis order", "scale", "zero point", "bytes")
_LAYERS = ("layer", "operator", "inputs", "output", "scale", "zero point", "bytes", "constant bytes", "MACs")


def describe(path: Path) -> str:
    graph = pte.read(path)
    sides = (("input", graph.inputs), ("output", graph.outputs))
    ports = [_port(f"{kind}{index}", port) for kind, side in sides for index, port in enumerate(side)]
    macs, floats = sum(node.macs for node in graph.nodes), sum(node.is_float for node in graph.nodes)
    headline = (
        f"{path}: {path.stat().st_size:,} bytes, {len(graph.nodes):,} layers ({floats:,} in float), {macs:,} MACs"
    )
    if graph.states:
        headline += f", {sum(state.tensor.nbytes for state in graph.states):,} bytes of state"
    return "\n\n".join([headline, table(_PORTS, ports), table(_LAYERS, [_layer(node) for node in graph.nodes])])


def _port(name: str, port: Port) -> list[object]:
    forms = f"{port.dtype}{list(port.shape)}", port.tensor, list(port.axis_order)
    return [name, *forms, *_quant(port.quant), port.tensor.nbytes]


def _layer(node: Node) -> list[object]:
    constants = _array_bytes(node.op) + sum(tensor.nbytes for tensor in node.inputs if tensor.data is not None)
    forms = ", ".join(map(str, node.inputs)), node.output
    sizes = node.output.nbytes, constants or "", node.macs or ""
    quant = _quant(node.output.quant)
    if not node.output.quant and (requant := getattr(node.op, "requant", None)):  # a stock file keeps only the ratio
        factors = requant.multipliers * 2.0 ** (requant.shifts - 31)
        quant = [f"ratio {np.median(factors):.3g}", requant.zero_point]
    return [node.origin.layer, node.op.name, *forms, *quant, *sizes]


def _quant(quant: Quant | None) -> list[object]:
    if quant is None:
        return ["", ""]
    return [f"{quant.scale:.6g}", quant.zero_point]


def _array_bytes(value: object) -> int:
    if is_dataclass(value):
        return sum(_array_bytes(getattr(value, field.name)) for field in fields(value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
