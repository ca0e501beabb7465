"""Convolutions and linear layers on the GEMM routine: straight from the input, or through a line buffer."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from toolgen.asm import Pointer, Routine
from toolgen.backends.common.affine_add import AffineAdd
from toolgen.backends.common.convolution import Convolution, Encoding, InPlace, Line, Schedule
from toolgen.backends.common.line_buffer import Buffered, Columns, Layout
from toolgen.backends.common.shapes import ConvLayer, round_up
from toolgen.backends.common.tiling import Call, Tiling
from toolgen.backends.dsp import gemm, gemm_tiling, staging
from toolgen.backends.dsp.addition import Adder
from toolgen.backends.dsp.filters import Arithmetic, Filters, filters_of, weights_in_a_word
from toolgen.backends.dsp.kernel import WORD, new_code
from toolgen.backends.dsp.requantisers import Shift
from toolgen.backends.dsp.rolled import Rolled
from toolgen.backends.dsp.widen import Runs, Widening
from toolgen.ir import Array, Node
from toolgen.ir.tensor import INT8, INT32
from toolgen.target import Cost, Target

UNALIGNED_CYCLES = 1.25  # on average: a word at an odd address takes three accesses, and at half a word two
WIDE_WEIGHTS_SAVE = 2  # cycles for each result, at most
WIDENING_BYTES = 40  # of the code for each load, in the routines that fill a line
ROLLING_SAVES, ROLLING_COSTS = 500, 0.15  # bytes of code at most, and cycles for each MAC at least
TARGET, SOURCE = Pointer("r0"), Pointer("r1")


class DspConvolution(Convolution):
    @cached_property
    def filters(self) -> Filters:
        return filters_of(self.node, self.target)

    def stage(self, size: int) -> Call:
        return staging.copy(size)


class OnGemm(DspConvolution):
    largest_tile = gemm.LARGEST_TILE

    @abstractmethod
    def windows(self) -> gemm.Windows: ...

    @abstractmethod
    def spread(self, weights: Array) -> Array:
        """The weights as they lie over a window, in a row for each channel."""

    @cached_property
    def arithmetic(self) -> Arithmetic:
        arithmetic = self.filters.arithmetic(self.schedule.encoding)
        assert arithmetic
        return arithmetic

    def takes(self, residual: AffineAdd) -> bool:
        if self.schedule.shared or not (adder := Adder.of(residual, self.y, self.y)):
            return False
        return not self.schedule.compact or isinstance(adder.requantiser, Shift)

    @property
    def can_share(self) -> bool:  # type: ignore[override]
        return not self.schedule.compact

    def plain_schedules(self) -> list[Schedule]:
        saved = self.target.objective(Cost(code=ROLLING_SAVES, constants=2 * WORD * self.channels))
        rolled = Schedule(Encoding.PAIRED, compact=True)
        may_pay = (
            saved > ROLLING_COSTS * self.node.macs and self.layer.groups == 1 and Encoding.PAIRED in self.encodings()
        )
        return super().plain_schedules() + [rolled] * bool(may_pay and self.variant(rolled).rolled)

    def staged(self) -> Iterator[Self]:
        return (each for each in super().staged() if not (self.schedule.compact and each.schedule.panel))

    @cached_property
    def rolled(self) -> Rolled | None:
        return Rolled.of(self.windows(), self.filters, self.adder) if self.schedule.compact else None

    @cached_property
    def adder(self) -> Adder | None:
        return Adder.of(self.residual, self.y, self.y) if self.residual else None

    @cached_property
    def shape(self) -> gemm.Gemm:
        return gemm.Gemm(
            self.schedule.encoding, self.windows(), self.panel_channels, self.channels * self.y.dtype.itemsize,
            self.arithmetic.scaling.requantiser, residual=self.adder.requantiser if self.adder else None,
            has_parameters_apart=self.schedule.shared,
        ).with_header()  # fmt: skip

    def tiling(self, channels: int, line: Line) -> Tiling:
        if self.rolled:
            return self.rolled.tiling
        runs = line.rows * (self.channels // channels)
        return gemm_tiling.choose(replace(self.shape, channels=channels), line.width, runs, self.tile_target)

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        shape, scaling, adder = self.shape, self.arithmetic.scaling, self.adder
        weights = self.spread(self.filters.weights[channels])
        if self.rolled:
            return [self.rolled.pack(self.filters, weights)]
        bias, words = self.filters.packed(self.arithmetic, channels, weights, shape.windows.are_int8)
        header = [scaling.requantiser.constants[index] for index in scaling.requantiser.operands]
        header += [adder.offset, adder.left, adder.right] if adder else []
        parts = [bias[:, None] if shape.has_bias else None, words, scaling.parameters[channels]]
        apart = [gemm.pack([parts.pop(1)], tiling.channels)] if shape.has_parameters_apart else []
        return [*apart, np.concatenate([np.array(header).astype(INT32), gemm.pack(parts, tiling.channels)])]


class Direct(OnGemm, InPlace):
    """Where each window is one run of the input. It needs no scratch, but unpacks int8 inputs for each tile again."""

    kind = "direct"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        window = ConvLayer.of(node).op.window
        is_run = window.span == window.kernel and super().accepts(node, target)
        return is_run and any(map(filters_of(node, target).arithmetic, (Encoding.PAIRED, Encoding.INT8)))

    def encodings(self) -> list[Encoding]:
        return [Encoding.PAIRED if self.filters.arithmetic(Encoding.PAIRED) else Encoding.INT8]

    @property
    def over_read(self) -> int:
        return -self.op.weights[0].size % 4 * self.x.dtype.itemsize

    def windows(self) -> gemm.Windows:
        steps, stride = -(-self.op.weights[0].size // 4), self.window_strides[0] * self.x.dtype.itemsize
        return gemm.Windows(steps, stride, are_int8=self.x.dtype == INT8)

    def spread(self, weights: Array) -> Array:
        return np.pad(weights.reshape(len(weights), -1), ((0, 0), (0, -weights[0].size % 4)))

    @cached_property
    def cost(self) -> Cost:
        if self.layer.input[3] * self.x.dtype.itemsize % WORD == 0:
            return super().cost
        loads = self.node.macs * self.x.dtype.itemsize / WORD / self.panels(self.lines[0])[0].tiling.channels
        return super().cost + Cost(UNALIGNED_CYCLES * loads)


@dataclass(frozen=True)
class Sheared(Layout):
    """Of halfwords. A line holds each group's channels in that group's plane."""

    widening: Widening
    groups: int
    depth: int  # a group's channels
    pixel_bytes: int
    zero_point: int

    @cache  # noqa: B019
    def fill(self, columns: Columns, blank: bool) -> Routine:
        code, start, padding = new_code(), 0, self.zero_point
        parts: list[tuple[int, Pointer | int]]
        parts = [(columns.left, padding), (columns.real, SOURCE), (columns.right, padding)]
        with code.loop(self.groups, {TARGET: self.plane, SOURCE: self.depth * self.widening.size}):
            for count, source in [(columns.count, padding)] if blank else parts:
                if count:
                    runs = Runs(count, self.drift // 2, self.pixel_bytes, self.column)
                    self.widening.copy(code, TARGET + start * self.column, source, runs)
                start += count
        return Routine(code)


class Windowed(OnGemm, Buffered):
    """Any convolution, grouped ones included."""

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return filters_of(node, target).arithmetic(Encoding.INT16) is not None

    def encodings(self) -> list[Encoding]:
        """Pairs need whole words of channels, so with others plain bytes may take fewer steps."""
        offers = [each for each in (Encoding.PAIRED, Encoding.INT8) if self.filters.arithmetic(each)]
        offers = offers if self.op.weights.shape[-1] % 4 else offers[:1]
        wide_may_pay = self.target.objective(Cost(constants=self.op.weights.size)) < WIDE_WEIGHTS_SAVE * self.y.size
        return offers + [Encoding.INT16] * (wide_may_pay or not offers)

    @property
    def kind(self) -> str:
        return "pointwise" if self.layer.is_pointwise else "conv"

    @property
    def over_read(self) -> int:
        return WORD if self.op.weights.shape[-1] % WORD else 0

    @property
    def _runs(self) -> int:
        return self.window.kernel[1] if self.window.dilation[1] > 1 else 1

    @cached_property
    def layout(self) -> Sheared:
        depth, groups, is_paired = (
            self.op.weights.shape[-1],
            self.layer.groups,
            self.schedule.encoding is Encoding.PAIRED,
        )
        unit = 2 * (round_up(depth, 4) if is_paired else depth)
        column = self.height * unit
        if self.column_stride % 2 or (self._runs > 1 and self.window.dilation[1] % 2):  # each run must start on a word
            column = round_up(column, WORD)
        plane = round_up(self.columns * column, WORD)
        total = groups * plane + WORD  # a window's last step may reach a word further
        unroll = min((1, 2, 4, 8), key=lambda n: self.target.objective(Cost(2 * self.x.size / n, WIDENING_BYTES * n)))
        widening = Widening(
            size := self.x.dtype.itemsize,
            unit % WORD == 0,
            is_paired,
            splits=size == 1 and depth % 4 == 0 and not is_paired,
            unroll=unroll,
        )
        return Sheared(unit, column, plane, total, widening, groups, depth, self.pixel_bytes, self.filters.zero_point)

    @property
    def longest_period(self) -> int:
        return self.layer.output[1] if self.window.stride[0] * self.layout.drift % WORD == 0 else 1

    def windows(self) -> gemm.Windows:
        layout, step_bytes = self.layout, 2 * weights_in_a_word(self.schedule.encoding)
        run_bytes = (self.window.kernel[1] // self._runs - 1) * layout.column + self.height * layout.drift
        run_stride = self.window.dilation[1] * layout.column if self._runs > 1 else 0
        return gemm.Windows(-(-run_bytes // step_bytes), self.window_strides[0], self._runs, run_stride)

    def spread(self, weights: Array) -> Array:
        layout, windows = self.layout, self.shape.windows
        row, column, channel = np.indices(weights.shape[1:])
        run_length = windows.steps * weights_in_a_word(self.schedule.encoding)
        across = run_length if windows.runs > 1 else layout.column // 2
        spread = np.zeros((len(weights), windows.runs * run_length), weights.dtype)
        if layout.widening.splits:
            channel = channel & ~3 | channel >> 1 & 1 | channel << 1 & 2
        spread[:, column * across + row * layout.drift // 2 + channel] = weights
        return spread
