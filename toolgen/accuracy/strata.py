"""Sort calls into the kinds that a mean over all of them would hide, and choose a few that stand for all."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolgen.accuracy.samples import Calls
from toolgen.ir import Array

BAND_DB, BANDS = 20, 5  # of loudness, downwards from the mean. Below the last lies silence
FEWEST_ELEMENTS = 4  # a smaller input is often quiet by chance
FEWEST_IN_A_BAND, SMALLEST_BAND = 4, 0.05  # calls, and their share
STRETCHES, SHORTEST_STRETCH = 16, 8  # the parts of a stream, and the calls in each
MOST_CLASSES = 32
RARE_CLASSES_SHARE = 0.25  # of a selection, which the classes share equally
EXCERPTS, SHORTEST_EXCERPT = 8, 12


@dataclass(frozen=True)
class Strata:
    """Both arrays have an entry for each call."""

    band: Array  # 1, 2, ... for ever quieter inputs; 0 for the rest
    stretch: Array  # how far into its stream the call is

    @classmethod
    def of(cls, calls: Calls) -> Strata:
        level = loudness(calls)
        band = (-10 * np.log10(level.clip(1e-30, 1)) // BAND_DB).astype(int)
        is_common = np.bincount(band)[band] >= max(FEWEST_IN_A_BAND, SMALLEST_BAND * len(calls))
        stretch = np.zeros(len(calls), int)
        for rows in calls.stream_rows if calls.resets is not None else ():
            stretch[rows] = np.arange(len(rows)) * min(STRETCHES, len(calls) // SHORTEST_STRETCH) // len(rows)
        return cls(np.where(is_common & (band < BANDS), band, 0), stretch)

    def take(self, rows: Array | slice) -> Strata:
        return Strata(self.band[rows], self.stretch[rows])


def loudness(calls: Calls) -> Array:
    """The power of each call's largest input about the median call, as a share of the mean power."""
    signals = [x for x in calls.inputs if x.dtype.kind == "f" or (x.dtype.kind != "b" and x.dtype.itemsize <= 2)]
    if not signals or (largest := max(signals, key=np.size))[0].size < FEWEST_ELEMENTS:
        return np.ones(len(calls))
    rows = np.nan_to_num(largest.reshape(len(calls), -1).astype(np.float32), posinf=0, neginf=0)
    power = np.square(rows - np.median(rows, 0), dtype=np.float64).mean(1)
    return np.asarray(power / (power.mean() or 1))


def representative(calls: Calls, count: int) -> Array:
    """The rows of about so many calls, from every class and loudness.

    With state they are whole streams or, if those are too long, excerpts from all through them.
    """
    if count >= len(calls):
        return np.arange(len(calls))
    level = loudness(calls)
    if calls.resets is None:
        return _by_class(_classes(calls), level, count)
    parts = calls.stream_rows
    if max(map(len, parts)) > count:
        parts = np.array_split(np.arange(len(calls)), max(len(calls) // max(count // EXCERPTS, SHORTEST_EXCERPT), 1))
    loudest_first = np.argsort([-level[rows].mean() for rows in parts], kind="stable")
    chosen = np.linspace(0, len(parts) - 1, max(count * len(parts) // len(calls), 1)).round().astype(int)
    return np.concatenate([parts[index] for index in np.sort(loudest_first[chosen])])


def _classes(calls: Calls) -> Array:
    """What the first output chooses, if it may be a class or the scores of classes."""
    rows = calls.float_outputs[0].reshape(len(calls), -1) if calls.float_outputs else np.zeros((len(calls), 1))
    chosen = rows.argmax(1) if rows.dtype.kind == "f" else rows[:, 0]
    names, classes = np.unique(chosen, return_inverse=True)
    return classes if max(len(names), rows.shape[1]) <= MOST_CLASSES else np.zeros(len(calls), int)


def _by_class(classes: Array, level: Array, count: int) -> Array:
    """Evenly from the calls in order of class and loudness, where a call of a rare class weighs more."""
    sizes, order = np.bincount(classes), np.lexsort((level, classes))
    weights = np.clip(RARE_CLASSES_SHARE / (len(sizes) * sizes[classes]), 1 / len(classes), 1 / count)[order].cumsum()
    return np.unique(order[np.searchsorted(weights, (np.arange(count) + 0.5) / count * weights[-1])])
