"""From a PyTorch model to a graph of integer operators. The only package that imports torch."""

from typing import Any

__all__ = ["Quantizer"]


def __getattr__(name: str) -> Any:
    """Import torch only on demand: the export process reports progress before it pays for that."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from toolgen.quantize.quantizer import Quantizer

    return Quantizer
