"""Bilinear resizing. A routine blends the channels of a pixel."""

from __future__ import annotations

from functools import cached_property

from toolgen.asm import Pointer, Routine
from toolgen.backends.common.emitter import LOADS, STORES
from toolgen.backends.dsp.kernel import WORD, in_batches, new_code
from toolgen.backends.portable import resize as portable
from toolgen.ir import Node
from toolgen.ir.tensor import INT8, QUANTISED
from toolgen.target import Target

OUTPUT, CORNERS = Pointer("r0"), tuple(Pointer(f"r{number}") for number in (4, 5, 6, 7))
CHANNELS_IN_A_LOOP = 8


class Bilinear(portable.Bilinear):
    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype in QUANTISED and node.output.shape[3] >= portable.FEWEST_CHANNELS

    @cached_property
    def routine(self) -> Routine:
        code, size, bits = new_code(), self.x.dtype.itemsize, 2 * self.op.share_bits
        for index, corner in enumerate(CORNERS):
            code(f"ldr {corner.register}, [r1, #{WORD * index}]")
        weights = [code.op("ldr", f"[r2, #{WORD * index}]") for index in range(4)]

        def one(offset: int) -> str:
            low, high = code.scalar(), code.scalar()
            for first in (0, 2):
                values = [code.load(LOADS[size], corner + offset) for corner in CORNERS[first : first + 2]]
                for index, x in enumerate(values, first):
                    if self.x.dtype == INT8:
                        code(f"mla {low}, {x}, {weights[index]}, {low}" if index else f"mul {low}, {x}, {weights[0]}")
                    else:
                        code(f"{'smlal' if index else 'smull'} {low}, {high}, {x}, {weights[index]}")
            if self.ties_go_away:
                code(f"add {low}, {low}, {low}, asr #31")
            if self.x.dtype == INT8:
                code(f"asrs {low}, {low}, #{bits}")
                return code.op("adc", f"{low}, #0")
            code(f"lsrs {low}, {low}, #{bits}")
            return code.op("adc", f"{low}, {high}, lsl #{32 - bits}")

        def batch(channels: range) -> None:
            for channel in channels:
                code.store(STORES[size], one(channel * size), OUTPUT + channel * size)

        in_batches(code, self.x.shape[3], CHANNELS_IN_A_LOOP, dict.fromkeys((OUTPUT, *CORNERS), size), batch)
        return Routine(code)
