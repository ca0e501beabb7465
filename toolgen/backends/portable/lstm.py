"""TFLM's LSTM: a loop over time round two linear layers, each by its back end's best kernel, and the cell."""

from __future__ import annotations

from functools import cached_property

from toolgen.backends.common.c_text import c_type, indent, loop_nest, plus
from toolgen.backends.common.emitter import Operand, Sweep
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.recurrent import CellKernel
from toolgen.backends.selection import candidates
from toolgen.backends.table import OWN_SETS
from toolgen.ir import Graph, Tensor, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import INT16

ALIGNMENT = 16


class Lstm(CellKernel[ops.IntegerLstm]):
    """Its scratch holds the gates from the input, the gates from the hidden state, and the linear kernels' own."""

    serves = ops.IntegerLstm

    @property
    def gate_bytes(self) -> int:
        return 8 * self.units + -8 * self.units % ALIGNMENT

    @cached_property
    def projections(self) -> list[Kernel]:
        return [self._best(side) for side in (self.op.from_input, self.op.from_hidden)]

    def _best(self, op: ops.Linear) -> Kernel:
        graph = Graph()
        graph.add(op, Tensor((1, op.weights.shape[1]), self.x.dtype), origin=self.node.origin)
        backends = OWN_SETS[self.family]
        offers = [kernel for backend in backends for kernel in candidates(graph.nodes[0], backend, self.target)]
        return min((kernel for kernel in offers if kernel.footprint().whole), key=lambda kernel: kernel.cycles())

    @property
    def sweep(self) -> Sweep:
        """The cell, as a routine of the next hidden state, the cell's state and the gates."""
        starts = [gate * self.units + side for side in (0, self.gate_bytes // 2) for gate in range(4)]
        hidden, cell, gates = Operand(0, self.y.dtype), Operand(1, INT16), (Operand(2, INT16, start=n) for n in starts)
        return Sweep(self.op.formulas, (cell, hidden), (*gates, cell), self.units)

    def cycles(self) -> float:
        return self.y.size // self.units * (self.cell_cycles() + sum(kernel.cycles() for kernel in self.projections))

    def footprint(self) -> Footprint:
        parts = [kernel.footprint() for kernel in self.projections]
        scratch = 2 * self.gate_bytes + max(part.scratch for part in parts)
        return Footprint(scratch=scratch, over_read=max(ALIGNMENT, *(part.over_read for part in parts)))

    def _project(self, context: EmitContext, side: int, x: str) -> str:
        """A block in which the linear kernel finds the names that it expects."""
        kernel = self.projections[side]
        names = f"const {c_type(self.x.dtype)} *input0 = {x};\n"
        names += f"int16_t *output = {plus('gates', side * self.gate_bytes // 2)};\n"
        names += f"void *scratch = gates + {self.gate_bytes};\n" * bool(kernel.footprint().scratch)
        return f"{{\n{indent(names + kernel.emit(context))}\n}}\n"

    def emit(self, context: EmitContext) -> str:
        (batch, steps, depth), units, kind = self.x.shape, self.units, c_type(self.x.dtype)
        step = self._project(context, 0, "x") + self._project(context, 1, "hidden")
        step += self.update(context, ["next", "cell", "gates"])

        def sequence(state: str) -> str:
            return (
                f"const {kind} *hidden = {plus('input1', state)};\nint16_t *cell = {plus('output2', state)};\n"
                f"for (int step = 0; step < {steps}; step++, x += {depth}, hidden = next, next += {units}) {{\n"
                f"{indent(step)}\n}}\nmemcpy({plus('output1', state)}, hidden, {units} * sizeof *hidden);"
            )

        return (
            f"const {kind} *x = input0;\n{kind} *next = output;\nint16_t *gates = (int16_t *)scratch;\n"
            f"memcpy(output2, input2, {self.node.inputs[2].nbytes});\n{loop_nest([(batch, (units,))], 1, sequence)}"
        )
