"""Sequences that several templates share: dot products, rescaling, and narrowing to int8."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from toolgen.asm import Code, Pointer
from toolgen.ir import Requant

VECTOR_BYTES = 16
LONGEST_UNROLLED_PRODUCT = 6  # vectors


def to_lanes(code: Code, sums: Mapping[int, str], into: str) -> None:
    """Move scalars to 32-bit lanes. One instruction fills lanes 0 and 2, or 1 and 3."""
    for lane in (0, 1):
        if lane in sums:
            code(f"vmov {into}[{lane + 2}], {into}[{lane}], {sums[lane]}, {sums.get(lane + 2, sums[lane])}")


def dot_products(
    code: Code, left: Callable[[int], str], rights: Sequence[Callable[[int], str]], chunks: int,
    advance: Mapping[Pointer, int], bits: int = 8,
) -> str:  # fmt: skip
    """The products of one row with up to four others, as a vector. The callables give each row's n-th chunk."""
    sums = {lane: code.accumulator() for lane in range(len(rights))}

    def step(chunk: int) -> None:
        x = left(chunk)
        for lane, right in enumerate(rights):
            code(f"vmlav{'a' * (chunk > 0)}.s{bits} {sums[lane]}, {x}, {right(chunk)}")

    if chunks <= LONGEST_UNROLLED_PRODUCT:
        for chunk in range(chunks):
            step(chunk)
    else:
        step(0)
        with code.loop(chunks - 2, advance):
            step(1)
        step(chunks - 1)
    to_lanes(code, sums, result := code.vector())
    return result


def rescale(code: Code, x: str, multiplier: int, shift: int) -> None:
    if shift > 0:
        code(f"vshl.i32 {x}, {x}, #{shift}")
    code(f"vqrdmulh.s32 {x}, {x}, {code.number(multiplier)}")
    if shift < 0:  # the rounding shift sends ties up, so take one from what is negative
        code(f"vqadd.s32 {x}, {x}, {code.new('vshr.s32', f'{x}, #31')}")
        code(f"vrshr.s32 {x}, {x}, #{-shift}")


def narrow(code: Code, even: str, odd: str | None, low: int, high: int) -> str:
    """Saturate 32-bit lanes to int8, and return the store that writes them: four, or eight interleaved."""
    code(f"vqmovnb.s32 {even}, {even}")
    if odd:
        code(f"vqmovnt.s32 {even}, {odd}")
    code(f"vqmovnb.s16 {even}, {even}")
    limit(code, even, low, high)
    return "vstrb.16" if odd else "vstrb.32"


def limit(code: Code, x: str, low: int, high: int) -> None:
    for operation, bound, needed in (("vmax", low, low > -128), ("vmin", high, high < 127)):
        if needed:
            code(f"{operation}.s8 {x}, {x}, {code.new('vmov.i8', f'#{bound & 0xFF}')}")


def store_requantised(code: Code, x: str, requant: Requant, target: Pointer, partial: bool) -> None:
    """Four accumulators, through a uniform requantisation, to four bytes."""
    rescale(code, x, *requant.factor)
    if requant.zero_point:
        code(f"vqadd.s32 {x}, {x}, {code.number(requant.zero_point)}")
    code.store(narrow(code, x, None, requant.low, requant.high), x, target, predicated=partial)


def copy_run(code: Code, target: Pointer, source: Pointer | str, length: int) -> None:
    """Copy bytes, or repeat a vector."""

    def one(start: int, partial: bool) -> None:
        value = code.load("vldrb.8", source + start, predicated=partial) if isinstance(source, Pointer) else source
        code.store("vstrb.8", value, target + start, predicated=partial)

    pointers = [pointer for pointer in (target, source) if isinstance(pointer, Pointer)]
    code.sweep(length, VECTOR_BYTES, dict.fromkeys(pointers, 1), one, unroll=4 if length <= 64 else 1)


def lanes_reaching(offset: Callable[[int], int]) -> int:
    """The most lanes that a gather or scatter of bytes can have, since an offset is only as wide as its lane."""
    return next(lanes for lanes in (16, 8, 4) if max(map(offset, range(lanes))) >> (128 // lanes) == 0)
