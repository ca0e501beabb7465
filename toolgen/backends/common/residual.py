"""A convolution or linear layer that adds a residual to each result while that is still in a register.

    x ─► Conv ─► Add ─► y        becomes        x ─► WithResidual ─► y
    residual ─────┘                             residual ─┘

The layer's result is rounded and clamped as before, so no byte changes. It is just never stored.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from toolgen.backends.common.affine_add import AffineAdd
from toolgen.backends.common.c_text import c_type
from toolgen.backends.common.shapes import own_row
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import Array, Node, Tensor, TensorType, ops
from toolgen.ir.footprint import Footprint
from toolgen.target import Cost, Target

# A parameter and its argument, for routines that find each residual from where its result goes.
TO_RESIDUAL = "uintptr_t to_residual", "(uintptr_t)residual - (uintptr_t)output"


@dataclass(frozen=True, eq=False)
class WithResidual(ops.Op, storable=False):
    """Its operands are the layer's input, and a residual with the shape of the layer's result."""

    layer: Node
    add: Node
    formula: AffineAdd  # of the layer's result and the residual, in that order

    def result(self, x: Tensor, residual: Tensor) -> TensorType:
        return TensorType(residual.shape, self.add.output.dtype, self.add.output.quant)

    def compute(self, x: Array, residual: Array) -> Array:
        return self.formula.apply(self.layer.op.compute(x), residual)

    def macs(self, inputs: tuple[Tensor, ...], output: Tensor) -> int:
        return self.layer.macs


class ResidualHost(Kernel[ops.Conv | ops.Linear]):
    """A layer's kernel that may take a residual.

    With one, its C has the pointer `residual`, laid out as `output` is, and its cycles count the addition.
    """

    def __init__(self, node: Node, target: Target, residual: AffineAdd | None = None) -> None:
        super().__init__(node, target)
        self.residual = residual

    def takes(self, residual: AffineAdd) -> bool:
        return False

    def with_residual(self, residual: AffineAdd) -> Self:
        return type(self)(self.node, self.target, residual)

    @property
    def residual_overlap(self) -> int | None:
        """The overlap offset, as in Footprint, if the output may overwrite the residual."""
        return None


class Fused(Kernel[WithResidual]):
    def __init__(self, node: Node, host: ResidualHost) -> None:
        super().__init__(node, host.target)
        self.host = host.with_residual(self.op.formula)
        self.name = f"{host.name}_residual"

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.op.layer, self.op.add

    def cycles(self) -> float:
        return self.host.cycles()

    @cached_property
    def cost(self) -> Cost:
        return self.host.cost

    def footprint(self) -> Footprint:
        footprint, overlap = self.host.footprint(), self.host.residual_overlap
        overlaps = footprint.overlaps | ({} if overlap is None else {1: overlap})
        return replace(footprint, rows=footprint.rows and replace(footprint.rows, same_row=(1,)), overlaps=overlaps)

    def emit(self, context: EmitContext) -> str:
        return f"const {c_type(self.y.dtype)} *residual = {own_row(self.node, context, 1)};\n{self.host.emit(context)}"
