"""Float sums, and the layers made of them: softmax and norm."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from toolgen.asm import Pointer
from toolgen.backends.common.emitter import Source, Splat, Translation
from toolgen.backends.common.shapes import split_at
from toolgen.backends.helium.lanes import LANES, Lanes, fitted
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import AnOp, EmitContext, Kernel
from toolgen.ir import Node, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.formula import Term, as_term, variable
from toolgen.ir.tensor import FLOAT32
from toolgen.target import Target

OUTPUT, INPUT, GAMMA, BETA = POINTERS = tuple(Pointer(f"r{number}") for number in range(4))
X, Y = variable(0), variable(1)


class Row:
    """Passes along one row."""

    def __init__(self, lanes: Lanes, length: int) -> None:
        self.lanes, self.code, self.length = lanes, lanes.code, length

    def at(self, pointer: Pointer) -> Source:
        return lambda start: self.code.load("vldrw.u32", pointer + 4 * start)

    def run(
        self, formula: Term, sources: Sequence[Source], store: bool = False, fold: str = "", first: float = 0
    ) -> str:
        """Store each result, or fold them all with an instruction into lane 0 of the vector returned, or both."""
        code, lanes = self.code, self.lanes
        total = lanes.constant(Splat(as_term(first).number), may_keep=False) if fold else ""

        def body(starts: Sequence[int], count: int) -> None:
            for start, result in zip(starts, lanes.compute(formula, sources, starts, count), strict=True):
                is_partial = lanes.limit(count)
                if store:
                    code.store("vstrw.32", result, OUTPUT + 4 * start, predicated=is_partial)
                if fold:
                    code(f"{fold} {total}, {total}, {result}", predicated=is_partial)

        lanes.sweep(self.length, dict.fromkeys(POINTERS, 4), body)
        for to, other in ((0, 1), (2, 3), (0, 2)) if fold else ():
            code(f"{fold} {total}[{to}], {total}[{to}], {total}[{other}]")
        return total

    def scalar(self, total: str, formula: Term = X) -> str:
        """A formula of lane 0, in a scalar register."""
        (result,) = self.lanes.compute(formula, [lambda _: total], [0], lanes=1)
        self.code(f"vmov.32 {(register := self.code.scalar())}, {result}[0]")
        return register


class RowWise(Kernel[AnOp]):
    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES, overlaps={0: 0})

    def constants(self, context: EmitContext) -> dict[str, str]:
        return {}

    @abstractmethod
    def one_row(self, row: Row) -> None: ...

    def write(self, lanes: Lanes) -> None:
        length = self.x.shape[-1]
        with lanes.code.loop(self.x.size // length, {INPUT: 4 * length, OUTPUT: 4 * length}):
            self.one_row(Row(lanes, length))

    @cached_property
    def translation(self) -> Translation:
        return fitted(self.write)

    def cycles(self) -> float:
        return self.translation.routine.call_cycles(self.target)

    def emit(self, context: EmitContext) -> str:
        inputs = {"input": "input0"} | self.constants(context)
        parameters = ", ".join(["float *output", *(f"const float *{name}" for name in inputs)])
        return (
            f"{context.routine(self.op.name, parameters, self.translation.text)}(output, {', '.join(inputs.values())});"
        )


class Softmax(RowWise[ops.FloatSoftmax]):
    serves = ops.FloatSoftmax

    def one_row(self, row: Row) -> None:
        largest = row.scalar(row.run(X, [row.at(INPUT)], fold="vmaxnm.f32", first=-math.inf))
        total = row.run(self.op.exponential(X, Y), [row.at(INPUT), largest], store=True, fold="vadd.f32")
        row.run(X * Y, [row.at(OUTPUT), row.scalar(total, 1 / X)], store=True)


class Norm(RowWise[ops.FloatNorm]):
    serves = ops.FloatNorm

    def constants(self, context: EmitContext) -> dict[str, str]:
        padded = {"gamma": self.op.gamma, "beta": self.op.beta}
        return {name: context.constant(name, np.pad(data, (0, -data.size % LANES))) for name, data in padded.items()}

    def one_row(self, row: Row) -> None:
        op, x = self.op, row.at(INPUT)
        mean = row.scalar(row.run(X, [x], fold="vadd.f32"), X / row.length) if op.centred else row.code.temporary(0)
        gain = row.scalar(row.run(op.square(X, Y), [x, mean], fold="vadd.f32"), op.gain(X))
        row.run(op.normalised(*map(variable, range(5))), [x, mean, gain, row.at(GAMMA), row.at(BETA)], store=True)


class Sum(RowWise[ops.Reduce]):
    serves = ops.Reduce

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.op.name in ("sum", "mean") and node.output.dtype == FLOAT32

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    def one_row(self, row: Row) -> None:
        row.code.store("str", row.scalar(row.run(X, [row.at(INPUT)], fold="vadd.f32"), self.finish), OUTPUT)

    @property
    def finish(self) -> Term:
        return X / self.x.shape[self.op.axis] if self.op.function == "mean" else X

    def write(self, lanes: Lanes) -> None:
        outer, length, inner = split_at(self.x.shape, self.op.axis)
        with lanes.code.loop(outer, {INPUT: 4 * length * inner, OUTPUT: 4 * inner}):
            if inner == 1:
                self.one_row(Row(lanes, length))
            else:
                lanes.unroll = 1
                lanes.sweep(inner, {INPUT: 4, OUTPUT: 4}, lambda starts, count: self.columns(lanes, starts[0], count))

    def columns(self, lanes: Lanes, start: int, count: int) -> None:
        """Four sums side by side, each of which has four partial sums."""
        code, (_, length, inner) = lanes.code, split_at(self.x.shape, self.op.axis)
        totals = [lanes.constant(Splat(0), may_keep=False) for _ in range(LANES)]

        def add(positions: range) -> None:
            for total, position in zip(totals, positions, strict=False):
                code(f"vadd.f32 {total}, {total}, {code.load('vldrw.u32', INPUT + 4 * (position * inner + start))}")

        with code.loop(length // LANES, {INPUT: 4 * LANES * inner}):
            add(range(LANES))
        add(range(length // LANES * LANES, length))
        for to, other in ((0, 1), (2, 3), (0, 2)):
            code(f"vadd.f32 {totals[to]}, {totals[to]}, {totals[other]}")
        (result,) = lanes.compute(self.finish, [lambda _: totals[0]], [0], count)
        code.store("vstrw.32", result, OUTPUT + 4 * start, predicated=lanes.limit(count))
