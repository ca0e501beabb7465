"""The handwritten digits that the examples share: 8 x 8 pictures, with ink from 0 to 1.

digits.npz holds the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
UCI Machine Learning Repository, https://doi.org/10.24432/C50P49, licensed under CC BY 4.0. It was taken from
scikit-learn's load_digits and split in two by train.py; the pixels and labels are unchanged.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

FOLDER = Path(__file__).parent
CALIBRATION_SAMPLES = 200


def load(part: str) -> tuple[Tensor, Tensor]:
    """The pictures [N, 1, 8, 8] and labels of "train" or "held_out"."""
    with np.load(FOLDER / "digits.npz") as data:
        return torch.tensor(data[f"{part}_pixels"]).unsqueeze(1) / 16, torch.tensor(data[f"{part}_labels"]).long()


def typical() -> list[Tensor]:
    return list(load("train")[0][:CALIBRATION_SAMPLES].split(1))


def held_out() -> list[tuple[Tensor, int]]:
    pictures, labels = load("held_out")
    return list(zip(pictures.split(1), labels.tolist(), strict=True))


def trained(network: nn.Module, name: str) -> nn.Module:
    with np.load(FOLDER / f"{name}.weights.npz") as weights:
        network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    return network.eval()
