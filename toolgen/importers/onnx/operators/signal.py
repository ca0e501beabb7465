"""Spectra. ONNX holds a complex number as a last axis of two."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolgen.importers.onnx.file import element_type
from toolgen.importers.onnx.operators import OPERATORS as operator
from toolgen.importers.replay.budget import require_size
from toolgen.importers.replay.common import axis_of, single
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.recorder import torch_type


@operator("DFT")
def dft(
    x: Tensor, length: Known = None, axis: Known = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Tensor:
    axis = axis_of((1 if opset < 20 else -2) if axis is None else single(axis), x.ndim)
    signal, length = _numbers(x), None if length is None else single(length)
    if inverse and onesided:
        return torch.fft.irfft(signal, length, axis).unsqueeze(-1)
    transform = torch.fft.ifft if inverse else torch.fft.rfft if onesided else torch.fft.fft
    return torch.view_as_real(transform(signal, length, axis).resolve_conj())


@operator("STFT")
def stft(x: Tensor, step: Known, window: Any = None, length: Known = None, *, onesided: int = 1) -> Tensor:
    length = len(window) if length is None else single(length)
    window = torch.ones(length) if window is None else window
    signal = _numbers(x) if x.ndim == 3 else x  # torch's first exporter leaves the last axis out
    frames = torch.stft(signal, length, single(step), None, window, False, onesided=bool(onesided), return_complex=True)
    return torch.view_as_real(frames).transpose(1, 2)


@operator("MelWeightMatrix")
def mel_weights(
    bands: Known, length: Known, rate: Known, low: Known, high: Known, *, output_datatype: int = 1
) -> Tensor:
    """Triangles whose corners lie on whole bins, evenly spaced in mels."""
    bands, length, rate, low, high = map(single, (bands, length, rate, low, high))
    require_size([length // 2 + 1, bands + 2])
    first, last = 2595 * np.log10(1 + np.array([low, high]) / 700)
    mels = np.linspace(first, last, bands + 2, endpoint=False)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling).clip(0))
    return torch.tensor(weights).to(torch_type(element_type(output_datatype)))


def _numbers(x: Tensor) -> Tensor:
    return x.squeeze(-1) if x.shape[-1] == 1 else torch.complex(*x.unbind(-1))
