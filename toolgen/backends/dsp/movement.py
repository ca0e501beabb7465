"""Copies, by words where runs are contiguous. These cores take a word at any address, if more slowly."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from toolgen.asm import Code, Pointer
from toolgen.backends.common.c_text import Loop
from toolgen.backends.common.emitter import LOADS, STORES
from toolgen.backends.common.shapes import repeated
from toolgen.backends.dsp.kernel import WORD, in_batches, new_code
from toolgen.backends.portable import movement as portable

TARGET, SOURCE = Pointer("r0"), Pointer("r1")
LOADS_IN_A_ROW = 8


def _move(code: Code, count: int, size: int, strides: tuple[int, int], first: int = 0, value: str = "") -> None:
    """Strides are in bytes: the target's, then the source's. With a `value`, there is no source."""

    def batch(indices: range) -> None:
        values = [value or code.load(LOADS[size], SOURCE + first + index * strides[1]) for index in indices]
        for index, each in zip(indices, values, strict=True):
            code.store(STORES[size], each, TARGET + first + index * strides[0])

    in_batches(code, count, LOADS_IN_A_ROW, {TARGET: strides[0], SOURCE: strides[1]}, batch)


def _move_bytes(code: Code, length: int, value: str = "") -> None:
    done = 0
    for size in (WORD, 2, 1):
        _move(code, count := (length - done) // size, size, (size, size), done, value)
        done += count * size


def _write(loops: Sequence[Loop], size: int, pattern: int | None) -> Code | None:
    (*outer, (length, (to, at))), code = loops, new_code()
    if size > WORD:
        return None
    value = "" if pattern is None else code.number(repeated(pattern, size))
    with ExitStack() as nest:
        for depth, (count, strides) in enumerate(outer, 1):
            loop = code.loop if depth == len(outer) else code.stack_loop
            nest.enter_context(loop(count, {TARGET: strides[0] * size, SOURCE: strides[1] * size}))
        if to == at == 1:
            _move_bytes(code, length * size, value)
        else:
            _move(code, length, size, (to * size, at * size), value=value)
    return code


class Mover(portable.Mover):
    family, write = "dsp", _write


class Gather(portable.Gather, Mover):
    pass
