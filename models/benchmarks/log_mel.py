"""An audio front end alone: each call takes 256 int16 samples, and gives 32 log-mel bands of the last 512."""

import torch
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

import toolgen

FRAME, HOP = 512, 256


class LogMel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mel = MelSpectrogram(16_000, FRAME, n_mels=32, center=False)
        self.register_buffer("overlap", torch.zeros(1, FRAME - HOP))

    def forward(self, samples: Tensor) -> Tensor:
        frame = torch.cat([self.overlap, samples / 32768], 1)
        self.overlap.copy_(frame[:, HOP:])
        return (self.mel(frame) + 1e-6).log()


def model() -> nn.Module:
    return LogMel()


def calibration() -> list[toolgen.Stream]:
    return [toolgen.Stream((level * torch.randn(4, 1, HOP)).short()) for level in (50, 200, 1000, 5000)]
