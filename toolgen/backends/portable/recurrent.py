"""LSTM and GRU. Each time step is two matrix products, and then the cell's formulas.

The products leave their 32-bit pre-activations in the scratch, gate after gate in PyTorch's order:

    scratch    | input | forget | cell | output |    | input | forget | cell | output |
                 from x                                from h, `side` words further on
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from toolgen.backends.common.c_text import c_type, indent, plus, type_suffix
from toolgen.backends.common.elementwise import call, call_cycles
from toolgen.backends.common.emitter import Operand, Sweep, Translation
from toolgen.backends.kernel import AnOp, EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.backends.portable.translator import cycles_in_c, in_c
from toolgen.ir import Tensor, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.recurrent import GATE_LIMIT, GATES
from toolgen.ir.tensor import INT16, INT32
from toolgen.target import Target

STEP_CYCLES = 60  # in C


class CellKernel(Kernel[AnOp]):
    """A loop over time, whose cell is in assembly if the back end gives it a translator."""

    translate: ClassVar[Callable[[Sweep, Target], Translation] | None] = None

    @property
    def units(self) -> int:
        return self.y.shape[2]

    @property
    @abstractmethod
    def sweep(self) -> Sweep: ...

    def cell_cycles(self) -> float:
        if translate := type(self).translate:
            return call_cycles(translate(self.sweep, self.target), self.sweep, self.target)
        return self.units * cycles_in_c(*self.sweep.formulas)

    def update(self, context: EmitContext, pointers: Sequence[str]) -> str:
        """One step of every unit. The pointers are the sweep's arguments."""
        if translate := type(self).translate:
            return call(context, f"{self.op.name}_cell", translate(self.sweep, self.target), pointers)
        context.include(C / "fixed_point.h")
        outputs, inputs = (
            [f"{pointers[x.argument]}[{plus('unit', x.start)}]" for x in operands]
            for operands in (self.sweep.outputs, self.sweep.inputs)
        )
        text = in_c(self.sweep.formulas, inputs, context)
        stores = "\n".join(f"{output} = {value};" for output, value in zip(outputs, text.values, strict=True))
        return f"for (int unit = 0; unit < {self.units}; unit++) {{\n{indent(text.statements + stores)}\n}}"


class Recurrent(CellKernel[ops.Recurrent]):
    serves = ops.Recurrent
    cycles_per_mac = 9.0
    over_read = 0

    @property
    def side(self) -> int:
        """With room for a last vector that is only partly used."""
        rows = len(self.op.from_input.weights)
        return rows + -rows % 4

    @property
    def sweep(self) -> Sweep:
        """Its arguments are the output, the gates, h, and an LSTM's c."""
        starts = (side + gate * self.units for side in (0, self.side) for gate in range(GATES[self.op.cell]))
        state = [Operand(1 + index, INT16) for index in range(len(self.node.inputs) - 1, 0, -1)]
        gates = (Operand(1, INT32, start=start) for start in starts)
        return Sweep(self.op.formulas, (*state, Operand(0, self.y.dtype)), (*gates, state[0]), self.units)

    def cycles(self) -> float:
        gates = self.cycles_per_element * 2 * self.side
        return self.cycles_per_mac * self.node.macs + self.y.size // self.units * (
            STEP_CYCLES + gates + self.cell_cycles()
        )

    def footprint(self) -> Footprint:
        return Footprint(2 * 4 * self.side + self.over_read, self.over_read)

    def project(self, context: EmitContext, side: ops.Projection, operand: Tensor, source: str, gates: str) -> str:
        """The C that makes one side's gates."""
        suffix, (rows, depth) = type_suffix(operand.dtype), side.weights.shape
        context.include(C / "recurrent.h", suffix=suffix, type=c_type(operand.dtype), limit=str(GATE_LIMIT))
        factors = context.constant("factors", np.column_stack([side.multipliers, side.shifts, side.bias]))
        weights = context.constant("weights", side.weights)
        return f"project_{suffix}({weights}, {factors}, {source}, {gates}, {rows}, {depth});"

    def emit(self, context: EmitContext) -> str:
        """The state is updated in place, among the outputs."""
        op, (steps, batch, depth), (x, *state) = self.op, self.x.shape, self.node.inputs
        names, step = (
            ("hidden", "cell")[: len(state)],
            f"({steps - 1} - turn / {batch})" if op.reverse else f"turn / {batch}",
        )
        body = [
            f"const int item = turn % {batch}, position = {step} * {batch} + item;",
            f"{c_type(self.y.dtype)} *next = output + position * {self.units};",
            *(f"int16_t *{name} = output{index} + item * {self.units};" for index, name in enumerate(names, 1)),
            self.project(context, op.from_input, x, f"input0 + position * {depth}", "gates"),
            self.project(context, op.from_hidden, state[0], "hidden", f"gates + {self.side}"),
            self.update(context, ["next", "gates", *names]),
        ]
        start = "".join(f"memcpy(output{n}, input{n}, {part.nbytes});\n" for n, part in enumerate(state, 1))
        loop = f"for (int turn = 0; turn < {steps * batch}; turn++) {{\n" + indent("\n".join(body)) + "\n}"
        return f"{start}int32_t *gates = scratch;\n{loop}"
