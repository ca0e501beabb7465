"""Choose a GEMM's tile and how far it is unrolled. The best depends on the shape, so several are rendered and timed."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial

from toolgen.asm import OutOfRegisters, Routine
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.common.tiling import Tiling, best_tiling
from toolgen.backends.dsp.gemm import Gemm
from toolgen.backends.dsp.gemm_routine import Template
from toolgen.backends.dsp.kernel import LARGEST_OFFSET
from toolgen.target import Cost, Target

LOOP_CYCLES = 7
LONGEST_LOOP = 500  # instructions, so that its offsets reach
MOST_COPIES, LONGEST_COPIES = 4, 1200  # of a short tile in the loop over the channels, and their bytes
FINISH_BYTES = (20, 36)  # of a tile's code beside its products, for each sum: the least, and the most that is usual


@cache
def choose(gemm: Gemm, pixels: int, runs: int, target: Target) -> Tiling:
    """The tile for so many runs of so many pixels."""
    if gemm.requantiser.is_wide:
        tiles = [(2, 2), (3, 1), (1, 3)]
    elif pixels == 1:
        tiles = [(1, 5), (1, 4)] if gemm.channels > 4 else [(1, 4)]
    elif gemm.windows.are_int8:
        tiles = [(2, 2), (1, 4)] if gemm.channels > 1 else [(3, 1)]
    else:
        tiles = [(3, 2), *[(2, 3)] * (pixels % 3 > 0 and gemm.channels > 2), *[(4, 2)] * (pixels % 4 == 0)]
    size = gemm.header_bytes + gemm.channels * (gemm.weight_bytes + gemm.parameter_bytes)

    def fitting(tile: int, channels: int, stretches: bool = False) -> list[Tiling]:
        def render(count: int) -> Routine:
            repeats = runs * (pixels // tile if count == tile else 1)
            return _routine(gemm, min(channels, gemm.channels), count, repeats, target)

        if _is_within_reach(gemm, tile + stretches, channels):
            with suppress(OutOfRegisters):
                (tiling := Tiling(tile, channels, size, render, stretches=stretches)).calls(pixels)
                return [tiling]
        return []

    tilings = [each for tile, channels in tiles for each in fitting(min(tile, pixels), channels)]
    tilings += fitting(3, 2, stretches=True) if (3, 2) in tiles and pixels % 3 == 1 else []
    return best_tiling(tilings or fitting(1, 2), pixels, runs, target)


def _is_within_reach(gemm: Gemm, pixels: int, channels: int) -> bool:
    """Whether offsets from one pointer reach so many outputs."""
    return (pixels - 1) * gemm.output_stride + channels * gemm.channel_step <= LARGEST_OFFSET


@cache
def _routine(gemm: Gemm, channels: int, pixels: int, tiles: int, target: Target) -> Routine:
    """Unrolled as far as pays, for a routine that makes so many tiles of pixels in all."""
    sums, steps, repeats = pixels * channels, gemm.windows.steps, tiles * -(-gemm.channels // channels)
    unpacking = channels * ((gemm.encoding is Encoding.INT8) + (gemm.phases > 1)) + pixels * gemm.windows.are_int8
    step_size = gemm.phases * (sums + pixels) + channels + unpacking

    def estimate(finish: int, unroll: int) -> float:
        iterations, rest = divmod(steps, unroll)
        looping = gemm.windows.runs * LOOP_CYCLES * iterations + sums * (not rest) if iterations > 1 else 0
        size = round(3.8 * step_size * (unroll + rest)) + finish * sums
        return target.objective(Cost(repeats * looping + target.code.code_stalls(size, repeats), size))

    # Whether a loop fits the code cache is known only once it is rendered.
    unrolls = range(1, min(max(LONGEST_LOOP // step_size, 1), steps) + 1)
    likely = sorted({min(unrolls, key=partial(estimate, finish)) for finish in FINISH_BYTES})
    routines = [_render(gemm, channels, pixels, unroll) for unroll in likely]
    if likely == [steps] and gemm.windows.runs == 1:  # so the loop over the channels is the innermost
        short = (
            n
            for n in range(2, MOST_COPIES + 1)
            if gemm.channels // channels % n == 0 and n * routines[0].size < LONGEST_COPIES
            if _is_within_reach(gemm, pixels, n * channels)
        )
        routines += [_render(gemm, channels, pixels, steps, copies) for copies in short]
    return min(routines, key=lambda each: target.objective(Cost(each.call_cycles(target, tiles), each.size)))


@cache
def _render(gemm: Gemm, channels: int, pixels: int, unroll: int, copies: int = 1) -> Routine:
    with suppress(OutOfRegisters):
        return Routine(Template(gemm, pixels, channels, unroll, copies, thrifty=False).code)
    return Routine(Template(gemm, pixels, channels, unroll, copies, thrifty=True).code)
