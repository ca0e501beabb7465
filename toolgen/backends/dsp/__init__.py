"""Kernels for cores with the DSP extension and no Helium: the Cortex-M4, M7 and M33."""
