"""Kernels for cores with Helium. Their inner loops are assembly, rendered for each layer's shape."""

from toolgen.backends.helium import (
    conv,
    elementwise,
    matmul,
    movement,
    normalisation,
    pool,
    recurrent,
    reduction,
    resize,
)

KERNELS = (
    conv.Pointwise,
    conv.Windowed,
    matmul.MatMul,
    pool.Pool,
    recurrent.Recurrent,
    reduction.Extreme,
    resize.Bilinear,
    *elementwise.KERNELS,
    *movement.KERNELS,
    *normalisation.KERNELS,
)
