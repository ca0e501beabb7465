"""Between scales and types."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toolgen.importers.tflite.call import Call, Rule, constant, integer_rule, rule
from toolgen.importers.tflite.integer.activations import rescaled
from toolgen.importers.tflite.integer.scaling import quant
from toolgen.ir import Array, Tensor, ops
from toolgen.ir.ops.functions import FUNCTIONS
from toolgen.ir.tensor import FLOAT32, INT8, INT16, INT32, UINT8, require

MOST_VISITS = 64


def _real(call: Call, index: int) -> Tensor:
    stored = call.stored(index)
    if stored.type == "float16" and stored.data is not None:
        return constant(stored.data.astype(FLOAT32))
    if stored.data is not None and stored.has_scale:
        shape = [-1 if axis == stored.axis else 1 for axis in range(len(stored.shape))]
        steps = (stored.data - stored.zero_points.reshape(shape)).astype(FLOAT32)
        return constant(np.asarray(steps * stored.scales.reshape(shape)))
    require(stored.scales.size <= 1, "its operand has a scale for each channel")
    x = call.input(index, INT8, UINT8, INT16)
    return call.add(ops.Dequantize(quant(x)), x)


def _quantised(call: Call, x: Tensor, like: Tensor) -> Tensor:
    op, table = ops.DividingQuantize(quant(like), like.dtype), _Tabulation(call)
    if like.dtype != UINT8 and (values := table.of(x)) is not None and table.source:
        return call.add(ops.Table(op.compute(values)), table.source)
    return call.add(op, x)


def in_float(call: Call, function: Rule) -> list[Tensor]:
    """A rule on the real values of its operands, as the converter writes an operator that has no integer form."""
    indices = (index for index in range(len(call.operator.inputs)) if call.has(index) and call.input(index).quant)
    results = function(call.with_operands({index: _real(call, index) for index in indices}))
    pairs = zip([results] if isinstance(results, Tensor) else results, call.operator.outputs, strict=False)
    stated = ((y, call.walker.declared(tensor)) for y, tensor in pairs)
    return [_quantised(call, y, like) if y.dtype == FLOAT32 and like.quant else y for y, like in stated]


def with_real_weights(call: Call) -> Tensor | Sequence[Tensor]:
    """A float layer, whose weights may be stored as integers."""
    stored = enumerate(call.operator.inputs)
    return rule[call.name](call.with_operands({index: _real(call, index) for index, x in stored if x and x.has_scale}))


@integer_rule("DEQUANTIZE")
def dequantize(call: Call) -> Tensor:
    return _real(call, 0)


@integer_rule("QUANTIZE")
def quantize(call: Call) -> Tensor:
    x = call.input(0, FLOAT32, INT8, UINT8, INT16, INT32)
    return _quantised(call, x, call.output) if x.dtype == FLOAT32 else rescaled(call, x)


class _Tabulation:
    """Float operators that depend on a single int8 tensor, as where the converter had no int8 form."""

    def __init__(self, call: Call) -> None:
        self._producers, self._visits = call.walker.producers, 0
        self.source: Tensor | None = None

    def of(self, x: Tensor) -> Array | None:
        """What x is for each value of the source, if nothing else decides it."""
        self._visits += 1
        if x.data is not None:
            return x.data.ravel() if x.size == 1 else None
        if (node := self._producers.get(x)) is None or self._visits > MOST_VISITS:
            return None
        if isinstance(node.op, ops.Dequantize) and node.inputs[0].dtype == INT8:
            self.source = self.source or node.inputs[0]
            return node.op.compute(np.arange(-128, 128)) if node.inputs[0] is self.source else None
        if not isinstance(node.op, ops.Function):
            return None
        operands = [values for operand in node.inputs if (values := self.of(operand)) is not None]
        return _as_in_c(node.op.function, operands).astype(x.dtype) if len(operands) == len(node.inputs) else None


def _as_in_c(function: str, operands: list[Array]) -> Array:
    """The C library rounds correctly but for rare cases, and NumPy's float32 functions do not."""
    if function == "rsqrt":
        return np.asarray(1 / np.sqrt(operands[0]))
    if function == "sigmoid":
        return np.asarray(1 / (1 + np.exp(-operands[0], dtype=float).astype(FLOAT32)))
    return np.asarray(FUNCTIONS[function](*(values.astype(np.float64) for values in operands)))
