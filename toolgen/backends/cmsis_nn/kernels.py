"""Convolution, depthwise, linear and pooling through CMSIS-NN 4.0 to 7, steering round its known wrong results."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

import numpy as np

from toolgen.backends.common.c_text import define, loop_nest, plus
from toolgen.backends.common.shapes import ConvLayer, has_symmetric_weights, is_classic, round_up
from toolgen.backends.kernel import AnOp, EmitContext, Kernel
from toolgen.ir import Array, Node, Requant, Shape, Window, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.tensor import INT8, INT32
from toolgen.target import Feature, Target

PRELUDE = Path(__file__).with_name("prelude.h")
LARGEST_EXTENT = 32767  # the library counts in 16 bits
OVER_READ = 16


def _isa(target: Target) -> str:
    """Which of its three versions of a function the library compiles."""
    return "mve" if target.cpu.has(Feature.MVE) else "dsp" if target.cpu.has(Feature.DSP) else "scalar"


def _dims(name: str, shape: Shape) -> str:
    fields = ", ".join(f".{axis} = {extent}" for axis, extent in zip("nhwc", shape, strict=True))
    return f"static const cmsis_nn_dims {name} = {{{fields}}};\n"


def _tile(pair: tuple[int, int]) -> dict[str, int]:
    return {"w": pair[1], "h": pair[0]}


def _activation(limits: Requant | ops.AvgPool | ops.MaxPool) -> dict[str, int]:
    return {"min": max(limits.low, -128), "max": min(limits.high, 127)}


def _takes_padding(window: Window, x: Shape, y: Shape) -> bool:
    """The library is told only the padding in front. Its fast paths assume that there is little more behind."""
    for axis in (0, 1):
        behind = (y[1 + axis] - 1) * window.stride[axis] + window.span[axis] - window.before[axis] - x[1 + axis]
        if behind > max(window.before[axis], 1) or max(behind, window.before[axis]) >= window.span[axis]:
            return False
    return max(*x, *y) <= LARGEST_EXTENT


def _suits_library(node: Node) -> bool:
    assert isinstance(node.op, ops.Conv | ops.Linear)
    return is_classic(node) and has_symmetric_weights(node) and node.op.bias.dtype == INT32


class LibraryCall(Kernel[AnOp]):
    stack_bytes = 1024
    cycles_per_mac: ClassVar[float] = 2

    def scratch(self) -> int:
        return 0

    def footprint(self) -> Footprint:
        return Footprint(scratch=self.scratch(), over_read=OVER_READ)

    def padded(self, context: EmitContext, label: str, data: Array) -> str:
        """With Helium, the library loads past the end of its constants too."""
        spare = OVER_READ // data.itemsize if self.target.cpu.has(Feature.MVE) else 0
        return context.constant(label, np.pad(data.ravel(), (0, spare)))

    def context(self, context: EmitContext) -> str:
        context.include(PRELUDE)
        return f"const cmsis_nn_context context = {{{'scratch' if self.scratch() else 'NULL'}, {self.scratch()}}};\n"

    def for_each_item(self, batch: int, call: str) -> str:
        """Before 6.0 the pools silently compute only the first item of a batch, and fast depthwise takes only one."""
        loops = [(batch, (self.x.size // batch, self.y.size // batch))]
        return loop_nest(loops, 2, lambda at, to: call.format(x=plus("input0", at), y=plus("output", to)))


class FullyConnected(LibraryCall[ops.Linear]):
    serves = ops.Linear
    name = "arm_fully_connected_s8"
    cycles_per_mac = 1  # below that of a 1x1 convolution, which serves the same layers

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        assert isinstance(node.op, ops.Linear)
        return _suits_library(node) and node.op.requant.uniform and max(node.op.weights.shape) <= LARGEST_EXTENT

    def kernel_sums(self) -> Array | None:
        """Helium builds need these from 5.0. From 7.0 they hold the bias, and the bias argument is ignored."""
        if not self.target.cpu.has(Feature.MVE) or self.target.cmsis_nn < (5, 0):
            return None
        return self.op.folded_bias if self.target.cmsis_nn >= (7, 0) else self.op.weights.sum(axis=1, dtype=INT32)

    def emit(self, context: EmitContext) -> str:
        op, (outputs, depth), sums = self.op, self.op.weights.shape, self.kernel_sums()
        rows, (multiplier, shift) = self.x.size // depth, op.requant.factor
        context.include(PRELUDE)
        buffer = "NULL, 0" if sums is None else f"(void *){self.padded(context, 'kernel_sums', sums)}, {sums.nbytes}"
        bias = "NULL" if sums is not None and self.target.cmsis_nn >= (7, 0) else self.padded(context, "bias", op.bias)
        offsets = {"input_offset": -op.input_zero_point, "filter_offset": 0, "output_offset": op.requant.zero_point}
        return (
            f"const cmsis_nn_context context = {{{buffer}}};\n"
            + define("cmsis_nn_fc_params", "params", **offsets, activation=_activation(op.requant))
            + define("cmsis_nn_per_tensor_quant_params", "quant", multiplier=multiplier, shift=shift)
            + _dims("input_dims", (rows, 1, 1, depth))
            + _dims("filter_dims", (depth, 1, 1, outputs))  # only counts: the bytes are [out, in]
            + _dims("output_dims", (rows, 1, 1, outputs))
            + f"CHECKED({self.name}(&context, &params, &quant, &input_dims, input0, &filter_dims,\n"
            + f"        {self.padded(context, 'weights', op.weights)}, &output_dims, {bias}, &output_dims, output));"
        )


class Convolve(LibraryCall[ops.Conv | ops.Linear]):
    serves = ops.Conv | ops.Linear

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.layer = layer = ConvLayer.of(node)
        self.depthwise = layer.groups == layer.input[3] > 1
        # From 4.1 the wrapper's route for a single row fails or is wrong with a stride, and it may overlook groups.
        one_row = layer.input[1] == layer.op.window.kernel[0] == 1 and not layer.is_pointwise
        self.direct = (one_row or layer.groups > 1) and not self.depthwise and target.cmsis_nn >= (4, 1)
        self.name = (
            "arm_convolve_s8" if self.direct else f"arm_{'depthwise_conv' if self.depthwise else 'convolve'}_wrapper_s8"
        )

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        layer = ConvLayer.of(node)
        groups_work = layer.groups in (1, layer.input[3]) or target.cmsis_nn >= (6, 0)
        fits = _takes_padding(layer.op.window, layer.input, layer.output) and layer.op.weights[0].size <= LARGEST_EXTENT
        return groups_work and fits and _suits_library(node)

    def scratch(self) -> int:
        layer, isa, version = self.layer, _isa(self.target), self.target.cmsis_nn
        window, channels = layer.op.window, layer.input[3]
        taps = window.kernel[0] * window.kernel[1]
        if self.depthwise:
            if layer.output[3] != channels or window.dilation != (1, 1) or isa == "scalar":
                return 0
            return 496 * taps if isa == "mve" else 2 * taps * channels
        # The 4.0 wrapper takes its 1x1 route only at stride 1, and without Helium only for whole words of channels.
        fast = version >= (4, 1) or (window.stride == (1, 1) and channels % 4 == 0)
        if layer.is_pointwise and window.dilation == (1, 1) and fast:
            return 0
        return 4 * round_up(taps * channels, 4 if isa != "mve" else 16 if version >= (6, 0) else 8)

    def emit(self, context: EmitContext) -> str:
        layer, op = self.layer, self.layer.op
        window, weights = op.window, op.weights.transpose(3, 1, 2, 0) if self.depthwise else op.weights
        multipliers, shifts = op.requant.per_channel(len(op.weights))
        params = define(
            "cmsis_nn_dw_conv_params" if self.depthwise else "cmsis_nn_conv_params", "params",
            input_offset=-op.input_zero_point, output_offset=op.requant.zero_point,
            **({"ch_mult": layer.output[3] // layer.input[3]} if self.depthwise else {}),
            stride=_tile(window.stride), padding=_tile(window.before), dilation=_tile(window.dilation),
            activation=_activation(op.requant),
        )  # fmt: skip
        quant = define(
            "cmsis_nn_per_channel_quant_params", "quant",
            multiplier=f"(int32_t *){self.padded(context, 'multipliers', multipliers)}",
            shift=f"(int32_t *){self.padded(context, 'shifts', shifts)}",
        )  # fmt: skip
        shapes = {"input": (1, *layer.input[1:]), "filter": weights.shape, "bias": (1, 1, 1, layer.output[3])}
        dims = "".join(
            _dims(f"{name}_dims", shape) for name, shape in (shapes | {"output": (1, *layer.output[1:])}).items()
        )
        upscale = "NULL, " * (self.direct and self.target.cmsis_nn >= (7, 0))
        call = (
            f"CHECKED({self.name}(&context, &params, &quant, &input_dims, {{x}}, &filter_dims,\n"
            f"        {self.padded(context, 'weights', weights)}, &bias_dims,\n"
            f"        {self.padded(context, 'bias', op.bias)}, {upscale}&output_dims, {{y}}));"
        )
        return self.context(context) + params + quant + dims + self.for_each_item(layer.input[0], call)


class Pool(LibraryCall[ops.AvgPool | ops.MaxPool]):
    serves = ops.AvgPool | ops.MaxPool

    @property
    def name(self) -> str:
        return "arm_avgpool_s8" if isinstance(self.op, ops.AvgPool) else "arm_max_pool_s8"

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        return node.output.dtype == INT8 and max(node.inputs[0].shape) <= LARGEST_EXTENT

    def scratch(self) -> int:
        return 4 * self.x.shape[3] if isinstance(self.op, ops.AvgPool) and _isa(self.target) == "dsp" else 0

    def emit(self, context: EmitContext) -> str:
        window = self.op.window
        geometry = {"stride": _tile(window.stride), "padding": _tile(window.before)}
        call = f"CHECKED({self.name}(&context, &params, &input_dims, {{x}}, &filter_dims, &output_dims, {{y}}));"
        return (
            self.context(context)
            + define("cmsis_nn_pool_params", "params", **geometry, activation=_activation(self.op))
            + _dims("input_dims", (1, *self.x.shape[1:]))
            + _dims("filter_dims", (1, *window.kernel, 1))
            + _dims("output_dims", (1, *self.y.shape[1:]))
            + self.for_each_item(self.x.shape[0], call)
        )
