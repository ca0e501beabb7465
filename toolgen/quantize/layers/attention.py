"""Softmax, masks and attention."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from toolgen.ir import ops
from toolgen.ir.tensor import INT8
from toolgen.quantize.builder import Builder
from toolgen.quantize.core import Layer
from toolgen.quantize.values import FULL_RANGE, Value

SHORT_ROW = 16  # up to here, steps of 1/256 resolve even a flat row
MAX_BITS = 16
MASK_MARGIN = 6  # all masked scores together keep less than exp(-6) of a row


@dataclass(eq=False)
class Softmax(Layer):
    axis: int

    def forward(self, x: Tensor) -> Tensor:
        return x.softmax(self.axis)

    def lower(self, build: Builder, x: Value) -> Value:
        x, bits = build.arrange(build.int8(x), x.with_last(self.axis)), 8
        if x.shape[self.axis] > SHORT_ROW:  # as fine as leaves room for half as much again as calibration saw
            bits = min(max(math.floor(-math.log2(1.5 * build.target.quant.scale)), 8), MAX_BITS)
        op = ops.Softmax.of(x.q.scale, bits)
        return build.apply(op, x, quant=op.output)

    def lower_float(self, build: Builder, x: Value) -> Value:
        return build.apply(ops.FloatSoftmax(), build.arrange(build.float32(x), x.with_last(self.axis)))


@dataclass(eq=False)
class Mask(Layer):
    """Hides scores from a softmax along `axis`.

    On the device they become the lowest int8. Here they lie just far enough below their row's largest, so that
    calibration finds a range in which the lowest int8 does too.
    """

    axis: int
    selects = True

    def forward(self, scores: Tensor, hidden: Tensor) -> Tensor:
        largest = scores.masked_fill(hidden, -math.inf).amax(self.axis, keepdim=True).nan_to_num(neginf=0)
        return torch.where(hidden, largest - MASK_MARGIN - math.log(scores.shape[self.axis]), scores)

    def lower(self, build: Builder, scores: Value, hidden: Value) -> Value:
        scores = replace(build.int8(scores, build.target.quant), bounds=FULL_RANGE)
        if hidden.is_constant:
            ceilings = Value.constant(np.where(hidden.data, -128, 127).astype(INT8), scores.quant)
            return build.apply(ops.Function("minimum"), *build.align(scores, ceilings), quant=scores.quant)
        lowest = Value.constant(np.array(-128, INT8), scores.quant)
        return build.apply(ops.Function("where"), *build.align(hidden, lowest, scores), quant=scores.quant)
