"""Resource variables. The importer itself runs CALL_ONCE."""

from __future__ import annotations

import numpy as np

from toolgen.importers.tflite.call import Call, rule
from toolgen.ir import Tensor
from toolgen.ir.tensor import require


@rule("VAR_HANDLE")
def var_handle(call: Call) -> list[Tensor]:
    name = call.options["container"], call.options["shared_name"]
    call.translation.handles.update(dict.fromkeys(call.operator.outputs, name))
    return []


def _variable(call: Call) -> object:
    require(call.stored(0) in call.translation.handles, "nothing before it makes its handle")
    return call.translation.handles[call.stored(0)]


@rule("READ_VARIABLE")
def read_variable(call: Call) -> Tensor:
    name, y = _variable(call), call.output
    initial = call.translation.initial.get(name, np.zeros(y.shape, y.dtype))
    return call.translation.variable(name, initial, y.quant)


@rule("ASSIGN_VARIABLE")
def assign_variable(call: Call) -> list[Tensor]:
    name, x, assigned = _variable(call), call.input(1), call.translation.assigned
    old = assigned.get(name, x)
    require((x.size, x.dtype) == (old.size, old.dtype), f"it assigns {x} to a variable of {old}")
    assigned[name] = call.reshape(x, old.shape)
    return []
