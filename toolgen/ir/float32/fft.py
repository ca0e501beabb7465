"""The fast Fourier transform: Stockham's passes of radix 2 to 5, which need no bit reversal.

The butterflies are written once, on `Complex`. The reference runs them on arrays, and a back end on its registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol, Self, TypeVar

import numpy as np

from toolgen.ir.float32.arithmetic import add, fused, multiply, rounded
from toolgen.ir.tensor import FLOAT32, Array


class Complex(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def conjugate(self) -> Self: ...
    def scaled(self, factor: float, /) -> Self: ...

    def plus_turned(self, other: Self, sign: int, /) -> Self:
        """self + sign * i * other"""

    def plus_scaled(self, *terms: tuple[Self, float]) -> Self:
        """Each product is fused into the sum."""

    def times(self, other: Self, /) -> Self:
        """The products of self's real part are rounded; those of its imaginary part are fused into them."""

    def weighted(self, other: Self, /) -> Self:
        """Real part by real part, and imaginary by imaginary."""


Z = TypeVar("Z", bound=Complex)


def butterfly(radix: int, x: Callable[[int], Z]) -> Iterator[tuple[int, Z]]:
    """The forward transform of `radix` points. Each result comes with its index, in an order that spares registers."""

    def sum_and_difference(first: int, second: int) -> tuple[Z, Z]:
        a, b = x(first), x(second)
        return a + b, a - b

    def mirrored(index: int, even: Z, odd: Z) -> Iterator[tuple[int, Z]]:
        yield index, even.plus_turned(odd, -1)
        yield radix - index, even.plus_turned(odd, 1)

    (cos1, cos2), (sin1, sin2) = ([f(2 * math.pi * k / radix) for k in (1, 2)] for f in (math.cos, math.sin))
    if radix == 2:
        yield from enumerate(sum_and_difference(0, 1))
    elif radix == 3:
        (total, difference), first = sum_and_difference(1, 2), x(0)
        yield 0, first + total
        yield from mirrored(1, first.plus_scaled((total, cos1)), difference.scaled(sin1))
    elif radix == 4:
        (even_sum, even_difference), (odd_sum, odd_difference) = sum_and_difference(0, 2), sum_and_difference(1, 3)
        yield 0, even_sum + odd_sum
        yield 2, even_sum - odd_sum
        yield from mirrored(1, even_difference, odd_difference)
    else:
        (sum1, difference1), (sum2, difference2) = sum_and_difference(1, 4), sum_and_difference(2, 3)
        odd1 = difference1.scaled(sin1).plus_scaled((difference2, sin2))
        odd2 = difference1.scaled(sin2).plus_scaled((difference2, -sin1))
        first = x(0)
        yield 0, first + sum1 + sum2
        even1, even2 = first.plus_scaled((sum1, cos1), (sum2, cos2)), first.plus_scaled((sum1, cos2), (sum2, cos1))
        yield from mirrored(1, even1, odd1)
        yield from mirrored(2, even2, odd2)


def untangle(low: Z, high: Z, twiddle: Z) -> tuple[Z, Z]:
    """Between bins k and n - k of the transform of 2n real numbers, and of the same taken as n complex ones."""
    mirror = high.conjugate()
    even, odd = low + mirror, (low - mirror).times(twiddle)
    return even + odd, (even - odd).conjugate()


def radices(length: int) -> list[int] | None:
    """None if the length has a prime factor above 5."""
    found = []
    for radix in (4, 2, 3, 5):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def _roots(turns: Array) -> Array:
    """exp(2 pi i turns) as pairs. Rounding to a grid keeps the host's last bit out of them, and makes zeros exact."""
    parts = np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], -1)
    return np.asarray(np.rint(parts * 2.0**32) / 2.0**32 + 0.0, FLOAT32)


@dataclass(frozen=True)
class Pass:
    """Butterfly q of group p reads [point][p][q], and writes [p][result][q]."""

    radix: int
    groups: int
    stride: int  # the butterflies in a group, which share their twiddle factors
    inverse: bool

    @cached_property
    def twiddles(self) -> Array:
        """[group][result - 1][2]"""
        turns = np.outer(np.arange(self.groups), np.arange(1, self.radix)) / (self.groups * self.radix)
        return _roots(turns if self.inverse else -turns)

    def results(self, x: Callable[[int], Z], twiddle: Callable[[int], Z]) -> Iterator[tuple[int, Z]]:
        for forward_index, y in butterfly(self.radix, x):
            index = -forward_index % self.radix if self.inverse else forward_index
            yield index, y.times(twiddle(index - 1)) if index and self.groups > 1 else y


@cache
def passes(length: int, inverse: bool) -> tuple[Pass, ...]:
    factors = radices(length) or []
    strides = [math.prod(factors[:index]) for index in range(len(factors))]
    return tuple(Pass(radix, length // radix // s, s, inverse) for radix, s in zip(factors, strides, strict=True))


@cache
def untangling_twiddles(length: int, inverse: bool) -> Array:
    """For bins 1 to just below the middle of `length` complex numbers."""
    turns = np.arange(1, (length + 1) // 2) / (2 * length) + 0.25
    return _roots(turns if inverse else -turns)


@dataclass(frozen=True)
class Pairs:
    """Complex numbers as a last axis of two."""

    parts: Array

    def __add__(self, other: Pairs) -> Pairs:
        return Pairs(add(self.parts, other.parts))

    def __sub__(self, other: Pairs) -> Pairs:
        return Pairs(rounded(np.subtract, self.parts, other.parts))

    def conjugate(self) -> Pairs:
        return Pairs(multiply(self.parts, _CONJUGATING))

    def scaled(self, factor: float) -> Pairs:
        return Pairs(multiply(self.parts, np.float32(factor)))

    def plus_turned(self, other: Pairs, sign: int) -> Pairs:
        return Pairs(add(self.parts, other.parts[..., ::-1] * (-sign * _CONJUGATING)))

    def plus_scaled(self, *terms: tuple[Pairs, float]) -> Pairs:
        total = self.parts
        for term, factor in terms:
            total = fused(term.parts, np.float32(factor), total)
        return Pairs(total)

    def times(self, other: Pairs) -> Pairs:
        turned = other.parts[..., ::-1] * -_CONJUGATING
        return Pairs(fused(self.parts[..., 1:], turned, multiply(self.parts[..., :1], other.parts)))

    def weighted(self, other: Pairs) -> Pairs:
        return Pairs(multiply(self.parts, other.parts))


_CONJUGATING = np.array([1, -1], FLOAT32)


def transform(x: Array, inverse: bool) -> Array:
    """Of flushed [rows, length, 2], with no scaling."""
    for step in passes(x.shape[1], inverse):
        x = _run(step, x)
    return x


def _run(step: Pass, x: Array) -> Array:
    points = x.reshape(len(x), step.radix, step.groups, step.stride, 2)
    y = np.empty((len(x), step.groups, step.radix, step.stride, 2), FLOAT32)
    for index, result in step.results(lambda j: Pairs(points[:, j]), lambda k: Pairs(step.twiddles[:, k, None])):
        y[:, :, index] = result.parts
    return y.reshape(x.shape)


def untangled(x: Array, length: int, inverse: bool) -> Array:
    """Forward, from `length` complex numbers to twice the length + 1 bins of real input. Inverse, the other way."""
    y, pairs = np.zeros((len(x), length + 1, 2), FLOAT32), (length - 1) // 2
    low, high = slice(1, pairs + 1), slice(length - 1, length - 1 - pairs, -1)
    results = untangle(Pairs(x[:, low]), Pairs(x[:, high]), Pairs(untangling_twiddles(length, inverse)))
    y[:, low], y[:, high] = (result.parts for result in results)
    if length % 2 == 0:
        y[:, length // 2] = multiply(x[:, length // 2], 2 * _CONJUGATING)
    a, b = x[:, 0, 0], x[:, length, 0] if inverse else x[:, 0, 1]
    ends = np.stack([add(a, b), add(a, -b)], -1)
    if inverse:
        return np.concatenate([ends[:, None], y[:, 1:length]], 1)
    y[:, ::length, 0] = multiply(ends, np.float32(2))
    return y
