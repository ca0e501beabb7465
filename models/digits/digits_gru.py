"""A GRU that reads a handwritten digit one row a call. After the eighth call its output is the digit's scores."""

import digits_data
import torch
from torch import Tensor, nn

import toolgen

WIDTH = 48


class Network(nn.Module):
    """Reads whole pictures, which is how it is trained."""

    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(8, WIDTH, batch_first=True)
        self.classifier = nn.Linear(WIDTH, 10)

    def forward(self, picture: Tensor) -> Tensor:
        return self.classifier(self.gru(picture[:, 0])[1][0])


class RowByRow(nn.Module):
    """The buffer that forward updates lasts between calls on the device too, until digits_gru_reset."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.gru, self.classifier = network.gru, network.classifier
        self.register_buffer("hidden", torch.zeros(1, 1, WIDTH))

    def forward(self, row: Tensor) -> Tensor:
        _, hidden = self.gru(row.unsqueeze(1), self.hidden)
        self.hidden.copy_(hidden)
        return self.classifier(hidden[0])


def rows(picture: Tensor) -> toolgen.Stream:
    return toolgen.Stream(picture[0, 0].split(1))


def model() -> nn.Module:
    return RowByRow(digits_data.trained(Network(), "digits_gru"))


def calibration() -> list[toolgen.Stream]:
    return [rows(picture) for picture in digits_data.typical()]


def validation() -> list[tuple[toolgen.Stream, int]]:
    return [(rows(picture), label) for picture, label in digits_data.held_out()]
