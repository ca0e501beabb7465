"""Copy runs of activations to halfwords, which is what `smlad` takes."""

from __future__ import annotations

from dataclasses import dataclass

from toolgen.asm import Code, Pointer
from toolgen.backends.common.emitter import LOADS
from toolgen.backends.common.shapes import repeated
from toolgen.backends.dsp.filters import PAIRED_FLIP
from toolgen.backends.dsp.kernel import WORD, in_batches

LOADS_IN_A_ROW = 4


@dataclass(frozen=True)
class Runs:
    """Strides are in bytes."""

    count: int
    length: int
    source_stride: int
    target_stride: int


@dataclass(frozen=True)
class _Piece:
    """What one load brings in. Its places are in bytes."""

    source: int
    target: int
    elements: int


@dataclass(frozen=True)
class Widening:
    size: int  # of the source's elements
    aligned: bool  # each run's target starts on a word
    paired: bool = False  # for Encoding.PAIRED, whose runs are whole words of the source
    offset: int = 0  # added to each value
    splits: bool = False  # each four bytes become halfwords 0, 2, 1 and 3, which is quicker
    unroll: int = 4  # loads in a turn of its loop

    def copy(self, code: Code, target: Pointer, source: Pointer | int, runs: Runs) -> None:
        """The source may be one value for all."""
        if self.aligned and (runs.source_stride, runs.target_stride) == (runs.length * self.size, runs.length * 2):
            runs = Runs(1, runs.count * runs.length, 0, 0)
        each = WORD // self.size if self.aligned else 1
        words, rest = divmod(runs.length, each)

        def pieces(run: int, indices: range, elements: int, first: int = 0) -> list[_Piece]:
            starts = (first + index * elements for index in indices)
            return [
                _Piece(run * runs.source_stride + at * self.size, run * runs.target_stride + 2 * at, elements)
                for at in starts
            ]

        def move(batch: list[_Piece]) -> None:
            for start in range(0, len(batch), LOADS_IN_A_ROW):
                self._move(code, target, source, batch[start : start + LOADS_IN_A_ROW])

        def short_runs(indices: range) -> None:
            move([p for run in indices for p in pieces(run, range(words), each) + pieces(run, range(rest), 1, tail)])

        def steps(on_source: int, on_target: int) -> dict[Pointer, int]:
            return {target: on_target} | ({source: on_source} if isinstance(source, Pointer) else {})

        tail, advance = words * each, steps(runs.source_stride, runs.target_stride)
        if words + rest <= min(2 * self.unroll, 8):
            return in_batches(code, runs.count, max(self.unroll // (words + rest), 1), advance, short_runs)
        with code.loop(runs.count, advance):
            sizes = steps(each * self.size, 2 * each)
            in_batches(code, words, self.unroll, sizes, lambda indices: move(pieces(0, indices, each)))
            move(pieces(0, range(rest), 1, tail))

    def _move(self, code: Code, target: Pointer, source: Pointer | int, pieces: list[_Piece]) -> None:
        if isinstance(source, Pointer):
            values = [code.load(LOADS[piece.elements * self.size], source + piece.source) for piece in pieces]
        for index, piece in enumerate(pieces):
            if isinstance(source, Pointer):
                words = self._unpack(code, values[index], piece.elements)
            else:
                halves = source, 255 * source + 127 if self.paired else source
                words = [code.number(repeated(half, 2)) for half in halves[: -(-piece.elements // 2)]]
            for place, word in enumerate(words):
                code.store("strh" if piece.elements == 1 else "str", word, target + piece.target + WORD * place)

    def _unpack(self, code: Code, x: str, elements: int) -> list[str]:
        if elements < 4:
            assert elements == 1 or not self.offset
            code.add(x, self.offset)
            return [x]
        if self.paired:
            even = code.op("sxtb16", x)
            code(f"eor {x}, {x}, #{PAIRED_FLIP}")
            return [even, x]
        offsets = f"{code.number(repeated(self.offset, 2))}, " if self.offset else ""
        extend = "sxtab16" if self.offset else "sxtb16"
        even = code.op(extend, f"{offsets}{x}")
        code(f"{extend} {x}, {offsets}{x}, ror #8")
        if self.splits:
            return [even, x]
        first = code.op("pkhbt", f"{even}, {x}, lsl #16")
        code(f"pkhtb {x}, {x}, {even}, asr #16")
        return [first, x]
