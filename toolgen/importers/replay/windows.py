"""Convolutions and pools on [N, C, ...], with the uneven padding that files have and torch's functions lack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.replay.quantized import moves
from toolgen.importers.torch.tracing import Unsupported


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        if min(self.kernel, self.stride, self.dilation) < 1:
            raise Unsupported("a kernel size, stride or dilation is below 1")

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, extent: int) -> int:
        return (extent + self.before + self.after - self.span) // self.stride + 1

    def padded(self, total: int, odd_before: bool = False) -> Slide:
        before = (total + odd_before) // 2
        return replace(self, before=before, after=total - before)

    def same(self, extent: int, odd_before: bool = False) -> Slide:
        """Padded to give one result for each stride."""
        return self.padded(max((extent - 1) // self.stride * self.stride + self.span - extent, 0), odd_before)

    def rounded_up(self, extent: int) -> Slide:
        """Padded for a last window that is only partly filled, unless it would start in the padding."""
        start = -((self.span - extent - self.before - self.after) // self.stride) * self.stride
        return replace(self, after=start + self.span - extent - self.before) if start < extent + self.before else self


def pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pad the last axes. A negative amount crops."""
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, slides: Sequence[Slide], groups: int) -> Tensor:
    stride, dilation, before, after = _fields(x, slides, "stride", "dilation", "before", "after")
    if before != after or min(before) < 0:
        x, before = pad(x, before, after), [0] * len(slides)
    return getattr(F, f"conv{len(slides)}d")(x, weight, bias, stride, before, dilation, groups)


def convolve_transposed(x: Tensor, weight: Tensor, bias: Tensor | None, slides: Sequence[Slide], groups: int) -> Tensor:
    """Here the padding is cut from the result. Where it is negative, the result grows."""
    stride, dilation, before, after = _fields(x, slides, "stride", "dilation", "before", "after")
    cut = [max(min(s.before, s.after + s.stride - 1), 0) for s in slides]
    extra = [min(max(both - s.after, 0), s.stride - 1) for s, both in zip(slides, cut, strict=True)]
    first = [both - wanted for both, wanted in zip(cut, before, strict=True)]
    last = [both - added - wanted for both, added, wanted in zip(cut, extra, after, strict=True)]
    grows = max(*first, *last) > 0
    function = getattr(F, f"conv_transpose{len(slides)}d")
    y = pad(function(x, weight, None if grows else bias, stride, cut, extra, groups, dilation), first, last)
    return y + bias.reshape(-1, *[1] * len(slides)) if grows and bias is not None else y


@moves
def max_pool(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    kernel, stride, dilation, before, after = _fields(x, slides, "kernel", "stride", "dilation", "before", "after")
    pool, real, ceil_mode = getattr(F, f"max_pool{len(slides)}d"), x.float(), _ceil_mode(x, slides)
    if ceil_mode is None:
        return pool(pad(real, before, after, -torch.inf), kernel, stride, 0, dilation).to(x.dtype)
    return pool(real, kernel, stride, before, dilation, ceil_mode).to(x.dtype)


def average_pool(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """Padding does not count."""
    kernel, stride, dilation, before, after = _fields(x, slides, "kernel", "stride", "dilation", "before", "after")
    pool, ceil_mode = getattr(F, f"avg_pool{len(slides)}d"), _ceil_mode(x, slides)
    if max(dilation) == 1 and ceil_mode is not None:
        return pool(x, kernel, stride, before, ceil_mode, False)

    def with_padding(y: Tensor) -> Tensor:
        if max(dilation) == 1:
            return pool(pad(y, before, after), kernel, stride)
        return convolve(y, torch.ones(y.shape[1], 1, *kernel), None, slides, y.shape[1])

    return with_padding(x) / with_padding(torch.ones(1, 1, *x.shape[2:]))


def _ceil_mode(x: Tensor, slides: Sequence[Slide]) -> bool | None:
    """The mode in which torch's even padding gives the same windows, if there is one."""
    pairs = list(zip(slides, x.shape[2:], strict=True))
    if any(not 0 <= 2 * slide.before <= slide.kernel or extent < slide.span for slide, extent in pairs):
        return None
    wanted = [slide.count(extent) for slide, extent in pairs]
    even = [(replace(slide, after=slide.before), extent) for slide, extent in pairs]
    if wanted == [slide.count(extent) for slide, extent in even]:
        return False
    return True if wanted == [slide.rounded_up(extent).count(extent) for slide, extent in even] else None


def _fields(x: Tensor, slides: Sequence[Slide], *names: str) -> list[list[int]]:
    if not 1 <= len(slides) <= 3 or x.ndim != len(slides) + 2:
        raise Unsupported(f"a window of {len(slides)} dimensions does not fit its input {list(x.shape)}")
    return [[getattr(slide, name) for slide in slides] for name in names]
