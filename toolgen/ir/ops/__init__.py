"""The operators: each has a shape rule and the NumPy reference that defines its result."""

from toolgen.ir.ops.base import Op
from toolgen.ir.ops.convolution import Conv, Linear, MatMul, Rows, TransposedConv
from toolgen.ir.ops.elementwise import Add, Addend, FloatDiv, InterpolatedTable, Mul, ReciprocalDiv, Rescale, Table
from toolgen.ir.ops.floating import Dequantize, FloatConv, FloatMatMul, FloatNorm, FloatSoftmax, Quantize
from toolgen.ir.ops.movement import Concat, Copy, Expand, Gather, Pad, Rearrangement, Reshape, Slice, Transpose
from toolgen.ir.ops.normalisation import Norm, Softmax
from toolgen.ir.ops.plain import Cast, Function, Reduce
from toolgen.ir.ops.pooling import AvgPool, Bilinear, MaxPool
from toolgen.ir.ops.recurrent import Projection, Recurrent
from toolgen.support.modules import import_all

import_all(__name__)  # a .pte may hold any operator, also one that is not named here

__all__ = [
    "Add", "Addend", "AvgPool", "Bilinear", "Cast", "Concat", "Conv", "Copy", "Dequantize", "Expand", "FloatConv",
    "FloatDiv", "FloatMatMul", "FloatNorm", "FloatSoftmax", "Function", "Gather", "InterpolatedTable", "Linear",
    "MatMul", "MaxPool", "Mul", "Norm", "Op", "Pad", "Projection", "Quantize", "Rearrangement", "ReciprocalDiv",
    "Recurrent", "Reduce", "Rescale", "Reshape", "Rows", "Slice", "Softmax", "Table", "Transpose", "TransposedConv",
]  # fmt: skip
