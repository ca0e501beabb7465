"""Elementwise operators: a routine for the innermost run, and C loops for whatever broadcasting leaves over."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property

import numpy as np

from toolgen.asm import Code, OutOfRegisters, Pointer, Routine
from toolgen.backends.c_text import loop_nest, plus
from toolgen.backends.dsp.kernel import LOADS, STORES, DspKernel, in_batches, new_code
from toolgen.backends.dsp.requantise import Bounds, Scaling, narrow, short_scaling
from toolgen.backends.dsp.sequences import Requantiser
from toolgen.backends.kernel import AnOp, EmitContext, Target
from toolgen.backends.shapes import elementwise_footprint, elementwise_loops
from toolgen.ir import Node, Requant, Tensor, ops
from toolgen.ir.fixed_point import rescale, wide
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.elementwise import SEGMENT_BITS
from toolgen.ir.ops.requantize import Requantize
from toolgen.ir.tensor import QUANTISED, UINT8, Array, limits_of

OUTPUT, INPUTS = Pointer("r0"), (Pointer("r1"), Pointer("r2"), Pointer("r3"))
ELEMENTS_IN_A_LOOP = 8


def _ends(x: Tensor, zero_point: int) -> Array:
    return wide(limits_of(x.dtype)) - zero_point


class Elementwise(DspKernel[AnOp]):
    def footprint(self) -> Footprint:
        return elementwise_footprint(self.node)

    @abstractmethod
    def compute(self, code: Code, operands: list[list[str]]) -> list[str]:
        """From each element's operands, which may be overwritten, to its result."""

    def extra_arguments(self, context: EmitContext) -> list[str]:
        return []

    def routine(self, length: int, strides: tuple[int, ...], at_once: int) -> Routine:
        code, size = new_code(), self.y.dtype.itemsize
        steps = {at: x.dtype.itemsize * n for at, x, n in zip(INPUTS, self.node.inputs, strides, strict=False)}
        loads = ["ldrb" if x.dtype.kind != "i" else LOADS[x.dtype.itemsize] for x in self.node.inputs]

        def batch(indices: range) -> None:
            for start in range(0, len(indices), at_once):
                part = indices[start : start + at_once]
                operands = [
                    [code.load(load, at + index * step) for load, (at, step) in zip(loads, steps.items(), strict=True)]
                    for index in part
                ]
                for index, result in zip(part, self.compute(code, operands), strict=True):
                    code.store(STORES[size], result, OUTPUT + index * size)

        in_batches(code, length, ELEMENTS_IN_A_LOOP, steps | {OUTPUT: size}, batch)
        return Routine(code)

    def roomiest_routine(self, length: int, strides: tuple[int, ...]) -> Routine:
        """With as many loads in a row as the registers allow."""
        for at_once in (4, 2):
            with suppress(OutOfRegisters):
                return self.routine(length, strides, at_once)
        return self.routine(length, strides, 1)

    def emit(self, context: EmitContext) -> str:
        (*outer, (length, strides)), starts = elementwise_loops(self.node, context)
        extra = self.extra_arguments(context)
        parameters = ", ".join(["void *output", *(f"const void *{name}" for name in "abc"[: len(starts + extra)])])
        function = context.routine(self.op.name, parameters, self.roomiest_routine(length, strides).text)

        def call(*offsets: str) -> str:
            return f"{function}({', '.join([plus('output', offsets[-1]), *map(plus, starts, offsets), *extra])});"

        return loop_nest(outer, len(starts) + 1, call)


class Requantising(Elementwise[AnOp]):
    """Makes a 32-bit sum of its operands, and requantises it with one factor."""

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        is_narrow = all(tensor.dtype in (*QUANTISED, UINT8) for tensor in node.inputs)
        if not is_narrow or node.output.dtype not in QUANTISED:
            return False
        kernel = cls(node, target)
        return kernel.requant.uniform and kernel.scaling is not None

    @property
    def requant(self) -> Requant:
        assert isinstance(self.op, ops.Add | ops.Mul)
        return self.op.requant

    @abstractmethod
    def extremes(self) -> Array:
        """Sums among which are the least and the greatest."""

    @abstractmethod
    def total(self, code: Code, *operands: str) -> str: ...

    @property
    def bounds(self) -> Bounds:
        return Bounds.of(self.extremes().min(), self.extremes().max())

    @cached_property
    def scaling(self) -> Scaling | None:
        return narrow(self.requant, self.bounds)

    @property
    def requantiser(self) -> Requantiser:
        assert self.scaling
        return self.scaling.requantiser

    def compute(self, code: Code, operands: list[list[str]]) -> list[str]:
        hold = code.number if self.requantiser.keeps_constants else code.temporary
        return self.requantiser.apply(code, [self.total(code, *each) for each in operands], hold)


class Add(Requantising[ops.Add]):
    serves = ops.Add

    @cached_property
    def sides(self) -> list[tuple[Tensor, ops.Addend]]:
        return list(zip(self.node.inputs, (self.op.left, self.op.right), strict=True))

    @cached_property
    def scaling(self) -> Scaling | None:
        """An addend that is not a whole multiple is doubled for `smmulr`, and must still fit."""
        doubled = (
            Bounds.of(*_ends(x, side.zero_point)).fit(32, 2 << self.op.headroom + max(side.shift, 0))
            for x, side in self.sides
            if self.op.whole_factor(side) is None
        )
        return super().scaling if all(doubled) and self.bounds.fit(32) else None

    def extremes(self) -> Array:
        left, right = (
            rescale(_ends(x, side.zero_point) << self.op.headroom, side.multiplier, side.shift)
            for x, side in self.sides
        )
        return wide(left[:, None] + right)

    def total(self, code: Code, *operands: str) -> str:
        factors = [self.op.whole_factor(side) for _, side in self.sides]
        offset = -sum(side.zero_point * (factor or 0) for (_, side), factor in zip(self.sides, factors, strict=True))
        total = code.number(offset)
        for x, (_, side), factor in zip(operands, self.sides, factors, strict=True):
            if factor is None:
                code.add(x, -side.zero_point)
                code(f"lsl {x}, {x}, #{self.op.headroom + max(side.shift, 0) + 1}")
                code(f"smmulr {x}, {x}, {code.number(side.multiplier)}")
                if side.shift < 0:  # the carry rounds ties up, so take one from what is negative
                    code(f"add {x}, {x}, {x}, asr #31")
                    code(f"asrs {x}, {x}, #{-side.shift}")
                code(f"{'adc' if side.shift < 0 else 'add'} {x}, {x}, {total}")
            else:
                code(f"mla {x}, {x}, {code.number(factor)}, {total}")
            total = x
        return total


class Mul(Requantising[ops.Mul]):
    serves = ops.Mul

    @property
    def zero_points(self) -> tuple[int, int]:
        return self.op.left_zero_point, self.op.right_zero_point

    def extremes(self) -> Array:
        return np.outer(*map(_ends, self.node.inputs, self.zero_points))

    def total(self, code: Code, *operands: str) -> str:
        for x, zero_point in zip(operands, self.zero_points, strict=True):
            code.add(x, -zero_point)
        code(f"mul {operands[0]}, {operands[0]}, {operands[1]}")
        return operands[0]


class Rescale(Requantising[ops.Rescale]):
    serves = ops.Rescale

    @property
    def requant(self) -> Requant:
        multiplier, shift = wide(self.op.factor)
        return Requant(multiplier, shift, self.op.target.zero_point, dtype=self.op.dtype)

    def extremes(self) -> Array:
        return _ends(self.x, self.op.source.zero_point)

    def total(self, code: Code, *operands: str) -> str:
        code.add(operands[0], -self.op.source.zero_point)
        return operands[0]


class Conversion(Requantising[Requantize]):
    serves = Requantize

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, Requantize)
        low, high = limits_of(node.output.dtype)
        return low <= node.op.zero_point <= high and super().accepts(node, target)

    @property
    def requant(self) -> Requant:
        op = self.op
        return Requant(wide(op.multiplier), wide(op.shift), op.zero_point, *op.bounds, dtype=op.dtype)

    @cached_property
    def scaling(self) -> Scaling | None:
        """Only where nothing wraps, since this operator adds its zero point before it clamps."""
        return short_scaling(self.requant, self.bounds)

    def extremes(self) -> Array:
        return _ends(self.x, self.op.input_zero_point) << self.op.headroom

    def total(self, code: Code, *operands: str) -> str:
        code.add(x := operands[0], -self.op.input_zero_point)
        if self.op.headroom:
            code(f"lsl {x}, {x}, #{self.op.headroom}")
        return x


class Table(Elementwise[ops.Table]):
    serves = ops.Table

    def extra_arguments(self, context: EmitContext) -> list[str]:
        return [plus(context.constant("table", self.op.entries), -limits_of(self.x.dtype)[0])]

    def compute(self, code: Code, operands: list[list[str]]) -> list[str]:
        size = self.y.dtype.itemsize
        return [code.op(LOADS[size], f"[{INPUTS[1].register}, {x}{', lsl #1' * (size - 1)}]") for (x,) in operands]


class InterpolatedTable(Elementwise[ops.InterpolatedTable]):
    serves = ops.InterpolatedTable
    cycles_per_element = 12

    def extra_arguments(self, context: EmitContext) -> list[str]:
        return [plus(context.constant("table", self.op.entries), len(self.op.entries) // 2)]

    def compute(self, code: Code, operands: list[list[str]]) -> list[str]:
        for (x,) in operands:
            entry = code.op("asr", f"{x}, #{SEGMENT_BITS}")
            code(f"add {entry}, {INPUTS[1].register}, {entry}, lsl #1")
            code(f"and {x}, {x}, #{(1 << SEGMENT_BITS) - 1}")
            base, rise = (code.op("ldrsh", f"[{entry}, #{offset}]") for offset in (0, 2))
            code(f"sub {rise}, {rise}, {base}")
            code(f"mla {x}, {x}, {rise}, {code.number(1 << SEGMENT_BITS - 1)}")
            code(f"add {x}, {base}, {x}, asr #{SEGMENT_BITS}")
        return [x for (x,) in operands]


class Select(Elementwise[ops.Function]):
    serves = ops.Function

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        is_narrow = node.output.dtype in QUANTISED and all(x.dtype.itemsize <= 2 for x in node.inputs)
        return node.op.name in ("minimum", "maximum", "where") and is_narrow

    def compute(self, code: Code, operands: list[list[str]]) -> list[str]:
        for *condition, a, b in operands:
            code(f"cmp {condition[0]}, #0" if condition else f"cmp {a}, {b}")
            code(f"mov {a}, {b}", when={"minimum": "gt", "maximum": "lt", "where": "eq"}[self.op.name])
        return [each[-2] for each in operands]
