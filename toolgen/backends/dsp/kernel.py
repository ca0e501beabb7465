"""What the kernels for the DSP extension have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from toolgen.asm import Code, Pointer, isa
from toolgen.backends.kernel import AnOp, Kernel

WORD = 4
LARGEST_OFFSET = 4095  # of a load or store


class DspKernel(Kernel[AnOp]):
    cycles_per_mac = 1.5
    cycles_per_element = 8


def new_code() -> Code:
    return Code(vectors=0, isa=isa.DSP)


def in_batches(
    code: Code,
    count: int,
    batch: int,
    sizes: Mapping[Pointer, int],
    body: Callable[[range], None],
    on_stack: bool = False,
) -> None:
    """Call `body` on the indices of each batch of a run. `sizes` are each pointer's bytes from one to the next."""
    whole, rest = divmod(count, batch)
    if whole:
        with (code.stack_loop if on_stack else code.loop)(
            whole, {pointer: size * batch for pointer, size in sizes.items()}
        ):
            body(range(batch))
    if rest:
        body(range(count - rest, count))
