"""Which Helium instructions make each term of a formula.

A vector holds 16, 8 or 4 elements, in lanes of 8, 16 or 32 bits. A term is computed in the lane's width if its bounds
allow that, and else in 32 bits. Eight such values take two vectors, for the even elements and the odd ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from toolgen.backends.common.emitter import Splat, Step, Untranslatable, Value
from toolgen.backends.common.shapes import repeated
from toolgen.backends.helium.vectors import UNITS
from toolgen.ir.fixed_point import wide
from toolgen.ir.formula import Term, shared_terms
from toolgen.ir.formula.fixed_point import expanded, segment_ends
from toolgen.ir.formula.primitives import SEGMENT_BITS
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT16

# A `?` stands for the width.
WITH_SCALAR = {  # the second operand may be a scalar register
    "add": "vadd.f32", "subtract": "vsub.f32", "multiply": "vmul.f32", "int_add": "vadd.i?", "int_subtract": "vsub.i?",
    "int_multiply": "vmul.i?", "high_product": "vqrdmulh.s32", "floor_product": "vqdmulh.s32",
}  # fmt: skip
ON_VECTORS = {
    "negate": "vneg.f32", "magnitude": "vabs.f32", "to_float": "vcvt.f32.s32", "round_to_int": "vcvtn.s32.f32",
    "round_away": "vcvta.s32.f32", "and": "vand", "or": "vorr", "xor": "veor", "int_min": "vmin.s?",
    "int_max": "vmax.s?", "int_abs": "vabs.s?",
}  # fmt: skip
SHIFTS = {"shift_left": "vshl.i?", "shift_right": "vshr.s?", "round_shift": "vrshr.s?"}
LANE_BY_LANE = {"divide": "vdiv.f32", "square_root": "vsqrt.f32"}
COMPARISONS = {"greater": "vcmp_gt.f32", "at_least": "vcmp_ge.f32", "equal": "vcmp_eq.f32", "nonzero": "vcmp_ne.i?"}
COMMUTING = ("add", "multiply", "int_add", "int_multiply", "equal")
# The low bits of these depend on their operands' low bits alone. The others need operands that fit the width.
MODULAR = ("int_add", "int_subtract", "int_multiply", "shift_left", "and", "or", "xor", "lookup")
ANY_WIDTH = (*MODULAR, "int_min", "int_max", "int_abs", "clamp", "shift_right", "round_shift", "select", "nonzero")


def splat(value: int, bits: int) -> Splat:
    return Splat(repeated(value, bits // 8))


class Translator:
    def __init__(self, formulas: Sequence[Term], uniform: frozenset[int], lane: int = 32, divided: int = 4) -> None:
        """The inputs at the `uniform` positions are in scalar registers. Only the first lanes are `divided`."""
        self.formulas = [expanded(formula, keep=("interpolate",) * (lane == 16)) for formula in formulas]
        self.uniform, self.lane, self.divided = uniform, lane, divided
        self.shared = shared_terms(*self.formulas)
        self.width, self._vector, self._saturated = cache(self._width), cache(self._make), cache(self._saturate)

    def vector(self, term: Term, bits: int, odd: bool = False) -> Value:
        """The term's low bits, as many as this, in each lane."""
        return self._vector(term, bits, odd and bits > self.lane)

    def _is_uniform(self, term: Term) -> bool:
        return term.is_constant or (term.primitive == "input" and term.number in self.uniform)

    def _either(self, term: Term, bits: int, odd: bool) -> Value:
        """In a scalar register if it is the same in all lanes."""
        return term.number if term.is_constant else term if self._is_uniform(term) else self.vector(term, bits, odd)

    def _is_short(self, term: Term) -> bool:
        return term.bounds.fit(16) and (self.width(term) <= 16 or term.is_constant)

    def _short_multiplier(self, term: Term) -> int | None:
        """If it is a product that a lane of 16 bits makes exactly."""
        if self.lane != 16 or term.primitive != "high_product" or not term.operands[1].is_constant:
            return None
        multiplier, rest = divmod(term.operands[1].number, 1 << 16)
        return None if rest or not self._is_short(term.operands[0]) or not term.bounds.fit(16) else multiplier

    def _width(self, term: Term) -> int:
        lane, primitive = self.lane, term.primitive
        if not term.operands or primitive == "interpolate" or self._short_multiplier(term):
            return lane
        if primitive == "clamp":
            target = next(bits for bits in (8, 16, 32) if Interval.of(*term.parameter).fit(bits))
            if not term.operands[0].bounds.fit(target):
                return target
            if target <= lane:
                return lane
        if primitive == "lookup" and 8 * term.parameter.dtype.itemsize > lane:
            return 32
        fit = (self.width(x) <= lane and (primitive in MODULAR or x.bounds.fit(lane)) for x in term.operands)
        return lane if primitive in ANY_WIDTH and term.bounds.fit(lane) and all(fit) else 32

    def _make(self, term: Term, bits: int, odd: bool) -> Value:
        if self._is_uniform(term):
            return splat(term.number, bits) if term.is_constant else Step(f"vdup.{bits} {{y}}, {{0}}", term)
        own = self.width(term)
        if self.lane == 8 and max(bits, own) > 8:
            raise Untranslatable
        if bits > own:
            return Step(f"vmovl{'bt'[odd]}.s{bits // 2} {{y}}, {{0}}", self.vector(term, bits // 2))
        if bits == own:
            return self._compute(term, bits, odd) if term.operands else term
        if own <= self.lane or bits == 8:
            return self.vector(term, 2 * bits)
        x = term.operands[0]
        if term.primitive == "int_add" and term.operands[1].is_constant and x.primitive == "round_shift":
            return self._compute(term, 16, False)  # one addition after narrowing, not two before it
        return Step("vsli.32 {0}, {1}, #16", self.vector(term, 32), self.vector(term, 32, True))

    def _compute(self, term: Term, bits: int, odd: bool) -> Value:
        primitive, (x, *rest) = term.primitive, term.operands

        def step(text: str, *operands: Value) -> Step:
            return Step(text.replace("?", str(bits)), *operands)

        def vectors(*terms: Term) -> list[Value]:
            return [self.vector(each, bits, odd) for each in terms]

        def pair(primitive: str, a: Term, b: Term) -> tuple[Value, Value]:
            a, b = (b, a) if primitive in COMMUTING and self._is_uniform(a) else (a, b)
            return self.vector(a, bits, odd), self._either(b, bits, odd)

        match primitive:
            case "to_bits" | "from_bits":
                return self.vector(x, bits, odd)
            case "fused" if x.primitive == "negate":
                return step("vfms.f32 {0}, {1}, {2}", *vectors(rest[1], x.operands[0], rest[0]))
            case "fused" if self._is_uniform(rest[1]):
                factors = sorted((x, rest[0]), key=lambda each: each in self.shared and not self._is_uniform(each))
                return step("vfmas.f32 {0}, {1}, {2}", *vectors(*factors), self._either(rest[1], bits, odd))
            case "fused":
                return step("vfma.f32 {0}, {1}, {2}", *vectors(rest[1]), *pair("multiply", x, rest[0]))
            case "int_add" if fused := self._accumulation(term, bits, odd):
                return fused
            case "high_product" if multiplier := self._short_multiplier(term):
                return step("vqrdmulh.s16 {y}, {0}, {1}", *vectors(x), multiplier)
            case "int_multiply" if bits == 32 and all(map(self._is_short, term.operands)):
                return step(f"vmull{'bt'[odd]}.s16 {{y}}, {{0}}, {{1}}", self.vector(x, 16), self.vector(rest[0], 16))
            case "select":
                test = pair(x.primitive, *x.operands) if len(x.operands) > 1 else (*vectors(*x.operands), 0)
                return step(COMPARISONS[x.primitive] + " {0}, {1}; vpsel {y}, {2}, {3}", *test, *vectors(*rest))
            case "clamp":
                value = self.vector(x, bits, odd) if x.bounds.fit(bits) else self._saturated(x, bits)
                least, greatest = x.bounds.clip(-(1 << bits - 1), (1 << bits - 1) - 1).ends
                for name, bound, own in zip(("max", "min"), term.bounds.ends, (least, greatest), strict=True):
                    if bound != own:
                        value = step(f"v{name}.s? {{y}}, {{0}}, {{1}}", value, splat(bound, bits))
                return value
            case "lookup":
                return self._gather(term, bits, odd)
            case "interpolate":
                return self._interpolation(term)
            case "and" if rest[0].is_constant and rest[0].number == (1 << bits // 2) - 1 and bits > 8:
                return step(f"vmovlb.u{bits // 2} {{y}}, {{0}}", *vectors(x))
            case "or" if rest[0].is_constant and 0 <= rest[0].number < 256 and bits > 8:
                return step(f"vorr.i? {{0}}, #{rest[0].number}", *vectors(x))
            case _ if primitive in SHIFTS:
                return step(f"{SHIFTS[primitive]} {{y}}, {{0}}, #{min(rest[0].number, bits)}", *vectors(x))
            case _ if primitive in WITH_SCALAR:
                return step(WITH_SCALAR[primitive] + " {y}, {0}, {1}", *pair(primitive, x, *rest))
            case _ if primitive in ON_VECTORS:
                return step(ON_VECTORS[primitive] + " {y}, {0}" + ", {1}" * len(rest), *vectors(x, *rest))
            case _ if primitive in LANE_BY_LANE:
                line = LANE_BY_LANE[primitive] + " {0}[n], {0}[n]" + ", {1}[n]" * len(rest)
                return step("; ".join(line.replace("[n]", f"[{n}]") for n in range(self.divided)), *vectors(x, *rest))
        raise Untranslatable

    def _accumulation(self, term: Term, bits: int, odd: bool) -> Step | None:
        """A sum as one instruction of the multiplier's pipe, which has less to do than the other."""
        for x, other in (term.operands, term.operands[::-1]):
            if len(x.operands) != 2 or (x in self.shared and x.primitive != "shift_right"):
                continue
            a, b = sorted(x.operands, key=self._is_uniform) if x.primitive == "int_multiply" else x.operands
            is_exact = bits == 32 and not term.wraps  # where saturation changes nothing
            if bits == 16 and term.bounds.fit(16) and (multiplier := self._short_multiplier(x)):
                return Step("vqrdmlah.s16 {0}, {1}, {2}", self.vector(other, 16), self.vector(a, 16), multiplier)
            if x.primitive == "int_multiply" and self._is_uniform(other):
                mnemonic, operands = "vmlas", (a, b, other)
            elif x.primitive == "int_multiply" and self._is_uniform(b):
                mnemonic, operands = "vmla", (other, a, b)
            elif x.primitive == "high_product" and self._is_uniform(other) and is_exact:
                mnemonic, operands = "vqrdmlash", (a, b, other)
            elif x.primitive == "shift_right" and b.number == 31 and is_exact and not self._is_uniform(other):
                mnemonic, operands = "vqdmlah", (other, a, b - 30)  # the upper word of 2 * a is its sign
            else:
                continue
            vectors = (self.vector(each, bits, odd) for each in operands[:2])
            return Step(f"{mnemonic}.s{bits} {{0}}, {{1}}, {{2}}", *vectors, self._either(operands[2], bits, odd))
        return None

    def _saturate(self, x: Term, bits: int) -> Value:
        if x.bounds.fit(bits):
            return self.vector(x, bits)
        if bits == 8:
            return Step("vqmovnb.s16 {y}, {0}", self._saturated(x, 16))
        if self.lane > 8 and x.primitive == "int_add" and all(each.bounds.fit(16) for each in x.operands):
            return Step(
                "vqadd.s16 {y}, {0}, {1}", self.vector(x.operands[0], 16), self._either(x.operands[1], 16, False)
            )
        if self.lane == 16 and x.primitive == "shift_left" and not x.wraps and self._is_short(x.operands[0]):
            return Step(f"vqshl.s16 {{y}}, {{0}}, #{min(x.operands[1].number, 15)}", self.vector(x.operands[0], 16))
        even = Step("vqmovnb.s32 {y}, {0}", self.vector(x, 32))
        return Step("vqmovnt.s32 {0}, {1}", even, self.vector(x, 32, True)) if self.lane == 16 else even

    def _gather(self, term: Term, bits: int, odd: bool) -> Step:
        """An offset narrower than 32 bits is unsigned."""
        (index,), table, size = term.operands, term.parameter, term.parameter.dtype.itemsize
        if bits == 8:
            table = replace(table, data=np.roll(table.entries, -table.origin).tobytes(), origin=0)
        elif bits == 16 and (least := index.bounds.ends[0]) < 0:
            index, table = index - least, replace(table, origin=table.origin + least)
        kind, scale = "s" if 8 * size < bits else "u", f", uxtw #{size // 2}" * (size > 1)
        text = f"vldr{UNITS[size]}.{kind}{bits} {{y}}, [{{0}}, {{1}}{scale}]"
        return Step(text, table, self.vector(index, bits, odd), apart=True)

    def _interpolation(self, term: Term) -> Step:
        """In 16 bits throughout, which interval analysis cannot show to be enough."""
        (x,), rises = term.operands, np.diff(wide(term.parameter.entries))
        start, end = (self._gather(each, 16, False) for each in segment_ends(x, term.parameter))
        share = Step(f"vshl.i16 {{y}}, {{0}}, #{16 - SEGMENT_BITS}", self.vector(x, 16))  # an unsigned fraction
        rise = Step("vsub.i16 {y}, {0}, {1}", end, start)
        if np.array_equal(rises, rises.astype(INT16)):
            rise = Step("vqrdmulh.s16 {y}, {0}, {1}", rise, Step("vshr.u16 {y}, {0}, #1", share))
        else:  # take the rise as unsigned, and where it is a fall, correct for the 2^16 that this adds
            excess = Step("vqsub.s16 {0}, {0}, {1}; vshr.s16 {0}, {0}, #15; vand {0}, {0}, {2}", end, start, share)
            rise = Step("vsub.i16 {y}, {0}, {1}", Step("vrmulh.u16 {y}, {0}, {1}", rise, share), excess)
        return Step("vadd.i16 {y}, {0}, {1}", start, rise)
