"""What a model source says about the sound that it takes, and the words that it tells apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import nn


def describe_sound(names: Mapping[str, Any], module: nn.Module) -> dict[str, Any]:
    """`sample_rate` and `classes`, where they are known. A source may also mean other things by these names."""
    resamplers = [getattr(part, "orig_freq", None) for part in module.modules()]  # torchaudio's transforms have these
    transforms = [getattr(part, "sample_rate", None) for part in module.modules()]
    rates = (rate for rate in (names.get("SAMPLE_RATE"), *resamplers, *transforms) if isinstance(rate, int | float))
    found: dict[str, Any] = {"sample_rate": round(rate)} if (rate := next(rates, 0)) >= 1 else {}
    classes = names.get("CLASSES")
    if isinstance(classes, list | tuple) and classes and all(isinstance(name, str) for name in classes):
        found["classes"] = list(classes)
    return found
