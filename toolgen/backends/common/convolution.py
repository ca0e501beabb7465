"""The driver of convolutions and linear layers, for every core that has tuned routines.

    for each line of output pixels          a row, or the whole layer
        for each segment of the line        as much as the line buffer holds; see line_buffer.py
            for each panel of channels      all of them, a group, or a block
                stage its filters           copy them from slow flash to the scratch, if that pays
                call the core's routines

A core's kernel derives from InPlace or Buffered, and supplies `tiling` and `pack`. The driver offers a variant of it
for each Schedule that may pay, and their costs decide.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from toolgen.backends.common.affine_add import AffineAdd
from toolgen.backends.common.c_text import indent, loop_nest, plus
from toolgen.backends.common.residual import TO_RESIDUAL, ResidualHost
from toolgen.backends.common.shapes import ConvLayer, round_up, strided_row_pointer, window_reads
from toolgen.backends.common.tiling import Call, Tiling
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Array, Node, ops
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.ir.tensor import INT8
from toolgen.target import ZERO_WAIT, Cost, Target

STAGED_PANEL_BYTES = 1024  # enough that its calls cost little beside its products
STAGING_UNIT = 32  # bytes, that a copy moves at a time
FEWEST_READS_TO_STAGE = 4  # a copy costs as much as the waits of three
LINE_CYCLES, CALL_BYTES = 12, 24  # of the C that finds a line's operands, and that makes a call

Products = Callable[[int, str, str], str]  # the C for a run of so many pixels, from its windows and its output


class Encoding(Enum):
    """How int8 weights are stored."""

    INT8 = auto()
    PAIRED = auto()  # two to a halfword, so that one of them needs no unpacking; see dsp/filters.py
    INT16 = auto()  # twice the size, so for small layers


@dataclass(frozen=True)
class Schedule:
    encoding: Encoding = Encoding.INT8
    segment: int = 0  # the most output pixels whose windows are in the line buffer at once; 0 for a whole line
    panel: int = 0  # the most output channels of a call; 0 for all that the routines can make
    staged: bool = False  # each panel is copied before its use, or without panels all the filters are copied once
    compact: bool = False  # for the least flash, with routines or packing that take longer
    sharers: int = 1  # layers that have these weights

    @property
    def shared(self) -> bool:
        """Whether the channels' parameters lie apart from the weights, so that those are stored once."""
        return self.sharers > 1


@dataclass(frozen=True)
class Line:
    """The pixels of a line, and how many lines there are."""

    input_width: int
    width: int
    rows: int


@dataclass(frozen=True)
class Panels:
    """Those of one size."""

    starts: range  # their first channels
    tiling: Tiling


class Convolution(ResidualHost):
    serves = ops.Conv | ops.Linear
    largest_tile: ClassVar[int]  # in pixels
    spans_groups = False  # one call can make several groups
    can_share = True  # its routines can take the parameters apart from the weights
    staged_name, scratch_start = "staged", 0  # for a layer that shares its C function with another

    def __init__(
        self, node: Node, target: Target, residual: AffineAdd | None = None, schedule: Schedule | None = None
    ) -> None:
        super().__init__(node, target, residual)
        self.layer = ConvLayer.of(node)
        self.window, self.channels = self.layer.op.window, self.layer.output[3]
        self.schedule = schedule or Schedule(self.encodings()[0])
        self.tile_target = replace(target, weights=ZERO_WAIT) if self.schedule.staged else target

    # What a core supplies.

    @abstractmethod
    def tiling(self, channels: int, line: Line) -> Tiling:
        """The best for a panel of so many channels, on `tile_target`."""

    @abstractmethod
    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        """A panel's filters, as its routines read them. If the schedule is `shared`, then also its parameters."""

    def encodings(self) -> list[Encoding]:
        return [Encoding.INT8]

    def plain_schedules(self) -> list[Schedule]:
        """To which the driver adds segments, panels and staging."""
        return [Schedule(encoding) for encoding in self.encodings()]

    def stage(self, size: int) -> Call | None:
        """Takes a target, filters and a count, and stages so many bytes. None if the core has no routine for that."""
        return None

    def stored_bytes(self, tiling: Tiling) -> int:
        """Of one panel. They are fewer than it reads, if staging expands them."""
        return tiling.filter_bytes

    @property
    def over_read(self) -> int:
        return 0

    # How the windows are found, which InPlace and Buffered supply.

    @property
    @abstractmethod
    def window_strides(self) -> tuple[int, int]:
        """From one pixel's window to the next, and from one group's to the next, in their pointer's elements."""

    @abstractmethod
    def walk(self, context: EmitContext, line: Line, products: Products) -> str:
        """The C for one line."""

    @property
    def runs(self) -> Counter[int]:
        """How many runs of each length the first of `lines` is made in."""
        return Counter([self.lines[0].width])

    def other_calls(self) -> Counter[Call]:
        """In the whole layer, beside the products."""
        return Counter()

    @property
    def buffer_bytes(self) -> int:
        return 0

    # The variants.

    def variant(self, schedule: Schedule) -> Self:
        return type(self)(self.node, self.target, self.residual, schedule)

    def with_residual(self, residual: AffineAdd) -> Self:
        return type(self)(self.node, self.target, residual, self.schedule)

    def variants(self) -> list[Self]:
        plainest = map(self.variant, self.plain_schedules())
        return [each for plain in plainest for unstaged in plain.unstaged() for each in (unstaged, *unstaged.staged())]

    def unstaged(self) -> list[Self]:
        """This one, and its variants with shorter segments."""
        return [self]

    def staged(self) -> Iterator[Self]:
        """Its variants that read their filters from the scratch."""
        line = self.lines[0]
        if not self.target.weights.wait_states or self.schedule.panel or not self.stage(4):
            return
        (panels,), reads = self.panels(line), -(-max(self.runs) // self.panels(line)[0].tiling.pixels)
        if reads * self.runs.total() * line.rows >= FEWEST_READS_TO_STAGE:
            yield self.variant(replace(self.schedule, staged=True))
        size, unit = panels.tiling.filter_bytes, panels.tiling.channels
        is_divisible = self.layer.groups == 1 and not self.spans_groups
        if reads >= FEWEST_READS_TO_STAGE and size > 2 * STAGED_PANEL_BYTES and is_divisible:
            sizes = range(round_up(max(self.channels * STAGED_PANEL_BYTES // size, 1), unit), 0, -unit)
            panel = next((each for each in sizes if self.channels % each == 0), sizes[0])  # so that one routine serves
            yield self.variant(replace(self.schedule, staged=True, panel=panel))

    # What follows from the schedule.

    @property
    def kind(self) -> str:
        if self.layer.groups == self.layer.input[3] > 1:
            return "depthwise"
        return "pointwise" if self.layer.is_pointwise else "conv"

    @cached_property
    def row_line(self) -> Line:
        return Line(self.layer.input[2], self.layer.output[2], math.prod(self.layer.output[:2]))

    @cached_property
    def whole_line(self) -> Line | None:
        """All the layer as one line, if it can be taken so."""
        layer, window = self.layer, self.window
        if window.kernel == window.stride == (1, 1) and not window.padded:
            return Line(pixels := math.prod(layer.input[:3]), pixels, 1)
        is_one_row = math.prod(layer.input[:2]) == 1 and not (window.before[0] or window.after[0])
        return self.row_line if is_one_row else None

    @property
    def lines(self) -> list[Line]:
        """The whole layer if it can be one line, then its rows. The cost assumes the first; the planner decides."""
        return [line for line in (self.whole_line, self.row_line) if line]

    @property
    def panel_channels(self) -> int:
        return self.schedule.panel or self.channels // (1 if self.spans_groups else self.layer.groups)

    def panels(self, line: Line) -> list[Panels]:
        whole = self.channels - self.channels % self.panel_channels
        ranges = range(0, whole, self.panel_channels), range(whole, self.channels, self.channels - whole or 1)
        return [Panels(starts, self.tiling(starts.step, line)) for starts in ranges if starts]

    def _staged_bytes(self, panels: Panels) -> int:
        size = panels.tiling.filter_bytes * (1 if self.schedule.panel else len(panels.starts))
        return round_up(size, STAGING_UNIT) * self.schedule.staged

    @property
    def scratch_bytes(self) -> int:
        staged = self._staged_bytes(self.panels(self.lines[0])[0]) if self.schedule.staged else 0
        return round_up(self.buffer_bytes, 4) + staged if staged else self.buffer_bytes

    @property
    def tile_pixels(self) -> int:
        """The most that a routine makes at once, when it makes the whole layer."""
        return self.largest_tile

    @property
    def residual_overlap(self) -> int | None:
        """A tile's residuals are all read until its last channel is written."""
        pixels = self.largest_tile if self.panel_channels == self.channels else max(self.runs)
        return pixels * self.channels * self.y.dtype.itemsize

    def cycles(self) -> float:
        return self.cost.cycles

    @cached_property
    def cost(self) -> Cost:
        line, target = self.lines[0], self.target
        runs, calls, weights = self.runs, self.other_calls(), self.op.weights.size
        constants = weights // self.schedule.sharers - weights  # the other sharers pay their part
        cycles = float(LINE_CYCLES * line.rows)
        for panels in self.panels(line):
            tiling, count = panels.tiling, len(panels.starts) * line.rows
            constants += (stored := len(panels.starts) * self.stored_bytes(tiling))
            for pixels, times in runs.items():
                cycles += count * times * tiling.cycles(pixels, self.tile_target)
                calls.update(dict.fromkeys(tiling.calls(pixels), 0))
            if (size := self._staged_bytes(panels)) and (stage := self.stage(size)):
                copies = line.rows * runs.total() if self.schedule.panel else 1
                calls[stage] += copies * (len(panels.starts) if self.schedule.panel else 1)
                cycles += copies * target.weights.data_stalls(stored)
        code = sum({call.routine: call.code_bytes for call in calls}.values()) + CALL_BYTES * len(calls)
        cycles += sum(count * call.routine.call_cycles(target, call.tiles) for call, count in calls.items() if count)
        in_turn = sum(each.size for each in {call.routine for call in calls})  # they compete for the code cache
        cycles += target.code.code_stalls(in_turn, line.rows * runs.total())
        return Cost(cycles, code, constants, self.scratch_bytes)

    @property
    def output_step(self) -> int:
        """In elements, from one pixel to the next."""
        return self.channels

    def emit(self, context: EmitContext) -> str:
        start, products = self.prepare(context)
        return start + self.walk(context, self.row_line if context.by_rows else self.lines[0], products)

    def prepare(self, context: EmitContext) -> tuple[str, Products]:
        """The C that stages the filters, and what makes the C for the products."""
        line = self.row_line if context.by_rows else self.lines[0]
        stored = [_Stored.of(self, panels, context) for panels in self.panels(line)]

        def products(pixels: int, windows: str, output: str) -> str:
            return "\n".join(self._calls(context, each, pixels, windows, output) for each in stored)

        start = ""
        if self.schedule.staged:
            place = plus("(int8_t *)scratch", self.scratch_start + round_up(self.buffer_bytes, 4))
            start = f"int8_t *{self.staged_name} = {place};\n"
        if self.schedule.staged and not self.schedule.panel:
            copy = self._copy(context, stored[0].panels, stored[0].names[0])
            start += f"if (row == 0) {{\n{indent(copy)}}}\n" if context.by_rows else copy
        return start, products

    def _copy(self, context: EmitContext, panels: Panels, filters: str) -> str:
        stage = self.stage(self._staged_bytes(panels))
        assert stage
        function = context.routine("stage", "void *target, const void *filters, int count", stage.routine.text)
        return f"{function}({self.staged_name}, {filters}, {stage.tiles});\n"

    def _calls(self, context: EmitContext, stored: _Stored, pixels: int, windows: str, output: str) -> str:
        schedule, (pixel_stride, group_stride), panels = self.schedule, self.window_strides, stored.panels

        def one(at_windows: str, at_output: str, at_filters: str, at_parameters: str) -> str:
            copy, filters = "", plus(self.staged_name if schedule.staged else stored.names[0], at_filters)
            if schedule.staged and schedule.panel:
                copy, filters = self._copy(context, panels, plus(stored.names[0], at_filters)), self.staged_name
            extra = TO_RESIDUAL if self.residual else None
            if schedule.shared:
                extra = "const void *parameters", plus(stored.names[1], at_parameters)
            pointers = plus(windows, at_windows), plus(plus(output, panels.starts[0]), at_output), filters
            strides = pixel_stride, self.output_step
            return copy + panels.tiling.emit(context, self.kind, pixels, *pointers, strides, extra)

        steps = group_stride * (self.layer.groups > 1), panels.starts.step, stored.sizes[0], stored.sizes[-1]
        return loop_nest([(len(panels.starts), steps)], 4, one, counters="p")


@dataclass(frozen=True)
class _Stored:
    """A constant for each array that `pack` gives, with one panel's bytes in it."""

    panels: Panels
    names: list[str]
    sizes: list[int]

    @classmethod
    def of(cls, kernel: Convolution, panels: Panels, context: EmitContext) -> _Stored:
        packed = (kernel.pack(slice(start, start + panels.starts.step), panels.tiling) for start in panels.starts)
        arrays = [np.array([each.ravel().view(INT8) for each in alike]) for alike in zip(*packed, strict=True)]
        # A copy may read on to the end of its last unit.
        spare = -arrays[0][-1 if kernel.schedule.panel else slice(None)].size % STAGING_UNIT * kernel.schedule.staged
        filters = np.pad(arrays[0].ravel(), (0, spare)) if spare else arrays[0]
        names = list(map(context.constant, ("filters", "parameters"), [filters, *arrays[1:]]))
        return cls(panels, names, [array.shape[1] for array in arrays])


class InPlace(Convolution):
    """Reads its input where it lies, since each window is within one row and clear of any padding."""

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        layer = ConvLayer.of(node)
        return layer.op.window.kernel[0] == 1 and not layer.op.window.padded and layer.groups == 1

    @property
    def window_strides(self) -> tuple[int, int]:
        return self.window.stride[1] * self.layer.input[3], 0

    def footprint(self) -> Footprint:
        layer, whole, overlaps = self.layer, self.whole_line, {}
        if whole and self.panel_channels == self.channels:  # a tile's inputs are read until its last channel is written
            made, used = self.channels * self.y.dtype.itemsize, self.window_strides[0] * self.x.dtype.itemsize
            tile = min(self.tile_pixels, whole.width)
            overlaps[0] = tile * made + max(made - used, 0) * (whole.width - tile)
        reads = window_reads(self.window, layer.input, layer.output)
        rows = RowAccess(reads) if isinstance(self.op, ops.Conv) else None
        return Footprint(self.scratch_bytes, self.over_read, rows, bool(whole), overlaps)

    def walk(self, context: EmitContext, line: Line, products: Products) -> str:
        windows = strided_row_pointer(self.node, context, self.window) if context.by_rows else "input0"
        return products(line.width, windows, "output")
