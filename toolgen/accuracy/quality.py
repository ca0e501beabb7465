"""How close a quantised model is to the float one, on the host and on the target alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from toolgen.accuracy.samples import NO_LABEL, Calls
from toolgen.support.errors import ToolgenError

EXACT_DB = 140.0  # what is shown where there is no error at all
POOR_DB = 15
WORST_LAYERS = 3
HOW_TO_MEND = (
    "Try other samples, calibration=histogram, keep_float= or quantisation-aware training. An input has one scale: "
    "if its features differ much in range, normalise them outside the model, or add the input to keep_float=."
)


@dataclass
class Tally:
    """Signal and noise, over all the values that are added."""

    signal: float = 0
    noise: float = 0
    saturated: int = 0
    count: int = 0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        finite = np.isfinite(expected)
        expected, actual = expected[finite].astype(np.float64), actual[finite]
        self.signal += float(np.square(expected).sum())
        self.noise += float(np.square(expected - np.nan_to_num(actual)).sum())
        self.count += expected.size

    @property
    def sqnr_db(self) -> float:
        ratio = self.signal / self.noise if self.noise else math.inf
        return round(min(max(10 * math.log10(ratio or 1e-30), -EXACT_DB), EXACT_DB), 2)


def sqnr_db(calls: Calls, outputs: Sequence[np.ndarray]) -> float:
    """Of the worst output, over the first calls. Integers, such as a class, count only where all outputs are."""
    pairs, figures = list(zip(calls.float_outputs, outputs, strict=True)), []
    for expected, actual in [pair for pair in pairs if pair[0].dtype.kind == "f"] or pairs:
        (tally := Tally()).add(expected[: len(actual)], actual)
        figures.append(tally.sqnr_db)
    return min(figures)


def top1(calls: Calls, outputs: Sequence[np.ndarray]) -> float:
    """Over the first calls. One integer is the class itself; one real number is a probability or a logit."""
    assert calls.labels is not None
    scores, labels = outputs[0], calls.labels[: len(outputs[0])]
    classes = scores.size // labels.size
    if scores.ndim > 3 and scores.shape[2] == classes and (scores.ndim > 4 or scores.shape[-1] != classes):
        scores = np.moveaxis(scores, 2, -1)  # a label for each pixel, with the classes as channels
    scores = scores.reshape(*labels.shape, classes)
    guesses = scores.argmax(-1) if classes > 1 else scores[..., 0]
    if guesses.dtype.kind == "f":
        is_probability = 0 <= calls.float_outputs[0].min() <= calls.float_outputs[0].max() <= 1
        guesses = guesses > (0.5 if is_probability else 0)
    return float((guesses == labels)[labels != NO_LABEL].mean())


def warnings(figures: dict[str, Any]) -> list[str]:
    lowest = _lowest_db(figures)
    return [f"quantisation leaves only {lowest:.1f} dB against float. {HOW_TO_MEND}"] if lowest < POOR_DB else []


def check_floors(model: Path, figures: dict[str, Any], min_accuracy: float | None, min_sqnr: float | None) -> None:
    share, lowest = figures["top1_quantised"], _lowest_db(figures)
    if min_accuracy is not None and share is None:
        raise ToolgenError(f"{model}: min_accuracy needs labelled samples. Add validation(), or use min_sqnr.")
    if min_accuracy is not None and share < min_accuracy:
        problem = f"top-1 accuracy is {share:.2%} ({figures['top1_float']:.2%} in float)"
        problem += f", below min_accuracy of {min_accuracy:.2%}"
    elif min_sqnr is not None and lowest < min_sqnr:
        problem = f"signal-to-noise ratio is {lowest:.1f} dB, below min_sqnr of {min_sqnr:g} dB"
    else:
        return
    worst = sorted((layer["sqnr_db"], name) for name, layer in figures["layers"].items())[:WORST_LAYERS]
    layers = ", ".join(f"{name} ({db:.1f} dB)" for db, name in worst)
    raise ToolgenError(f"{model}: the quantised model's {problem}. The noisiest layers are {layers}. {HOW_TO_MEND}")


def _lowest_db(figures: dict[str, Any]) -> float:
    """Over the calibration and the validation samples."""
    found = (figures.get(key) for key in ("sqnr_db", "validation_sqnr_db"))
    return min((figure for figure in found if figure is not None), default=EXACT_DB)
