"""Elementwise operators, and TFLM's LSTM cell, from their formulas."""

from toolgen.backends.common.elementwise import FormulaKernel
from toolgen.backends.helium.lanes import translate
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.portable import lstm


class Formula(FormulaKernel):
    translate, over_read = translate, VECTOR_BYTES


class Lstm(lstm.Lstm):
    translate = translate
