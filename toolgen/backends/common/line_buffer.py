"""A convolution that reads through a line buffer: which rows and columns the buffer holds, and when.

The buffer holds the padded input rows under a window, in a layout that the core chooses. Each new line lies `drift`
bytes after the last one, where it overwrites only what is no longer needed, so no line is ever moved. The usual layout
is sheared, which makes every window contiguous without im2col. For a 3x3 window, with rows a, b, c and d:

    place        0  1  2  3  4  5  6  7  8  9 10 11 12
    rows a-c    a0 b0 c0 a1 b1 c1 a2 b2 c2 a3 b3 c3
                [------ first window ----]
    rows b-d       b0 c0 d0 b1 c1 d1 b2 c2 d2 b3 c3 d3
                   [------ first window ----]

A long line may be taken in segments. Then the buffer keeps nothing from one output row to the next.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import ClassVar, Self

from toolgen.asm import Routine
from toolgen.backends.common.c_text import indent, loop_nest, minus, plus, times
from toolgen.backends.common.convolution import Convolution, Line, Products
from toolgen.backends.common.shapes import own_row, round_up, row_pointer, window_reads
from toolgen.backends.common.tiling import Call
from toolgen.backends.kernel import EmitContext
from toolgen.ir import ops
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.target import Cost

SEGMENT_ELEMENTS = (256, 1024, 4096)  # in the buffer, for each length of segment that is tried
SEGMENT_SPANS = 4  # so that few columns are brought in twice. A single tile is tried too
DEAR_SHARE = 0.02  # of a layer's cycles. Segments are tried only if its buffer costs more


@dataclass(frozen=True)
class Columns:
    """Those of one line: padding, pixels of the input, and padding."""

    left: int
    real: int
    right: int

    @property
    def count(self) -> int:
        return self.left + self.real + self.right


@dataclass(frozen=True)
class Segment:
    first: int  # output pixel
    pixels: int
    source: int  # its first real input pixel
    columns: Columns


@dataclass(frozen=True)
class Layout(ABC):
    """Strides and the size are in bytes."""

    drift: int  # from one line to the next
    column: int
    plane: int  # from one group of channels to the next
    size: int  # without the drift

    @abstractmethod
    def fill(self, columns: Columns, blank: bool) -> Routine:
        """Takes a line and an input row, and writes the line: from the row, or if `blank` all of it padding."""


class Buffered(Convolution):
    keeps_skipped_rows: ClassVar[bool] = False  # those between a dilated window's, so that each is brought in once
    # Segments bring a window's rows in again for each output row. The buffer must be so many times dearer for that.
    refill_reluctance: ClassVar[int] = 1

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """For `height` lines of so many `columns`."""

    @property
    def longest_period(self) -> int:
        """For how many output rows the lines may drift, before the buffer is filled afresh."""
        return self.layer.output[1]

    @property
    def capacity(self) -> int:
        """The most output pixels whose windows the buffer holds."""
        return self.schedule.segment or self.lines[0].width

    @property
    def holds_whole_rows(self) -> bool:
        return self.capacity >= self.row_line.width

    @property
    def row_step(self) -> int:
        """In the input, from one line to the next."""
        return 1 if self.keeps_skipped_rows and self.holds_whole_rows else self.window.dilation[0]

    @property
    def height(self) -> int:
        return (self.window.span[0] - 1) // self.row_step + 1

    @property
    def period(self) -> int:
        keeps_rows = self.holds_whole_rows and self.row_step == 1 and self.window.stride[0] < self.height
        return min(self.longest_period, self.layer.output[1]) if keeps_rows else 1

    @property
    def pixel_step(self) -> int:
        """Pixels that no window covers are left out, where that is simple."""
        return self.window.stride[1] if self.window.kernel[1] == 1 else 1

    @property
    def pixel_bytes(self) -> int:
        """In the input, from one column to the next."""
        return self.pixel_step * self.layer.input[3] * self.x.dtype.itemsize

    @property
    def column_stride(self) -> int:
        """From one window to the next."""
        return self.window.stride[1] // self.pixel_step

    @property
    def columns(self) -> int:
        return (self.capacity - 1) * self.column_stride + self.window.span[1]

    @property
    def window_strides(self) -> tuple[int, int]:
        return self.column_stride * self.layout.column, self.layout.plane

    @property
    def buffer_bytes(self) -> int:
        return self.layout.size + (self.period - 1) * self.window.stride[0] * self.layout.drift

    def unstaged(self) -> list[Self]:
        share = DEAR_SHARE * (self.refill_reluctance if self.period > 1 else 1)
        if self.target.objective(Cost(scratch=self.buffer_bytes)) <= share * self.cycles():
            return [self]
        least = max(self.largest_tile, SEGMENT_SPANS * (self.window.span[1] - 1) // self.column_stride)
        each = self.window.kernel[0] * self.layer.input[3] * self.column_stride
        lengths = sorted({self.largest_tile, *(max(least, elements // each) for elements in SEGMENT_ELEMENTS)})
        return [*(self.variant(replace(self.schedule, segment=n)) for n in lengths if n < self.capacity), self]

    def segment(self, line: Line, first: int, pixels: int) -> Segment:
        window, start = self.window, first * self.window.stride[1] - self.window.before[1]
        places = range(start, start + (pixels - 1) * window.stride[1] + window.span[1], self.pixel_step)
        left, right = (len(range(start, min(end, places.stop), places.step)) for end in (0, line.input_width))
        real = right - left
        return Segment(first, pixels, places[left] if real else 0, Columns(left, real, len(places) - right))

    def segments(self, line: Line) -> list[list[Segment]]:
        """Neighbours that are alike, and so share their routines, are listed together."""
        length = line.width
        if length > self.capacity:
            tile = self.panels(line)[0].tiling.pixels
            length = round_up(-(-line.width // -(-line.width // (self.capacity // tile * tile))), tile)
        segments = (self.segment(line, at, min(length, line.width - at)) for at in range(0, line.width, length))
        return [list(alike) for _, alike in groupby(segments, lambda each: (each.pixels, each.columns))]

    @cached_property
    def _likely_segments(self) -> list[list[Segment]]:
        return self.segments(self.lines[0])

    @property
    def runs(self) -> Counter[int]:
        return Counter(segment.pixels for alike in self._likely_segments for segment in alike)

    def other_calls(self) -> Counter[Call]:
        rows, calls = self.lines[0].rows, Counter[Call]()
        fresh = -(-rows // self.period)
        lines = fresh * self.height + (rows - fresh) * self.window.stride[0]
        for alike in self._likely_segments:
            for blank in range(1 + self.layer.pads_rows):
                calls[Call(self.layout.fill(alike[0].columns, bool(blank)))] += len(alike) * lines * (not blank)
        return calls

    def footprint(self) -> Footprint:
        layer, window = self.layer, self.window
        under, reads = window_reads(window, layer.input, layer.output), []
        for row, rows in enumerate(under):
            is_fresh = row % layer.output[1] % self.period == 0
            reads.append(rows if is_fresh else range(max(rows.start, under[row - 1].stop), rows.stop))
        access = RowAccess(tuple(reads), buffered=self.holds_whole_rows) if isinstance(self.op, ops.Conv) else None
        overlaps = {}
        if whole := self.whole_line:
            # The output may reach up to what the next segment reads first.
            starts = [segment for alike in self._likely_segments for segment in alike][1:]
            made, used = self.channels * self.y.dtype.itemsize, layer.input[3] * self.x.dtype.itemsize
            overlaps[0] = max((each.first * made - each.source * used for each in starts), default=-self.x.nbytes)
        keeps = self.period > 1 or (self.schedule.staged and not self.schedule.panel)
        return Footprint(self.scratch_bytes, self.over_read, access, bool(whole), overlaps, keeps)

    def walk(self, context: EmitContext, line: Line, products: Products) -> str:
        window, depth = self.window, self.layer.input[3]
        slides = context.by_rows and (window.kernel[0] > 1 or window.stride[0] > 1 or self.layer.pads_rows)

        def run(alike: list[Segment]) -> str:
            segment = alike[0]

            def body(source: str, target: str) -> str:
                offset = plus(str(segment.source * depth), source) if segment.source else source
                if slides:
                    load = self.slide(context, segment.columns, offset)
                else:
                    load = self._fill(context, segment.columns, "windows", plus(own_row(self.node, context), offset))
                output = plus(plus("output", segment.first * self.channels), target)
                return f"{load}\n{products(segment.pixels, 'windows', output)}"

            strides = (alike[1].source - segment.source if alike[1:] else 0) * depth, segment.pixels * self.channels
            return loop_nest([(len(alike), strides)], 2, body)

        start = "int8_t *windows = scratch;\n"
        if slides:
            start = f"const unsigned y = (unsigned)row{f' % {self.y.shape[1]}' * (self.y.shape[0] > 1)};\n{start}"
            start += f"windows += {times(self._phase, window.stride[0] * self.layout.drift)};\n" * (self.period > 1)
        return start + "\n".join(map(run, self.segments(line)))

    @property
    def _phase(self) -> str:
        """The C for how many output rows ago the buffer was filled afresh."""
        return "y" if self.period == self.y.shape[1] else f"y % {self.period}"

    def _fill(self, context: EmitContext, columns: Columns, line: str, row: str = "") -> str:
        stem, parameters = ("fill_line", "void *line, const void *row") if row else ("blank_line", "void *line")
        function = context.routine(stem, parameters, self.layout.fill(columns, not row).text)
        return f"{function}({line}, {row});" if row else f"{function}({line});"

    def bring_in(self, context: EmitContext, columns: Columns, line: str, row: str, offset: str) -> str:
        """Fill a line from the input's row of that number."""
        return self._fill(context, columns, line, plus(row_pointer(self.node, context, 0, row), offset))

    def slide(self, context: EmitContext, columns: Columns, offset: str, lines: int = 0) -> str:
        """Bring in the rows that an output row needs and the buffer lacks, or else so many lines."""
        window, (batch, height, *_) = self.window, self.x.shape
        first = f"{self._phase} ? {self.height - window.stride[0]} : 0" if self.period > 1 else "0"
        source = minus(f"{times('y', window.stride[0])} + {times('line', self.row_step)}", window.before[0])
        row = "source" if batch == 1 else f"((unsigned)row / {self.y.shape[1]} * {height} + source)"
        line = f"windows + {times('line', self.layout.drift)}"
        body = self.bring_in(context, columns, line, row, offset)
        if self.layer.pads_rows:
            blank = self._fill(context, columns, line)
            body = f"if (source < {height}) {{\n{indent(body)}\n}} else {{\n{indent(blank)}\n}}"
        body = f"MAYBE_UNUSED const unsigned source = {source};\n{body}"
        return f"for (unsigned line = {first}; line < {lines or self.height}; line++) {{\n{indent(body)}\n}}"
