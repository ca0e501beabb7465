"""Play a recording to a model: cut it into calls, and say what the model heard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from toolgen.accuracy import wav
from toolgen.accuracy.samples import Calls, Described, Samples
from toolgen.support.errors import ToolgenError

SHORTEST_WORD = 0.06  # seconds for which a stream must keep to one class
SHORTEST_PAUSE = 0.3  # between two hearings of one word
LOUDEST_UNIT_SIGNAL = 16  # float samples beyond this are taken for PCM values


@dataclass(frozen=True)
class Clip:
    calls: Calls
    seconds_a_call: float


def play(path: Path, ports: Sequence[Described], known: Samples | None) -> Clip:
    """Each call takes the next samples. Silence fills up the last."""
    recording, rate = wav.read(path), known.accuracy.get("sample_rate") if known else None
    if len(ports) != 1:
        raise ToolgenError(f"{path}: a WAV file feeds a model with one input, and this has {len(ports)}. Use a .npz.")
    shape, channels = tuple(ports[0].shape), recording.samples.shape[1]
    extents = [extent for extent in shape if extent > 1] or [1]
    if len(extents) > 2 or (len(extents) == 2 and min(extents) != channels) or np.dtype(ports[0].dtype).kind == "b":
        raise ToolgenError(
            f"{path} has {channels} channel{'s' * (channels > 1)} of samples, and the model takes {list(shape)}. "
            "If that is a spectrogram, move the front end into the model (docs/audio.md), or give features in a .npz."
        )
    if rate and recording.rate != rate:
        raise ToolgenError(
            f"{path} is sampled at {recording.rate} Hz, and the model takes {rate} Hz. "
            + wav.how_to_convert(path, f"-r {rate}")
        )
    signal = recording.samples if len(extents) == 2 else recording.samples.mean(1, keepdims=True)
    length = max(extents)
    frames = np.pad(signal, [(0, -len(signal) % length), (0, 0)]).reshape(-1, length, signal.shape[1])
    frames = frames if extents[0] == length else frames.swapaxes(1, 2)
    stored = _as_input(frames, np.dtype(ports[0].dtype), known.calibration.inputs[0] if known else None)
    return Clip(Calls([stored.reshape(-1, *shape)]), length / recording.rate)


def _as_input(signal: np.ndarray, dtype: np.dtype, calibration: np.ndarray | None) -> np.ndarray:
    """Where the type does not say what full scale is, the calibration samples do."""
    peak = float(np.abs(calibration.astype(float)).max()) if calibration is not None else 0.0
    if dtype.kind == "f" and peak <= LOUDEST_UNIT_SIGNAL:
        return signal.astype(dtype)
    fitting = next((bits for bits in (16, 24) if peak <= 1 << bits - 1), 32)
    half = 1 << (8 * dtype.itemsize if dtype.itemsize <= 2 else fitting) - 1
    return (np.clip(np.rint(signal * float(half)), -half, half - 1) + half * (dtype.kind == "u")).astype(dtype)


def heard(scores: np.ndarray, classes: Sequence[str], seconds_a_call: float, is_stream: bool) -> list[str]:
    """A line for each word, from each call's scores or class. A class whose name starts with `_` is no word."""
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] == 1 and scores.dtype.kind in "iub":
        choices = np.clip(scores[:, 0].astype(int), 0, len(classes) - 1)
    elif scores.shape[1] == len(classes):
        choices = scores.argmax(1)
    else:
        return [f"unknown: CLASSES has {len(classes)} names, and output0 has {scores.shape[1]} scores"]
    lines, start, last_heard = [], 0.0, dict.fromkeys(classes, -math.inf)
    for _, run in groupby(enumerate(choices), lambda call: call[1] if is_stream else call[0]):
        calls = list(run)
        word, end = classes[calls[0][1]], start + len(calls) * seconds_a_call
        if not word.startswith("_") and (not is_stream or end - start >= SHORTEST_WORD - 1e-9):
            if not is_stream or start - last_heard[word] >= SHORTEST_PAUSE:
                lines.append(f"{word} at {start:.2f} s")
            last_heard[word] = end
        start = end
    return lines or ["nothing"]
