"""A stock one-layer encoder-decoder nn.Transformer, whose packed attention weights are sliced in the graph."""

import torch
from torch import Tensor, nn

SHAPE = (8, 1, 32)


def model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Transformer(32, 2, 1, 1, dim_feedforward=64, dropout=0.0).eval()


def calibration() -> list[tuple[Tensor, Tensor]]:
    generator = torch.Generator().manual_seed(1)
    return [(torch.randn(SHAPE, generator=generator), torch.randn(SHAPE, generator=generator)) for _ in range(32)]
