"""Tells sine, square and sawtooth waves apart. Replace it with your own model and data."""

import torch
from torch import Tensor, nn

LENGTH = 64


def waves(count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Noisy signals of shape (count, 1, LENGTH), and their classes."""
    random = torch.Generator().manual_seed(seed)
    cycles, phase, level = torch.rand(3, count, 1, generator=random)
    turn = (torch.arange(LENGTH) / LENGTH * (2 + 3 * cycles) + phase) % 1
    shapes = torch.stack([torch.sin(2 * torch.pi * turn), torch.where(turn < 0.5, 1.0, -1.0), 2 * turn - 1])
    classes = torch.arange(count) % 3
    signals = shapes[classes, torch.arange(count)] * (0.6 + 0.4 * level)
    return (signals + 0.03 * torch.randn(signals.shape, generator=random)).unsqueeze(1), classes


def model() -> nn.Module:
    """This one trains in a second or two. Yours will load its weights, and the build will track that file."""
    network = nn.Sequential(
        nn.Conv1d(1, 16, 5, stride=2),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Conv1d(16, 16, 3),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for step in range(150):
        signals, classes = waves(48, seed=2 + step)
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(signals), classes).backward()
        optimiser.step()
    return network


def calibration() -> list[Tensor]:
    """Typical inputs. The first one fixes the shape."""
    return list(waves(60, seed=0)[0].split(1))


def validation() -> list[tuple[Tensor, int]]:
    """Optional: inputs with their classes, to measure accuracy."""
    signals, classes = waves(90, seed=1)
    return list(zip(signals.split(1), classes.tolist(), strict=True))
