"""Formulas: branch-free expressions over a few primitives, written with Python's operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from toolgen.ir.float32.arithmetic import flush
from toolgen.ir.formula.primitives import FLOAT, MONOTONIC, PRIMITIVES
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import BOOL, FLOAT32, INT32, INT64, Array, limits_of

INT32_LIMITS = limits_of(INT32)


@dataclass(frozen=True, eq=False)
class Term:
    """A float32, an int32 or a condition. Equal terms are one object, so each is computed once."""

    primitive: str  # or "input" or "constant"
    dtype: np.dtype[Any]
    operands: tuple[Term, ...] = ()
    number: int = 0  # an input's position, or a constant's bits
    parameter: Any = None  # an input's or a clamp's bounds, a Table or a Requant

    @cached_property
    def is_constant(self) -> bool:
        return self.primitive == "constant"

    @cached_property
    def value(self) -> Array:
        bits = np.array(self.number, INT32)
        return bits.astype(BOOL) if self.dtype == BOOL else bits.view(self.dtype)

    @cached_property
    def _unwrapped(self) -> Interval:
        """Its values, if registers had no limit."""
        operands = [x.bounds for x in self.operands if x.dtype == INT32]
        match self.primitive:
            case "constant":
                return Interval.of(self.number)
            case "input" if self.parameter:
                return Interval.of(*self.parameter)
            case "requantise":
                return Interval.of(self.parameter.low, self.parameter.high)
            case "lookup" | "interpolate":
                return Interval.of(self.parameter.entries.min(), self.parameter.entries.max())
            case "int_abs":
                return Interval.of(0, operands[0].largest)
            case "select" if self.dtype == INT32:
                return operands[0] | operands[1]
            case "and" if self.operands[0].primitive == "lookup" and self.operands[1].is_constant:
                masked = self.operands[0].parameter.entries.astype(INT32) & self.operands[1].number
                return Interval.of(masked.min(), masked.max())
            case "and" if self.operands[1].is_constant and self.operands[1].number >= 0:
                return operands[1] | 0
            case "or" if self.operands[1].is_constant and self.operands[1].number >= 0:
                return operands[0] + (operands[1] | 0)
            case name if name in MONOTONIC:
                return Interval.spanning(self.compute, *operands)
        return Interval.of(*(0, 1) if self.dtype == BOOL else INT32_LIMITS)

    @property
    def wraps(self) -> bool:
        return not self._unwrapped.fit(32)

    @cached_property
    def bounds(self) -> Interval:
        """Of an integer, for any inputs."""
        return Interval.of_type(INT32) if self.wraps else self._unwrapped

    @cached_property
    def compute(self) -> Callable[..., Any]:
        """From its operands' values."""
        function, parameter = PRIMITIVES[self.primitive], self.parameter
        return function if parameter is None else lambda *operands: function(*operands, parameter)

    def clamp(self, low: int = INT32_LIMITS[0], high: int = INT32_LIMITS[1]) -> Term:
        return apply("clamp", INT32, self, parameter=(int(low), int(high)))

    def with_(self, primitive: str, other: Operand, swap: bool = False, dtype: np.dtype[Any] | None = None) -> Term:
        pair = (self, as_term(other, self.dtype))
        return apply(primitive, dtype or self.dtype, *pair[:: -1 if swap else 1])

    def __add__(self, other: Operand) -> Term:
        return self.with_("add" if self.dtype == FLOAT32 else "int_add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.with_("subtract" if self.dtype == FLOAT32 else "int_subtract", other)

    def __rsub__(self, other: float) -> Term:
        return as_term(other, self.dtype) - self

    def __mul__(self, other: Operand) -> Term:
        return self.with_("multiply" if self.dtype == FLOAT32 else "int_multiply", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.with_("divide", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.with_("divide", other, swap=True)

    def __neg__(self) -> Term:
        return apply("negate", FLOAT32, self)

    def __abs__(self) -> Term:
        return apply("magnitude" if self.dtype == FLOAT32 else "int_abs", self.dtype, self)

    def __gt__(self, other: Operand) -> Term:
        return self.with_("greater", other, dtype=BOOL)

    def __lt__(self, other: Operand) -> Term:
        return self.with_("greater", other, swap=True, dtype=BOOL)

    def __ge__(self, other: Operand) -> Term:
        return self.with_("at_least", other, dtype=BOOL)

    def __le__(self, other: Operand) -> Term:
        return self.with_("at_least", other, swap=True, dtype=BOOL)

    def equals(self, other: Operand) -> Term:
        return self.with_("equal", other, dtype=BOOL)

    def __and__(self, other: Operand) -> Term:
        return self.with_("and", other)

    def __or__(self, other: Operand) -> Term:
        return self.with_("or", other)

    def __xor__(self, other: Operand) -> Term:
        return self.with_("xor", other)

    def __lshift__(self, count: int) -> Term:
        return self.with_("shift_left", count)

    def __rshift__(self, count: int) -> Term:
        return self.with_("shift_right", count)

    @property
    def bits(self) -> Term:
        return apply("to_bits", INT32, self)

    @property
    def from_bits(self) -> Term:
        return apply("from_bits", FLOAT32, self)

    @property
    def to_float(self) -> Term:
        return apply("to_float", FLOAT32, self)


Operand = Term | float
_TERMS: WeakValueDictionary[Any, Term] = WeakValueDictionary()


def _term(*fields: Any) -> Term:
    return _TERMS.setdefault(fields, Term(*fields))


def variable(position: int, dtype: np.dtype[Any] = FLOAT32, bounds: tuple[int, int] | None = None) -> Term:
    """An input. Integers and truth values enter as int32, which an int64 wraps to."""
    if dtype == FLOAT32:
        return _term("input", FLOAT32, (), position, None)
    limits = (0, 1) if dtype == BOOL else INT32_LIMITS if dtype == INT64 else bounds or limits_of(dtype)
    return _term("input", INT32, (), position, limits)


def as_term(x: Operand | Array, dtype: np.dtype[Any] = FLOAT32) -> Term:
    if isinstance(x, Term):
        return x
    bits = np.asarray(x, FLOAT32).view(INT32) if dtype == FLOAT32 else np.asarray(x).astype(INT32)
    return _term("constant", dtype, (), bits.item(), None)


_ZERO, _ONE = as_term(0, INT32), as_term(1, INT32)


def apply(primitive: str, dtype: np.dtype[Any], *operands: Term, parameter: Any = None) -> Term:
    """What depends on constants alone is computed at once, and integer arithmetic is simplified."""
    term = _term(primitive, dtype, operands, 0, parameter)
    if all(x.is_constant for x in operands) and dtype != INT64 and primitive != "requantise":
        return as_term(evaluate(term, ()), dtype)
    if primitive == "nonzero" and operands[0].primitive == "select" and operands[0].operands[1:] == (_ONE, _ZERO):
        return operands[0].operands[0]
    return _simplified(term) if dtype == INT32 else term


def _simplified(term: Term) -> Term:
    x, last = term.operands[0], term.operands[-1]
    inner = x.operands[0] if x.operands and x.operands[-1].is_constant else None  # x is this and a constant
    match term.primitive, last.number if last.is_constant else None:
        case ("int_add" | "int_multiply" | "int_min" | "int_max" as name, None) if x.is_constant:
            return last.with_(name, x)
        case ("int_add" | "shift_left" | "shift_right" | "round_shift" | "round_shift_away", 0) | ("int_multiply", 1):
            return x
        case ("int_subtract", int(n)):
            return x + -n
        case ("int_min" | "int_max" as name, int(n)):
            return x.clamp(high=n) if name == "int_min" else x.clamp(low=n)
        case ("int_add", int(n)) if inner and x.primitive == "int_add":
            return inner + (x.operands[1].number + n)
        case ("shift_left", int(n)) if inner and x.primitive == "shift_left" and x.operands[1].number + n < 32:
            return inner << x.operands[1].number + n
        case ("high_product", int(n)) if inner and x.primitive == "shift_left" and not x.wraps:
            if n == 1 << 30:
                return inner << x.operands[1].number - 1
            if not x.bounds.fit(16) and abs(n << x.operands[1].number) < 1 << 31:
                return inner.with_("high_product", n << x.operands[1].number)
        case ("lookup", _) if inner and x.primitive == "int_add":
            table = replace(term.parameter, origin=term.parameter.origin + x.operands[1].number)
            return apply("lookup", INT32, inner, parameter=table)
        case ("clamp", _) if term.bounds.ends == x.bounds.ends:
            return x
    return as_term(term.bounds.low[0], INT32) if term.bounds.is_constant.all() else term


def fma(a: Operand, b: Operand, c: Operand) -> Term:
    return apply("fused", FLOAT32, as_term(a), as_term(b), as_term(c))


def select(condition: Term, chosen: Operand, otherwise: Operand, dtype: np.dtype[Any] = FLOAT32) -> Term:
    choices = as_term(chosen, dtype), as_term(otherwise, dtype)
    return choices[not condition.number] if condition.is_constant else apply("select", dtype, condition, *choices)


@lru_cache(maxsize=512)
def steps_of(*formulas: Term) -> tuple[Term, ...]:
    """Every term in them, each after its operands."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen:
            for operand in term.operands:
                visit(operand)
            seen[term] = None

    for formula in formulas:
        visit(formula)
    return tuple(seen)


def shared_terms(*formulas: Term) -> set[Term]:
    """Those that are used more than once."""
    uses = Counter([*formulas, *(operand for term in steps_of(*formulas) for operand in term.operands)])
    return {term for term, count in uses.items() if count > 1}


def rewritten(formula: Term, rule: Callable[[Term], Term]) -> Term:
    """With the rule applied to each term that has operands, from the inputs on."""

    @cache
    def new(term: Term) -> Term:
        if term.operands:
            term = apply(term.primitive, term.dtype, *map(new, term.operands), parameter=term.parameter)
        return rule(term) if term.operands else term

    return new(formula)


def evaluate(formula: Term, inputs: Sequence[Array]) -> Array:
    return evaluate_all([formula], inputs)[0]


def evaluate_all(formulas: Sequence[Term], inputs: Sequence[Array]) -> list[Array]:
    values: dict[Term, Array] = {}
    with np.errstate(all="ignore"):
        for term in steps_of(*formulas):
            if not term.operands:
                result = term.value if term.is_constant else inputs[term.number]
            elif term.primitive in FLOAT:
                result = term.compute(*[values[x] if x.primitive in FLOAT else flush(values[x]) for x in term.operands])
            else:
                result = term.compute(*map(values.__getitem__, term.operands))
            values[term] = np.asarray(result, term.dtype)
    return [values[formula] for formula in formulas]
