"""The line buffer of a convolution, laid out so that every window is contiguous.

Each group of channels has a plane. In it, the group's channels at padded row r and column x lie at unit
x * span + r, where span is the window's height. So a window's units are adjacent, and no im2col is needed. A new row
takes the places that the row `span` above it had one column to the right, which nothing needs any more: the rows
drift upwards through memory, by one unit each, and are never moved.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.vectors import VECTOR_BYTES, copy_run, lanes_reaching
from toolgen.ir import Array, Window
from toolgen.ir.tensor import INT8

PARAMETERS = "int8_t *line, const int8_t *row, const void *offsets"
LARGEST_SCATTERED_UNIT = 4
LARGEST_SHARED_PADDING = 4  # bytes
TARGET, SOURCE, OFFSETS = Pointer("r0"), Pointer("r1"), Pointer("r2")


@dataclass(frozen=True)
class Lines:
    window: Window
    width: int
    groups: int
    unit: int  # channels in a group
    output_size: tuple[int, int]
    zero_point: int

    @property
    def column(self) -> int:
        return self.window.span[0] * self.unit

    @cached_property
    def padding(self) -> tuple[int, int, int]:
        """Columns to the left and right, and how many more on the right are the next plane's left ones."""
        window = self.window
        left = window.before[1]
        right = max((self.output_size[1] - 1) * window.stride[1] + window.span[1] - left - self.width, 0)
        shared = min(left, right) if self.groups > 1 and left * self.unit <= LARGEST_SHARED_PADDING else 0
        return left, right - shared, shared

    @property
    def columns(self) -> int:
        return self.padding[0] + self.width + self.padding[1]

    @property
    def plane(self) -> int:
        return self.columns * self.column

    @property
    def size(self) -> int:
        drift = (self.output_size[0] - 1) * self.window.stride[0] * self.unit
        return self.groups * self.plane + self.padding[2] * self.column + drift

    def spread(self, weights: Array) -> tuple[tuple[int, ...], Array]:
        """The offsets of the fewest chunks that cover a window, and filters [O, Kh, Kw, unit] laid over them."""
        (down, across), (_, height, width, unit) = self.window.dilation, weights.shape
        places = np.arange(width)[:, None, None] * across * self.column + np.arange(height)[:, None] * down * unit
        places = (places + np.arange(unit)).ravel()
        chunks = [0]
        while (beyond := np.searchsorted(places, chunks[-1] + VECTOR_BYTES)) < places.size:
            chunks.append(int(places[beyond]))
        owners = np.searchsorted(chunks, places, side="right") - 1
        filters = np.zeros((len(weights), len(chunks), VECTOR_BYTES), INT8)
        filters[:, owners, places - np.array(chunks)[owners]] = weights.swapaxes(1, 2).reshape(len(weights), -1)
        return tuple(chunks), filters

    def _place(self, byte: int) -> int:
        """Where a byte of an input row goes, from where the first goes."""
        pixel, channel = divmod(byte, self.groups * self.unit)
        return pixel * self.column + channel // self.unit * self.plane + channel % self.unit

    @property
    def is_contiguous(self) -> bool:
        return self.groups == 1 and self.window.span[0] == 1

    @cached_property
    def offsets(self) -> Array | None:
        """For the scatter, if the units are so small that it beats copying them one by one."""
        if self.unit > LARGEST_SCATTERED_UNIT or self.is_contiguous:
            return None
        lanes = lanes_reaching(self._place)
        return np.array([self._place(lane) for lane in range(lanes)], f"u{VECTOR_BYTES // lanes}")


@cache
def fill_routine(lines: Lines, blank: bool) -> Routine:
    """Writes one padded row: from the input, or if `blank` all of it the zero point."""
    code, (left, right, shared) = Code(vectors=4), lines.padding
    padding = code.new("vmov.i8", f"#{lines.zero_point & 0xFF}") if blank or left or right else ""
    offsets = "" if lines.offsets is None else code.load("vldrb.8", OFFSETS)
    parts: list[tuple[int, int, Pointer | str]]
    parts = [(0, left, padding), (left, lines.width, SOURCE), (left + lines.width, right, padding)]
    for first, count, source in [(0, lines.columns, padding)] if blank else parts:
        if count and offsets:
            _scatter_columns(code, lines, TARGET + first * lines.column, source, count, offsets)
        elif count:
            _copy_columns(code, lines, TARGET + first * lines.column, source, count)
    for column, channel in np.ndindex(shared, lines.unit):
        code.store(
            "strb", code.number(lines.zero_point), TARGET + lines.groups * lines.plane + column * lines.column + channel
        )
    return Routine(code)


def _copy_columns(code: Code, lines: Lines, target: Pointer, source: Pointer | str, count: int) -> None:
    if lines.is_contiguous:
        return copy_run(code, target, source, count * lines.unit)
    with code.loop(lines.groups, {TARGET: lines.plane, SOURCE: lines.unit}):
        if lines.unit < VECTOR_BYTES:
            code.first_lanes(lines.unit, 8)
        with code.loop(count, {TARGET: lines.column, SOURCE: lines.groups * lines.unit}):
            if lines.unit < VECTOR_BYTES:
                value = code.load("vldrb.8", source) if isinstance(source, Pointer) else source
                code.store("vstrb.8", value, target, predicated=True)
            else:
                copy_run(code, target, source, lines.unit)


def _scatter_columns(
    code: Code, lines: Lines, target: Pointer, source: Pointer | str, count: int, offsets: str
) -> None:
    assert lines.offsets is not None
    lanes, pixel = lines.offsets.size, lines.groups * lines.unit
    bits = 128 // lanes

    def repeat(turns: int, size: int, start: int, to: int, outer: tuple[int, int, int], inner: tuple[int, int]) -> None:
        """Scatter `size` bytes, in two loops whose steps are the source's and the target's; the longer runs inside."""
        if not (turns and size and outer[0]):
            return
        if size < lanes:
            code.first_lanes(size, bits)
        first, second = sorted([outer, (turns, *inner)])
        with (
            code.loop(first[0], {SOURCE: first[1], TARGET: first[2]}),
            code.loop(second[0], {SOURCE: second[1], TARGET: second[2]}),
        ):
            value = code.load(f"vldrb.u{bits}", source + start) if isinstance(source, Pointer) else source
            code(f"vstrb.{bits} {value}, [{TARGET.register}, {offsets}]", predicated=size < lanes, access=target + to)

    # A vector takes whole pixels if it can, else whole groups of one pixel.
    if pixel <= lanes:
        each, total, size, stride, outer = lanes // pixel, count, pixel, lines.column, (1, 0, 0)
    else:
        each, total, size, stride, outer = (
            lanes // lines.unit,
            lines.groups,
            lines.unit,
            lines.plane,
            (count, pixel, lines.column),
        )
    turns, rest = divmod(total, each)
    repeat(turns, each * size, 0, 0, outer, (each * size, each * stride))
    repeat(1, rest * size, turns * each * size, turns * each * stride, outer, (0, 0))
