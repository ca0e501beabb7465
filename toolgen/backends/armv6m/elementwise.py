"""Elementwise operators on integers: which Thumb-1 instructions make each term of a formula."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

from toolgen.asm import Routine
from toolgen.asm.narrow import LARGEST_IMMEDIATE, NarrowCode, NarrowRoutine
from toolgen.backends.common.elementwise import FormulaKernel
from toolgen.backends.common.emitter import (
    LOADS,
    ScalarEmitter,
    Step,
    Sweep,
    Translation,
    Untranslatable,
    Value,
    best_of,
    extreme,
)
from toolgen.ir import ops
from toolgen.ir.chain import ElementwiseChain
from toolgen.ir.formula import Term, rewritten, steps_of
from toolgen.ir.formula.fixed_point import expanded
from toolgen.ir.tensor import FLOAT32
from toolgen.target import Target

IN_PLACE = {"int_multiply": "muls", "and": "ands", "or": "orrs", "xor": "eors"}
SHIFTS = {"shift_left": "lsls", "shift_right": "asrs"}
UNROLLS = (4, 1)


def _lowered(term: Term) -> Term:
    x, last = term.operands[0], term.operands[-1]
    if term.primitive in ("high_product", "floor_product") and last.is_constant:
        return _upper_word(x, last.number, 1 << 14 if term.primitive == "high_product" else 0)
    return term


def _upper_word(x: Term, multiplier: int, half: int) -> Term:
    """From halves, as in rescaling.py, but for any x."""
    high = multiplier + (1 << 15) >> 16
    low = multiplier - (high << 16)
    upper, lower = (None, x) if x.bounds.fit(16) else (x >> 16, x & 0xFFFF)
    middle = (lower * low >> 16) + half + lower * high
    if upper is None:
        return middle >> 15
    if (total := middle + upper * low).wraps:
        return (middle >> 15) + ((middle & 0x7FFF) + upper * low >> 15) + upper * (2 * high)
    return (total >> 15) + upper * (2 * high)


@lru_cache(maxsize=64)
def translated(formulas: tuple[Term, ...]) -> list[Value]:
    if any(term.dtype == FLOAT32 for term in steps_of(*formulas)):
        raise Untranslatable

    @cache
    def value(term: Term) -> Value:
        if not term.operands:
            return term.number if term.is_constant else term
        primitive, x, last = term.primitive, term.operands[0], term.operands[-1]
        match primitive:
            case "int_add" if last.is_constant:
                return _plus(value(x), last.number)
            case "int_add" | "int_subtract":
                return Step(f"{primitive[4:7]}s {{y}}, {{0}}, {{1}}", value(x), value(last))
            case "and" if last.is_constant and last.number in (0xFF, 0xFFFF):
                return Step(f"uxt{'b' if last.number == 0xFF else 'h'} {{y}}, {{0}}", value(x))
            case _ if primitive in IN_PLACE:  # a constant is made for each use, so it may be overwritten
                return Step(
                    f"{IN_PLACE[primitive]} {{0}}, {{1}}", *map(value, (last, x) if last.is_constant else (x, last))
                )
            case _ if primitive in SHIFTS:
                return Step(f"{SHIFTS[primitive]} {{y}}, {{0}}, #{last.number}", value(x))
            case "round_shift":
                return Step(f"asrs {{y}}, {{0}}, #{last.number}; adcs {{y}}, {{1}}", value(x), 0)
            case "int_abs":
                return Step("cmp {0}, #0; negs {0}, {0} if lt", value(x))
            case "int_min" | "int_max":
                return extreme(value(x), value(last), "gt" if primitive == "int_min" else "lt")
            case "clamp":
                return _clamp(term, x, value(x))
            case "select" if x.primitive == "nonzero":
                return Step("cmp {1}, #0; mov {0}, {2} if eq", *map(value, (term.operands[1], *x.operands, last)))
            case "lookup":
                size = term.parameter.dtype.itemsize
                return Step(f"{LOADS[size]} {{y}}, [{{0}}, {{1}}]", term.parameter, value(x << size // 2))
        raise Untranslatable

    return [value(rewritten(expanded(formula), _lowered)) for formula in formulas]


def _plus(x: Value, amount: int) -> Value:
    if abs(amount) > LARGEST_IMMEDIATE:
        return Step("adds {y}, {0}, {1}", x, amount)
    return Step(f"{'adds' if amount > 0 else 'subs'} {{0}}, #{abs(amount)}", x) if amount else x


def _clamp(term: Term, x: Term, value: Value) -> Value:
    """Once the lower bound is 0, one unsigned comparison finds what lies beyond either."""
    (low, high), (least, greatest) = term.bounds.ends, x.bounds.ends
    if least < low and high < greatest and high - low < 1 << 31 and not (x - low).wraps:
        text = "cmp {0}, {1}; asrs {0}, {0}, #31 & mvns {0}, {0} & ands {0}, {1} if hi"
        return _plus(Step(text, _plus(value, -low), high - low), low)
    value = extreme(value, low, "lt") if low > least else value
    return extreme(value, high, "gt") if high < greatest else value


class LowRegisters(ScalarEmitter):
    """It keeps no constant in them. NarrowCode has the high ones and the stack for that."""

    code: NarrowCode

    def translate(self, formulas: Sequence[Term], uniform: frozenset[int], sizes: Sequence[int]) -> list[Value]:
        return translated(tuple(formulas))

    def routine(self) -> Routine:
        return NarrowRoutine(self.code)


@lru_cache(maxsize=256)
def translate(sweep: Sweep, target: Target) -> Translation:
    return best_of(([LowRegisters(NarrowCode(), unroll, 1, 0)] for unroll in UNROLLS), sweep, target)


class Formula(FormulaKernel):
    serves = ops.Elementwise | ops.Table | ops.Function | ElementwiseChain
    translate, instruction_bytes = translate, 2
