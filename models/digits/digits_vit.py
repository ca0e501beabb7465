"""A small vision transformer that reads handwritten digits, from 2 x 2 patches and a class token."""

import digits_data
import torch
from torch import Tensor, nn

WIDTH = 32
PATCHES = 16


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, WIDTH, 2, stride=2)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(0.2 * torch.randn(1, 1 + PATCHES, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.norm = nn.LayerNorm(WIDTH)
        self.classifier = nn.Linear(WIDTH, 10)

    def forward(self, picture: Tensor) -> Tensor:
        patches = self.patches(picture).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(picture), -1, -1), patches], 1) + self.positions
        return self.classifier(self.norm(self.encoder(tokens)[:, 0]))


def model() -> nn.Module:
    return digits_data.trained(Network(), "digits_vit")


def calibration() -> list[Tensor]:
    return digits_data.typical()


def validation() -> list[tuple[Tensor, int]]:
    return digits_data.held_out()
