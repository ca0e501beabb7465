"""Arithmetic on pairs of elements."""

from __future__ import annotations

from toolgen.importers.tflite.call import Call, rule
from toolgen.importers.tflite.scaling import Factor, quant, requant
from toolgen.ir import Tensor, ops
from toolgen.ir.tensor import INT8


@rule("ADD")
def add(call: Call) -> Tensor:
    a, b, y = call.input(0, INT8), call.input(1, INT8), call.output
    unit = 2 * max(quant(a).scale, quant(b).scale)
    left, right = (ops.Addend(quant(x).zero_point, *Factor.of(quant(x).scale / unit)) for x in (a, b))
    scaling = requant([Factor.of(unit / (1 << 20) / quant(y).scale)], y, call.options["fused_activation_function"])
    return call.add(ops.Add(left, right, scaling), a, b)
