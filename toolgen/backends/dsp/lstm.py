"""TFLM's LSTM. Its time goes into the two linear layers, which get this back end's kernels."""

from toolgen.backends.portable import lstm as portable
from toolgen.backends.table import DSP


class Lstm(portable.Lstm):
    backend = DSP
