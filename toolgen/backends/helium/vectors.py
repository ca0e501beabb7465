"""Sequences that several templates share: dot products, rescaling, and narrowing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.helium.scaling import OutputRange, narrow_to, scale_uniformly, splat
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Requant

VECTOR_BYTES = 16
UNITS = {1: "b", 2: "h", 4: "w"}  # as loads and stores name an element of so many bytes
LONGEST_UNROLLED_PRODUCT = 8  # vectors


def to_lanes(code: Code, sums: Mapping[int, str], into: str) -> None:
    """Move scalars to 32-bit lanes. One instruction fills lanes 0 and 2, or 1 and 3."""
    for lane in (0, 1):
        if lane in sums:
            code(f"vmov {into}[{lane + 2}], {into}[{lane}], {sums[lane]}, {sums.get(lane + 2, sums[lane])}")
        elif lane + 2 in sums:
            code(f"vmov.32 {into}[{lane + 2}], {sums[lane + 2]}")


def words_vector(code: Code, words: Sequence[int]) -> str:
    vector = code.vector()
    for lanes in ((0, 2), (1, 3)):
        to_lanes(code, {lane: code.temporary(words[lane]) for lane in lanes}, vector)
    return vector


def dot_products(
    code: Code, left: Callable[[int], str], rights: Sequence[Callable[[int], str]], chunks: int,
    advance: Mapping[Pointer, int], bits: int = 8,
) -> str:  # fmt: skip
    """The products of one row with up to four others, as a vector. The callables give each row's n-th chunk."""
    sums = {lane: code.accumulator() for lane in range(len(rights))}
    accumulate(code, f"s{bits}", left, list(zip(sums.values(), rights, strict=True)), chunks, advance)
    to_lanes(code, sums, result := code.vector())
    return result


def accumulate(
    code: Code, kind: str, left: Callable[[int], str], rights: Sequence[tuple[str, Callable[[int], str]]], chunks: int,
    advance: Mapping[Pointer, int],
) -> None:  # fmt: skip
    """Each right row comes with the register, or the pair of them, that takes its product with the left one."""

    def step(chunk: int) -> None:
        x = left(chunk)
        for total, right in rights:
            code(f"{'vmlaldav' if ',' in total else 'vmlav'}{'a' * (chunk > 0)}.{kind} {total}, {x}, {right(chunk)}")

    if chunks <= LONGEST_UNROLLED_PRODUCT:
        for chunk in range(chunks):
            step(chunk)
    else:
        step(0)
        with code.loop(chunks - 2, advance):
            step(1)
        step(chunks - 1)


def narrow(code: Code, even: str, odd: str | None, low: int, high: int) -> str:
    """Saturate 32-bit lanes to int8, and return the store that writes them: four, or eight interleaved."""
    return narrow_to(code, even, odd, OutputRange(8, 0, low, high))


def store_requantised(code: Code, x: str, requant: Requant, target: Pointer, partial: bool) -> None:
    """Four 32-bit sums, through a uniform requantisation, to four elements."""
    scale_uniformly(code, x, requant)
    code.store(narrow_to(code, x, None, OutputRange.of(requant), requant.zero_point), x, target, predicated=partial)


def load_as(size: int, bits: int) -> str:
    """The load of signed elements of `size` bytes into lanes of `bits`."""
    return f"vldr{UNITS[size]}.s{bits}"


def store_from(size: int, bits: int) -> str:
    return f"vstr{UNITS[size]}.{bits}"


def copy_run(code: Code, target: Pointer, source: Pointer | str, length: int) -> None:
    """Copy bytes, or repeat a vector."""

    def one(start: int, partial: bool) -> None:
        value = code.load("vldrb.8", source + start, predicated=partial) if isinstance(source, Pointer) else source
        code.store("vstrb.8", value, target + start, predicated=partial)

    pointers = [pointer for pointer in (target, source) if isinstance(pointer, Pointer)]
    code.sweep(length, VECTOR_BYTES, dict.fromkeys(pointers, 1), one, unroll=4 if length <= 64 else 1)


def fill_call(context: EmitContext, target: str, value: int, size: int, length: int) -> str:
    """The C statement that repeats an element of `size` bytes over `length` bytes."""
    code = Code(vectors=4)
    copy_run(code, Pointer("r0"), splat(code, value, 8 * size), length)
    return f"{context.routine('set', 'void *target', Routine(code).text)}({target});"


def lanes_reaching(offset: Callable[[int], int], size: int = 1) -> int:
    """The most lanes that a gather or scatter of such elements can have. An offset is only as wide as its lane."""
    fitting = (lanes for lanes in (16, 8, 4) if lanes * size <= VECTOR_BYTES)
    return next(lanes for lanes in fitting if max(map(offset, range(lanes))) >> (128 // lanes) == 0)
