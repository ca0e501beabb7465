"""Choose the shortest requantisation that is exact for the sums that can occur, and work out its parameters.

Both of the IR's roundings are floor((sum * multiplier + constant) / 2^n), but for DOUBLE's negative ties. If the sum
or the multiplier can be scaled up until the constant's lower word is 0 or 2^31, that is one `smmla` and a shift.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolgen.backends.common.refit import refit
from toolgen.backends.dsp.requantisers import Clamp, Double, Gate, Requantiser, Short, Wide
from toolgen.ir import Array, Requant, Rounding, ops
from toolgen.ir.intervals import Interval
from toolgen.ir.ops.recurrent import GATE_LIMIT
from toolgen.ir.tensor import INT32

LONGEST_SHIFT, ADDENDS = 22, 24  # that a refit tries


@dataclass(frozen=True, eq=False)
class Scaling:
    requantiser: Requantiser
    parameters: Array  # int32 [channels, those that vary]
    offsets: Array | int = 0  # are added to the biases

    def column(self, index: int, channels: int) -> Array:
        """Each channel's value of a parameter."""
        if (constant := self.requantiser.constants[index]) is None:
            return self.parameters[:, self.requantiser.varying.index(index)]
        return np.full(channels, constant)


def _exact(values: Any) -> Array:
    return np.atleast_1d(values).astype(object)


def _scaling(kind: Any, clamp: Clamp, columns: Sequence[Any], *rest: Any) -> Scaling:
    words = np.array([_exact(column) % (1 << 32) for column in np.broadcast_arrays(*columns)], np.uint32).view(INT32)
    constants = tuple(int(column[0]) if np.all(column == column[0]) else None for column in words)
    requantiser = kind(clamp, constants, *rest)
    return Scaling(requantiser, words[requantiser.varying].T)


def _factors(requant: Requant, bounds: Interval) -> tuple[Clamp, Array, Array]:
    """Bounds that are the same for all the channels go with a uniform requantisation."""
    multipliers, shifts = (_exact(np.resize(each, len(bounds.low))) for each in (requant.multipliers, requant.shifts))
    if requant.rounding is Rounding.SINGLE:
        # A left shift moves into a short multiplier, as TFLM's are. That changes nothing while no product wraps.
        room = _exact([31 - abs(multiplier).bit_length() for multiplier in multipliers])
        moved = np.clip(shifts, 0, room)
        if bounds.fit(64, multipliers << moved):
            multipliers, shifts = multipliers << moved, shifts - moved
    return Clamp(requant.dtype, requant.low, requant.high), multipliers, shifts


def short_scaling(requant: Requant, bounds: Interval, scale_bits: Any = 0, compact: bool = False) -> Scaling | None:
    """For registers that hold the sums times 2^scale_bits, which may differ by channel.

    If it is to be `compact`, each channel's addend is worked out from its shift, and not stored.
    """
    clamp, multipliers, shifts = _factors(requant, bounds)
    is_double = requant.rounding is Rounding.DOUBLE
    twice = (shifts < 0) & is_double
    can_be_negative = ((bounds.low < 0) | (multipliers < 0)) & (requant.low < requant.zero_point)
    has_ties = np.any(twice & can_be_negative)
    if has_ties and np.any(can_be_negative & ~twice | (multipliers < 0)):
        return None
    if is_double and not bounds.fit(32, 1 << np.maximum(shifts, 0)):
        return None
    halves = (1 << 30 - shifts) + (_exact(twice.astype(int)) << 30)
    most_left, scale_bits = max(shifts.max(), 0), _exact(scale_bits)
    if has_ties and scale_bits.min() < scale_bits.max():
        return None
    for left, doubling in ((0, 0), (0, 1), (most_left + 1, 0), (most_left + 2, 0)):
        gained, scaled = scale_bits + left + doubling, multipliers << doubling
        right, lower_words = gained - 1 - shifts, set((halves << gained) % (1 << 32))
        if right.min() < 0 or right.max() > 30 or lower_words not in ({0}, {1 << 31}) or np.abs(scaled).max() >> 31:
            continue
        addends = (halves << gained >> 32) + (requant.zero_point - clamp.origin << right)
        held = 1 << scale_bits + left
        if bounds.fit(32, held) and all(bounds.fit(64, held * scaled, addends + n << 32) for n in (1, -1 << gained)):
            form = left, lower_words != {0}, gained[0] - 1 if has_ties else None
            if compact and 0 < right.min() < right.max():
                halves_up = 2 * (requant.zero_point - clamp.origin) + 1
                if len(rests := set(addends - (halves_up << right - 1))) == 1:
                    return _scaling(Short, clamp, (scaled, 0, right - 1), *form, (halves_up, *rests))
            return _scaling(Short, clamp, (scaled, addends, right), *form)
    return None


def refitted_scaling(requant: Requant, bounds: Interval, scale_bits: int) -> Scaling | None:
    """With one shift and one addend for all the channels, so that each has only a multiplier."""
    clamp, least_shift = Clamp(requant.dtype, requant.low, requant.high), -int(requant.shifts.max())
    shift = min(scale_bits + least_shift - 1, LONGEST_SHIFT)
    # A large addend makes the offsets large, and so gives each nudge of a multiplier a new fraction.
    room = max(min(shift - scale_bits + 1 + int(requant.shifts.min()), 0) + 20, 0)
    addends = (0, *(128 + attempt << room for attempt in range(ADDENDS)))
    constants = {(addend + (clamp.origin << shift)) << 32: addend for addend in addends} if shift > 0 else {}
    if not constants or not (fit := refit(requant, bounds, 32 + shift, constants, scale_bits)):
        return None
    columns, form = (fit.multipliers, addend := constants[fit.constant], shift), (0, False, None, None, bool(addend))
    return replace(_scaling(Short, clamp, columns, *form), offsets=fit.offsets)


def narrow_scaling(requant: Requant, bounds: Interval, compact: bool = False) -> Scaling | None:
    """For 32-bit sums. There is always one for DOUBLE."""
    if (found := short_scaling(requant, bounds, compact=compact)) or requant.rounding is not Rounding.DOUBLE:
        return found
    clamp, multipliers, shifts = _factors(requant, bounds)
    columns = np.maximum(shifts, 0), multipliers, -(shifts < 0).astype(int), np.maximum(-shifts, 0)
    return _scaling(Double, clamp, columns, requant.zero_point)


def wide_scaling(requant: Requant, bounds: Interval, bias: Any = 0) -> Scaling | None:
    """For 64-bit sums that still lack `bias`. The bounds include it."""
    clamp, multipliers, shifts = _factors(requant, bounds)
    if requant.rounding is not Rounding.SINGLE or multipliers.min() < 0 or shifts.max() > 0:
        return None
    offsets = (1 << 31 - shifts) + (requant.zero_point - clamp.origin << 32 - shifts)
    if bounds.fit(64, 2 * multipliers, offsets):
        addends = offsets + 2 * multipliers * _exact(bias)
        return _scaling(Wide, clamp, (2 * multipliers, addends, addends >> 32, -shifts), None)
    if shifts.max() > -2:  # the bit that rounds would lie in the lower word
        return None
    addends = multipliers * _exact(bias)
    return _scaling(Wide, clamp, (multipliers, addends, addends >> 32, -1 - shifts), requant.zero_point)


def gate_scaling(side: ops.Projection, bounds: Interval) -> Scaling:
    shifts = _exact(side.shifts)
    largest = (np.maximum(-bounds.low, bounds.high) << shifts) * np.abs(_exact(side.multipliers)) >> 31
    clamps = not bounds.fit(32, 1 << shifts) or np.any(largest + np.abs(_exact(side.bias)) >= GATE_LIMIT)
    is_doubled = not clamps and not shifts.any() and np.abs(side.multipliers).max() < 1 << 30
    columns = shifts, _exact(side.multipliers) << int(is_doubled), side.bias
    return _scaling(Gate, Clamp(INT32, -GATE_LIMIT, GATE_LIMIT), columns, bool(clamps), bool(is_doubled))
