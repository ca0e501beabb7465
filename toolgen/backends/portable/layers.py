"""Layers that are one call of a C function in c/. Weights stay in the graph's own layout."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from toolgen.backends.common.affine_add import AffineAdd
from toolgen.backends.common.c_text import c_type, define, indent, rescale_function, type_suffix
from toolgen.backends.common.residual import ResidualHost
from toolgen.backends.common.shapes import ConvLayer, is_classic, is_narrow, window_fields, window_reads
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Node, Rounding, nibbles, ops
from toolgen.ir.fixed_point import wide, wrap
from toolgen.ir.footprint import Footprint, RowAccess
from toolgen.ir.tensor import FLOAT32, INT8, INT32, INT64
from toolgen.target import Target


class Conv(ResidualHost):
    serves = ops.Conv | ops.Linear
    cycles_per_tap = 14

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return is_classic(node) and not is_narrow(node)

    def takes(self, residual: AffineAdd) -> bool:
        return True

    def cycles(self) -> float:
        weights = ConvLayer.of(self.node).op.weights
        each_tap = self.cycles_per_tap + self.cycles_per_mac * weights.shape[3]
        return self.y.size * (weights[0, ..., 0].size * each_tap + 45 + 16 * bool(self.residual))

    @property
    def residual_overlap(self) -> int:
        return 0

    def footprint(self) -> Footprint:
        if isinstance(self.op, ops.Linear):
            return Footprint()
        return Footprint(rows=RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape)), whole=False)

    def fields(self, context: EmitContext, bias_type: np.dtype[Any]) -> dict[str, Any]:
        layer = ConvLayer.of(self.node)
        op, requant, outputs = layer.op, layer.op.requant, len(layer.op.weights)
        multipliers, shifts = requant.per_channel(outputs)
        arrays = {
            "weights": nibbles.pack(op.weights) if self.op.is_narrow else op.weights,
            "bias": op.bias.astype(bias_type),
        }
        arrays |= {"multipliers": multipliers, "shifts": shifts.astype(INT8)}
        return dict(
            window=window_fields(op.window, layer.input, layer.output, context.kept_rows(0) if context.by_rows else 1),
            **{name: context.constant(name, data) for name, data in arrays.items()},
            outputs=outputs, groups=layer.groups, input_zero_point=op.input_zero_point,
            weight_zero_point=self.op.weight_zero_point if isinstance(self.op, ops.Linear) else 0,
            zero_point=requant.zero_point, low=requant.low, high=requant.high,
        )  # fmt: skip

    def call(self, context: EmitContext, function: str, structure: str, **fields: Any) -> str:
        addition, residual = "", "NULL"
        if self.residual:
            names = ("left", "right", "offset", "multiplier", "zero_point", "low", "high")
            terms = {name: wrap(wide(getattr(self.residual, name))) for name in names}
            addition, residual = define("struct addition", "addition", **terms), "residual"
            fields["addition"] = "&addition"
        arguments = f"&layer, input0, {residual}, output, {'row' if context.by_rows else 0}"
        return f"{addition}{define(structure, 'layer', **fields)}{function}({arguments});"

    def emit(self, context: EmitContext) -> str:
        context.include(C / "conv.h")
        return self.call(context, "conv_s8", "struct conv", **self.fields(context, INT32))


class WideConv(Conv):
    """With int16 on either side, 64-bit sums, or weights of four bits."""

    cycles_per_tap, cycles_per_mac = 30, 11
    reads_nibbles = True

    @property
    def name(self) -> str:
        return f"portable_wide_conv_{self.suffix}"

    @property
    def suffix(self) -> str:
        return type_suffix(self.x.dtype, self.y.dtype) + "_w4" * self.op.is_narrow

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return not is_classic(node) or is_narrow(node)

    def emit(self, context: EmitContext) -> str:
        suffix, rounds_once = self.suffix, self.op.requant.rounding is Rounding.SINGLE
        types = {"input": c_type(self.x.dtype), "output": c_type(self.y.dtype)}
        context.include(
            C / "wide_conv.h", suffix=suffix, weight="nibble_at" if self.op.is_narrow else "byte_at", **types
        )
        fields = self.fields(context, INT64) | {"rounds_once": rounds_once}
        return self.call(context, f"wide_conv_{suffix}", "struct wide_conv", **fields)


class Pool(Kernel[ops.AvgPool | ops.MaxPool]):
    serves = ops.AvgPool | ops.MaxPool

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.suffix = type_suffix(self.x.dtype)

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype != FLOAT32

    def footprint(self) -> Footprint:
        rows = RowAccess(window_reads(self.op.window, self.x.shape, self.y.shape))
        return Footprint(4 * self.op.window.kernel[0], rows=rows, whole=False)

    def cycles(self) -> float:
        height, width = self.op.window.kernel
        return self.y.size * (30 + height * (10 + 10 * width))

    def emit(self, context: EmitContext) -> str:
        op = self.op
        total = "int32_t" if self.x.dtype == INT8 else "int64_t"
        context.include(C / "pool.h", suffix=self.suffix, type=c_type(self.x.dtype), sum=total)
        window = define(
            "struct window", "window", **window_fields(op.window, self.x.shape, self.y.shape, context.kept_rows(0))
        )
        settings = "{:d}, {}, {}".format(isinstance(op, ops.AvgPool), *op.bounds(self.x.dtype))
        return f"{window}pool_{self.suffix}(&window, {settings}, input0, output, row, scratch);"


class MatMul(Kernel[ops.MatMul]):
    serves = ops.MatMul

    @property
    def types(self) -> dict[str, str]:
        tensors = zip(("left", "right", "result"), (*self.node.inputs, self.y), strict=True)
        return {name: c_type(tensor.dtype) for name, tensor in tensors}

    @cached_property
    def placement(self) -> tuple[ops.Rows, ops.Rows, ops.Rows]:
        return self.op.rows(*(x.shape for x in self.node.inputs))

    def for_each_matrix(self, context: EmitContext, body: str) -> str:
        """Run `body` with `left`, `right` and `result` pointing at each triple of matrices."""
        starts = context.constant("starts", np.array([rows.starts for rows in self.placement], INT32).T)
        pointers = (
            f"const {self.types['left']} *left = input0 + {starts}[3 * matrix];\n"
            f"const {self.types['right']} *right = input1 + {starts}[3 * matrix + 1];\n"
            f"{self.types['result']} *result = output + {starts}[3 * matrix + 2];\n"
        )
        return f"for (int matrix = 0; matrix < {self.y.shape[0]}; matrix++) {{\n{indent(pointers + body)}\n}}"

    def emit(self, context: EmitContext) -> str:
        op, (left, right, result) = self.op, self.placement
        rescale, total = (
            rescale_function(op.requant),
            "int32_t" if op.requant.rounding is Rounding.DOUBLE else "int64_t",
        )
        function = "_".join(["matmul", *(kind.removesuffix("_t") for kind in self.types.values()), rescale])
        context.include(C / "matmul.h", name=function, rescale=rescale, sum=total, **self.types)
        structure = define(
            "struct matmul", "layer", rows=left.count, columns=right.count, depth=left.length,
            left_stride=left.stride, right_stride=right.stride, result_stride=result.stride,
            left_zero_point=op.left_zero_point, right_zero_point=op.right_zero_point,
            multiplier=op.requant.factor[0], shift=op.requant.factor[1],
            zero_point=op.requant.zero_point, low=op.requant.low, high=op.requant.high,
        )  # fmt: skip
        return structure + self.for_each_matrix(context, f"{function}(&layer, left, right, result);")
