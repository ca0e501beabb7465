"""What lowering knows about a PyTorch tensor: where it is on the device, in which axis order and at which scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from toolgen.ir import Array, Origin, Quant, Shape, Tensor
from toolgen.ir.tensor import FLOAT32

Order = tuple[int, ...]
FULL_RANGE = (-128, 127)


@dataclass(frozen=True, eq=False)
class Value:
    tensor: Tensor
    order: Order  # PyTorch's axes, outermost in memory first
    quant: Quant | None = None  # set where integers stand for real numbers
    narrow: Quant | None = None  # for float32 and int16: the scale to take when a layer needs int8
    bounds: tuple[int, int] = FULL_RANGE  # what the stored values are already clamped to

    @classmethod
    def constant(cls, data: Array, quant: Quant | None = None) -> Value:
        return cls(Tensor.constant(data, quant), tuple(range(data.ndim)), quant)

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[position] for position in np.argsort(self.order))

    @property
    def is_real(self) -> bool:
        return self.quant is not None or self.tensor.dtype == FLOAT32

    @property
    def is_constant(self) -> bool:
        return self.tensor.data is not None

    @property
    def data(self) -> Array:
        assert self.tensor.data is not None
        return self.logical(self.tensor.data)

    @property
    def q(self) -> Quant:
        assert self.quant
        return self.quant

    def logical(self, stored: Array) -> Array:
        return stored.transpose(tuple(np.argsort(self.order)))

    def lies_in(self, order: Order) -> bool:
        """Whether its bytes are already in this order. Axes of one element can go anywhere."""
        long = {axis for axis, extent in enumerate(self.shape) if extent > 1}
        return [axis for axis in order if axis in long] == [axis for axis in self.order if axis in long]

    def with_last(self, axis: int) -> Order:
        """The present order, but for one axis that moves to the end."""
        axis %= len(self.order)
        return (*(other for other in self.order if other != axis), axis)


@dataclass(frozen=True, eq=False)
class PendingTable:
    """A function of one byte that is not computed yet, so that a whole chain of them becomes one table."""

    source: Value
    entries: torch.Tensor  # the result for each stored value of the source, in rising order
    narrow: Quant | None
    origin: Origin


def spanning(values: Array) -> Quant:
    """The int8 scale that just holds these values and zero."""
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    scale = max((high - low) / 255, 1e-30) if high > low else 1.0
    return Quant(scale, round(-128 - low / scale))


def holds(quant: Quant, values: Array) -> bool:
    """Whether an int8 scale reaches all the finite values."""
    steps = values[np.isfinite(values)].astype(np.float64) / quant.scale + quant.zero_point
    return bool(np.all((steps > -129) & (steps < 128)))
