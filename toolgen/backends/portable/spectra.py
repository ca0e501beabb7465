"""Fourier transforms, magnitudes and filter banks. The butterflies' C is written from their one definition."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

import numpy as np

from toolgen.backends.common.c_text import indent, literal
from toolgen.backends.common.spectra import SPECTRAL_OPS, SpectralKernel, bank_weights
from toolgen.backends.kernel import EmitContext
from toolgen.backends.portable.sources import C
from toolgen.backends.portable.translator import in_c
from toolgen.ir import Array
from toolgen.ir.float32 import fft
from toolgen.ir.ops import FilterBank, Magnitude


class Body:
    """Statements on the structures of c/complex.h. Its loads come first, where a Cortex-M4 overlaps them."""

    def __init__(self) -> None:
        self._loads: list[str] = []
        self._rest: list[str] = []

    def _declare(self, lines: list[str], value: str) -> Pair:
        name = f"z{len(self._loads) + len(self._rest)}"
        lines.append(f"const struct pair {name} = {value};")
        return Pair(self, name)

    def load(self, pointer: str, index: str) -> Pair:
        return self._declare(self._loads, f"pair_at({pointer}, {index})")

    def call(self, function: str, *operands: object) -> Pair:
        return self._declare(self._rest, f"pair_{function}({', '.join(map(str, operands))})")

    def store(self, index: str, z: Pair) -> None:
        self._rest.append(f"pair_put(y, {index}, {z});")

    def text(self, depth: int) -> str:
        return textwrap.indent("\n".join([*self._loads, "LOADS_DONE();", *self._rest]), "    " * depth)


@dataclass(frozen=True)
class Pair:
    body: Body
    name: str

    def __str__(self) -> str:
        return self.name

    def __add__(self, other: Pair) -> Pair:
        return self.body.call("add", self, other)

    def __sub__(self, other: Pair) -> Pair:
        return self.body.call("subtract", self, other)

    def conjugate(self) -> Pair:
        return self.body.call("conjugate", self)

    def scaled(self, factor: float) -> Pair:
        return self.body.call("scaled", self, literal(factor))

    def plus_turned(self, other: Pair, sign: int) -> Pair:
        return self.body.call("plus_turned", self, other, sign)

    def plus_scaled(self, *terms: tuple[Pair, float]) -> Pair:
        total = self
        for term, factor in terms:
            total = self.body.call("plus_scaled", total, term, literal(factor))
        return total

    def times(self, other: Pair) -> Pair:
        return self.body.call("times", self, other)

    def weighted(self, other: Pair) -> Pair:
        return self.body.call("weighted", self, other)


class Spectra(SpectralKernel):
    serves = SPECTRAL_OPS

    def to_float(self, count: int, context: EmitContext, y: str, x: str) -> str:
        return f"FOUR_A_TURN for (int n = 0; n < {count}; n++) {{\n    {y}[n] = (float)({x})[n];\n}}"

    def fft_pass(self, step: fft.Pass, window: Array | None, context: EmitContext, y: str, x: str) -> str:
        body = Body()

        def point(index: int) -> Pair:
            z = body.load("x", f"{index} * groups * stride")
            return z if window is None else z.weighted(body.load("window", f"{index} * groups + p"))

        for index, result in step.results(point, lambda index: body.load("twiddles", str(index))):
            body.store(f"{index} * stride", result)
        kinds = {"inverse": step.inverse, "windowed": window is not None, "last": step.groups == 1}
        name = "_".join([*(kind for kind, applies in kinds.items() if applies), f"radix{step.radix}_f32"])
        context.include(C / "fft_pass.h", name=name, radix=str(step.radix), body=body.text(3))
        twiddles = context.constant("twiddles", step.twiddles) if step.groups > 1 else "NULL"
        weights = "NULL" if window is None else context.constant("window", window)
        return f"{name}({y}, {x}, {twiddles}, {weights}, {step.groups}, {step.stride});"

    def untangle(self, length: int, inverse: bool, context: EmitContext, y: str, x: str) -> str:
        body = Body()
        results = fft.untangle(body.load("x", "k"), body.load("x", "n - k"), body.load("twiddles", "k - 1"))
        for index, result in zip(("k", "n - k"), results, strict=True):
            body.store(index, result)
        context.include(C / "untangle.h", body=body.text(2))
        twiddles = context.constant("untangling", fft.untangling_twiddles(length, inverse))
        return f"untangle_f32({y}, {x}, {twiddles}, {length});"

    def magnitude(self, op: Magnitude, count: int, context: EmitContext, y: str, x: str) -> str:
        context.include(C / "float32.h")
        text = in_c(op.formula, [f"({x})[2 * bin]", f"({x})[2 * bin + 1]"])
        body = indent(f"{text.statements}({y})[bin] = {text.value};")
        return f"FOUR_A_TURN for (int bin = 0; bin < {count}; bin++) {{\n{body}\n}}"

    def filter_bank(self, bank: FilterBank, context: EmitContext, y: str, x: str) -> str:
        context.include(C / "filter_bank.h")
        weights, runs = context.constant("bank", bank_weights(bank)), np.column_stack([bank.lengths, bank.starts])
        return f"filter_bank_f32({y}, {x}, {weights}, {context.constant('runs', runs)}, {bank.bias.size});"
