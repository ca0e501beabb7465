"""Choose a GEMM's tile. The fastest depends on the shape, so several are rendered and timed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice, product

from toolgen.asm import OutOfRegisters, Routine
from toolgen.backends.common.tiling import Tiling
from toolgen.backends.helium.gemm import ACCUMULATORS, LANES, Gemm, Tile
from toolgen.backends.helium.gemm_routine import LONGEST_UNROLLED_WINDOW, render
from toolgen.target import Cost, Target

LARGEST_TILE = 4  # pixels
LARGEST_DEPTHWISE_TILE = 5
VECTOR_REGISTERS = 8
LONGEST_PIPELINED_WINDOW = 10  # chunks. Pipelining doubles the code, and saves a fixed time for each block
CHAIN = 4  # layers, roughly, whose rooms add up


@cache
def choose(gemm: Gemm, runs: int, target: Target) -> Tiling:
    """For so many calls."""

    def tiling(tile: Tile) -> Tiling:
        def routine(pixels: int) -> Routine:
            return _routine(replace(gemm, pixels=pixels), tile) or Routine(render(replace(gemm, pixels=pixels), plain))

        plain = Tile(tile.pixels, tile.channels)
        return Tiling(tile.pixels, tile.channels, gemm.filter_bytes, cache(routine), counts_tiles=False)

    largest = 1 if gemm.long_sums else LARGEST_DEPTHWISE_TILE if gemm.group_channels == 1 else LARGEST_TILE
    largest = gemm.neighbours if gemm.is_interleaved else largest
    # A tile of one pixel is never the fastest, but always fits the registers.
    several = _tiles(gemm, range(min(largest, gemm.pixels), 1, -1))
    tiles = list(islice(several, 1 if target.is_sketch else None)) or list(_tiles(gemm, [1]))

    def worth(tile: Tile) -> float:
        """A layer that overwrites its input needs room for a tile's outputs, and in a chain those add up."""
        room = 0 if gemm.group_channels else CHAIN * tile.pixels * gemm.output_stride
        return target.objective(tiling(tile).cost(gemm.pixels, runs, target) + Cost(scratch=room))

    return tiling(min(tiles, key=worth))


@cache
def _routine(gemm: Gemm, tile: Tile) -> Routine | None:
    with suppress(OutOfRegisters):
        return Routine(render(gemm, tile))
    return None


def _tiles(gemm: Gemm, pixel_counts: Iterable[int]) -> Iterator[Tile]:
    """For each size of tile, the one with the most resident chunks that fits the registers."""
    is_short = len(gemm.chunks) <= LONGEST_UNROLLED_WINDOW
    pipelined = len(gemm.chunks) <= LONGEST_PIPELINED_WINDOW and not gemm.long_sums
    for pixels, channels in product(pixel_counts, (4,) if gemm.is_interleaved else (8, 4)):
        if channels > max(gemm.channels, LANES) or (gemm.group_channels and channels % gemm.group_channels):
            continue
        channels_in_a_pass = 1 if gemm.group_channels == 1 else 2
        if pixels * channels_in_a_pass > ACCUMULATORS and len(gemm.chunks) > 1:
            continue
        streaming = 1 if pixels == 1 else 2  # vectors that the filters pass through
        spare = max(VECTOR_REGISTERS - streaming - pixels * channels // LANES, 0)
        most = min(pixels * len(gemm.chunks), spare) if is_short and not gemm.group_channels else 0
        for resident in range(most, -1, -1):
            if _routine(gemm, tile := Tile(pixels, channels, resident, pipelined)):
                yield tile
                break
