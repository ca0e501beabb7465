"""Elementwise operators on integers, and TFLM's LSTM cell, from their formulas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import starmap

from toolgen.backends.common.elementwise import FormulaKernel
from toolgen.backends.common.emitter import ScalarEmitter, Sweep, Translation, Value, best_of
from toolgen.backends.dsp.kernel import new_code
from toolgen.backends.dsp.translator import translated
from toolgen.backends.portable import lstm
from toolgen.ir import ops
from toolgen.ir.chain import ElementwiseChain
from toolgen.ir.formula import Term, steps_of
from toolgen.target import Target

LONG_FORMULA = 60  # terms


class Registers(ScalarEmitter):
    loads_first = True  # loads in a row cost a cycle each

    def translate(self, formulas: Sequence[Term], uniform: frozenset[int], sizes: Sequence[int]) -> list[Value]:
        return translated(tuple(formulas))


@lru_cache(maxsize=256)
def translate(sweep: Sweep, target: Target) -> Translation:
    """More elements side by side save cycles on loads, but leave less room for constants."""
    shapes = [(8, 4), (8, 2), (8, 1), (1, 1)] if len(steps_of(*sweep.formulas)) < LONG_FORMULA else [(1, 1)]

    def by_room(unroll: int, together: int) -> Iterator[Registers]:
        return (
            Registers(new_code(), unroll, together, scalars) for scalars in (range(8, -1, -1) if together == 1 else [8])
        )

    return best_of(starmap(by_room, shapes), sweep, target)


class Formula(FormulaKernel):
    serves = ops.Elementwise | ops.Table | ops.Function | ElementwiseChain
    translate = translate


class Lstm(lstm.Lstm):
    translate = translate
