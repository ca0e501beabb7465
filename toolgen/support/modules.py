"""Operators, rules and kernels register themselves, so that adding one means adding a file."""

import importlib
import pkgutil


def import_all(package: str) -> None:
    """Import every module of the named package, in alphabetical order."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
