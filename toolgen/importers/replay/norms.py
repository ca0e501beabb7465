"""Find layer normalisations that a converter has taken apart, whose pieces would each be rounded to 8 bits.

Every version of Keras and of the converters spells them differently, with reshapes and correction terms between. So
they are known by what they do: the calls that follow a mean, and read nothing but its operand, run on probes, and the
first result that is always `normalised * gamma + beta` is replaced.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from toolgen.importers.replay import common
from toolgen.importers.replay.program import Call, Value

MAX_CALLS = 24
MAX_WORK = 1 << 25  # elements that may be probed in all; the rest of a huge model stays as it is
FITTED_SCALES = (10, 10, 10)
CHECKED_SCALES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1, 1e3)  # the small ones tell epsilons apart
TOLERANCE = 1e-3


def rewrite(calls: Sequence[Call]) -> None:
    readers: dict[Value, list[int]] = defaultdict(list)
    for index, call in enumerate(calls):
        for operand in call.operands:
            readers[operand].append(index)
    work = 0
    for call in calls:
        if call.function is common.mean and call.args[1] and call.args[0].example.is_floating_point():
            x, axes = call.args[:2]
            region = list(_region(x, calls, readers))
            if sum(_reduces_alike(other, call) for other in region) > 1:  # for the mean and the variance
                work += x.example.numel()
                if work <= MAX_WORK:
                    _replace_first_norm(x, axes, region)


def normalise(x: Tensor, axes: Sequence[int], epsilon: float, gamma: Tensor | float, beta: Tensor | float) -> Tensor:
    last = tuple(range(-len(axes), 0))
    rows = x.movedim(tuple(axes), last)
    return F.layer_norm(rows, rows.shape[-len(axes) :], eps=epsilon).movedim(last, tuple(axes)) * gamma + beta


def _reduces_alike(call: Call, like: Call) -> bool:
    def sizes(call: Call) -> tuple[int, int]:
        return call.operands[0].example.numel(), call.results[0].example.numel()

    return sizes(call) == sizes(like)


def _region(x: Value, calls: Sequence[Call], readers: dict[Value, list[int]]) -> Iterator[Call]:
    """The first calls that depend on nothing but x, and on no tensor larger than it."""
    inside, waiting = {x}, sorted(readers[x][:MAX_CALLS])
    while waiting and len(inside) <= MAX_CALLS:
        call = calls[heapq.heappop(waiting)]
        values = (*call.operands, *call.results)
        is_small = all(isinstance(y.example, Tensor) and y.example.numel() <= x.example.numel() for y in values)
        is_real = is_small and len(call.results) == 1 and call.results[0].example.is_floating_point()
        if is_real and call.results[0] not in inside and all(y in inside or y.is_constant for y in call.operands):
            inside.add(call.results[0])
            for index in readers[call.results[0]][:MAX_CALLS]:
                heapq.heappush(waiting, index)
            yield call


def _replace_first_norm(x: Value, axes: Sequence[int], region: list[Call]) -> None:
    generator = torch.Generator().manual_seed(0)
    probes = [(torch.randn(x.shape, generator=generator) + 1) * scale for scale in (*FITTED_SCALES, *CHECKED_SCALES)]
    runs = [{x: probe} for probe in (-probes[0], *probes)]
    epsilons = [0.0]
    for call in region:
        epsilons = [*(number for number in _numbers(call) if 0 < number <= 1), *epsilons]
        for run in runs:
            (run[call.results[0]],) = call.run(lambda value, run=run: run.get(value, value.example))  # type: ignore[misc]
        if call.results[0].shape != x.shape:
            continue
        mirrored, *results = (run[call.results[0]] for run in runs)
        beta = _least((results[0] + mirrored) / 2, 0)
        for epsilon in dict.fromkeys(epsilons):
            fitted = [normalise(probe, axes, epsilon, 1, 0) for probe in probes[: len(FITTED_SCALES)]]
            pairs = zip(fitted, results, strict=False)
            gamma = _least(sum(n * (y - beta) for n, y in pairs) / sum(n * n for n in fitted), 1)  # type: ignore[arg-type]
            expected = (normalise(probe, axes, epsilon, gamma, beta) for probe in probes)
            if gamma.any() and all(_is_close(y, wanted, gamma) for y, wanted in zip(results, expected, strict=True)):
                call.function, call.args, call.kwargs = normalise, (x, axes, epsilon, Value(gamma), Value(beta)), {}
                return


def _numbers(call: Call) -> Iterator[float]:
    for argument in (*call.args, *call.kwargs.values()):
        if isinstance(argument, float):
            yield argument
        elif isinstance(argument, Value) and argument.is_constant and argument.example.numel() == 1:
            yield argument.example.item()


def _least(fitted: Tensor, neutral: float) -> Tensor:
    """Without the axes along which it does not vary."""
    unit = torch.ones(())
    if _is_close(fitted, unit * neutral, unit / 10):
        return unit * neutral
    for axis in range(fitted.ndim):
        middle = fitted.median(axis, keepdim=True).values
        fitted = middle if _is_close(fitted, middle, fitted) else fitted
    return fitted


def _is_close(x: Tensor, y: Tensor, size: Tensor) -> bool:
    return bool((x - y).abs().max() <= TOLERANCE * size.abs().max())
