"""What a kernel is, and what it may ask of the code generator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, cast

from toolgen.backends.common.c_text import type_suffix
from toolgen.backends.tally import Tally
from toolgen.ir import Array, Node, ops
from toolgen.ir.chain import Chain
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import FLOAT32
from toolgen.target import Cost, Target

AnOp = TypeVar("AnOp", bound=ops.Op)


class EmitContext(Protocol):
    """One layer's place in the generated code.

    Its C statements get the typed pointers `input0`, `input1`, ..., `output`, `output1`, ..., and `scratch` if the
    kernel's footprint has any.
    When the layer runs `by_rows`, `row` is the number of the row to make and `output` points at that row.
    """

    by_rows: bool

    def kept_rows(self, index: int) -> int:
        """Row r of an input lies at r modulo this."""

    def constant(self, label: str, data: Array) -> str:
        """Put an array among the weights, and return its C name."""

    def include(self, source: Path, **words: str) -> None:
        """Add a file of C functions, with what it includes. Each `$name` in it becomes the word of that name."""

    def routine(self, stem: str, parameters: str, body: str) -> str:
        """Add an assembly routine, shared with any layer that renders the same text, and return its C name."""


class Kernel(ABC, Generic[AnOp]):
    """One implementation of a node: what it accepts, its cost, the memory it uses, and its constants and code.

    All but the last are known before `emit`, which changes nothing in the kernel.
    """

    serves: ClassVar[Any]  # an operator class, or a union of them
    stack_bytes: ClassVar[int] = 512  # with its callers inside the model; tests hold every run to it
    family: ClassVar[str]  # its back end
    # For the default estimate of its cost. These are plain C's.
    cycles_per_mac: ClassVar[float] = 6
    cycles_per_element: ClassVar[float] = 20
    instruction_bytes: ClassVar[float] = 3.7  # in its routines, where most are 32-bit ones

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.family = vars(cls).get("family") or cls.__module__.split(".")[-2]

    def __init__(self, node: Node, target: Target) -> None:
        self.node, self.target = node, target
        self.op = cast(AnOp, node.op)
        self.x, self.y = node.inputs[0], node.output

    @property
    def kind(self) -> str:
        return self.op.name.removeprefix("float_")

    @cached_property
    def name(self) -> str:
        """In reports."""
        return f"{self.family}_{self.kind}_{type_suffix(self.x.dtype, self.y.dtype)}"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return True

    def variants(self) -> list[Self]:
        """Its ways to run the node, which trade cycles for memory. Each is a candidate."""
        return [self]

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The model's own nodes that it runs: several, if its node stands for a region."""
        return self.op.layers if isinstance(self.op, Chain) else (self.node,)

    @property
    def npu_cycles(self) -> int | None:
        """Vela's estimate, if it runs on the NPU."""
        return None

    def cycles(self) -> float:
        """On this target, with the waits for its memories. `bench.estimates` compares it with the meter."""
        return self.cycles_per_mac * self.node.macs + self.cycles_per_element * max(self.x.size, self.y.size)

    @cached_property
    def cost(self) -> Cost:
        """With the sizes of what it emits, as if no other layer shared any of that."""
        tally = Tally(self.node, not self.footprint().whole)
        tally.add_c(self.emit(tally))
        cycles = self.cycles() * self._slowdown(is_c=not tally.routines)
        return Cost(cycles, tally.code_bytes(self.instruction_bytes), tally.constant_bytes, self.footprint().scratch)

    def _slowdown(self, is_c: bool) -> float:
        """`cycles` assumes an FPU, and that C is compiled for Thumb-2."""
        tensors = (*self.node.inputs, *self.node.outputs)
        computes = not self.op.moves_only and any(tensor.dtype == FLOAT32 for tensor in tensors)
        return self.target.cpu.float_slowdown if computes else self.target.cpu.timing.integer_c if is_c else 1

    def footprint(self) -> Footprint:
        return Footprint()

    @abstractmethod
    def emit(self, context: EmitContext) -> str: ...
