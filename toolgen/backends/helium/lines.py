"""Fill a sheared line buffer. Each group of channels has a plane, and a unit is one pixel's channels of that group."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.line_buffer import Columns, Layout
from toolgen.backends.common.shapes import repeated
from toolgen.backends.helium.scaling import splat
from toolgen.backends.helium.vectors import UNITS, VECTOR_BYTES, copy_run, lanes_reaching, words_vector
from toolgen.ir import Array

LARGEST_SCATTERED_UNIT = 4  # elements
LARGEST_SHARED_PADDING = 4  # elements
WORD_BYTES, UNROLLED_WORDS = 4, 8
TARGET, SOURCE = Pointer("r0"), Pointer("r1")


@dataclass(frozen=True)
class Sheared(Layout):
    groups: int
    depth: int  # channels in a group
    element_size: int
    pixel_bytes: int
    shared: int  # columns of padding on a plane's right, which are also the next plane's left ones
    zero_point: int

    @classmethod
    def of(
        cls, groups: int, depth: int, size: int, zero_point: int, height: int, columns: int, pixel: int,
        edges: Columns | None, gap: int,
    ) -> Sheared:  # fmt: skip
        """`edges` are the columns of every line, if they are all alike. `gap` bytes follow each column."""
        shared = 0
        if edges and groups > 1 and edges.left * depth <= LARGEST_SHARED_PADDING:
            shared = min(edges.left, edges.right)
        column = height * depth * size + gap
        plane = (columns - shared) * column
        strides = depth * size, column, plane, groups * plane + shared * column
        return cls(*strides, groups, depth, size, pixel, shared, zero_point)

    @property
    def unit(self) -> int:
        return self.drift

    def _offset(self, element: int) -> int:
        """Where an element of an input row goes, in bytes from where the first goes."""
        pixel, channel = divmod(element, self.groups * self.depth)
        return pixel * self.column + channel // self.depth * self.plane + channel % self.depth * self.element_size

    @property
    def is_contiguous(self) -> bool:
        return self.pixel_bytes == self.column == self.unit

    @property
    def copies_words(self) -> bool:
        """A word's last byte then falls on the gap, which drifts with the lines."""
        return self.unit == WORD_BYTES - 1 and self.column % self.unit == 1

    @cached_property
    def offsets(self) -> Array | None:
        """For a scatter, if the units are so small that it beats copying them one by one."""
        if self.depth > LARGEST_SCATTERED_UNIT or self.is_contiguous or self.copies_words:
            return None
        lanes = lanes_reaching(self._offset, self.element_size)
        return np.array([self._offset(lane) for lane in range(lanes)], f"<u{VECTOR_BYTES // lanes}")

    def fill(self, columns: Columns, blank: bool) -> Routine:
        return _fill(self, columns, blank)


@dataclass(frozen=True)
class _Columns:
    first: int
    count: int
    source: Pointer | str  # the input row, or a vector of padding


@dataclass(frozen=True)
class _Repeat:
    """A loop, with its steps in bytes."""

    count: int = 1
    source_step: int = 0
    target_step: int = 0


@cache
def _fill(lines: Sheared, columns: Columns, blank: bool) -> Routine:
    code, size, offsets = Code(vectors=4), lines.element_size, ""
    neutral = (
        splat(code, lines.zero_point, 8 * size)
        if (blank or columns.real < columns.count) and not lines.copies_words
        else ""
    )
    if lines.offsets is not None:
        offsets = words_vector(code, lines.offsets.view("<u4").tolist())
    parts = [
        _Columns(0, columns.left, neutral),
        _Columns(columns.left, columns.real, SOURCE),
        _Columns(columns.left + columns.real, columns.right - lines.shared, neutral),
    ]
    for part in [_Columns(0, columns.count - lines.shared, neutral)] if blank else parts:
        if part.count and offsets:
            _scatter(code, lines, part, offsets)
        elif part.count:
            (_copy_words if lines.copies_words else _copy)(code, lines, part)
    after_last_plane = TARGET + lines.groups * lines.plane
    for column, channel in np.ndindex(lines.shared, lines.depth):
        target = after_last_plane + column * lines.column + channel * size
        code.store(f"str{UNITS[size]}".removesuffix("w"), code.number(lines.zero_point), target)
    return Routine(code)


def _copy(code: Code, lines: Sheared, part: _Columns) -> None:
    target, source = TARGET + part.first * lines.column, part.source
    if lines.is_contiguous:
        return copy_run(code, target, source, part.count * lines.unit)
    with code.loop(lines.groups, {TARGET: lines.plane, SOURCE: lines.unit}):
        if lines.unit < VECTOR_BYTES:
            code.first_lanes(lines.unit, 8)
        with code.loop(part.count, {TARGET: lines.column, SOURCE: lines.pixel_bytes}):
            if lines.unit < VECTOR_BYTES:
                value = code.load("vldrb.8", source) if isinstance(source, Pointer) else source
                code.store("vstrb.8", value, target, predicated=True)
            else:
                copy_run(code, target, source, lines.unit)


def _copy_words(code: Code, lines: Sheared, part: _Columns) -> None:
    def copy(columns: range) -> None:
        for column in columns:
            if isinstance(part.source, Pointer):
                word = code.load("ldr", part.source + column * lines.pixel_bytes, code.accumulator())  # these rotate
            else:
                word = code.number(repeated(lines.zero_point, 1))
            code.store("str", word, TARGET + (part.first + column) * lines.column)

    turns = part.count // UNROLLED_WORDS
    with code.loop(turns, {SOURCE: UNROLLED_WORDS * lines.pixel_bytes, TARGET: UNROLLED_WORDS * lines.column}):
        copy(range(UNROLLED_WORDS))
    copy(range(turns * UNROLLED_WORDS, part.count))


def _scatter(code: Code, lines: Sheared, part: _Columns, offsets: str) -> None:
    assert lines.offsets is not None
    lanes, size, pixel_bytes = lines.offsets.size, lines.element_size, lines.pixel_bytes
    bits, unit = 128 // lanes, UNITS[size]

    # A vector takes whole pixels if it can, else whole units of one pixel.
    if pixel_bytes == lines.groups * lines.unit <= lanes * size:
        pixels, items = _Repeat(), _Repeat(part.count, pixel_bytes, lines.column)
    else:
        pixels, items = _Repeat(part.count, pixel_bytes, lines.column), _Repeat(lines.groups, lines.unit, lines.plane)

    def scatter(first_item: int, each: int, vectors: int) -> None:
        """So many vectors of `each` items, for every pixel. The longer loop runs inside."""
        elements = each * items.source_step // size
        if elements < lanes:
            code.first_lanes(elements, bits)
        along = _Repeat(vectors, each * items.source_step, each * items.target_step)
        outer, inner = sorted([pixels, along], key=lambda repeat: repeat.count)
        with (
            code.loop(outer.count, {SOURCE: outer.source_step, TARGET: outer.target_step}),
            code.loop(inner.count, {SOURCE: inner.source_step, TARGET: inner.target_step}),
        ):
            value, target = part.source, TARGET + part.first * lines.column + first_item * items.target_step
            if isinstance(value, Pointer):
                load = "vldrb.8" if size == WORD_BYTES else f"vldr{unit}.u{bits}"  # a pixel need not start on a word
                value = code.load(load, value + first_item * items.source_step)
            store = f"vstr{unit}.{bits} {value}, [{TARGET.register}, {offsets}]"
            code(store, predicated=elements < lanes, access=target)

    each = lanes * size // items.source_step
    vectors, rest = divmod(items.count, each)
    if vectors:
        scatter(0, each, vectors)
    if rest:
        scatter(vectors * each, rest, 1)
