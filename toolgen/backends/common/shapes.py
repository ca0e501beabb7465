"""Facts about layers that kernels of every set need."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from toolgen.backends.common.c_text import Loop, minus, plus
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Node, Shape, Tensor, Window, ops
from toolgen.ir.footprint import Footprint, RowAccess, row_count
from toolgen.ir.strides import broadcast_strides, joint_loops
from toolgen.ir.tensor import INT8


@dataclass(frozen=True)
class ConvLayer:
    """A convolution with its shapes. A linear layer is a 1x1 convolution along one row."""

    op: ops.Conv
    input: Shape
    output: Shape

    @classmethod
    def of(cls, node: Node) -> ConvLayer:
        op, x, y = node.op, node.inputs[0], node.output
        if isinstance(op, ops.Conv):
            return cls(op, x.shape, y.shape)
        assert isinstance(op, ops.Linear)
        conv = ops.Conv(op.weights[:, None, None], op.bias, op.input_zero_point, op.requant, Window((1, 1)))
        rows = math.prod(x.shape[:-1])
        return cls(conv, (1, 1, rows, x.shape[-1]), (1, 1, rows, y.shape[-1]))

    @property
    def groups(self) -> int:
        return self.input[3] // int(self.op.weights.shape[3])

    @property
    def is_pointwise(self) -> bool:
        return self.op.window.kernel == (1, 1) and not self.op.window.padded and self.groups == 1

    @property
    def pads_rows(self) -> bool:
        """Whether any window reaches above or below the input."""
        window = self.op.window
        return window.before[0] > 0 or (self.output[1] - 1) * window.stride[0] + window.span[0] > self.input[1]


def round_up(value: int, unit: int) -> int:
    return value + -value % unit


def repeated(value: int, size: int) -> int:
    """A word with the value in each of its elements."""
    mask = (1 << 8 * size) - 1
    return (value & mask) * (0xFFFFFFFF // mask)


def is_narrow(node: Node) -> bool:
    return isinstance(node.op, ops.Weighted) and node.op.is_narrow


def has_symmetric_weights(node: Node) -> bool:
    return not (isinstance(node.op, ops.Linear) and node.op.weight_zero_point)


def window_reads(window: Window, input_shape: Shape, output_shape: Shape) -> tuple[range, ...]:
    """For each output row of the batch, the input rows under its window."""
    batch, height = input_shape[:2]
    rows = [window.input_rows(row, height) for row in range(output_shape[1])]
    return tuple(range(item * height + part.start, item * height + part.stop) for item in range(batch) for part in rows)


def window_stretches(window: Window, input_shape: Shape, output_shape: Shape) -> list[tuple[list[int], range]]:
    """The stretches of an output row whose windows padding cuts alike, each with the columns under its first."""
    starts = [x * window.stride[1] - window.before[1] for x in range(output_shape[2])]
    columns = [range(max(start, 0), min(start + window.kernel[1], input_shape[2])) for start in starts]
    groups = groupby(range(len(starts)), lambda x: (len(columns[x]), columns[x].start - starts[x]))
    return [(pixels, columns[pixels[0]]) for pixels in (list(alike) for _, alike in groups)]


def window_fields(window: Window, input_shape: Shape, output_shape: Shape, kept_rows: int) -> dict[str, object]:
    """The fields of window.h's structure."""
    return {
        "input": input_shape[1:3], "output": output_shape[1:3], "kernel": window.kernel, "stride": window.stride,
        "padding": window.before, "dilation": window.dilation, "channels": input_shape[3], "kept_rows": kept_rows,
    }  # fmt: skip


def is_classic(node: Node) -> bool:
    """Whether it has int8 operands and results, and CMSIS-NN's rounding."""
    requant = getattr(node.op, "requant", None)
    is_int8 = all(tensor.dtype == INT8 for tensor in (*node.inputs, node.output))
    return is_int8 and (requant is None or requant.is_classic)


def _by_rows(node: Node) -> tuple[int, ...] | None:
    """The operands that have the output's NHWC shape, if the others are the same for every row."""
    shape = node.output.shape
    whole = tuple(index for index, x in enumerate(node.inputs) if x.shape == shape)
    others = (x for x in node.inputs if x.shape != shape)
    return whole if len(shape) == 4 and whole and all(math.prod(x.shape[:-2]) == 1 for x in others) else None


def same_rows(y: Tensor, inputs: Iterable[int]) -> RowAccess:
    """Each row of the output needs that row of these inputs."""
    return RowAccess(tuple(range(row, row + 1) for row in range(row_count(y))), tuple(inputs))


def elementwise_footprint(node: Node, over_read: int = 0) -> Footprint:
    y, whole = node.output, _by_rows(node)
    rows = same_rows(y, whole) if whole else None
    overlaps = {index: 0 for index, x in enumerate(node.inputs) if x.size == y.size and x.nbytes >= y.nbytes}
    return Footprint(over_read=over_read, rows=rows, overlaps=overlaps)


def elementwise_loops(node: Node, context: EmitContext | None = None) -> tuple[list[Loop], list[str]]:
    """The loops of one call, over the inputs and then the output, and where each input starts."""
    shape, starts = node.output.shape, [f"input{index}" for index in range(len(node.inputs))]
    strides = [broadcast_strides(x.shape, shape) for x in (*node.inputs, node.output)]
    if not context or not context.by_rows:
        return joint_loops(shape, strides), starts
    for index in _by_rows(node) or ():
        starts[index] = f"({row_pointer(node, context, index, 'row')})"
    return joint_loops(shape[2:], [steps[2:] for steps in strides]), starts


def row_pointer(node: Node, context: EmitContext, index: int, row: str) -> str:
    x, kept = node.inputs[index], context.kept_rows(index)
    place = row if kept == row_count(x) else f"{row} % {kept}"
    return plus(f"input{index}", 0 if kept == 1 else f"{place} * {x.size // row_count(x)}")


def own_row(node: Node, context: EmitContext, index: int = 0) -> str:
    """The input's row that has the number of the one being made, or else all of it."""
    return row_pointer(node, context, index, "row") if context.by_rows else f"input{index}"


def image_row(node: Node, context: EmitContext, y: str) -> str:
    """Row y of the image of the batch whose output is being made."""
    (batch, height, *_), rows = node.inputs[0].shape, node.output.shape[1]
    return row_pointer(node, context, 0, y if batch == 1 else f"(row / {rows} * {height} + {y})")


def top_row(node: Node, window: Window) -> str:
    """Of the window over the row being made. It is negative in the padding."""
    return minus(f"row % {node.output.shape[1]} * {window.stride[0]}", window.before[0])


def strided_row_pointer(node: Node, context: EmitContext, window: Window) -> str:
    """The input row under output row `row`, for a window that is one row high and has no padding."""
    return own_row(node, context) if window.stride[0] == 1 else image_row(node, context, f"({top_row(node, window)})")


def split_at(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The number of elements outside an axis, along it, and inside it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
