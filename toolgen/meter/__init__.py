"""Exact instructions and modelled Cortex-M55 cycles for one call in a Corstone-300 image. See docs/performance.md."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from toolgen.meter import pipeline, trace
from toolgen.support.errors import ToolgenError

PROGRAMS = (trace.DISASSEMBLER, pipeline.SCHEDULER, trace.HOST_COMPILER, trace.EMULATOR)
HOW_TO_GET = "On Debian and Ubuntu: sudo apt-get install llvm-19 gcc qemu-system-arm"


@dataclass(frozen=True)
class Cost:
    instructions: int
    cycles: int


def missing_programs() -> list[str]:
    return [program for program in PROGRAMS if not shutil.which(program)]


def measure(image: Path, model: str) -> list[Cost]:
    """The first inference after reset: each step's cost in a profiling build, or else one cost for them all."""
    if missing := missing_programs():
        raise ToolgenError(f"modelling cycles needs {', '.join(missing)}. {HOW_TO_GET}")
    steps = trace.executed(image, f"{model}_invoke")
    cycles = pipeline.cycles({stretch for step in steps for stretch, _ in step})
    return [
        Cost(
            sum(len(stretch) * runs for stretch, runs in step),
            round(sum(cycles[stretch] * runs for stretch, runs in step)),
        )
        for step in steps
    ]
