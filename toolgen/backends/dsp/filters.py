"""A layer's weights and bias, and the encodings in which `smlad` can be given them.

`smlad` multiplies two pairs of halfwords, so int8 operands must be unpacked, which takes as long as a product. PAIRED
halves that for weights, and frees a register. For two neighbours, with weights v and w and inputs a and b:

    stored halfword   256 v + w       times   a                 (sxtb16 of the inputs)
    its low byte      w               times   256 b + 127 - a   (the inputs' own halfword, with a's bits flipped)
    the sum           256 (v a + w b) + 127 w

So the stored word is used once as it is. The last term joins the bias, and the sums must fit 24 bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from toolgen.backends.common import refit
from toolgen.backends.common.convolution import Encoding
from toolgen.backends.common.shapes import ConvLayer
from toolgen.backends.dsp.scaling import Scaling, narrow_scaling, refitted_scaling, short_scaling, wide_scaling
from toolgen.ir import Array, Node, Requant, Rounding
from toolgen.ir.fixed_point import wide
from toolgen.ir.intervals import Interval
from toolgen.ir.tensor import INT8, INT32
from toolgen.target import Cost, Target

PAIRED_FLIP = 0x007F007F
PAIRED_BITS = 8
PIXELS_OF_A_TILE = 3  # usually


def weights_in_a_word(encoding: Encoding) -> int:
    return 2 if encoding is Encoding.INT16 else 4


def to_words(weights: Array, encoding: Encoding = Encoding.INT8, splits_inputs: bool = False) -> Array:
    """Along the last axis. Inputs come as pairs of neighbours, or if split as (0, 2) and (1, 3)."""
    if encoding is Encoding.INT8:  # two `sxtb16` unpack a word
        order = [0, 1, 2, 3] if splits_inputs else [0, 2, 1, 3]
        return weights.reshape(-1, 4)[:, order].reshape(weights.shape).astype(INT8, order="C").view("<i4")
    halves = weights if encoding is Encoding.INT16 else 256 * weights[..., ::2] + weights[..., 1::2]
    return halves.astype("<i2", order="C").view("<i4")


@dataclass(frozen=True, eq=False)
class Arithmetic:
    encoding: Encoding
    scaling: Scaling
    scale_bits: Array  # for each channel: the registers hold its sums times 2 to this
    input_bits: int = 0  # so many of them come from the inputs


@dataclass(frozen=True, eq=False)
class Filters:
    weights: Array  # int64 [O, Kh, Kw, I], about their zero point
    bias: Array
    zero_point: int  # the input's
    dtype: np.dtype[Any]  # the input's
    steps: Interval  # the inputs, about their zero point
    requant: Requant
    compact: bool  # a word less for each channel is worth two more instructions
    refits: bool

    @classmethod
    def of(cls, node: Node, compact: bool, refits: bool) -> Filters:
        op, dtype = ConvLayer.of(node).op, node.inputs[0].dtype
        weights, steps = (
            wide(op.weights) - getattr(node.op, "weight_zero_point", 0),
            node.operand_bounds - op.input_zero_point,
        )
        refits &= refit.is_staircase(op.requant)
        filters = cls(weights, wide(op.bias), op.input_zero_point, dtype, steps | 0, op.requant, compact, refits)
        is_fine = dtype != INT8 or (not refits and filters.scaled(PAIRED_BITS))
        return filters if is_fine else filters._with_plain_constants()

    @cached_property
    def bounds(self) -> Interval:
        return self.steps.dot(self.weights) + self.bias

    @cached_property
    def folded_bias(self) -> Array:
        """For raw inputs, and padding that holds the zero point."""
        return wide(self.bias - self.zero_point * self.weights.reshape(len(self.weights), -1).sum(axis=1))

    def _with_plain_constants(self) -> Filters:
        """Dead channels have extreme biases and factors, which would cost all the others the short sequence."""
        requant, bounds = self.requant, self.bounds
        multipliers, shifts = requant.per_channel(len(self.weights))
        if not bounds.fit(32, 1 << np.maximum(wide(shifts), 0)):
            return self
        least, greatest = (wide(requant.apply(wide(end))) for end in (bounds.low, bounds.high))
        if not (dead := least == greatest).any():
            return self
        shift = int(np.clip(shifts[~dead].max(initial=-8), -8, -1))  # like the others'
        return replace(
            self,
            weights=np.where(dead[:, None, None, None], 0, self.weights),
            bias=np.where(dead, least - requant.zero_point << 1 - shift, self.bias),
            requant=replace(
                requant, multipliers=np.where(dead, 1 << 30, multipliers), shifts=np.where(dead, shift, shifts)
            ),
        )

    def scaled(self, bits: Any) -> Scaling | None:
        return short_scaling(self.requant, self.bounds, bits, self.compact)

    @cached_property
    def plain(self) -> Scaling | None:
        found = narrow_scaling(self.requant, self.bounds, self.compact)
        return found or wide_scaling(self.requant, self.bounds, self.folded_bias)

    @cached_property
    def _found(self) -> dict[tuple[Encoding, int], Arithmetic | None]:
        return {}

    def arithmetic(self, encoding: Encoding, input_bits: int = 0) -> Arithmetic | None:
        """The quickest, if there is any, for inputs that are scaled by so many bits."""
        if (key := (encoding, input_bits)) not in self._found:
            found = next(self._arithmetics(*key), None)
            is_long = self.refits and found and len(found.scaling.requantiser.varying) > 1
            self._found[key] = next(self._refits(*key), found) if is_long else found
        return self._found[key]

    @cached_property
    def _refitted(self) -> Callable[[int], Scaling | None]:
        return cache(partial(refitted_scaling, self.requant, self.bounds))

    def _refits(self, encoding: Encoding, input_bits: int) -> Iterator[Arithmetic]:
        """An offset has to be finer than 1/255 of a sum, so the sums need eight bits of gain."""
        gains = {Encoding.PAIRED: [PAIRED_BITS], Encoding.INT8: [0], Encoding.INT16: [8, 4, 0]}[encoding]
        for gain in (each for each in gains if each + input_bits >= 8):
            fits = encoding is not Encoding.INT16 or np.abs(self.weights).max() << gain < 1 << 15
            if fits and (scaling := self._refitted(gain + input_bits)):
                yield Arithmetic(encoding, scaling, np.full(len(self.weights), gain + input_bits), input_bits)

    def _arithmetics(self, encoding: Encoding, input_bits: int) -> Iterator[Arithmetic]:
        none, largest = np.zeros(len(self.weights), int), np.abs(self.weights).reshape(len(self.weights), -1).max(1)
        if encoding is Encoding.PAIRED:
            gains = [none + PAIRED_BITS] if self.dtype == INT8 and largest.max() <= 127 else []
        elif encoding is Encoding.INT8:
            gains = [none] if np.array_equal(self.weights, self.weights.astype(INT8)) else []
        else:
            # Wide weights can be scaled so that all the channels shift alike, and the clamp then shifts for nothing.
            least, shifts = none + max(2 - input_bits, 0), self.requant.shifts
            gains = [least + shifts - shifts.min(), *[none + 1] * self.has_ties * (not input_bits), least, none]
            gains = [each for each in gains if each.max() < 16 and np.all(largest << each < 1 << 15)]
        for gain in gains:
            if scaling := self.scaled(gain + input_bits) if gain.any() or input_bits else self.plain:
                yield Arithmetic(encoding, scaling, gain + input_bits, input_bits)

    @property
    def has_ties(self) -> bool:
        """Whether negative results may round away from zero, which takes one instruction only at a gain of one bit."""
        requant = self.requant
        shifts_right = bool(requant.shifts.max() < 0)
        return requant.rounding is Rounding.DOUBLE and requant.low < requant.zero_point and shifts_right

    def packed(self, arithmetic: Arithmetic, channels: slice, rows: Array, splits_inputs: bool) -> tuple[Array, Array]:
        """The int32 bias and words of some channels, whose weights are laid out in these rows."""
        encoding, bits = arithmetic.encoding, arithmetic.scale_bits[channels]
        bias = ((self.folded_bias << arithmetic.scale_bits) + arithmetic.scaling.offsets)[channels]
        if encoding is Encoding.PAIRED:
            bias = bias - 127 * rows[:, 1::2].sum(axis=1)
        elif encoding is Encoding.INT16:
            rows = rows << bits[:, None] - arithmetic.input_bits
        return bias.astype(INT32), to_words(rows, encoding, splits_inputs)


@lru_cache(maxsize=4)
def filters_of(node: Node, target: Target) -> Filters:
    """Each candidate for a node asks."""
    tiles = -(-(pixels := node.output.size // node.output.shape[-1]) // PIXELS_OF_A_TILE)
    compact = 2 * tiles < target.objective(Cost(target.weights.wait_states / 4, constants=4))
    return Filters.of(node, compact, pixels >= refit.FEWEST_PIXELS)
