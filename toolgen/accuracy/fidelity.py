"""How faithful one output is to the float model's.

One ratio over all values lets an offset hide a signal, large channels hide small ones, and one loud sample hide the
rest. It also hides a rare class, the quiet samples and a late part of a stream. So each of these has a figure too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from toolgen.accuracy.strata import MOST_CLASSES, Strata
from toolgen.ir import Array

EXACT_DB = 140.0  # what is shown where there is no error at all
MASKED = -5e3  # values below this, and far from all the others, are a mask's
LOUDEST_SHARE = 0.1  # of the samples, which `sample` leaves out
FEWEST_VALUES = 8  # from which a channel's variance means something
CONSTANT_CHANNEL = 1e-10  # of the largest channel's variance
SMALL_PROBABILITY = 0.05  # a probability that varies less counts as varying this much
NEAR_TIE = 0.2  # standard deviations between two class scores, within which either choice is right
MOST_CHANGED_CHOICES = 0.01
AGREEMENT_DB = 7  # puts 95% agreement of an integer output at 20 dB
QUIETEST_POWER = 1e-6  # of the mean power: a quieter output counts as this loud


def decibels(signal: float, noise: float) -> float:
    ratio = signal / noise if noise else math.inf
    return round(min(max(10 * math.log10(ratio or 1e-30), -EXACT_DB), EXACT_DB), 2)


def agreement_db(changed: float) -> float:
    """The share of decisions that differ, on the scale of the ratios."""
    return min(AGREEMENT_DB + decibels(1, changed), EXACT_DB)


def changed_share(agreement: float) -> float:
    return float(10 ** ((AGREEMENT_DB - agreement) / 10))


@dataclass(frozen=True)
class Ratios:
    """Signal-to-noise ratios in dB: measured, or asked for."""

    pooled: float  # over all values
    centred: float  # about each element's mean over the samples
    channel: float  # of the worst channel, about its own mean
    sample: float  # about the median sample, without the loudest ones
    quiet: float  # over all values, in the worst band of quiet inputs
    stretch: float  # as `centred`, in the worst stretch of the streams
    classes: float  # the agreement in the class that is most often changed

    @classmethod
    def all(cls, db: float) -> Ratios:
        return cls(*[db] * len(fields(cls)))

    @classmethod
    def floor(cls, db: float) -> Ratios:
        """What min_sqnr= asks for."""
        return cls(db, db, db, db, -EXACT_DB, -EXACT_DB, -EXACT_DB)

    def __iter__(self) -> Iterator[float]:
        return (getattr(self, field.name) for field in fields(self))

    def __add__(self, db: float) -> Ratios:
        return Ratios(*(own + db for own in self))

    def at_most(self, other: Ratios) -> Ratios:
        return Ratios(*map(min, self, other))

    def at_least(self, other: Ratios) -> Ratios:
        return Ratios(*map(max, self, other))

    def short_of(self, goal: Ratios) -> float:
        """By how many dB the furthest figure misses the goal; negative if all reach it."""
        return float(max(wanted - own for wanted, own in zip(goal, self, strict=True)))


PASS_MARK = Ratios(-EXACT_DB, 20, 10, 12, 10, 12, agreement_db(0.2))
CLASS_PASS_MARK = Ratios(-EXACT_DB, 15, 3, 7, 10, 7, PASS_MARK.classes)  # for scores that keep the float choice
WRONG = Ratios(-EXACT_DB, 15, 10, 10, 10, 7, PASS_MARK.classes)  # below this the result is not the model's any more


@dataclass(frozen=True)
class Fidelity:
    ratios: Ratios
    worst_channel: str = ""  # as an index, such as [:, :, 4]
    keeps_choices: bool = False  # it holds class scores, and the best is still the best
    allowance: float = 0  # in dB, under the usual pass mark

    @property
    def pass_mark(self) -> Ratios:
        return (CLASS_PASS_MARK if self.keeps_choices else PASS_MARK) + -self.allowance

    @property
    def passes(self) -> bool:
        return self.ratios.short_of(self.pass_mark) <= 0

    def worse(self, other: Fidelity) -> Fidelity:
        """The lower of each figure, as over two sets of samples. The other's keep their distance from the pass mark."""
        channel = min(self, other, key=lambda each: each.ratios.channel).worst_channel
        ratios = self.ratios.at_most(other.ratios + (other.allowance - self.allowance))
        return Fidelity(ratios, channel, self.keeps_choices and other.keeps_choices, self.allowance)


class Yardstick:
    """How much an output varies, from the float model's values for all samples. Errors may then come from a few."""

    def __init__(self, expected: Array, strata: Strata | None = None) -> None:
        self._is_real = expected.dtype.kind == "f"
        self._masked_below = _mask_threshold(expected)
        kept: np.ma.MaskedArray = np.ma.masked_array(expected.astype(np.float64), self._is_masked(expected))
        self._power = float(np.ma.filled(np.ma.mean(kept**2), 0))
        self._variance = _variance(kept)
        self._deviation = math.sqrt(self._variance.mean())
        self._is_probability = self._is_real and kept.count() > 0 and 0 <= kept.min() <= kept.max() <= 1
        self._floor = (SMALL_PROBABILITY * float(kept.max())) ** 2 if self._is_probability else 0.0

        self._median = np.ma.filled(np.ma.median(kept, axis=0), 0) if len(kept) > 2 else None
        loudness = self._loudness(expected)
        self._loudest = float(np.quantile(loudness, 1 - LOUDEST_SHARE, method="higher"))
        self._typical = max(float(loudness[loudness <= self._loudest].mean()), self._floor)

        # Channels lie second or last. One that is mostly zero is a feature that seldom fires, and may well be lost.
        axes = dict.fromkeys((min(1, kept.ndim - 2), kept.ndim - 2)) if kept.ndim > 1 and self._is_real else {}
        self._channels: dict[int, Array] = {}
        for axis in axes:
            if self._variance.shape[axis] > 1 and kept.size >= FEWEST_VALUES * self._variance.shape[axis]:
                lines = np.moveaxis(kept, axis + 1, 0).reshape(kept.shape[axis + 1], -1)
                variance, zeros = np.ma.filled(lines.var(1), 0), _by_channel((expected == 0).mean(0), axis)
                counts = (variance > CONSTANT_CHANNEL * variance.max()) & (zeros <= 0.5)
                self._channels[axis] = np.where(counts, np.maximum(variance, _probability_floors(lines)), np.inf)
        self._is_class_scores = self._looks_like_class_scores(expected)
        self._is_class = not self._is_real and len(np.unique(expected)) <= MOST_CLASSES
        band_powers = _means(self.squares(expected), strata.band) if strata else {}
        least = max(QUIETEST_POWER * self._power, self._floor)
        self._quiet = {band: max(power, least) for band, power in band_powers.items() if band and power}

    def measure(self, expected: Array, actual: Array, strata: Strata | None = None) -> Fidelity:
        """Both have one row a call."""
        noise = self.squared_errors(expected, actual)
        by_sample = noise.reshape(len(noise), -1).mean(1)
        centred = decibels(self._deviation**2, power := float(by_sample.mean()))
        if not self._is_real:  # an index is right or wrong, but a count or a pixel can be near
            ratios = Ratios.all(max(agreement_db(float((expected != actual).mean())), centred))
            return Fidelity(replace(ratios, quiet=EXACT_DB, classes=self._worst_choice(expected, actual, strata)))
        pooled, (channel, where) = decibels(self._power, power), self._worst_channel(noise.mean(0), centred)
        usual = by_sample[self._loudness(expected) <= self._loudest]
        sample = decibels(self._typical, float(usual.mean())) if self._typical and usual.size else centred
        quiet, stretch = self._worst_strata(by_sample, strata) if strata else (EXACT_DB, EXACT_DB)
        classes, keeps_choices = self._judge_scores(expected, actual) if self._is_class_scores else (EXACT_DB, False)
        return Fidelity(Ratios(pooled, centred, channel, sample, quiet, stretch, classes), where, keeps_choices)

    def _worst_channel(self, noise: Array, centred: float) -> tuple[float, str]:
        worst = centred, ""
        for axis, variance in self._channels.items():
            errors = _by_channel(noise, axis)
            index = int(np.argmax(errors / variance))
            worst = min(worst, (decibels(float(variance[index]), float(errors[index])), f"[{':, ' * axis}{index}]"))
        return worst

    def _worst_strata(self, noise: Array, strata: Strata) -> tuple[float, float]:
        by_band, by_stretch = _means(noise, strata.band), _means(noise, strata.stretch)
        quiet = [decibels(self._quiet[band], power) for band, power in by_band.items() if band in self._quiet]
        signal = max(self._deviation**2, self._floor)
        return min(quiet, default=EXACT_DB), decibels(signal, max(by_stretch.values()) * (len(by_stretch) > 1))

    def _worst_choice(self, expected: Array, actual: Array, strata: Strata | None) -> float:
        """Of an integer output, in each class and each band. A few changes may be near ties, which it cannot show."""
        if not self._is_class:
            return EXACT_DB
        changed = expected != actual
        parts = [changed[expected == value] for value in np.unique(expected)]
        parts += [changed[strata.band == band] for band in np.unique(strata.band)] if strata else []
        return agreement_db(max((part.sum() - math.sqrt(part.sum())) / part.size for part in parts))

    def _judge_scores(self, expected: Array, actual: Array) -> tuple[float, bool]:
        """The agreement in the worst class, and whether nearly all choices stay; near ties aside."""
        scores = self._score_rows(expected)
        chosen = np.take_along_axis(scores, self._score_rows(actual).argmax(1)[:, None], 1)[:, 0]
        changed = scores.max(1) - chosen > NEAR_TIE * max(self._deviation, 0.25 * self._is_probability)
        worst = max(_means(changed, scores.argmax(1)).values()) if scores.shape[1] <= MOST_CLASSES else 0
        return agreement_db(worst), bool(changed.mean() <= MOST_CHANGED_CHOICES)

    def squares(self, expected: Array) -> Array:
        return np.where(self._is_masked(expected), 0, np.square(expected, dtype=np.float64))

    def _is_masked(self, values: Array) -> Array:
        return np.asarray(~np.isfinite(values) | (values < self._masked_below))

    def squared_errors(self, expected: Array, actual: Array) -> Array:
        """A masked value must stay masked, but its size does not matter."""
        masked, largest = self._is_masked(expected), 1e6 * (self._power + 1)
        with np.errstate(all="ignore"):
            errors = np.square(expected.astype(np.float64) - actual)
        errors = np.fmin(errors, largest)
        if not masked.any():
            return np.asarray(errors)
        is_kept = (actual == expected) | (actual < MASKED / 2)
        return np.where(masked, np.where(is_kept, 0, self._variance.mean()), errors)

    def _loudness(self, expected: Array) -> Array:
        """Each sample's mean square, about the median sample."""
        if self._median is None:
            return np.full(len(expected), self._variance.mean())
        deviations = np.where(self._is_masked(expected), 0, expected - self._median)
        return np.asarray(np.square(deviations).reshape(len(expected), -1).mean(1))

    def _looks_like_class_scores(self, expected: Array) -> bool:
        """One row of like-sized scores for each item of the batch, whose best is not always the same."""
        if not self._is_real or expected.ndim < 2 or sum(extent > 1 for extent in expected.shape[2:]) > 1:
            return False
        scores, variance = self._score_rows(expected), self._variance
        alike = self._is_probability or variance.min() >= variance.max() / 400
        return bool(alike and scores.shape[1] > 1 and len(np.unique(scores.argmax(1))) > 1)

    def _score_rows(self, values: Array) -> Array:
        rows = values.reshape(len(values) * (values.shape[1] if values.ndim > 2 else 1), -1)
        return np.hstack([1 - rows, rows]) if rows.shape[1] == 1 and self._is_probability else rows


def _means(values: Array, groups: Array) -> dict[int, float]:
    """For each group of rows."""
    sums, counts = np.bincount(groups, values.reshape(len(values), -1).mean(1)), np.bincount(groups)
    return {group: float(sums[group] / count) for group, count in enumerate(counts.tolist()) if count}


def _probability_floors(channels: Array) -> Array:
    """The least variance that counts in each channel. A detector's scores share an output with its boxes."""
    highest = np.ma.filled(channels.max(1), 0)
    is_probability = (np.ma.filled(channels.min(1), 0) >= 0) & (highest <= 1)
    return np.asarray(is_probability * (SMALL_PROBABILITY * highest[is_probability].max(initial=0)) ** 2)


def _mask_threshold(values: Array) -> float:
    """Below what a value is a mask's: minus infinity, unless some lie far below all the rest."""
    low, rest = values[values < MASKED], values[np.isfinite(values) & (values >= MASKED)]
    is_mask = values.dtype.kind == "f" and low.size and rest.size and low.max() < -20 * np.abs(rest).max()
    return MASKED if is_mask else -math.inf


def _variance(values: np.ma.MaskedArray) -> Array:
    """Of each element over the samples; failing that, of all elements together; failing that, their power."""
    over_samples = np.ma.filled(values.var(0, ddof=1), 0) if len(values) > 1 else np.zeros(1)
    if np.any(over_samples > 1e-12 * np.ma.filled(np.ma.mean(values**2), 0)):
        return np.asarray(over_samples)
    return np.full(
        values.shape[1:], float(np.ma.filled(values.var(), 0)) or float(np.ma.filled(np.ma.mean(values**2), 0))
    )


def _by_channel(values: Array, axis: int) -> Array:
    return np.asarray(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).mean(1))
