"""Filters of four bits a weight, which are unpacked into the scratch a panel at a time, for any core's routines.

The panel's bytes are packed as they are, whatever their layout, as a stream of records:

    a header     the number of plain words in its low half, and of blocks in its high half; 0 ends the stream
    plain words  biases, factors and the like
    blocks       4 words for 8: their low nibbles make the first four words, and their high nibbles the others
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from toolgen.backends.common.convolution import Convolution, Encoding, Panels
from toolgen.backends.common.tiling import Tiling
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Array
from toolgen.target import Cost, Feature

# A word is (its nibbles, each plus 8 and in a byte of its own, plus the first number) exclusive-or the second.
FORMS = (
    (0x78787878, 0x80808080),  # int8
    (0x77F877F8, 0x80008000),  # halfwords of 256 v + w
    (0x78787878, 0x80000000),  # three bytes plus 128, and an int8
    (0x78787878, 0),  # four bytes plus 128
)
BLOCK_WORDS = 8
PANEL_BYTES, LARGEST_WHOLE = (1024, 4096), 1 << 16
RECORD_CYCLES, CALL_CYCLES = 24, 30
# Each vector is loaded a turn early, so that loads and stores alternate with shifts.
HELIUM_ROUTINE = """\
    push           {r4, r5, lr}
1:
    ldr            r2, [r1], #4
    cbz            r2, 6f
    uxth           r3, r2
    lsrs           r2, r2, #16
    mov            r4, r0
    mov            r5, r1
    add            r0, r0, r3, lsl #2
    add            r1, r1, r3, lsl #2
    wlstp.32       lr, r3, 3f
2:
    vldrw.32       q0, [r5], #16
    vstrw.32       q0, [r4], #16
    letp           lr, 2b
3:
    vldrw.32       q0, [r1]
    wls            lr, r2, 5f
4:
    vshr.s8        q1, q0, #4
    vstrw.32       q1, [r0, #16]
    vshl.i8        q2, q0, #4
    vldrw.32       q0, [r1, #16]!
    vshr.s8        q2, q2, #4
    vstrw.32       q2, [r0], #32
    le             lr, 4b
5:
    b              1b
6:
    pop            {r4, r5, pc}"""


def with_packed_weights(kernels: list[Kernel]) -> Iterator[Kernel]:
    """What can be offered for a narrow layer, in place of these."""
    for kernel in kernels:
        if getattr(kernel, "reads_nibbles", False):
            yield kernel
        elif isinstance(kernel, Convolution):
            schedule = kernel.schedule
            if schedule.encoding is not Encoding.INT16 and not schedule.staged:
                kind = _unpacking(type(kernel))
                staged = (replace(schedule, staged=True, panel=panel) for panel in _panel_sizes(kernel))
                yield from (kind(kernel.node, kernel.target, kernel.residual, each) for each in staged)


def _panel_sizes(kernel: Convolution) -> list[int]:
    """With 0 the layer is unpacked once, and otherwise for each line."""
    if kernel.layer.groups > 1:
        return [kernel.panel_channels]
    tiling = kernel.panels(kernel.lines[0])[0].tiling
    size, unit = tiling.filter_bytes * kernel.channels // kernel.panel_channels, tiling.channels
    panels = {0} if size <= LARGEST_WHOLE else set()
    if kernel.schedule.compact:  # its routine makes all the channels
        return list(panels)
    for most in (each for each in PANEL_BYTES if each < size and unit < kernel.channels):
        counts = range(max(kernel.channels * most // size // unit, 1) * unit, 0, -unit)
        panels.add(next((count for count in counts if kernel.channels % count == 0), counts[0]))
    return sorted(panels) or [0]


@cache
def _unpacking(kind: type[Convolution]) -> type[Convolution]:
    return type(f"Unpacking{kind.__name__}", (Unpacking, kind), {"__module__": __name__, "family": kind.family})


class Unpacking(Convolution):
    """Goes before a core's kernel, whose staging it takes over."""

    @property
    def name(self) -> str:
        return f"{super().name}_w4"

    @property
    def on_helium(self) -> bool:
        return self.family == "helium"

    def stage(self, size: int) -> None:
        return None

    @cached_property
    def cost(self) -> Cost:
        line, target, cost = self.lines[0], self.target, super().cost
        each_byte = 0.21 if self.on_helium else 1.3 if target.cpu.has(Feature.THUMB2) else 2.2
        cycles, saved = 0.0, self.op.weights.size // 2
        for panels in self.panels(line):
            tiling, records = panels.tiling, -(-panels.starts.step // panels.tiling.channels)
            cycles += len(panels.starts) * (CALL_CYCLES + RECORD_CYCLES * records + each_byte * tiling.filter_bytes)
        copies = line.rows * self.runs.total() if self.schedule.panel else 1
        return cost + Cost(copies * (cycles + target.weights.data_stalls(cost.constants - saved)), constants=-saved)

    @cached_property
    def _streams(self) -> dict[int, tuple[tuple[int, int], dict[int, Array]]]:
        return {}

    def pack(self, channels: slice, tiling: Tiling) -> list[Array]:
        """Panels of one size share the form that packs them best, and are padded to one length."""
        count, plain = channels.stop - channels.start, super().pack  # type: ignore[safe-super]
        starts = range(channels.start, self.channels - count + 1, count)
        if channels.start == 0 or count != self.panel_channels:
            words = [plain(slice(start, start + count), tiling)[0].ravel().view("<u4") for start in starts]
            form = min(FORMS[:1] if self.on_helium else FORMS, key=lambda form: len(_stream(words[0], form)))
            streams = [_stream(each, form, self.on_helium) for each in words]
            longest = max(map(len, streams))
            padded = (np.pad(each, (0, longest - len(each))) for each in streams)
            self._streams[count] = form, dict(zip(starts, padded, strict=True))
        return [self._streams[count][1][channels.start]]

    def _copy(self, context: EmitContext, panels: Panels, filters: str) -> str:
        if self.on_helium:
            function = context.routine("unpack", "void *target, const void *stream", HELIUM_ROUTINE)
            return f"{function}(staged, {filters});\n"
        context.include(C / "unpack_filters.h")
        (added, flipped), _ = self._streams[panels.starts.step]
        return f"unpack_filters(staged, {filters}, {added:#x}, {flipped:#x});\n"


def _stream(words: Array, form: tuple[int, int], is_signed: bool = False) -> Array:
    """Helium's nibbles are signed, and its routine reads a vector beyond the last block."""
    nibbles = (words ^ np.uint32(form[1])) - np.uint32(form[0])
    edges = np.flatnonzero(np.diff(nibbles & 0xF0F0F0F0 == 0, prepend=False, append=False))
    parts: list[Any] = []
    done = 0
    for start, end in edges.reshape(-1, 2).tolist():
        if blocks := (end - start) // BLOCK_WORDS:
            low, high = nibbles[start : start + blocks * BLOCK_WORDS].reshape(blocks, 2, -1).swapaxes(0, 1)
            parts += [
                [start - done | blocks << 16],
                words[done:start],
                (low | high << 4).ravel() ^ 0x88888888 * is_signed,
            ]
            done = start + blocks * BLOCK_WORDS
    parts += [[len(words) - done], words[done:], [0] * (4 if is_signed else 1)]
    return np.concatenate([np.asarray(part, "<u4") for part in parts])
