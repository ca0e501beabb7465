"""Convolutions, pools, matrix products, normalisation and resizing. The file has channels last, and torch first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.replay import common, resampling, windows
from toolgen.importers.replay.budget import require_size
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder
from toolgen.importers.replay.windows import Slide
from toolgen.importers.tflite_float.operators import OPERATORS as operator
from toolgen.importers.tflite_float.operators.pointwise import activate
from toolgen.importers.torch.tracing import Unsupported

SAME = 0  # of the schema's Padding


def channels_first(recorder: Recorder, x: Value, function: Callable[..., Tensor], *args: Any, fused: int = 0) -> Value:
    """Apply one of torch's layers. Two in a row meet with no permutation between them."""
    before = x.made_with(to_last)
    y = recorder.call(function, before.args[0] if before else recorder.call(to_first, x), *args)
    return recorder.call(to_last, recorder.call(activate, y, fused))


def to_first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)


def to_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1)


def _slides(x: Value, kernel: tuple[int, ...], options: dict[str, Any]) -> list[Slide]:
    slides = [
        Slide(size, options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1))
        for axis, size in zip("dhw"[-len(kernel) :], kernel, strict=True)
    ]
    pairs = zip(slides, x.shape[1:-1], strict=True)
    return [slide.same(extent) if options["padding"] == SAME else slide for slide, extent in pairs]


def _convolve(
    order: tuple[int, ...], recorder: Recorder, x: Value, weight: Value, bias: Any = None, *, options: Any
) -> Value:
    weight = recorder.call(common.permute, weight, order)
    slides, groups = _slides(x, weight.shape[2:], options), x.shape[-1] // weight.shape[1]
    fused = options["fused_activation_function"]
    return channels_first(recorder, x, windows.convolve, weight, bias, slides, groups, fused=fused)


operator("CONV_2D")(partial(_convolve, (0, 3, 1, 2)))
operator("DEPTHWISE_CONV_2D")(partial(_convolve, (3, 0, 1, 2)))
operator("CONV_3D")(partial(_convolve, (4, 3, 0, 1, 2)))


@operator("TRANSPOSE_CONV")
def transpose_conv(
    recorder: Recorder, shape: Known, weight: Value, x: Value, bias: Any = None, *, options: Any
) -> Value:
    """Its padding is that of the convolution from its result back to its input."""
    weight, slides = recorder.call(common.permute, weight, (3, 0, 1, 2)), []
    for axis, size, extent, wanted in zip("hw", weight.shape[2:], x.shape[1:3], shape[1:3], strict=True):
        slide = Slide(size, options[f"stride_{axis}"])
        before = slide.same(wanted).before if options["padding"] == SAME else 0
        slides.append(Slide(size, slide.stride, 1, before, (extent - 1) * slide.stride + size - before - wanted))
    fused = options["fused_activation_function"]
    return channels_first(recorder, x, windows.convolve_transposed, weight, bias, slides, 1, fused=fused)


def _pool(function: Callable[..., Tensor], recorder: Recorder, x: Value, *, options: Any) -> Value:
    slides = _slides(x, (options["filter_height"], options["filter_width"]), options)
    return channels_first(recorder, x, function, slides, fused=options["fused_activation_function"])


operator("MAX_POOL_2D")(partial(_pool, windows.max_pool))
operator("AVERAGE_POOL_2D")(partial(_pool, windows.average_pool))
operator("L2_POOL_2D")(partial(_pool, lambda x, slides: windows.average_pool(x.square(), slides).sqrt()))


@operator("FULLY_CONNECTED")
def fully_connected(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    fused_activation_function: int = 0,
    keep_num_dims: bool = False,
    weights_format: int = 0,
) -> Tensor:
    if weights_format:
        raise Unsupported("its weights are shuffled")
    rows = x if keep_num_dims else common.reshape(x, (x.numel() // weight.shape[1], weight.shape[1]))
    return activate(F.linear(rows, weight, None if bias is None else bias.reshape(-1)), fused_activation_function)


@operator("BATCH_MATMUL")
def batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return (x.mT if adj_x else x) @ (y.mT if adj_y else y)


@operator("SOFTMAX")
def softmax(x: Tensor, *, beta: float = 0) -> Tensor:
    return (x if beta == 1 else x * beta).softmax(-1)


@operator("LOG_SOFTMAX")
def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


@operator("L2_NORMALIZATION")
def l2_normalisation(x: Tensor, *, fused_activation_function: int = 0) -> Tensor:
    return activate(common.unit_length(x, -1, 1e-6), fused_activation_function)


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(recorder: Recorder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    size = 2 * radius + 1
    return channels_first(recorder, x, F.local_response_norm, size, alpha * size, beta, bias)


@operator("RESIZE_BILINEAR")
def resize_bilinear(
    recorder: Recorder, x: Value, size: Known, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    lines = _positions(x, size, align_corners, half_pixel_centers)
    return channels_first(
        recorder, x, resampling.linear, {axis: line - half_pixel_centers / 2 for axis, line in lines.items()}
    )


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    recorder: Recorder, x: Value, size: Known, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    lines = _positions(x, size, align_corners, half_pixel_centers)
    return channels_first(
        recorder, x, resampling.nearest, {axis: np.floor(line + align_corners / 2) for axis, line in lines.items()}
    )


def _positions(x: Value, size: list[int], align_corners: bool, half_pixel_centers: bool) -> dict[int, Any]:
    """By torch's axes. In float32, as in TensorFlow Lite, so that ties round the same way."""
    require_size(size)
    lines = {}
    for axis, extent, count in zip((2, 3), x.shape[1:3], size, strict=True):
        step = np.float32((extent - 1) / (count - 1) if align_corners and count > 1 else extent / count)
        lines[axis] = (np.arange(count, dtype=np.float32) + half_pixel_centers / 2) * step
    return lines


@operator("RFFT2D")
def real_fft(x: Tensor, lengths: Known) -> Tensor:
    """TensorFlow writes a transform of one dimension as one of a single row."""
    rows, columns = lengths
    spectrum = torch.fft.rfft(x, columns)
    return spectrum if rows == x.shape[-2] == 1 else torch.fft.fft(spectrum, rows, -2)
