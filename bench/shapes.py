"""A model source for the sweep: a grid of layers side by side, each with its own input and output."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor, nn

Case = tuple[str, nn.Module, tuple[int, ...]]  # a name, a layer, the shape of its input
CHANNELS = ((1, 8), (3, 5), (3, 32), (7, 13), (8, 8), (16, 2), (24, 40), (33, 17), (64, 64), (130, 30))


def convolutions() -> Iterator[Case]:
    windows = ((1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 1, 1), (7, 2, 1))
    for (inputs, outputs), (kernel, stride, dilation), side in product(CHANNELS, windows, (3, 14)):
        layer = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation)
        yield f"conv k{kernel} s{stride} d{dilation} {inputs}-{outputs} at {side}", layer, (1, inputs, side, side)
    for (inputs, outputs), (kernel, stride) in product(CHANNELS, ((3, 1), (5, 2), (9, 4))):
        yield (
            f"conv1d k{kernel} s{stride} {inputs}-{outputs}",
            nn.Conv1d(inputs, outputs, kernel, stride),
            (1, inputs, 61),
        )
    for channels, groups in ((6, 2), (32, 4), (48, 3), (32, 16)):
        yield f"grouped {channels} in {groups}", nn.Conv2d(channels, channels, 3, groups=groups), (1, channels, 9, 9)


def depthwise() -> Iterator[Case]:
    for count, kernel, stride, side in product((2, 3, 8, 19, 64, 150), (3, 5, 7), (1, 2), (3, 14)):
        layer = nn.Conv2d(count, count, kernel, stride, kernel // 2, groups=count)
        yield f"depthwise k{kernel} s{stride} {count} at {side}", layer, (1, count, side, side)
    for count, kernel in product((3, 16, 70), (3, 9, 31)):
        yield f"depthwise1d k{kernel} {count}", nn.Conv1d(count, count, kernel, groups=count), (1, count, 61)
    for count, times in product((3, 16), (2, 4)):
        yield f"depthwise {count} times {times}", nn.Conv2d(count, count * times, 3, groups=count), (1, count, 9, 9)


def linears() -> Iterator[Case]:
    for inputs, outputs, rows in product((3, 16, 50, 256, 1001), (1, 10, 64, 129), (1, 7)):
        yield f"linear {inputs}-{outputs} by {rows}", nn.Linear(inputs, outputs), (rows, inputs)


def pools() -> Iterator[Case]:
    for count in (1, 3, 16, 35, 128):
        layers = {
            "max k2": nn.MaxPool2d(2),
            "max k3": nn.MaxPool2d(3, 2, 1),
            "average k2": nn.AvgPool2d(2),
            "average k3": nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            "average all": nn.AdaptiveAvgPool2d(1),
        }
        yield from ((f"pool {name} {count}", layer, (1, count, 12, 12)) for name, layer in layers.items())


def cases() -> list[Case]:
    return [*convolutions(), *depthwise(), *linears(), *pools()]


class SideBySide(nn.ModuleDict):
    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [layer(x) for layer, x in zip(self.values(), inputs, strict=True)]


def model() -> nn.Module:
    return SideBySide({name: layer for name, layer, _ in cases()})


def calibration() -> list[tuple[Tensor, ...]]:
    return [tuple(torch.randn(shape) for _, _, shape in cases()) for _ in range(2)]
