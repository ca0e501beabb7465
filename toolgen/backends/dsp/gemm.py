"""The routine behind convolutions, linear layers and matrix products: dot products of windows with filters.

It makes a tile of pixels by channels at a time, whose sums stay in registers. Filters lie in the order of use: for each
tile of channels their biases, weights and parameters, a word from each channel in turn. gemm_tiling.py chooses the
tile, and gemm_routine.py renders it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from toolgen.asm import Pointer
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.dsp.filters import weights_in_a_word
from toolgen.backends.dsp.kernel import WORD
from toolgen.backends.dsp.requantisers import Requantiser
from toolgen.ir import Array

WINDOWS, OUTPUT, FILTERS, TILES = Pointer("r0"), Pointer("r1"), Pointer("r2"), "r3"
REGISTERS = 14
LARGEST_TILE = 4  # pixels


@dataclass(frozen=True)
class Windows:
    """Each is `runs` runs of `steps` steps, and a step is as many inputs as a word of the filters has weights."""

    steps: int
    pixel_stride: int  # all strides are in bytes
    runs: int = 1
    run_stride: int = 0
    are_int8: bool = False  # and are unpacked in registers; otherwise they hold halfwords


@dataclass(frozen=True)
class Gemm:
    encoding: Encoding
    windows: Windows
    channels: int
    output_stride: int
    requantiser: Requantiser
    filter_stride: int = 0  # if the filters are plain rows, with neither bias nor parameters
    has_header: bool = False  # the requantiser's operands come before the filters, so that layers can share a routine
    # If it adds a residual: the last stage of that addition, whose offset and two factors then end the header.
    residual: Requantiser | None = None
    has_parameters_apart: bool = False  # the header, biases and parameters have a pointer of their own
    channel_stride: int = 0  # in the output, if the channels are not adjacent

    @property
    def channel_step(self) -> int:
        return self.channel_stride or self.requantiser.size

    def with_header(self) -> Gemm:
        requantiser = self.requantiser
        constants = (0 if index in requantiser.operands else each for index, each in enumerate(requantiser.constants))
        return replace(self, requantiser=replace(requantiser, constants=tuple(constants)), has_header=True)

    @property
    def has_bias(self) -> bool:
        return not self.requantiser.adds_bias and not self.filter_stride

    @property
    def phases(self) -> int:
        """Pairs of inputs in a step."""
        return weights_in_a_word(self.encoding) // 2

    @property
    def step_bytes(self) -> int:
        return self.phases * (2 if self.windows.are_int8 else 4)

    @property
    def header_bytes(self) -> int:
        return WORD * (len(self.requantiser.operands) * self.has_header + 3 * bool(self.residual))

    @property
    def weight_bytes(self) -> int:
        """Of one channel."""
        return self.filter_stride or WORD * self.windows.runs * self.windows.steps

    @property
    def parameter_bytes(self) -> int:
        """Of one channel, with its bias."""
        return 0 if self.filter_stride else WORD * (self.has_bias + len(self.requantiser.varying))


def pack(parts: Sequence[Array | None], tile_channels: int) -> Array:
    """Each part is int32, with a row for each channel. A tile of channels has a word from each of them in turn."""
    table = np.hstack([part for part in parts if part is not None])
    return np.concatenate([table[at : at + tile_channels].T.ravel() for at in range(0, len(table), tile_channels)])
