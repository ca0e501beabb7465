"""Elementwise operators: a routine for the innermost run, and C loops for whatever broadcasting leaves over."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.c_text import loop_nest, plus
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES, rescale, store_requantised
from toolgen.backends.kernel import AnOp, EmitContext, Target
from toolgen.backends.shapes import elementwise_footprint, elementwise_loops
from toolgen.ir import Node, Requant, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import INT8, INT32

OUTPUT, INPUTS = Pointer("r0"), (Pointer("r1"), Pointer("r2"), Pointer("r3"))


class Elementwise(HeliumKernel[AnOp]):
    lanes = 4

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"helium_{self.op.name}_s8"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        requant = getattr(node.op, "requant", None)
        return super().accepts(node, target) and (requant is None or requant.uniform)

    def footprint(self) -> Footprint:
        return elementwise_footprint(self.node, over_read=VECTOR_BYTES)

    @abstractmethod
    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        """Store one vector's results. The operands may be overwritten."""

    def extra_arguments(self, context: EmitContext) -> list[str]:
        return []

    def emit(self, context: EmitContext) -> str:
        (*outer, (length, strides)), starts = elementwise_loops(self.node, context)
        code, bits = Code(), 128 // self.lanes

        size = self.x.dtype.itemsize  # the operands' own; the result is always bytes
        unit = "bh"[size - 1]

        def source(pointer: Pointer, stride: int) -> Callable[[int], str]:
            if stride:
                return lambda start: code.load(f"vldr{unit}.s{bits}", pointer + start * size)
            value = code.load(f"ldrs{unit}", pointer)
            return lambda _: code.new(f"vdup.{bits}", value)

        sources = [source(*pair) for pair in zip(INPUTS, strides[:-1], strict=False)]

        def one(start: int, partial: bool) -> None:
            self.compute(code, [fetch(start) for fetch in sources], OUTPUT + start, partial)

        code.sweep(length, self.lanes, {OUTPUT: 1} | dict.fromkeys(INPUTS, size), one, unroll=4)
        extra = self.extra_arguments(context)
        parameters = ", ".join(["int8_t *output", *(f"const void *{name}" for name in "abc"[: len(starts + extra)])])
        function = context.routine(self.op.name, parameters, Routine(code).text)

        def call(*offsets: str) -> str:
            return f"{function}({', '.join([plus('output', offsets[-1]), *map(plus, starts, offsets), *extra])});"

        return loop_nest(outer, len(starts) + 1, call)


class Add(Elementwise[ops.Add]):
    serves = ops.Add

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        (a, b), left, right = operands, self.op.left, self.op.right
        left_factor, right_factor = map(self.op.whole_factor, (left, right))
        if left_factor is not None and right_factor is not None:
            offset = -left.zero_point * left_factor - right.zero_point * right_factor
            code(f"vmul.i32 {a}, {a}, {code.number(left_factor)}")
            code(f"vadd.i32 {a}, {a}, {code.number(offset)}")
            code(f"vmla.s32 {a}, {b}, {code.number(right_factor)}")
        else:
            for x, side in ((a, left), (b, right)):
                code(f"vsub.i32 {x}, {x}, {code.number(side.zero_point)}")
                code(f"vshl.i32 {x}, {x}, #{self.op.headroom}")
                rescale(code, x, side.multiplier, side.shift)
            code(f"vadd.i32 {a}, {a}, {b}")
        store_requantised(code, a, self.op.requant, target, partial)


class Mul(Elementwise[ops.Mul]):
    serves = ops.Mul

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        for x, zero_point in zip(operands, (self.op.left_zero_point, self.op.right_zero_point), strict=True):
            code(f"vsub.i32 {x}, {x}, {code.number(zero_point)}")
        store_requantised(code, code.new("vmul.i32", ", ".join(operands)), self.op.requant, target, partial)


class ReciprocalDiv(Elementwise[ops.ReciprocalDiv]):
    serves = ops.ReciprocalDiv

    def extra_arguments(self, context: EmitContext) -> list[str]:
        return [f"{context.constant('reciprocals', self.op.reciprocals.astype(INT32))} + 128"]

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        a, b = operands
        reciprocal = code.new("vldrw.u32", f"[{INPUTS[2].register}, {b}, uxtw #2]")
        code(f"vsub.i32 {a}, {a}, {code.number(self.op.left.zero_point)}")
        store_requantised(code, code.new("vmul.i32", f"{a}, {reciprocal}"), self.op.requant, target, partial)


class Extreme(Elementwise[ops.Function]):
    serves = ops.Function
    lanes = 16

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name in ("minimum", "maximum") and node.output.dtype == INT8

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        code.store("vstrb.8", code.new(f"v{self.op.name[:3]}.s8", ", ".join(operands)), target, predicated=partial)


class Where(Elementwise[ops.Function]):
    serves = ops.Function
    lanes = 16

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name == "where" and node.output.dtype == INT8 and node.inputs[0].dtype.itemsize == 1

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        """By arithmetic, since the predicate is taken by the last vector's store."""
        condition, a, b = operands
        code(f"vmin.u8 {condition}, {condition}, {code.new('vmov.i8', '#1')}")
        code(f"vsub.i8 {a}, {a}, {b}")
        code(f"vmul.i8 {a}, {a}, {condition}")
        code.store("vstrb.8", code.new("vadd.i8", f"{a}, {b}"), target, predicated=partial)


class Rescale(Elementwise[ops.Rescale]):
    serves = ops.Rescale

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype == INT8

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        multiplier, shift = np.array(self.op.factor)
        requant = Requant(multiplier, shift, self.op.target.zero_point)
        centred = code.new("vsub.i32", f"{operands[0]}, {code.number(self.op.source.zero_point)}")
        store_requantised(code, centred, requant, target, partial)


class Table(Elementwise[ops.Table]):
    serves = ops.Table
    lanes = 16

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype == INT8

    @property
    def by_byte(self) -> np.ndarray:
        return np.roll(self.op.entries, 128 if self.x.dtype == INT8 else 0)

    @property
    def only_offsets(self) -> bool:
        """As when uint8 pixels become int8."""
        return bool(np.all(np.diff(self.by_byte) == 1))

    def extra_arguments(self, context: EmitContext) -> list[str]:
        return [] if self.only_offsets else [context.constant("table", self.by_byte)]

    def compute(self, code: Code, operands: list[str], target: Pointer, partial: bool) -> None:
        if self.only_offsets:
            result = code.new("vadd.i8", f"{operands[0]}, {code.number(int(self.by_byte[0]))}")
        else:
            result = code.new("vldrb.u8", f"[{INPUTS[1].register}, {operands[0]}]")
        code.store("vstrb.8", result, target, predicated=partial)
