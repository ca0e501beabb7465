"""Between scales and types."""

from __future__ import annotations

import numpy as np

from toolgen.importers.tflite.call import Call, rule
from toolgen.importers.tflite.rules.activations import rescaled
from toolgen.importers.tflite.scaling import Factor, quant, scale
from toolgen.ir import Array, Tensor, ops
from toolgen.ir.ops.plain import FUNCTIONS
from toolgen.ir.ops.requantize import DividingQuantize
from toolgen.ir.tensor import FLOAT32, INT8, INT16, INT32, UINT8, require

LONGEST_CHAIN = 16


@rule("DEQUANTIZE")
def dequantize(call: Call) -> Tensor:
    if (stored := call.stored(0)).type == "float16" and stored.data is not None:
        return Tensor.constant(stored.data.astype(FLOAT32))
    require(stored.scales.size <= 1, "its operand has a scale for each channel")
    x = call.input(0, INT8, UINT8, INT16)
    return call.add(ops.Dequantize(quant(x)), x)


@rule("QUANTIZE")
def quantize(call: Call) -> Tensor:
    x, y = call.input(0, FLOAT32, INT8, UINT8, INT16, INT32), call.output
    if x.dtype != FLOAT32:
        return rescaled(call, x, Factor.of(scale(x) / scale(y)))
    op = DividingQuantize(quant(y), y.dtype)
    if y.dtype != UINT8 and (found := _tabulate(call, x, LONGEST_CHAIN)):
        return call.add(ops.Table(op.compute(found[1])), found[0])
    return call.add(op, x)


def _tabulate(call: Call, x: Tensor, depth: int) -> tuple[Tensor, Array] | None:
    """If the float x is a function of one int8 tensor, as where the converter had no int8 form: that, and a table."""
    node = call.translation.producers.get(x)
    if node is None or not depth:
        return None
    if isinstance(node.op, ops.Dequantize) and node.inputs[0].dtype == INT8:
        return node.inputs[0], node.op.compute(np.arange(-128, 128))
    variables = {operand for operand in node.inputs if operand.data is None or operand.size > 1}
    if not isinstance(node.op, ops.Function) or len(variables) != 1 or {y.dtype for y in node.inputs} != {FLOAT32}:
        return None
    if not (found := _tabulate(call, variables.pop(), depth - 1)):
        return None
    # The C library rounds correctly but for rare cases, and NumPy's float32 functions do not.
    operands = [found[1] if operand.data is None else operand.data.ravel() for operand in node.inputs]
    function = node.op.function
    if function in ("rsqrt", "sigmoid"):  # these round between their steps
        inner = np.sqrt(operands[0]) if function == "rsqrt" else 1 + np.exp(-operands[0], dtype=float).astype(FLOAT32)
        return found[0], 1 / inner
    return found[0], FUNCTIONS[function](*(values.astype(np.float64) for values in operands)).astype(FLOAT32)
