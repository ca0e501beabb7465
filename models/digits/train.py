"""Train the digit examples and save their weights: python train.py [digits] [digits_vit] [digits_gru]

Only remaking a deleted digits.npz needs scikit-learn.
"""

import importlib
import sys

import digits_data
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPOCHS = {"digits": 40, "digits_vit": 100, "digits_gru": 100}
BATCH = 64
HELD_OUT = 360


def save_data() -> None:
    from sklearn.datasets import load_digits

    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    arrays = {}
    for part, rows in (("held_out", order[:HELD_OUT]), ("train", order[HELD_OUT:])):
        arrays[f"{part}_pixels"] = data.images[rows].astype(np.uint8)
        arrays[f"{part}_labels"] = data.target[rows].astype(np.uint8)
    credit = "Optical Recognition of Handwritten Digits, E. Alpaydin and C. Kaynak, UCI repository, CC BY 4.0"
    np.savez_compressed(digits_data.FOLDER / "digits.npz", credit=credit, **arrays)


def jitter(pictures: Tensor) -> Tensor:
    """Shift, turn and stretch each picture a little."""
    transforms = torch.eye(2, 3) + 0.06 * torch.randn(len(pictures), 2, 3)
    grid = F.affine_grid(transforms, list(pictures.shape), align_corners=False)
    moved = F.grid_sample(pictures, grid, align_corners=False)
    return torch.where(torch.rand(len(pictures), 1, 1, 1) < 0.5, moved, pictures)


def train(network: nn.Module, epochs: int) -> None:
    pictures, labels = digits_data.load("train")
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, epochs * -(-len(labels) // BATCH))
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(BATCH):
            optimiser.zero_grad()
            F.cross_entropy(network(jitter(pictures[rows])), labels[rows], label_smoothing=0.05).backward()
            optimiser.step()
            schedule.step()


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    if not (digits_data.FOLDER / "digits.npz").exists():
        save_data()
    pictures, labels = digits_data.load("held_out")
    for name in names:
        torch.manual_seed(0)
        network = importlib.import_module(name).Network()
        train(network, EPOCHS[name])
        weights = {key: value.numpy() for key, value in network.state_dict().items()}
        np.savez_compressed(digits_data.FOLDER / f"{name}.weights.npz", **weights)
        accuracy = (network.eval()(pictures).argmax(1) == labels).float().mean()
        print(f"{name}: {accuracy:.1%} of the held-out digits, in float")


if __name__ == "__main__":
    main(sys.argv[1:] or list(EPOCHS))
