"""TFLM's softmax from int8 to int16: that of int8, with a result of 16 bits."""

from __future__ import annotations

from dataclasses import replace

from toolgen.backends.helium.normalisation import Softmax
from toolgen.ir import Node, ops
from toolgen.target import Target


class SoftmaxToInt16(Softmax):
    serves = ops.SoftmaxToInt16  # type: ignore[assignment]

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        assert isinstance(node.op, ops.SoftmaxToInt16)
        self.op = replace(node.op.softmax, bits=16)

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return True
