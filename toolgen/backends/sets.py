"""Which kernel serves a node: the first in the chosen set that accepts it."""

from __future__ import annotations

from toolgen.backends.cmsis_nn.kernels import KERNELS as CMSIS_NN
from toolgen.backends.helium import KERNELS as HELIUM
from toolgen.backends.kernel import Kernel, Target
from toolgen.backends.portable import KERNELS as PORTABLE
from toolgen.ir import Node


def choose(node: Node, kernel_set: str, target: Target) -> Kernel:
    candidates = [
        *(CMSIS_NN if kernel_set == "cmsis-nn" else ()),
        *(HELIUM if kernel_set != "portable" and target.isa == "mve" else ()),
        *PORTABLE,
    ]
    return next(kind for kind in candidates if isinstance(node.op, kind.serves) and kind.accepts(node, target))(
        node, target
    )
