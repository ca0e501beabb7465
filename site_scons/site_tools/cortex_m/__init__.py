"""The cortex_m tool: builders from a PyTorch model to Cortex-M firmware. See docs/builders.md."""

from SCons.Environment import Base as Environment

from . import cmake, compiler, device, firmware, model_sources, pte, report, settings


def generate(env: Environment) -> None:
    for part in (settings, compiler, pte, model_sources, firmware, cmake, device, report):
        part.generate(env)


def exists(env: Environment) -> bool:
    return True
