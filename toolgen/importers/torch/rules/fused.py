"""The fused transformer layers that TorchScript modules call. A Python module is told not to."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.torch.tracing import rule

PADDING_MASK = 1  # a `mask_type`; the others broadcast as they are


@rule("_native_multi_head_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    query, key, value = (
        F.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    scores = query @ key.transpose(-1, -2) * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == PADDING_MASK else mask).bool(), -float("inf"))
    weights = scores.softmax(-1)
    result = F.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, weights.mean(1) if average_weights else weights


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(x: Tensor, *args: Any) -> Tensor:
    heads, (uses_gelu, norm_first, eps), norms, linears = args[:6], args[6:9], args[9:13], args[13:17]
    mask, mask_type = (*args[17:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        return attention(x, x, x, *heads, mask=mask, mask_type=mask_type)[0]  # type: ignore[misc]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, *linears[:2])
        return F.linear(F.gelu(hidden) if uses_gelu else hidden.relu(), *linears[2:])

    for block, (gain, offset) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(F.layer_norm(x, x.shape[-1:], gain, offset, eps))
        else:
            x = F.layer_norm(x + block(x), x.shape[-1:], gain, offset, eps)
    return x
