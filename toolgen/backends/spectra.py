"""Spectral operators as every back end runs them: a frame at a time, in steps that alternate between two buffers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from toolgen.backends.c_text import Loop, loop_nest, plus
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.ir import Array
from toolgen.ir.float32 import fft
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.spectral import Fft, FilterBank, InverseRealFft, Magnitude, Stft

SPECTRAL_OPS = Stft | Fft | InverseRealFft | Magnitude | FilterBank
ENDS = Path(__file__).with_name("portable") / "c/untangle_ends.h"
SLACK = 32  # bytes that a step may read past its input
Step = Callable[[EmitContext, str, str], str]  # C that reads from its last argument, and writes to the one before


def bank_weights(bank: FilterBank) -> Array:
    """Each group's biases, and then its weights."""
    return np.insert(bank.weights, bank.lengths.cumsum() - bank.lengths, bank.padded_bias, axis=0)


class SpectralKernel(Kernel[SPECTRAL_OPS]):
    over_read = 0

    @abstractmethod
    def fft_pass(self, step: fft.Pass, window: Array | None, context: EmitContext, y: str, x: str) -> str: ...

    @abstractmethod
    def untangle(self, length: int, inverse: bool, context: EmitContext, y: str, x: str) -> str:
        """The bins that come in pairs."""

    @abstractmethod
    def magnitude(self, op: Magnitude, count: int, context: EmitContext, y: str, x: str) -> str: ...

    @abstractmethod
    def filter_bank(self, bank: FilterBank, context: EmitContext, y: str, x: str) -> str: ...

    @property
    def length(self) -> int:
        """The complex points of its transform."""
        match self.op:
            case Stft(window=window):
                return int(window.size) // 2
            case Fft() | InverseRealFft():
                return self.x.shape[-2] - isinstance(self.op, InverseRealFft)
        return 0

    def _passes(self, inverse: bool, window: Array | None = None) -> list[Step]:
        steps = enumerate(fft.passes(self.length, inverse))
        return [partial(self.fft_pass, step, None if index else window) for index, step in steps]

    def _untangle(self, inverse: bool, context: EmitContext, y: str, x: str) -> str:
        context.include(ENDS)
        ends = f"untangle_ends_f32({y}, {x}, {self.length}, {int(inverse)});"
        return f"{self.untangle(self.length, inverse, context, y, x)}\n{ends}" if self.length > 2 else ends

    def _steps(self) -> list[Step]:
        match op := self.op:
            case Stft():
                steps: list[Step] = [*self._passes(False, op.half_window), partial(self._untangle, False)]
                steps += [partial(self.magnitude, op.magnitude, self.length + 1)] if op.magnitude else []
                steps += [partial(self.filter_bank, op.bank)] if op.bank else []
                return steps
            case Fft():
                return self._passes(op.inverse)
            case InverseRealFft():
                return [partial(self._untangle, True), *self._passes(True)]
            case Magnitude():
                return [partial(self.magnitude, op, self.y.size)]
        return [partial(self.filter_bank, op)]

    def _frames(self) -> list[Loop]:
        """With the input's and the output's strides."""
        x, y = self.x, self.y
        if isinstance(self.op, Stft):
            signals, frames = x.size // x.shape[-1], self.op.frames(x.shape[-1])
            return [(signals, (x.shape[-1], y.size // signals)), (frames, (self.op.hop, y.size // signals // frames))]
        rows = 1 if isinstance(self.op, Magnitude) else x.size // x.shape[-1] // (x.shape[-2] if self.length else 1)
        return [(rows, (x.size // rows, y.size // rows))]

    def footprint(self) -> Footprint:
        buffers = min(len(self._steps()) - 1, 2)
        return Footprint(scratch=buffers and buffers * 8 * (self.length + 1) + SLACK, over_read=self.over_read)

    def emit(self, context: EmitContext) -> str:
        steps = self._steps()
        names = ["first", "second"][: len(steps) - 1]
        buffers = [
            f"float *{name} = {plus('(float *)scratch', index * 2 * (self.length + 1))};\n"
            for index, name in enumerate(names)
        ]

        def frame(at: str, to: str) -> str:
            places = [plus("input0", at), *(names[index % 2] for index in range(len(steps) - 1)), plus("output", to)]
            return "\n".join(step(context, y, x) for step, x, y in zip(steps, places, places[1:], strict=False))

        return "".join(buffers) + loop_nest(self._frames(), 2, frame)
