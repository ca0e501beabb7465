"""Plain C11 for any core, and for the host. Every operator has a kernel here."""

from toolgen.backends.portable import elementwise, layers, movement, recurrent

KERNELS = (*elementwise.KERNELS, *layers.KERNELS, *movement.KERNELS, recurrent.Recurrent)
