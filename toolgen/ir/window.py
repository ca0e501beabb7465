"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from toolgen.ir.tensor import Array, Shape, require

Pair = tuple[int, int]
MAX_REACH = 1 << 16


@dataclass(frozen=True)
class Window:
    """Pairs are (height, width). Tensors are [N, H, W, C]."""

    kernel: Pair
    stride: Pair = (1, 1)
    before: Pair = (0, 0)  # padding above and to the left
    after: Pair = (0, 0)
    dilation: Pair = (1, 1)

    def __post_init__(self) -> None:
        require(min(*self.kernel, *self.stride, *self.dilation) > 0, "kernel, stride and dilation must be positive")
        require(min(*self.before, *self.after) >= 0, "padding must not be negative")
        require(max(*self.span, *self.stride, *self.before, *self.after) <= MAX_REACH, "the window is too large")

    @property
    def span(self) -> Pair:
        return (self.kernel[0] - 1) * self.dilation[0] + 1, (self.kernel[1] - 1) * self.dilation[1] + 1

    @property
    def padded(self) -> bool:
        return any(self.before) or any(self.after)

    def output_size(self, shape: Shape) -> Pair:
        require(len(shape) == 4, f"the input {list(shape)} is not of rank 4")
        height, width = (
            (shape[1 + axis] + self.before[axis] + self.after[axis] - self.span[axis]) // self.stride[axis] + 1
            for axis in (0, 1)
        )
        require(height > 0 and width > 0, f"the window {list(self.span)} is larger than the input {list(shape)}")
        return height, width

    def input_rows(self, row: int, height: int) -> range:
        """The rows of one picture that lie under an output row."""
        top = row * self.stride[0] - self.before[0]
        return range(min(max(top, 0), height), min(max(top + self.span[0], 0), height))

    def taps(self, x: Array, fill: float = 0) -> Iterator[tuple[int, int, Array]]:
        """For each kernel position, what lies under it at every output position."""
        height, width = self.output_size(x.shape)
        if self.padded:
            x = np.pad(x, [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)], constant_values=fill)
        for row, column in product(*map(range, self.kernel)):
            shifted = x[:, row * self.dilation[0] :: self.stride[0], column * self.dilation[1] :: self.stride[1]]
            yield row, column, shifted[:, :height, :width]
