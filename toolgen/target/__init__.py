"""What code is compiled for: a core, its memories and an NPU, with the cost of code on them. Imports nothing heavy."""

from dataclasses import dataclass

from toolgen.target.cost import SPEED, Cost, Objective
from toolgen.target.cpu import CPUS, Cpu, Feature, Timing
from toolgen.target.memory import ZERO_WAIT, Speed
from toolgen.target.npu import Npu

__all__ = ["CPUS", "ZERO_WAIT", "Cost", "Cpu", "Feature", "Npu", "Objective", "Speed", "Target", "Timing"]


@dataclass(frozen=True)
class Target:
    """The default is a Cortex-M55 with zero-wait memory."""

    cpu: Cpu = CPUS["cortex-m55"]
    code: Speed = ZERO_WAIT  # of the memory that the kernels will lie in
    weights: Speed = ZERO_WAIT
    npu: Npu | None = None  # if the build is to use it
    cmsis_nn: tuple[int, int] = (0, 0)  # the library's release, if the build is to call it
    objective: Objective = SPEED
    is_sketch: bool = False  # only estimates are wanted, so few tiles are tried
