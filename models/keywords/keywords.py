"""A keyword spotter that listens to a microphone: each call takes the next 20 ms of int16 samples."""

from pathlib import Path

import keywords_speech as speech
import numpy as np
import torch
from torch import Tensor, nn

import toolgen

SAMPLE_RATE = speech.RATE
CLASSES = ["_other", *speech.KEYWORDS]
HOP, FRAME, BANDS = 320, 512, 32
HISTORY = 41  # the frames that the network looks back over
WEIGHTS = Path(__file__).with_name("keywords.weights.npz")


def mel_bank(lowest: float = 100, highest: float = 7000) -> Tensor:
    """[bins, bands] of triangles that are evenly spaced in pitch."""
    corners = torch.linspace(np.log(700 + lowest), np.log(700 + highest), BANDS + 2).exp() - 700
    bins = torch.linspace(0, SAMPLE_RATE / 2, FRAME // 2 + 1)[:, None]
    rising, falling = (bins - corners[:-2]) / corners.diff()[:-1], (corners[2:] - bins) / corners.diff()[1:]
    return torch.minimum(rising, falling).clamp(min=0)


class LogMel(nn.Module):
    """From [batch, samples] to [batch, bands, frames]."""

    def __init__(self) -> None:
        super().__init__()
        self.window, self.bank = torch.hann_window(FRAME), mel_bank()

    def forward(self, samples: Tensor) -> Tensor:
        spectrum = torch.stft(samples / 32768, FRAME, HOP, window=self.window, center=False, return_complex=True)
        return (self.bank.T @ spectrum.abs() ** 2 + 1e-5).log() / 5 + 1


def network() -> nn.Module:
    """From [batch, bands, HISTORY] to the scores of the word that has just ended."""
    return nn.Sequential(
        *(nn.Conv1d(BANDS, 40, 5, stride=2), nn.BatchNorm1d(40), nn.ReLU()),
        *(nn.Conv1d(40, 40, 5, stride=2), nn.BatchNorm1d(40), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(40 * 8, 48), nn.ReLU(), nn.Linear(48, len(CLASSES))),
    )


class Spotter(nn.Module):
    """Its buffers last between calls: the samples that frames overlap by, and the latest frames."""

    def __init__(self) -> None:
        super().__init__()
        self.features, self.network = LogMel(), network()
        self.register_buffer("overlap", torch.zeros(1, FRAME - HOP, dtype=torch.int16))
        self.register_buffer("history", self.features(torch.zeros(1, FRAME)).repeat(1, 1, HISTORY))

    def forward(self, samples: Tensor) -> Tensor:
        frame = torch.cat([self.overlap, samples], 1)
        self.overlap.copy_(frame[:, HOP:])
        self.history.copy_(torch.cat([self.history[..., 1:], self.features(frame)], 2))
        return self.network(self.history)


def model() -> nn.Module:
    spotter = Spotter()
    spotter.network.load_state_dict({name: torch.tensor(array) for name, array in np.load(WEIGHTS).items()})
    return spotter


def spoken(count: int, seed: int) -> list[tuple[toolgen.Stream, int]]:
    """Streams that each end just after a word, with its class."""
    rng, streams = np.random.default_rng(seed), []
    for label in (index % len(CLASSES) for index in range(count)):
        word = speech.say(CLASSES[label] if label else rng.choice(speech.OTHER_WORDS), rng)
        samples = speech.recorded(np.pad(word, (3 * HOP, 4 * HOP - len(word) % HOP)), rng)
        streams.append((toolgen.Stream(torch.tensor(samples).reshape(-1, 1, HOP)), label))
    return streams


def calibration() -> list[toolgen.Stream]:
    return [stream for stream, _ in spoken(18, seed=1)]


def validation() -> list[tuple[toolgen.Stream, int]]:
    return spoken(27, seed=2)
