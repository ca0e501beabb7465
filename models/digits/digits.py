"""A small CNN that reads handwritten digits. This is the default model."""

import digits_data
from torch import Tensor, nn


def block(inputs: int, outputs: int, kernel: int, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = block(1, 16, 3)
        self.depthwise = block(16, 16, 3, groups=16)
        self.pointwise = block(16, 32, 1)
        self.pool = nn.MaxPool2d(2)
        self.dropout = nn.Dropout(0.2)
        self.classifier = nn.Linear(32 * 4 * 4, 10)

    def forward(self, picture: Tensor) -> Tensor:
        features = self.pool(self.pointwise(self.depthwise(self.stem(picture))))
        return self.classifier(self.dropout(features.flatten(1)))


def model() -> nn.Module:
    return digits_data.trained(Network(), "digits")


def calibration() -> list[Tensor]:
    return digits_data.typical()


def validation() -> list[tuple[Tensor, int]]:
    return digits_data.held_out()
