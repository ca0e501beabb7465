"""Seeded random PyTorch models with awkward sizes. A long run: python -m tests.frontend.random_models COUNT [FIRST]"""

import random
import sys
import warnings
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from tests.support.torch_models import draw, export, sqnr, with_statistics

FLOOR_DB = 20
SLACK_DB = 4  # below ideal 8-bit rounding, where even that is near the floor or under it
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 33)
LARGEST = 12_000
ACTIVATIONS = (
    nn.ReLU, nn.ReLU, nn.ReLU6, nn.GELU, nn.SiLU, nn.Hardswish, nn.Tanh, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.Hardtanh,
)  # fmt: skip


class Step(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ParameterList(parts)

    def forward(self, *inputs):
        return self.function(*inputs, *self.parts)


def spatial(name, x):
    return getattr(nn, f"{name}{x.ndim - 2}d")


def each_axis(x, choose):
    return tuple(choose() for _ in x.shape[2:])


def groups_of(rng, x):
    return rng.choice([1, 1, x.shape[1], rng.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])])


def convolution(rng, x):
    groups = groups_of(rng, x)
    width = rng.choice(CHANNELS) if groups == 1 else groups * rng.choice((1, 1, 2, 3))
    kernel, dilation = each_axis(x, lambda: rng.choice((1, 1, 2, 3, 3, 4, 5))), rng.choice((1, 1, 1, 2, 3))
    stride, padding = each_axis(x, lambda: rng.choice((1, 1, 2, 3))), tuple(rng.randint(0, k - 1) for k in kernel)
    if rng.random() < 0.3:
        stride, padding = 1, "same"
    mode = rng.choice(("zeros",) * 9 + ("reflect", "replicate", "circular"))
    layers = [
        spatial("Conv", x)(x.shape[1], width, kernel, stride, padding, dilation, groups, rng.random() < 0.7, mode)
    ]
    layers += [with_statistics(spatial("BatchNorm", x)(width))] * (rng.random() < 0.4)
    return nn.Sequential(*layers, *[rng.choice(ACTIVATIONS)()] * (rng.random() < 0.5))


def transposed(rng, x):
    groups, stride = groups_of(rng, x), each_axis(x, lambda: rng.randint(1, 3))
    kernel, extra = each_axis(x, lambda: rng.randint(1, 4)), tuple(rng.randrange(step) for step in stride)
    padding, width = tuple(rng.randrange(k) for k in kernel), groups * rng.choice((1, 2, 3, 5))
    return spatial("ConvTranspose", x)(
        x.shape[1], width, kernel, stride, padding, extra, groups, True, rng.choice((1, 1, 2))
    )


def pool(rng, x):
    kernel, stride, ceil = each_axis(x, lambda: rng.randint(1, 4)), rng.randint(1, 3), rng.random() < 0.5
    padding, size = tuple(rng.randint(0, k // 2) for k in kernel), each_axis(x, lambda: rng.choice((1, 1, 2, 3)))
    return rng.choice([
        spatial("MaxPool", x)(kernel, stride, padding, rng.choice((1, 1, 2)), ceil_mode=ceil),
        spatial("AvgPool", x)(kernel, stride, padding, ceil, rng.random() < 0.5),
        spatial(rng.choice(("AdaptiveAvgPool", "AdaptiveMaxPool")), x)(size),
    ])  # fmt: skip


def upsample(rng, x):
    if rng.random() < 0.5:
        return nn.Upsample(scale_factor=rng.choice((2, 3, 1.5)))
    mode = "bilinear" if x.ndim == 4 else "linear"
    return nn.Upsample(each_axis(x, lambda: rng.randint(2, 17)), mode=mode, align_corners=rng.random() < 0.5)


def linear(rng, x):
    return nn.Linear(x.shape[-1], rng.choice(CHANNELS), rng.random() < 0.8)


def activation(rng, x):
    return nn.PReLU(x.shape[1]) if rng.random() < 0.1 else rng.choice(ACTIVATIONS)()


def normalisation(rng, x):
    layer = rng.choice(
        [nn.LayerNorm(x.shape[-1]), nn.RMSNorm(x.shape[-1]), nn.GroupNorm(groups_of(rng, x), x.shape[1])]
    )
    if x.shape[-1] < 5 or rng.random() < 0.3:  # the deviation of a few values can be next to nothing
        return with_statistics((nn.BatchNorm2d if x.ndim == 4 else nn.BatchNorm1d)(x.shape[1]))
    for part in layer.parameters():
        nn.init.uniform_(part, 0.3, 1.5)
    return layer


def along_an_axis(rng, x):
    axis, keep = rng.randrange(x.ndim), x.ndim < 3 or rng.random() < 0.5
    reductions = [partial(function, dim=axis, keepdim=keep) for function in (torch.mean, torch.sum, torch.amax)]
    return Step(rng.choice([*reductions, partial(F.softmax, dim=axis), partial(F.log_softmax, dim=axis)]))


def movement(rng, x):
    axis = rng.randrange(x.ndim)
    start, step, order = rng.randrange(x.shape[axis]), rng.randint(1, 3), rng.sample(range(x.ndim), x.ndim)
    amounts, value = [rng.randint(0, 2) for _ in range(2 * rng.randint(1, x.ndim - 1))], rng.choice((0, 0, 0.5))
    return Step(rng.choice([
        lambda x: x.permute(order),
        lambda x: x.transpose(1, -1),
        lambda x: x[(slice(None),) * axis + (slice(start // 2, None, step),)],
        lambda x: x.chunk(2, axis)[-1],
        lambda x: x.flatten(max(x.ndim - 2, 1)),
        lambda x: x.flatten(1),
        lambda x: x.unsqueeze(axis),
        lambda x: x.flip(axis),
        lambda x: x.roll(start, axis),
        lambda x: F.pad(x, amounts, value=value),
    ]))  # fmt: skip


def with_constant(rng, x):
    operation, shape = rng.choice(BINARY), [rng.choice((1, extent)) for extent in x.shape]
    if rng.random() < 0.3:
        number = rng.uniform(-2, 2)
        return Step(rng.choice([lambda x: x * number, lambda x: number - x, lambda x: x / (abs(number) + 0.5)]))
    return Step(operation, torch.randn(shape[rng.randrange(x.ndim) :]) * float(x.std().nan_to_num(1)))


def attention(rng, x):
    width = x.shape[-1]
    heads = rng.choice([n for n in (1, 2, 3, 4) if width % n == 0])
    if width < 5 or x.ndim != 3 or rng.random() < 0.4:
        causal = rng.random() < 0.5
        return Step(lambda x: F.scaled_dot_product_attention(x, x.tanh(), x, is_causal=causal))
    first, pre = rng.random() < 0.5, rng.random() < 0.5
    return nn.TransformerEncoderLayer(width, heads, rng.choice(CHANNELS), batch_first=first, norm_first=pre)


class Recurrent(nn.Module):
    def __init__(self, rng, x):
        super().__init__()
        options = {"batch_first": rng.random() < 0.5, "bidirectional": rng.random() < 0.3}
        self.layer = rng.choice((nn.LSTM, nn.GRU))(x.shape[-1], rng.choice(CHANNELS), rng.choice((1, 1, 2)), **options)
        self.final = rng.random() < 0.3

    def forward(self, x):
        y, state = self.layer(x)
        return (state[1] if isinstance(state, tuple) else state) if self.final else y


def of_two(rng, x):
    axis = rng.randrange(x.ndim)
    joins = [lambda x, y: torch.cat([x, y], axis), lambda x, y: x @ y.mT, lambda x, y: x / (y.sigmoid() + 0.5)]
    return Step(rng.choice([*BINARY, *joins]))


BINARY = (torch.add, torch.add, torch.sub, torch.mul, torch.minimum, torch.maximum)
MAKERS = (
    *[convolution] * 5, *[of_two] * 5, *[movement] * 3, transposed, pool, pool, upsample, linear, linear, activation,
    normalisation, along_an_axis, with_constant, attention, Recurrent,
)  # fmt: skip


class RandomModel(nn.Module):
    """Each step reads the newest tensor, or sometimes an older one. What no step reads is an output."""

    def __init__(self, seed):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        shape = [rng.choice((1, 1, 1, 2, 3)), rng.choice(CHANNELS), *(rng.randint(1, 14) for _ in range(2))]
        self.shapes = [tuple(shape[: rng.choice((2, 3, 3, 4, 4, 4))])] * rng.choice((1, 1, 2))
        self.steps, self.reads = nn.ModuleList(), []
        values, length = list(zip(*draw(*self.shapes, count=2), strict=True)), rng.randint(2, 8)
        while len(self.steps) < length:
            make = rng.choice(MAKERS)
            reads = [len(values) - 1 if rng.random() < 0.85 else rng.randrange(len(values))]
            reads += [rng.randrange(len(values))] * (make is of_two)
            try:
                step = make(rng, values[reads[0]][0]).eval()
                with torch.no_grad():
                    first, second = (step(*(values[index][sample] for index in reads)) for sample in (0, 1))
            except (AssertionError, AttributeError, IndexError, RuntimeError, ValueError):
                continue  # PyTorch has no such layer for this shape
            varies = first.isfinite().all() and (first - second).abs().mean() > 0.02 * first.abs().max()
            if 2 <= first.ndim <= 4 and 1 < first.numel() <= LARGEST and varies:
                self.steps.append(step)
                self.reads.append(reads)
                values.append((first, second))
        self.outputs = sorted(set(range(len(self.shapes), len(values))).difference(*self.reads))

    def values(self, inputs, after=lambda index, x: x):
        values = [after(index, x) for index, x in enumerate(inputs)]
        for step, reads in zip(self.steps, self.reads, strict=True):
            values.append(after(len(values), step(*(values[index] for index in reads))))
        return values

    def forward(self, *inputs):
        values = self.values(inputs)
        return [values[index] for index in self.outputs]

    @torch.no_grad()
    def ideal_sqnrs(self, samples):
        """What is left of each output if nothing but each step's result is rounded to 8 bits."""
        exact = [torch.stack(column) for column in zip(*map(self.values, samples), strict=True)]
        steps = [(x.max().clamp(min=0) - x.min().clamp(max=0)) / 255 for x in exact]
        rounded = [
            self.values(sample, lambda index, x: (x / steps[index]).round() * steps[index]) for sample in samples
        ]
        return [sqnr(exact[index], torch.stack([values[index] for values in rounded])) for index in self.outputs]


def try_model(seed, kernels="helium"):
    """Check one model on the target, and return its lowest signal-to-noise ratio."""
    model = RandomModel(seed)
    samples = draw(*model.shapes, count=8, seed=seed)
    exported = export(model, samples)
    sqnrs = exported.sqnrs(exported.on_target(kernels=kernels))
    assert not exported.float_layers, f"{exported.float_layers} run in float"
    for actual, ideal in zip(sqnrs, model.ideal_sqnrs(samples), strict=True):
        assert actual >= min(FLOOR_DB, ideal - SLACK_DB), f"{actual:.1f} dB, where ideal rounding leaves {ideal:.1f}"
    return min(sqnrs)


def main(count, first=0):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    sqnrs = []
    for seed in range(first, first + count):
        try:
            sqnrs.append(try_model(seed))
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    low = sum(value < FLOOR_DB for value in sqnrs)
    print(f"{len(sqnrs)} of {count} passed; {low} of them lie below {FLOOR_DB} dB, as ideal 8-bit rounding nearly does")
    return count != len(sqnrs)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
