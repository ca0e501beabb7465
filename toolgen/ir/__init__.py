"""Graphs, tensors and operators, with the arithmetic that defines every result."""

from toolgen.ir.fixed_point import Requant
from toolgen.ir.graph import Graph, Node, Origin, State
from toolgen.ir.port import Port
from toolgen.ir.reference import Reference, outputs_match
from toolgen.ir.tensor import Array, GraphError, Quant, Shape, Tensor
from toolgen.ir.window import Window

__all__ = [
    "Array", "Graph", "GraphError", "Node", "Origin", "Port", "Quant", "Reference", "Requant", "Shape", "State",
    "Tensor", "Window", "outputs_match",
]  # fmt: skip
