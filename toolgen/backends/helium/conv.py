"""Convolutions of every kind, and linear layers, on the one GEMM routine."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from toolgen.backends.c_text import define, loop_nest, plus
from toolgen.backends.helium import gemm, lines
from toolgen.backends.helium.kernel import HeliumKernel
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import EmitContext, Target
from toolgen.backends.shapes import ConvLayer, has_symmetric_weights, row_pointer, window_reads
from toolgen.ir import Array, Node, ops
from toolgen.ir.footprint import Footprint, RowAccess, row_bytes

# Larger filters are taken a panel at a time, so that those in slow memory are reused from the cache.
PANEL_BYTES = 16 * 1024


class Convolution(HeliumKernel[ops.Conv | ops.Linear]):
    serves = ops.Conv | ops.Linear
    kind = "conv"

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.layer = ConvLayer.of(node)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"helium_{self.kind}_s8"

    def panel(self, pixels: int) -> int:
        """How many output channels one call makes."""
        weights = self.layer.op.weights
        if pixels <= gemm.LARGEST_TILE or weights.size <= 2 * PANEL_BYTES:
            return len(weights)
        return min(max(PANEL_BYTES // int(weights[0].size) // 8 * 8, 8), len(weights))

    def products(
        self,
        context: EmitContext,
        windows: str,
        chunks: tuple[int, ...],
        filters: Array,
        pixels: int,
        stride: int,
        plane: int = 0,
    ) -> str:
        """The calls that make a run of pixels, whose windows lie `stride` apart."""
        op, groups, channels = self.layer.op, self.layer.groups, len(filters)
        requant, (multipliers, shifts), bias = op.requant, op.requant.per_channel(channels), op.folded_bias
        shape = gemm.Gemm(
            chunks, channels, pixels, stride, channels, requant.zero_point, requant.low, requant.high,
            shifts_left=bool(shifts.max() > 0), shifts_right=bool(shifts.min() < 0),
        )  # fmt: skip
        if groups == 1:
            size, plane = self.panel(pixels), 0
        elif channels // groups in (1, 2, 4):
            size, shape = channels, replace(shape, sharing=channels // groups, plane=plane)
        else:
            size = channels // groups

        def calls(first: int, count: int, size: int) -> str:
            part = replace(shape, channels=size)
            tile, routine = gemm.choose(part)
            pieces = (slice(start, start + size) for start in range(first, first + count * size, size))
            packed = np.array([gemm.pack(part, filters[at], bias[at], multipliers[at], shifts[at]) for at in pieces])
            function = context.routine(f"{self.kind}_{tile.name}", gemm.PARAMETERS, routine.text)
            data, output = context.constant("filters", packed), plus("output", first)
            loops = [(count, (plane, size, packed.shape[1]))]
            return loop_nest(
                loops, 3, lambda x, y, w: f"{function}({plus(windows, x)}, {plus(output, y)}, {plus(data, w)});"
            )

        count, rest = divmod(channels, size)
        remainder = f"\n{calls(count * size, 1, rest)}" if rest else ""
        return calls(0, count, size) + remainder


class Pointwise(Convolution):
    """A 1x1 convolution or a linear layer reads its input where it lies."""

    kind = "pointwise"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return super().accepts(node, target) and has_symmetric_weights(node) and ConvLayer.of(node).is_pointwise

    def footprint(self) -> Footprint:
        layer, depth, channels = self.layer, self.layer.input[3], self.layer.output[3]
        reads = window_reads(layer.op.window, layer.input, layer.output)
        rows = RowAccess(reads) if isinstance(self.op, ops.Conv) else None
        overlap = max(gemm.LARGEST_TILE * channels, self.y.size - self.x.size + gemm.LARGEST_TILE * depth)
        overlaps = {0: overlap} if self.panel(self.y.size // channels) >= channels else {}
        return Footprint(over_read=VECTOR_BYTES, rows=rows, whole=layer.op.window.stride == (1, 1), overlaps=overlaps)

    def emit(self, context: EmitContext) -> str:
        layer, depth, (down, across) = self.layer, self.layer.input[3], self.layer.op.window.stride
        filters = np.pad(layer.op.weights[:, 0, 0], ((0, 0), (0, -depth % VECTOR_BYTES)))
        chunks, filters = tuple(range(0, depth, VECTOR_BYTES)), filters.reshape(len(filters), -1, VECTOR_BYTES)
        if not context.by_rows:
            return self.products(context, "input0", chunks, filters, self.x.size // depth, depth)
        height = layer.output[1]
        row = "row" if down == 1 else f"(row / {height} * {layer.input[1]} + row % {height} * {down})"
        return self.products(
            context, row_pointer(self.node, context, 0, row), chunks, filters, layer.output[2], across * depth
        )


class Windowed(Convolution):
    """Any other convolution, depthwise and grouped ones included, reads through a line buffer."""

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        layer, op = self.layer, self.layer.op
        self.kind = "depthwise" if layer.groups == layer.input[3] > 1 else "conv"
        size = layer.output[1], layer.output[2]
        self.lines = lines.Lines(
            op.window, layer.input[2], layer.groups, op.weights.shape[3], size, op.input_zero_point
        )

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return super().accepts(node, target) and isinstance(node.op, ops.Conv) and not ConvLayer.of(node).is_pointwise

    def footprint(self) -> Footprint:
        """A row reads only the input rows that are new to it."""
        under = window_reads(self.layer.op.window, self.x.shape, self.y.shape)
        before = (range(0), *under)
        reads = tuple(range(max(rows.start, last.stop), rows.stop) for rows, last in zip(under, before, strict=False))
        return Footprint(self.lines.size, VECTOR_BYTES, RowAccess(reads, buffered=True), whole=False)

    def emit(self, context: EmitContext) -> str:
        buffer, window, (_, height, *_) = self.lines, self.layer.op.window, self.x.shape
        context.include(Path(__file__).with_name("c") / "lines.h")

        def routine(stem: str) -> str:
            return context.routine(stem, lines.PARAMETERS, lines.fill_routine(buffer, stem == "blank").text)

        structure = define(
            "struct lines", "lines", fill=routine("fill"),
            blank=routine("blank") if window.before[0] or window.after[0] else "NULL",
            offsets="NULL" if buffer.offsets is None else context.constant("offsets", buffer.offsets),
            height=height, output_height=self.y.shape[1], span=window.span[0], stride=window.stride[0],
            padding=window.before[0], row_bytes=row_bytes(self.x), kept_rows=context.kept_rows(0), unit=buffer.unit,
        )  # fmt: skip
        chunks, filters = buffer.spread(self.layer.op.weights)
        calls = self.products(
            context, "windows", chunks, filters, self.y.shape[2], window.stride[1] * buffer.column, buffer.plane
        )
        return f"{structure}const int8_t *windows = slide(&lines, scratch, input0, (unsigned)row);\n{calls}"
