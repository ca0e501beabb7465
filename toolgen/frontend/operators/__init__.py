"""Each module holds a family of core layers, and the rules that lead ATen operators to them."""

from toolgen.frontend.operators import (
    attention,
    convolution,
    indexing,
    matrix,
    movement,
    normalisation,
    pointwise,
    pooling,
    recurrent,
    reduction,
)

__all__ = [
    "attention", "convolution", "indexing", "matrix", "movement", "normalisation", "pointwise", "pooling",
    "recurrent", "reduction",
]  # fmt: skip
