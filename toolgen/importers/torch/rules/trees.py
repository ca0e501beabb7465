"""Decision trees, as an operator that a file's replay can call."""

from __future__ import annotations

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from toolgen.floatgraph.builder import Builder
from toolgen.floatgraph.graph import Layer
from toolgen.floatgraph.values import Value
from toolgen.importers.torch.tracing import emit, rule
from toolgen.ir.ops.trees import TreeEnsemble


@dataclass(eq=False)
class Trees(Layer):
    op: TreeEnsemble
    float_only = True
    vectorises = False

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, self.op.compute(x.numpy())))

    def lower_float(self, build: Builder, x: Value) -> list[Value]:
        build.apply(self.op, build.arrange(build.float32(x)))
        scores, winners = build.graph.nodes[-1].outputs
        return [Value(scores, (0, 1)), Value(winners, (0,))]


def call(op: TreeEnsemble, x: Tensor) -> tuple[Tensor, Tensor]:
    *arrays, unit, mirrored, last_wins = (getattr(op, field.name) for field in fields(op))
    scores, winners = tree_ensemble(x, list(map(torch.tensor, arrays)), unit, mirrored, last_wins)
    return scores, winners


@torch.library.custom_op("toolgen::tree_ensemble", mutates_args=())
def tree_ensemble(x: Tensor, arrays: list[Tensor], unit: float, mirrored: bool, last_wins: bool) -> list[Tensor]:
    return list(_layer(arrays, unit, mirrored, last_wins)(x))


@tree_ensemble.register_fake
def _(x: Tensor, arrays: list[Tensor], unit: float, mirrored: bool, last_wins: bool) -> list[Tensor]:
    return [x.new_empty((len(x), len(arrays[-1]))), x.new_empty(len(x), dtype=torch.int64)]


@rule("tree_ensemble")
def trees(x: Tensor, arrays: list[Tensor], *settings: float) -> list[Tensor]:
    return emit(_layer(arrays, *settings), x)


def _layer(arrays: list[Tensor], *settings: float) -> Trees:
    with torch.utils._python_dispatch._disable_current_modes():
        return Trees(TreeEnsemble(*(array.numpy() for array in arrays), *settings))  # type: ignore[arg-type]
