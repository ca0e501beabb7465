"""Small models of ordinary PyTorch, by family. Each is a module followed by its inputs, as `draw` takes them."""

import math
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from tests.support.torch_models import Net, with_statistics

PICTURE, SIGNAL, TOKENS, ROW = (1, 6, 7, 5), (1, 5, 13), (1, 7, 12), (2, 9)
VOLUME = (2, 4, 5, 6, 4)


def fn(function, **parts):
    return Net(lambda _, *inputs: function(*inputs), **parts)


def after_conv(function):
    """So that the function meets a tensor whose channels are last in memory."""
    return Net(lambda m, x: function(m.conv(x)), conv=nn.Conv2d(6, 8, 1)), PICTURE


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def ids(limit, *shape, dtype=torch.int64):
    return partial(torch.randint, 0, limit, shape, dtype=dtype)


def positive(*shape):
    return lambda: torch.rand(shape) + 0.5


def padding_mask():
    return torch.arange(7)[None] >= torch.randint(3, 8, (1, 1))


def convolutions():
    return {
        "conv2d": (nn.Conv2d(6, 5, (3, 2), (2, 1), (1, 2), (1, 2)), PICTURE),
        "grouped": (nn.Conv2d(6, 9, 3, groups=3), PICTURE),
        "depth multiplier": (nn.Conv2d(6, 12, 3, padding=1, groups=6), PICTURE),
        "same, even kernel": (nn.Conv2d(6, 4, (4, 2), padding="same", dilation=(1, 3)), PICTURE),
        "valid": (nn.Conv1d(5, 4, 3, padding="valid"), SIGNAL),
        "conv1d same": (nn.Conv1d(5, 4, 4, padding="same"), SIGNAL),
        "unbatched": (nn.Conv2d(6, 4, 3), PICTURE[1:]),
        "batch of 3": (nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU6(), nn.Conv2d(4, 4, 3, 1, 1, groups=4)), (3, 2, 6, 5)),
        "reflect": (nn.Conv2d(6, 4, 5, padding=2, padding_mode="reflect"), PICTURE),
        "replicate": (nn.Conv1d(5, 4, 5, padding=2, padding_mode="replicate"), SIGNAL),
        "circular": (nn.Conv2d(6, 4, 3, padding=1, padding_mode="circular"), PICTURE),
        "asymmetric": (nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(6, 4, 3, 2)), PICTURE),
        "transposed": (nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), PICTURE),
        "transposed groups": (nn.ConvTranspose2d(6, 4, (2, 3), (3, 2), (0, 1), (2, 0), 2, dilation=2), PICTURE),
        "transposed 1d": (nn.Sequential(nn.ConvTranspose1d(5, 3, 4, 2, 1), with_statistics(nn.BatchNorm1d(3))), SIGNAL),
        "in place": (nn.Sequential(nn.Conv2d(6, 4, 3), with_statistics(nn.BatchNorm2d(4)), nn.ReLU(True)), PICTURE),
        "norm first": (nn.Sequential(with_statistics(nn.BatchNorm2d(6)), nn.ReLU(), nn.Conv2d(6, 4, 1)), PICTURE),
        "norm before": (nn.Sequential(with_statistics(nn.BatchNorm2d(6)), nn.Conv2d(6, 4, 3, groups=2)), PICTURE),
        "norm, padding": (nn.Sequential(with_statistics(nn.BatchNorm1d(5)), nn.Conv1d(5, 4, 3, padding=1)), SIGNAL),
        "norm across rows": (nn.Sequential(nn.Linear(7, 7), with_statistics(nn.BatchNorm1d(7))), (1, 7, 7)),
        "weight norm": (weight_norm(nn.Conv1d(5, 4, 3)), SIGNAL),
        "spectral norm": (spectral_norm(nn.Linear(9, 4)), ROW),
        "shared": (
            Net(
                lambda m, x: m.norm(m.conv(x)) + m.conv(-x),
                conv=nn.Conv2d(6, 3, 1),
                norm=with_statistics(nn.BatchNorm2d(3)),
            ),
            PICTURE,
        ),
        "lazy": (nn.Sequential(nn.LazyConv2d(3, 3), nn.Flatten(), nn.LazyLinear(5)), PICTURE),
    }


def pools():
    return {
        "max 1d": (nn.MaxPool1d(3, 2, 1, ceil_mode=True), (1, 5, 12)),
        "average 1d": (nn.AvgPool1d(4, 3, 1, ceil_mode=True), SIGNAL),
        "dilated max": (nn.MaxPool2d(2, (1, 2), 1, 2, ceil_mode=True), PICTURE),
        "divisor": (nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5), (1, 3, 6, 8)),
        "unbatched": (nn.MaxPool2d(2), PICTURE[1:]),
        "global": (nn.AdaptiveAvgPool2d(1), (1, 9, 17, 19)),
        "uneven average": (nn.AdaptiveAvgPool2d((4, 3)), PICTURE),
        "growing average": (nn.AdaptiveAvgPool1d(17), SIGNAL),
        "uneven max": (nn.AdaptiveMaxPool2d((4, None)), PICTURE),
        "global max 1d": (nn.AdaptiveMaxPool1d(1), SIGNAL),
        "power": (nn.LPPool2d(2, 2), PICTURE),
        "nearest": after_conv(nn.Upsample(scale_factor=2)),
        "nearest, uneven": (nn.Upsample((10, 8)), PICTURE),
        "nearest exact": (nn.Upsample(scale_factor=1.5, mode="nearest-exact"), SIGNAL),
        "bilinear": (nn.Upsample(scale_factor=(1.5, 2.3), mode="bilinear"), PICTURE),
        "corners": (nn.Upsample((9, 11), mode="bilinear", align_corners=True), PICTURE),
        "linear": (nn.Upsample(scale_factor=2, mode="linear"), SIGNAL),
        "bicubic": (nn.Upsample((9, 11), mode="bicubic"), PICTURE),
        "area": (nn.Upsample((3, 2), mode="area"), PICTURE),
    }


def reductions():
    return {
        "mean of pictures": after_conv(lambda x: x.mean((2, 3))),
        "mean of channels": after_conv(lambda x: torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)),
        "mean of all": (fn(torch.mean), TOKENS),
        "sum, apart": (fn(lambda x: x.sum((0, 2))), (3, 4, 5, 2)),
        "sum of rows": (fn(lambda x: x.sum(-1)), TOKENS),
        "extremes": after_conv(lambda x: x.amax((2, 3)) - x.amin(-1).min(-1).values),
        "statistics": (fn(lambda x: torch.cat([x.mean(-1), x.std(-1), x.var(2, unbiased=False)], 1)), SIGNAL),
        "normalize": (fn(F.normalize), ROW),
        "norms": (fn(lambda x: x.norm(dim=1) + torch.linalg.norm(x, 1, 1)), ROW),
        "cosine": (nn.CosineSimilarity(), ROW, ROW),
        "logsumexp": (fn(lambda x: x.logsumexp(1)), ROW),
        "log softmax": (nn.LogSoftmax(1), ROW),
        "softmax of channels": after_conv(nn.Softmax(1)),
        "long softmax": (nn.Softmax(-1), (2, 700)),
        "softmin": (nn.Softmin(0), (5, 3)),
        "layer norm": (nn.LayerNorm((7, 5)), PICTURE),
        "rms norm": (nn.RMSNorm(12), TOKENS),
        "group norm": after_conv(nn.GroupNorm(2, 8)),
        "instance norm": (nn.InstanceNorm1d(5, affine=True), SIGNAL),
        "local response": (nn.LocalResponseNorm(3, 1.0), PICTURE),
        "own rms norm": (
            Net(lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * m.g, g=parameter(12)),
            TOKENS,
        ),
        "own layer norm": after_conv(lambda x: (x - x.mean(1, True)) / torch.sqrt(x.var(1, keepdim=True) + 1e-5)),
        "standardise": (fn(lambda x: (x - x.mean()) / (x.std() + 1e-6)), TOKENS),
    }


def arithmetic():
    return {
        "broadcast": (fn(lambda x, y: (x + y, y - x, x * y)), (2, 1, 5, 3), (4, 1, 3)),
        "alpha": (fn(lambda x, y: torch.sub(x, y, alpha=2.5)), ROW, ROW),
        "divide": (fn(lambda x, y: (x / y, 2 / y)), PICTURE, positive(6, 1, 1)),
        "divide a constant": (Net(lambda m, x: m.a / x, a=parameter(9)), positive(*ROW)),
        "extremes": (fn(lambda x, y: (torch.minimum(x, 3 * y), torch.max(x, y))), ROW, (9,)),
        "constants": (
            Net(lambda m, x: (m.a - x) * m.b + x / (m.a.abs() + 1), a=parameter(7, 12), b=parameter(7, 1)),
            TOKENS,
        ),
        "growing": (Net(lambda m, x: x * m.a + m.b, a=parameter(4), b=parameter(3, 1, 1)), (5, 1)),
        "scalars": (fn(lambda x: (1 - x, x / -4, x.clamp(0.5, 1), x.clamp(max=0.3), -x)), ROW),
        "scalar input": (fn(lambda x, y: x * y), ROW, ()),
        "clamp by tensors": (Net(lambda m, x: x.clamp(-m.a, m.a), a=torch.rand(9) + 1), ROW),
        "where": (fn(lambda x: torch.where(x > 0, x, 0.1 * x) + (x > 9) * x), ROW),
        "choose": (fn(lambda x, y, flag: torch.where(flag, x, y)), ROW, ROW, lambda: torch.rand(9) < 0.5),
        "constant mask": (
            Net(lambda m, x: x.masked_fill(m.mask, 2.0) * ~m.mask.flip(0), mask=torch.rand(9) < 0.3),
            ROW,
        ),
        "prelu": after_conv(nn.PReLU(8)),
        "glu": after_conv(nn.GLU(1)),
        "lerp": (fn(lambda x, y: torch.lerp(x, y, y.sigmoid()) + torch.addcmul(x, x, y, value=0.5)), ROW, ROW),
        "own gelu": (fn(lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))), ROW),
        "in place": (fn(lambda x, y: x.clone().mul_(2).add_(y).tanh_()), ROW, ROW),
        "doubles": (Net(lambda m, x: (x.double() * m.a.double()).float(), a=torch.randn(9)), ROW),
        "no_grad": (fn(torch.no_grad()(lambda x: x.detach().abs())), ROW),
        "audio": (fn(lambda x: x.float() / 32768), lambda: torch.randint(-30000, 30000, (1, 16), dtype=torch.int16)),
        "integers": (fn(lambda x, n: x * n), ROW, ids(5, 9)),
    }


def activations():
    modules = [
        nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(), nn.ELU(), nn.SELU(), nn.CELU(), nn.GELU(), nn.SiLU(),
        nn.Mish(), nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(-2, 1.5), nn.Sigmoid(), nn.Tanh(), nn.Softplus(),
        nn.Softsign(), nn.Softshrink(), nn.Tanhshrink(), nn.LogSigmoid(), nn.RReLU(), nn.Threshold(0.1, 0.1),
    ]  # fmt: skip
    functions = [torch.exp, torch.log, torch.log1p, torch.sqrt, torch.rsqrt, torch.sin, torch.erf, torch.square]
    return {
        **{type(module).__name__: (module, ROW) for module in modules},
        **{function.__name__: (fn(function), positive(*ROW)) for function in functions},
    }  # fmt: skip


def assign(x, y):
    result = torch.zeros(2, 12)
    result[:, 1:10] = x
    result[0] += 1
    result[:, ::4] = y[:, :3]
    return result


def movement():
    return {
        "cat": after_conv(lambda x: torch.cat([x, 5 * x.relu(), x[:, :3].sigmoid()], 1)),
        "stack": (fn(lambda x, y: torch.stack([x, y], -1)), ROW, ROW),
        "split": after_conv(lambda x: (*x.split([3, 5], 1), *x.chunk(2, 3), x.unbind(2)[3])),
        "slices": after_conv(lambda x: x[..., 1::2, -3:][:, None, 2:]),
        "permute": after_conv(lambda x: (x.permute(3, 0, 2, 1), x.flatten(2).mT, x.reshape(4, -1))),
        "rank 6": (fn(lambda x: x.view(2, 3, 2, 2, 3, 2).permute(4, 0, 5, 2, 1, 3).reshape(12, 12)), (12, 12)),
        "pixel shuffle": after_conv(nn.PixelShuffle(2)),
        "pixel unshuffle": (nn.PixelUnshuffle(2), (1, 3, 4, 6)),
        "channel shuffle": after_conv(nn.ChannelShuffle(2)),
        "repeat": (fn(lambda x: (x.repeat(2, 1, 3), x.repeat_interleave(2, 1), x[:1].expand(3, -1), x.tile(2))), ROW),
        "flip, roll": after_conv(lambda x: (x.flip(1, 3), x.roll((2, -1), (2, 3)), x.roll(3), x.rot90(1, (2, 3)))),
        "unfold": (fn(lambda x: x.unfold(2, 4, 3)), SIGNAL),
        "patches": (nn.Unfold((2, 3), (2, 1), (1, 0), (1, 2)), PICTURE),
        "pad": (fn(lambda x: (F.pad(x, (1, -2, 0, 0, 1, 0), value=7.0), F.pad(x, (0, 3)))), PICTURE),
        "index": (fn(lambda x: (x[:, [4, 0, 0, 7, 2]], x[[0, 1], [3, 4]], x.diagonal(), x.triu(2))), ROW),
        "gather": (fn(lambda x, i: (x.gather(1, i), x.index_select(1, i[0]))), ROW, ids(9, 2, 4)),
        "assign": (fn(assign), ROW, ROW),
        "dictionary": (fn(lambda x: {"a": x.tanh(), "b": [x, None]}), ROW),
        "embedding": (nn.Embedding(50, 6), ids(50, 2, 5)),
        "embedding, int32": (nn.Embedding(300, 3, padding_idx=0), ids(300, 4, dtype=torch.int32)),
        "embedding of bytes": (
            Net(lambda m, x: m.table(x.long()), table=nn.Embedding(256, 3)),
            ids(256, 4, dtype=torch.uint8),
        ),
        "embedding bag": (nn.EmbeddingBag(20, 6), ids(20, 2, 5)),
        "one hot": (fn(lambda x: F.one_hot(x, 6).float()), ids(6, 4)),
    }


def own_attention(m, x):
    q, k, v = m.qkv(x).view(1, 7, 3, 2, 6).permute(2, 0, 3, 1, 4)
    scores = (q @ k.transpose(-2, -1) / math.sqrt(6)).masked_fill(m.visible[:7, :7] == 0, float("-inf"))
    return (F.dropout(scores.softmax(-1), 0.1, m.training) @ v).transpose(1, 2).reshape(1, 7, 12)


def rotary(x):
    angles = torch.outer(torch.arange(7.0), 100 ** -(torch.arange(6) / 6)).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def masked_mean(x, hidden):
    kept = (~hidden).unsqueeze(-1).float()
    return (x * kept).sum(1) / kept.sum(1).clamp(min=1)


def products():
    heads = (1, 2, 5, 4)
    return {
        "matmul": (fn(torch.matmul), (2, 1, 3, 5), (4, 5, 2)),
        "vectors": (fn(lambda x, y: (x @ y, y @ x.T, torch.outer(y, y))), ROW, (9,)),
        "by constants": (
            Net(lambda m, x: m.a @ x @ m.b + m.c, a=parameter(4, 7), b=parameter(12, 3), c=parameter(3)),
            TOKENS,
        ),
        "constant batch": (Net(lambda m, x: x @ m.a, a=parameter(2, 4, 3)), heads),
        "addmm": (
            Net(lambda m, x: torch.addmm(m.b, x, m.a, alpha=0.5, beta=2), a=parameter(9, 4), b=parameter(4)),
            ROW,
        ),
        "baddbmm": (fn(torch.baddbmm), (2, 3, 4), (2, 3, 5), (2, 5, 4)),
        "einsum": (Net(lambda m, x: torch.einsum("nctv,vw->nctw", x, m.a), a=parameter(5, 5)), PICTURE),
        "einsum of two": (fn(partial(torch.einsum, "bhid,bhjd->bhij")), heads, heads),
        "bilinear": (nn.Bilinear(9, 4, 3), ROW, (2, 4)),
        "linear on channels": (
            Net(lambda m, x: m.fc(m.conv(x).movedim(1, -1)), conv=nn.Conv2d(6, 4, 3), fc=nn.Linear(4, 3)),
            PICTURE,
        ),
        "attention": (fn(F.scaled_dot_product_attention), heads, heads, heads),
        "causal": (fn(partial(F.scaled_dot_product_attention, is_causal=True)), heads, heads, heads),
        "grouped queries": (
            fn(partial(F.scaled_dot_product_attention, enable_gqa=True, scale=0.3)),
            (1, 4, 3, 4),
            heads,
            heads,
        ),
        "bias and mask": (
            Net(
                lambda m, x: F.scaled_dot_product_attention(x, x, x, m.bias),
                bias=torch.randn(5, 5) + torch.full((5, 5), -1e9).triu(2),
            ),
            heads,
        ),
        "mask of keys": (Net(lambda m, x: (x + m.bias).softmax(-1), bias=torch.tensor([0.0] * 7 + [-1e4] * 2)), ROW),
        "own attention": (Net(own_attention, qkv=nn.Linear(12, 36), visible=torch.ones(9, 9).tril()), TOKENS),
        "additive mask": (
            fn(lambda x, hidden: (x + (1.0 - (~hidden).float()[:, None]) * -10000.0).softmax(-1)),
            (1, 3, 7),
            padding_mask,
        ),
        "rotary": (fn(rotary), TOKENS),
        "masked mean": (fn(masked_mean), TOKENS, padding_mask),
    }


def transformers():
    causal = nn.Transformer.generate_square_subsequent_mask(7)
    encoder = partial(nn.TransformerEncoderLayer, 12, 3, 20, batch_first=True)
    attention = partial(nn.MultiheadAttention, 12, 2, batch_first=True)
    return {
        "encoder": (nn.TransformerEncoder(encoder(), 2), TOKENS),
        "pre-norm": (nn.TransformerEncoderLayer(12, 2, 20, activation="gelu", norm_first=True), (5, 2, 12)),
        "decoder": (
            Net(
                lambda m, x, y: m.layer(x, y, tgt_mask=m.mask),
                layer=nn.TransformerDecoderLayer(12, 2, 20, batch_first=True),
                mask=causal,
            ),
            TOKENS,
            (1, 4, 12),
        ),
        "causal encoder": (
            Net(lambda m, x: m.layers(x, m.mask), layers=nn.TransformerEncoder(encoder(), 1), mask=causal),
            TOKENS,
        ),
        "padded": (
            Net(lambda m, x, pad: m.layers(x, src_key_padding_mask=pad), layers=nn.TransformerEncoder(encoder(), 1)),
            TOKENS,
            padding_mask,
        ),
        "weights too": (
            Net(lambda m, x: m.heads(x, x, x, attn_mask=m.mask), heads=attention(), mask=causal < 0),
            TOKENS,
        ),
        "both masks": (
            Net(lambda m, x, pad: m.heads(x, x, x, pad, attn_mask=m.mask)[0], heads=attention(), mask=causal < 0),
            TOKENS,
            padding_mask,
        ),
        "scripted": (
            Net(
                lambda m, x, pad: m.layer(x, None, pad),
                layer=torch.jit.script(nn.TransformerEncoderLayer(12, 2, 20, batch_first=True).eval()),
            ),
            TOKENS,
            padding_mask,
        ),
        "cross": (attention(kdim=5, vdim=7, add_bias_kv=True), TOKENS, (1, 4, 5), (1, 4, 7)),
    }


def cells(m, x):
    state, hidden = None, None
    for step in x.unbind(1):
        state = m.lstm(step, state)
        hidden = m.gru(state[0], hidden)
    return hidden


def recurrent():
    return {
        "lstm": (nn.LSTM(12, 9, batch_first=True), TOKENS),
        "stacked": (nn.LSTM(5, 6, 2, bidirectional=True, dropout=0.3), (6, 2, 5)),
        "gru": (nn.GRU(5, 7, 2, bias=False, bidirectional=True), (6, 3, 5)),
        "unbatched": (nn.GRU(9, 4), ROW),
        "last step": (
            Net(
                lambda m, x: m.fc(m.gru(m.conv(x).mT)[0][:, -1]),
                conv=nn.Conv1d(5, 6, 3),
                gru=nn.GRU(6, 8, batch_first=True),
                fc=nn.Linear(8, 3),
            ),
            SIGNAL,
        ),
        "learned start": (
            Net(lambda m, x: m.gru(x, m.start)[0], gru=nn.GRU(5, 7), start=parameter(1, 2, 7)),
            (4, 2, 5),
        ),
        "computed start": (
            Net(lambda m, x, y: m.gru(x, m.fc(y)[None])[0], gru=nn.GRU(5, 7), fc=nn.Linear(9, 7)),
            (4, 2, 5),
            ROW,
        ),
        "cells": (Net(cells, lstm=nn.LSTMCell(4, 6), gru=nn.GRUCell(6, 5)), (2, 3, 4)),
        "plain": (nn.RNN(4, 6, bidirectional=True), (3, 1, 4)),
        "projected": (nn.LSTM(4, 6, proj_size=3), (3, 1, 4)),
    }


def volumes():
    return {
        "conv3d": (nn.Conv3d(4, 5, (3, 2, 3), (2, 1, 1), (1, 0, 1)), VOLUME),
        "grouped, dilated": (
            nn.Sequential(
                nn.Conv3d(4, 6, 2, padding="same", dilation=(3, 1, 1), groups=2),
                with_statistics(nn.BatchNorm3d(6)),
                nn.ReLU(),
            ),
            VOLUME,
        ),
        "unbatched, reflected": (nn.Conv3d(4, 4, 3, padding=1, groups=4, padding_mode="reflect"), VOLUME[1:]),
        "transposed": (nn.ConvTranspose3d(4, 6, 3, 2, (1, 0, 1), (1, 0, 1), 2), (1, 4, 3, 2, 3)),
        "max": (nn.MaxPool3d(3, 2, 1, ceil_mode=True), VOLUME),
        "average": (nn.AvgPool3d((3, 2, 3), 2, 1, True, False), VOLUME),
        "divisor": (nn.AvgPool3d(2, divisor_override=3), VOLUME),
        "adaptive": (fn(lambda x: (F.adaptive_avg_pool3d(x, (2, 3, 2)), F.adaptive_max_pool3d(x, (3, 2, 1)))), VOLUME),
        "resized": (
            fn(lambda x: [F.interpolate(x, None, 1.5, mode) for mode in ("nearest", "trilinear")]),
            (1, 2, 3, 4, 2),
        ),
    }


def put(x, rows, columns, values):
    y = x.clone()
    y[:, rows, :, columns] = values
    return y


def selections():
    return {
        "topk": after_conv(lambda x: (x.topk(3, 1).values, x.topk(2, 2, largest=False).values, x.sort().values)),
        "median": (
            fn(lambda x: (x.abs().median(), x.unfold(2, 5, 1).median(-1).values, x.kthvalue(2, 1).values)),
            SIGNAL,
        ),
        "running": (fn(lambda x: (x.cummax(1).values, torch.cdist(x, x + 1))), ROW),
        "quantile": (fn(lambda x: x.quantile(torch.tensor([0.3, 0.5]), -1, keepdim=True)), SIGNAL),
        "from the end": (fn(lambda x, i: (x[:, i - 4], x[i[:2] % 2 - 1, None, i[2:]])), ROW, ids(9, 4)),
        "apart": (fn(put), PICTURE, lambda: torch.randperm(6)[:3] - 3, ids(5, 3), (3, 1, 7)),
        "scatter": (fn(lambda x, i, y: x.scatter(1, i, y)), ROW, lambda: torch.rand(ROW).argsort()[:, :4], ROW),
        "largest": (fn(lambda x, i, y: x.scatter_reduce(1, i, y, "amax", include_self=False)), ROW, ids(9, 2, 6), ROW),
        "fixed graph": (
            fn(lambda x: torch.zeros(1, 5, 12).index_add(1, torch.tensor([0, 3, 3, 1, 4, 0, 3]), x)),
            TOKENS,
        ),
        "fold": (nn.Fold((6, 7), (2, 3), (2, 1), 1, (1, 2)), (1, 12, 24)),
        "masked rows": (fn(lambda x, y: x.index_put((x[:, 0] > 100,), y) + y), ROW, (9,)),
        "copies": (fn(lambda x: (torch.select_copy(x, 1, 0), torch.split_copy(x, 2, 1)[1], torch.t_copy(x))), ROW),
        "cond": (
            Net(
                lambda m, x, flag: torch.cond(flag, lambda x: m.fc(x).relu(), lambda x: x * 2, (x,)), fc=nn.Linear(9, 9)
            ),
            ROW,
            lambda: torch.rand(()) < 0.5,
        ),
    }


FAMILIES = [
    volumes,
    selections,
    convolutions,
    pools,
    reductions,
    arithmetic,
    activations,
    movement,
    products,
    transformers,
    recurrent,
]
