"""Imitate the device's rounding in PyTorch. It is quicker than the reference, and can round one tensor alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from toolgen.accuracy.samples import Calls
from toolgen.floatgraph import lanes
from toolgen.floatgraph.graph import example, is_constant, is_variable, output_name
from toolgen.floatgraph.lanes import Lanes
from toolgen.ir import Array
from toolgen.quantize.search.roundings import Roundings, interpolated, rounded

Values = dict[fx.Node, Any]
Trial = Collection[str] | None  # the names of the roundings that it makes. None means all

BATCH_ELEMENTS = 1 << 19  # in the largest tensor, over all lanes: more would leave the host's cache


def simulate(
    roundings: Roundings,
    calls: Calls,
    trials: Sequence[Trial],
    watched: Sequence[fx.Node] = (),
    exact: Sequence[Values] = (),
) -> list[list[Array]]:
    """For each trial the outputs, then the watched nodes, with a row for each call.

    Each call's `exact` values spare the layers before any error. They also give the state at a reset, so that the
    calls may be windows from the middle of a stream.
    """
    program = roundings.program
    streams = calls.stream_rows if program.states else list(np.arange(len(calls))[:, None])
    runs = list(product(range(len(trials)), streams))
    largest = max((example(node).numel() for node in program.graph.nodes if is_variable(node)), default=1)
    results: dict[int, Array] = {}
    for start in range(0, len(runs), width := max(BATCH_ELEMENTS // largest, 1)):
        numbers, parts = zip(*runs[start : start + width], strict=True)
        batch, lengths = (
            _Batch(roundings, [trials[number] for number in numbers], watched),
            np.array([*map(len, parts)]),
        )
        for step in range(lengths.max()):
            rows, is_live = np.array([part[min(step, len(part) - 1)] for part in parts]), step < lengths
            inputs = [torch.from_numpy(x[rows]) for x in calls.inputs]
            for index, y in enumerate(batch.call(inputs, [exact[row] for row in rows] if exact else [])):
                found = lanes.spread(y, len(rows)).numpy()
                if index not in results:
                    results[index] = np.empty((len(trials), len(calls), *found.shape[1:]), found.dtype)
                results[index][np.array(numbers)[is_live], rows[is_live]] = found[is_live]
    return [list(columns) for columns in zip(*results.values(), strict=True)]


class _Batch:
    """Each lane runs one stream of one trial. A node keeps its exact result until a layer reads it as integers."""

    def __init__(self, roundings: Roundings, trials: Sequence[Trial], watched: Sequence[fx.Node]) -> None:
        self._roundings, self._program, self._watched = roundings, roundings.program, watched
        self._on = cache(lambda name: [name is not None and (trial is None or name in trial) for trial in trials])
        self._state: list[Tensor] | None = None
        self._exact: Sequence[Values] = ()
        self._values: Values = {}
        self._stored: Values = {}
        self._done_with: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        for x, reader in roundings.last_readers.items():
            self._done_with[reader] += [x] * (x not in watched)

    def call(self, inputs: Sequence[Tensor], exact: Sequence[Values]) -> list[Tensor]:
        program, self._exact, self._values, self._stored = self._program, exact, {}, {}
        if self._state is None:
            self._state = (
                [self._value(x) for x, _ in program.states] if exact else [x[None] for x in program.initial_state]
            )
        self._values.update(zip(program.graph.find_nodes(op="placeholder"), (*inputs, *self._state), strict=True))
        is_partial = bool(exact) and not program.states
        for node in self._roundings.affected(self._is_ever_on) if is_partial else self._roundings.layers:
            self._values[node] = self._compute(node)
            for x in self._done_with[node]:
                self._values.pop(x, None)
                self._stored.pop(x, None)
        self._state = [self._read(node, update) for node, update in program.states]
        return [*map(self._output, range(len(program.outputs)), program.outputs), *map(self._value, self._watched)]

    def _is_ever_on(self, name: str) -> bool:
        return any(self._on(name))

    def _either(self, name: str | None, result: Callable[[bool], Lanes]) -> Lanes:
        """The result with this rounding in the lanes that make it, and without it in the others."""
        if all(on := self._on(name)) or not any(on):
            return result(on[0])
        return lanes.where(torch.tensor(on), result(True), result(False))

    def _value(self, x: fx.Node) -> Lanes:
        if x not in self._values:
            self._values[x] = example(x)[None] if is_constant(x) else lanes.stack([each[x] for each in self._exact])
        return self._values[x]

    def _compute(self, node: fx.Node) -> Lanes:
        roundings = self._roundings
        variables = {x: self._read(node, x) for x in roundings.operands[node] if not is_constant(x)}

        def result(weights: bool, constants: bool) -> Lanes:
            layer, fixed = roundings.layer(node, weights, constants)
            return layer.in_lanes(*(fixed[x] if x in fixed else variables[x] for x in roundings.operands[node]))

        weights, constants = roundings.own(node)
        return self._either(weights, lambda first: self._either(constants, lambda second: result(first, second)))

    def _read(self, reader: fx.Node, x: fx.Node) -> Lanes:
        if not self._roundings.reads_integers(reader, x):
            return self._value(x) if reader in self._roundings.chains else self._looked_up(x)
        if x not in self._stored:
            self._stored[x] = self._as_stored(x)
        return self._stored[x]

    def _as_stored(self, x: fx.Node) -> Tensor:
        real, storage = self._looked_up(x), self._roundings.storage(x)
        return self._either(self._roundings.group(x), lambda on: rounded(real, storage) if on else real)

    def _looked_up(self, x: fx.Node) -> Lanes:
        """A table on int16 is exact only at its knots."""
        roundings = self._roundings
        if (knots := roundings.knots(x)) is None:
            return self._value(x)
        source = roundings.chains[x].source
        scale = roundings.storage(source).quant.scale
        return self._either(
            roundings.group(source),
            lambda on: interpolated(self._value(source), scale, knots) if on else self._value(x),
        )

    def _output(self, index: int, node: fx.Node) -> Tensor:
        if is_constant(node):
            return example(node)[None]
        x = self._as_stored(node) if self._roundings.is_stored(node) else self._looked_up(node)
        storage = self._roundings.scales.output_storage(index)
        return self._either(output_name(index), lambda on: rounded(x, storage) if on else x) if storage else x
