"""Bilinear resizing: a routine blends four channels of a pixel at a time."""

from __future__ import annotations

from functools import cached_property

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.vectors import VECTOR_BYTES, load_as, store_from
from toolgen.backends.portable import resize as portable
from toolgen.ir import Node
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import QUANTISED
from toolgen.target import Target

OUTPUT, CORNERS = Pointer("r0"), [Pointer(f"r{number}") for number in range(4, 8)]


class Bilinear(portable.Bilinear):
    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype in QUANTISED and node.output.shape[3] >= portable.FEWEST_CHANNELS

    def footprint(self) -> Footprint:
        return Footprint(over_read=VECTOR_BYTES)

    @cached_property
    def routine(self) -> Routine:
        """A sum of int16 would overflow, so the upper and the lower half of each weight have a sum of their own."""
        code, size, bits = Code(vectors=4), self.x.dtype.itemsize, self.op.share_bits
        whole, rest = divmod(self.y.shape[3], 4)
        if rest:  # now, while there is still a register for it
            code.first_lanes(rest, 32)
        for index, corner in enumerate(CORNERS):
            code.load("ldr", Pointer("r1", 4 * index), corner.register)
        parts = [[code.load("ldr", Pointer("r2", 4 * index)) for index in range(4)]]
        if size > 1:
            parts.append([code.op("ubfx", f"{weight}, #0, #{bits}") for weight in parts[0]])
            for weight in parts[0]:
                code(f"lsr {weight}, {weight}, #{bits}")

        def one(start: int, partial: bool) -> None:
            x = code.load(load_as(size, 32), CORNERS[0] + start * size)
            total, *lower = sums = [code.new("vmul.i32", f"{x}, {weights[0]}") for weights in parts]
            for index in (1, 2, 3):
                x = code.load(load_as(size, 32), CORNERS[index] + start * size)
                for each, weights in zip(sums, parts, strict=True):
                    code(f"vmla.s32 {each}, {x}, {weights[index]}")
            if lower or self.ties_go_away:
                excess = code.new("vshr.s32", f"{lower[0]}, #{bits}" if lower else f"{total}, #31")
                code(f"vadd.i32 {total}, {total}, {excess}")
            code(f"vrshr.s32 {total}, {total}, #{bits if lower else 2 * bits}")
            code.store(store_from(size, 32), total, OUTPUT + start * size, predicated=partial)

        code.sweep(4 * whole, 4, dict.fromkeys((OUTPUT, *CORNERS), size), one)
        if rest:
            one(4 * whole, True)
        return Routine(code)
