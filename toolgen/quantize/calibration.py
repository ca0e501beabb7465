"""Choose every scale, by taking the core graph through torchao's PT2E flow: prepare, observe, convert."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensorMode
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantizer as api
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from toolgen.ir import Quant
from toolgen.quantize.builder import ResultRange
from toolgen.quantize.core import FloatGraph, Item, example, is_constant, is_real, layer_of, only_user, operands, origin
from toolgen.quantize.dataset import Dataset
from toolgen.quantize.layers.attention import Mask, Softmax
from toolgen.quantize.layers.matrix import Linear
from toolgen.quantize.layers.movement import Concat
from toolgen.quantize.layers.pointwise import Clamp
from toolgen.quantize.layers.recurrent import Recurrent
from toolgen.quantize.layers.weights import Weighted, Weights
from toolgen.quantize.quantizer import SMALLEST_SCALE, Quantizer, activation_spec, mark, rows_differ, weight_spec

UNSEEN = Quant(2.0**-8, -128)  # for a tensor that was zero throughout calibration


def _finite(x: Tensor) -> Tensor:
    """Minus infinity pads a max pool and masks a score. It saturates, and must not set a range."""
    return x if x.sum().isfinite() else x.nan_to_num(0, 0, 0)


class MinMax(pt2e.MinMaxObserver):
    def forward(self, x: Tensor) -> Tensor:
        super().forward(_finite(x))
        return x


class Histogram(pt2e.HistogramObserver):
    def forward(self, x: Tensor) -> Tensor:
        super().forward(_finite(x))
        return x


OBSERVERS: dict[str, Any] = {"minmax": MinMax, "histogram": Histogram}


def selections(node: fx.Node) -> Iterator[fx.Node]:
    """The node, then each layer in turn that alone reads it and only selects among its values.

    The last one's range serves them all: a convolution takes the scale of its ReLU, a branch that of its Concat.
    """
    yield node
    while node.op != "placeholder" and "trained" not in node.meta and (user := only_user(node)):
        if not (layer_of(user).selects and is_real(user)) or origin(user).keep_float:
            return
        yield (node := user)


def owner(node: fx.Node) -> fx.Node:
    return list(selections(node))[-1]


@dataclass
class Scales:
    activations: dict[str, Quant] = field(default_factory=dict)  # by node name
    weights: dict[str, Weights] = field(default_factory=dict)

    def target(self, node: fx.Node) -> ResultRange:
        if isinstance(node.target, Recurrent):  # it quantises its first result
            node = next((item for item in node.users if layer_of(item).index == 0), node)
        if is_constant(node) or not is_real(node) or (node.op == "placeholder" and not node.users):
            return ResultRange(UNSEEN)
        low, high = -math.inf, math.inf
        for clamp in (later.target for later in selections(node) if isinstance(later.target, Clamp)):
            low, high = (min(max(bound, clamp.low), clamp.high) for bound in (low, high))
        return ResultRange(self.activations[owner(node).name], low, high)

    def weight(self, node: fx.Node) -> Weights | None:
        return self.weights.get(node.name)

    def magnitude(self, node: fx.Node) -> float:
        if is_constant(node):
            return float(example(node).abs().max())
        return float(np.abs(self.target(node).quant.dequantize(np.array([-128, 127]))).max())


class CoreQuantizer(Quantizer):
    """The quantizer for the core graph, in which every layer is one that the device has."""

    def __init__(self, program: FloatGraph, method: str) -> None:
        self._program, self._method = program, method

    def annotate(self, model: fx.GraphModule) -> fx.GraphModule:
        copies = {node.name: node for node in model.graph.nodes}
        ties, fake = self._ties(), FakeTensorMode()
        for node in self._program.graph.nodes:
            output, inputs = None, {}
            if isinstance(node.target, Weighted) and not origin(node).keep_float:
                inputs[copies[operands(node)[1].name]] = _weight_spec(node)
            if is_real(node) and not is_constant(node) and owner(node) is node:
                output = api.SharedQuantizationSpec(copies[ties[node].name]) if node in ties else self._spec(node)
                with fake:
                    copies[node.name].meta["val"] = torch.empty(example(node).shape)
            if output or inputs:
                mark(copies[node.name], output, inputs)
        return model

    def _spec(self, node: fx.Node) -> Any:
        if trained := node.meta.get("trained"):
            return _given(torch.tensor([trained.scale]), trained.zero_point, -128)
        must_hold_all = isinstance(node.target, Mask | Softmax | Item)
        return activation_spec((MinMax if must_hold_all else OBSERVERS[self._method]).with_args(eps=SMALLEST_SCALE))

    def _ties(self) -> dict[fx.Node, fx.Node]:
        """A state shares its observer with what updates it, so that what it holds is never rounded again."""
        ties: dict[fx.Node, fx.Node] = {}
        for state, update in self._program.states:
            while layer_of(update).moves and not isinstance(update.target, Concat):
                update = operands(update)[0]
            first, second = state, owner(update)
            while first in ties or second in ties:
                first, second = ties.get(first, first), ties.get(second, second)
            if first is not second and is_real(second) and not is_constant(second):
                ties |= {first: second} if "trained" in second.meta else {second: first}
        return ties


def _given(scales: Tensor, zero_point: int, lowest: int) -> Any:
    """Scales that training chose."""
    scheme, axis = (torch.per_channel_affine, 0) if len(scales) > 1 else (torch.per_tensor_affine, None)
    parameters = scales.float(), torch.full(scales.shape, zero_point)
    return api.DerivedQuantizationSpec([], lambda _: parameters, torch.int8, lowest, 127, scheme, axis)


def _weight_spec(node: fx.Node) -> Any:
    layer, weight = layer_of(node), example(operands(node)[1])
    if layer.trained_scales is not None and len(layer.trained_scales) in (1, len(weight)):
        return _given(layer.trained_scales, 0, -127)
    per_channel = not isinstance(layer, Linear) or rows_differ(weight)
    observer = pt2e.PerChannelMinMaxObserver if per_channel else pt2e.MinMaxObserver
    return weight_spec(observer.with_args(eps=SMALLEST_SCALE), per_channel)


def calibrate(program: FloatGraph, dataset: Dataset, method: str) -> Scales:
    prepared = prepare_pt2e(program.module(), CoreQuantizer(program, method))
    for _ in program.run(prepared, iter(dataset)):
        pass
    converted, scales = convert_pt2e(prepared), Scales()
    for node in converted.graph.nodes:
        if node.target is torch.ops.quantized_decomposed.quantize_per_tensor.default:
            source, scale, zero_point = node.args[:3]
            scales.activations[source.name] = Quant(scale, zero_point) if scale > 2 * SMALLEST_SCALE else UNSEEN
    copies = {node.name: node for node in converted.graph.nodes}
    for node in program.graph.nodes:
        if isinstance(node.target, Weighted) and not origin(node).keep_float:
            stored, steps = fx.map_arg(copies[node.name].args[1].args[:2], lambda part: getattr(converted, part.target))  # type: ignore[arg-type]
            scales.weights[operands(node)[1].name] = Weights(
                stored.numpy(), np.array(np.asarray(steps), float, ndmin=1)
            )
    return scales
