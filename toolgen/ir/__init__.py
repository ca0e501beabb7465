"""Graphs, tensors and operators, with the arithmetic that defines every result."""

from toolgen.ir.fixed_point import Requant, Rounding
from toolgen.ir.graph import Graph, Node, Origin, State
from toolgen.ir.port import Port
from toolgen.ir.reference import Reference, outputs_match
from toolgen.ir.tensor import Array, GraphError, Quant, Shape, Tensor, TensorType
from toolgen.ir.verifier import verify
from toolgen.ir.window import Window

__all__ = [
    "Array", "Graph", "GraphError", "Node", "Origin", "Port", "Quant", "Reference", "Requant", "Rounding", "Shape",
    "State", "Tensor", "TensorType", "Window", "outputs_match", "verify",
]  # fmt: skip
