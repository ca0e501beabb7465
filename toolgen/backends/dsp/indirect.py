"""Convolutions for the least RAM. They have no line buffer: a table on the stack points at each tap's input."""

from __future__ import annotations

from abc import abstractmethod
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from toolgen.asm import Pointer, Routine
from toolgen.backends.common.c_text import define
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.common.emitter import STORES
from toolgen.backends.common.shapes import round_up, window_fields, window_reads
from toolgen.backends.common.tiling import PARAMETERS
from toolgen.backends.dsp import gemm
from toolgen.backends.dsp.filters import Arithmetic, filters_of
from toolgen.backends.dsp.kernel import WORD, DspKernel, new_code
from toolgen.backends.dsp.requantisers import Requantiser, Sum
from toolgen.backends.dsp.rolled import Rolled
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Array, Node, ops
from toolgen.ir.footprint import Footprint, RowAccess, row_count
from toolgen.ir.tensor import INT8
from toolgen.target import Target

MOST_TAPS = 25  # as in indirect.h
PIXEL_CYCLES, TAP_CYCLES, ROW_CYCLES = 70, 15, 150  # of its C


class Indirect(DspKernel[ops.Conv]):
    serves = ops.Conv
    kind = "indirect"
    stack_bytes = 640
    encoding: ClassVar[Encoding]
    pixels: ClassVar[int]  # of a call

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        op = node.op
        assert isinstance(op, ops.Conv)
        is_int8 = node.inputs[0].dtype == INT8 and filters_of(node, target).arithmetic(cls.encoding) is not None
        return is_int8 and 1 < op.weights[0, ..., 0].size <= MOST_TAPS

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.filters, self.taps = filters_of(node, target), self.op.weights[0, ..., 0].size
        self.by_columns = self.filters.weights.swapaxes(1, 2).reshape(self.y.shape[3], self.taps, -1)

    @property
    def arithmetic(self) -> Arithmetic:
        arithmetic = self.filters.arithmetic(self.encoding)
        assert arithmetic
        return arithmetic

    @property
    @abstractmethod
    def routine(self) -> Routine: ...

    @abstractmethod
    def packed(self) -> Array: ...

    def cycles(self) -> float:
        call = self.routine.call_cycles(self.target) + self.pixels * (PIXEL_CYCLES + TAP_CYCLES * self.taps)
        call += self.target.weights.data_stalls(self.op.weights.size + 3 * WORD * self.y.shape[3])
        return row_count(self.y) * (ROW_CYCLES + -(-self.y.shape[2] // self.pixels) * call)

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape))
        return Footprint(over_read=-self.x.shape[3] % WORD, rows=rows, whole=False)

    def emit(self, context: EmitContext) -> str:
        context.include(Path(__file__).with_name("c") / "indirect.h")
        padding = np.full(round_up(self.x.shape[3], WORD), self.op.input_zero_point, INT8)
        structure = define(
            "struct indirect", "layer",
            window=window_fields(self.op.window, self.x.shape, self.y.shape, context.kept_rows(0)),
            routine=context.routine(self.kind, f"{PARAMETERS}, int count", self.routine.text),
            filters=context.constant("filters", self.packed()), padding=context.constant("padding", padding),
            pixels=self.pixels, output_bytes=self.y.shape[3] * self.y.dtype.itemsize,
        )  # fmt: skip
        return f"{structure}indirect_row(&layer, input0, output, row);"


class Dense(Indirect):
    encoding, pixels = Encoding.PAIRED, 2

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        is_dense = (
            super().accepts(node, target) and (kernel := cls(node, target)).by_columns.shape[2] == kernel.x.shape[3]
        )
        return is_dense and kernel.rolled is not None

    @cached_property
    def rolled(self) -> Rolled | None:
        return Rolled.of(gemm.Windows(-(-self.x.shape[3] // WORD), 0, are_int8=True), self.filters, None, self.taps)

    @property
    def routine(self) -> Routine:
        assert self.rolled
        return self.rolled.tiling.render(2)

    def packed(self) -> Array:
        assert self.rolled
        rows = np.pad(self.by_columns, ((0, 0), (0, 0), (0, -self.x.shape[3] % WORD))).reshape(self.y.shape[3], -1)
        return self.rolled.pack(self.filters, rows)


class Depthwise(Indirect):
    encoding, pixels = Encoding.INT8, 1

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        channels = node.output.shape[3]
        if not super().accepts(node, target) or channels % WORD or node.inputs[0].shape[3] != channels:
            return False
        kernel = cls(node, target)
        return kernel.by_columns.shape[2] == 1 and not kernel.arithmetic.scaling.requantiser.is_wide

    @property
    def routine(self) -> Routine:
        return _depthwise(self.taps, self.y.shape[3], self.arithmetic.scaling.requantiser)

    def packed(self) -> Array:
        """For each four channels: their biases, a word for each tap, and their parameters."""
        fours = self.y.shape[3] // WORD
        words = self.by_columns.reshape(fours, WORD, -1).swapaxes(1, 2).astype(INT8, order="C").view("<i4")
        parts = self.filters.folded_bias.astype("<i4"), words, self.arithmetic.scaling.parameters
        return np.hstack([part.reshape(fours, part.size // fours) for part in parts])


@cache
def _depthwise(taps: int, channels: int, requantiser: Requantiser) -> Routine:
    code, (table, output, filters) = new_code(), map(Pointer, ("r0", "r1", "r2"))
    first, varying = code.temporary(0), requantiser.varying
    weights, parameters = filters + 4 * WORD, filters + WORD * (4 + taps)
    with code.loop(channels // 4, {output: 4 * requantiser.size, filters: parameters.offset + 4 * WORD * len(varying)}):
        sums = [code.load("ldr", filters + WORD * channel) for channel in range(4)]
        for tap in range(taps):
            pixel, word = code.load("ldr", table + WORD * tap), code.load("ldr", weights + WORD * tap)
            x = code.op("ldr", f"[{pixel}, {first}]")
            for odd in range(2):
                a, b = (code.op("sxtb16", each + ", ror #8" * odd) for each in (x, word))
                for total, mnemonic in zip(sums[odd::2], ("smlabb", "smlatt"), strict=True):
                    code(f"{mnemonic} {total}, {a}, {b}, {total}")
        for channel, total in enumerate(sums):
            fetch = requantiser.fetcher(code, parameters + WORD * channel * len(varying))
            (result,) = requantiser.emit(code, [Sum(total)], fetch)
            code.store(STORES[requantiser.size], result, output + channel * requantiser.size)
        code.add(first, 4)
    return Routine(code)
