"""Moves between space and batch. TensorFlow puts them around a plain convolution to make a dilated one."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from toolgen.importers.replay import common, windows
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder
from toolgen.importers.replay.windows import Slide
from toolgen.importers.tflite_float.operators import OPERATORS as operator
from toolgen.importers.tflite_float.operators.layers import channels_first, to_first, to_last
from toolgen.importers.tflite_float.operators.pointwise import activate
from toolgen.importers.tflite_float.operators.shapes import expand_dims, pad, squeeze

Pairs = Sequence[Sequence[int]]


@operator("SPACE_TO_BATCH_ND")
def space_to_batch(x: Tensor, block: Known, pairs: Known) -> Tensor:
    x = pad(x, [*pairs, *[[0, 0]] * (x.ndim - 1 - len(block))])
    for axis, size in reversed(list(enumerate(block, 1))):
        x = x.unflatten(axis, (-1, size)).movedim(axis + 1, 0).flatten(0, 1)
    return x


@operator("BATCH_TO_SPACE_ND")
def batch_to_space(recorder: Recorder, y: Value, block: Known, crops: Known) -> Value:
    return _dilated(recorder, y, block, crops) or recorder.call(_to_space, y, block, crops)


def _to_space(x: Tensor, block: Sequence[int], crops: Pairs) -> Tensor:
    for axis, size in enumerate(block, 1):
        x = x.unflatten(0, (size, -1)).movedim(0, axis + 1).flatten(axis, axis + 1)
    return pad(x, [*([-first, -last] for first, last in crops), *[[0, 0]] * (x.ndim - 1 - len(block))])


def _dilated(recorder: Recorder, y: Value, block: Sequence[int], crops: Pairs) -> Value | None:
    """The one convolution that the three operators stand for, if they do."""
    last = _unreshaped(y, 1).made_with(to_last)
    if not last:
        return None
    activation = last.args[0].made_with(activate)
    conv = (activation or last).args[0].made_with(windows.convolve)
    first = conv and conv.args[0].made_with(to_first)
    if not conv or not first:
        return None
    spread = _unreshaped(first.args[0], -1).made_with(space_to_batch)
    _, weight, bias, slides, groups = conv.args
    if not spread or spread.args[1] != block or any(slide != Slide(slide.kernel) for slide in slides):
        return None
    x, extra = spread.args[0], len(slides) - len(block)
    if len(block) != len(x.shape) - 2 or len(y.shape) != len(x.shape) or len(first.args[0].shape) != len(slides) + 2:
        return None
    axes = zip(slides[extra:], block, spread.args[2], crops, strict=True)
    dilated = [replace(s, dilation=n, before=pads[0] - cut[0], after=pads[1] - cut[1]) for s, n, pads, cut in axes]
    recorder.names, fused = conv.names, activation.args[1] if activation else 0
    x = recorder.call(expand_dims, x, 1) if extra else x
    result = channels_first(
        recorder, x, windows.convolve, weight, bias, [*slides[:extra], *dilated], groups, fused=fused
    )
    return recorder.call(squeeze, result, squeeze_dims=(1,)) if extra else result


def _unreshaped(x: Value, added_axes: int) -> Value:
    """Look through the reshape between [N, L, C] and the [N, 1, L, C] that a convolution of one dimension takes."""
    call = x.made_with(common.reshape, expand_dims, squeeze)
    if call:
        line, image = (x.shape, call.args[0].shape)[::added_axes]
        if image == (*line[:1], 1, *line[1:]):
            return call.args[0]
    return x
