"""The tools that layers lower themselves with. Transposes and conversions appear only where one is asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from toolgen.ir import Graph, Origin, Quant, Requant, Tensor, ops
from toolgen.ir.tensor import BOOL, FLOAT32, INT8, INT16, INT32, UINT8
from toolgen.quantize.values import FULL_RANGE, Order, PendingTable, Value, spanning


@dataclass(frozen=True)
class ResultRange:
    """The scale that calibration chose for a result, and the clamp that follows it anyway."""

    quant: Quant
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = self.quant.quantize(np.clip([self.low, self.high], -1e30, 1e30)).tolist()
        return low, high


class Builder:
    def __init__(self, hidden: Quant, cell: Quant) -> None:
        self.graph = Graph()
        self.hidden, self.cell = hidden, cell  # the int16 scales of recurrent state
        self.origin = Origin()  # this and `target` are those of the layer being lowered
        self.target = ResultRange(Quant(1, 0))
        self.materialised: dict[PendingTable, Value] = {}
        self._made: dict[tuple[Any, ...], Value] = {}

    def apply(self, op: ops.Op, *operands: Value, quant: Quant | None = None) -> Value:
        """A layer's result, in its first operand's axis order."""
        tensor = self.graph.add(op, *(operand.tensor for operand in operands), origin=self.origin, quant=quant)
        requant = getattr(op, "requant", None)
        bounds = (requant.low, requant.high) if requant else FULL_RANGE
        return Value(tensor, operands[0].order, quant, self.target.quant, bounds)

    def move(self, op: ops.Op, x: Value, *others: Value, order: Order | None = None) -> Value:
        """The result of an operator that keeps the scale."""
        tensor = self.graph.add(op, x.tensor, *(other.tensor for other in others), origin=self.origin, quant=x.quant)
        return replace(x, tensor=tensor, order=x.order if order is None else order)

    def requant(self, steps: ArrayLike, largest: ArrayLike) -> tuple[Requant, Quant]:
        """From accumulators with these steps and magnitudes to the target, made coarser if they could overflow."""
        safe_factors = np.maximum((1 << 30) / np.maximum(largest, 1), 0.999)
        finest = float(np.max(steps / safe_factors))
        target = self.target
        if finest > target.quant.scale:
            target = replace(target, quant=Quant(finest, target.quant.zero_point))
        return Requant.of(np.divide(steps, target.quant.scale), target.quant.zero_point, *target.bounds), target.quant

    def view(self, x: Value, stored_shape: Sequence[int], order: Order | None = None) -> Value:
        """The same bytes under another shape."""
        shape = tuple(stored_shape)
        order = tuple(range(len(shape))) if order is None else order
        if x.tensor.data is not None:
            return replace(x, tensor=Tensor.constant(x.tensor.data.reshape(shape), x.quant), order=order)
        return replace(x, order=order) if shape == x.tensor.shape else self.move(ops.Reshape(shape), x, order=order)

    def arrange(self, x: Value, order: Sequence[int] | None = None) -> Value:
        """The value with its axes in this order in memory; by default, PyTorch's."""
        order, shape = tuple(range(len(x.order)) if order is None else order), x.shape
        if x.lies_in(order):
            return x if order == x.order else self.view(x, [shape[axis] for axis in order], order)
        if x.is_constant:
            return replace(x, tensor=Tensor.constant(x.data.transpose(order), x.quant), order=order)
        if (x, order) not in self._made:
            self._made[x, order] = self.move(ops.Transpose(tuple(map(x.order.index, order))), x, order=order)
        return self._made[x, order]

    def align(self, *operands: Value) -> list[Value]:
        """Operands that broadcast, all in the rank and the axis order of the largest."""
        rank = max(len(x.order) for x in operands)
        ranked = []
        for x in operands:
            extra = rank - len(x.order)
            order = (*range(extra), *(axis + extra for axis in x.order))
            ranked.append(self.view(x, (1,) * extra + x.tensor.shape, order) if extra else x)
        leader = max(ranked, key=lambda x: (not x.is_constant, x.tensor.size))
        return [self.arrange(x, leader.order) for x in ranked]

    def int8(self, x: Value, quant: Quant | None = None) -> Value:
        """A real value in int8: at the given scale, or else at its own."""
        if x.tensor.dtype == INT8:
            if quant in (None, x.quant):
                return x
            assert quant
            return self._table(x, x.q.dequantize(np.arange(-128, 128)), quant)
        return self._convert(x, quant or (spanning(x.data) if x.is_constant else x.narrow), INT8)

    def int16(self, x: Value, quant: Quant) -> Value:
        return x if (x.tensor.dtype, x.quant) == (INT16, quant) else self._convert(x, quant, INT16)

    def float32(self, x: Value) -> Value:
        if x.quant is None:
            return x
        if (x, FLOAT32) not in self._made:
            narrow = x.quant if x.tensor.dtype == INT8 else x.narrow
            self._made[x, FLOAT32] = replace(self.apply(ops.Dequantize(x.quant), x), narrow=narrow)
        return self._made[x, FLOAT32]

    def common(self, *operands: Value) -> list[Value]:
        """Operands among which a layer only selects, in one type and at one scale."""
        if not operands[0].is_real:
            return list(operands)
        if self.origin.keep_float:
            return [replace(self.float32(x), narrow=self.target.quant) for x in operands]
        if len({(x.quant, x.tensor.dtype) for x in operands}) == 1 and operands[0].quant:
            return [replace(x, narrow=self.target.quant, bounds=FULL_RANGE) for x in operands]
        return [replace(self.int8(x, self.target.quant), bounds=FULL_RANGE) for x in operands]

    def materialise(self, x: Value | PendingTable) -> Value:
        if not isinstance(x, PendingTable):
            return x
        if x not in self.materialised:
            current, self.origin = self.origin, x.origin
            self.materialised[x] = self._look_up(x)
            self.origin = current
        return self.materialised[x]

    def _convert(self, x: Value, quant: Quant | None, dtype: np.dtype[Any]) -> Value:
        assert quant
        if x.is_constant:
            return Value.constant(quant.quantize(x.data, dtype), quant)
        if (x, quant, dtype) not in self._made:
            op = ops.Rescale(x.quant, quant, dtype) if x.quant else ops.Quantize(quant, dtype)
            self._made[x, quant, dtype] = self.apply(op, x, quant=quant)
        return self._made[x, quant, dtype]

    def _look_up(self, mapped: PendingTable) -> Value:
        x, entries = mapped.source, mapped.entries.numpy()
        if mapped.entries.dtype == torch.bool:
            return self.apply(ops.Cast(BOOL), self.apply(ops.Table(entries.astype(INT8)), x))
        if not mapped.entries.is_floating_point():
            lowest = Value.constant(np.array(np.iinfo(x.tensor.dtype).min, INT32))
            index = self.apply(ops.Function("sub"), self.apply(ops.Cast(INT32), x), lowest)
            return self.move(ops.Gather(0), Value.constant(entries), index, order=x.order)
        assert mapped.narrow
        zero_point = x.quant.zero_point if x.quant else -128 * (x.tensor.dtype == UINT8)
        steps = np.arange(-128, 128) - zero_point
        scale = float(entries[-1] - entries[0]) / 255
        only_scales = 1e-30 < scale < 1e30 and np.allclose(entries, steps * scale, 1e-5, 0)
        return self._table(x, entries, Quant(scale, zero_point) if only_scales else mapped.narrow)

    def _table(self, x: Value, reals: np.ndarray, quant: Quant) -> Value:
        entries = quant.quantize(np.clip(reals, -1e30, 1e30))
        reachable = np.arange(x.bounds[0], x.bounds[1] + 1)
        if x.tensor.dtype == INT8 and np.array_equal(entries[reachable + 128], reachable):
            return replace(x, quant=quant)
        return self.apply(ops.Table(entries), x, quant=quant)
