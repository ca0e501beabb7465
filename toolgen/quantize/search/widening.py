"""Find a cheap set of tensors to widen, so that the simulated model reaches a goal.

Each widening removes an error and costs cycles. They are ranked by the one over the other; bisection finds how many
are needed; then the dearest of those are tried without.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, reduce
from operator import or_

from torch import fx

from toolgen.accuracy.fidelity import WRONG, Ratios
from toolgen.floatgraph.graph import is_real, layer_of, output_name
from toolgen.floatgraph.layers.pointwise import Activation
from toolgen.floatgraph.layers.weights import Weighted
from toolgen.ir import Graph
from toolgen.quantize.attempt import Evaluator
from toolgen.quantize.calibrate.groups import readers
from toolgen.quantize.lower.scales import Scales
from toolgen.quantize.precision import Precisions
from toolgen.quantize.search.prices import Prices
from toolgen.quantize.search.roundings import Roundings, weights_name
from toolgen.quantize.search.sensitivity import Simulator
from toolgen.quantize.verdict import Verdict

FREE_CYCLES = 100_000  # so many are always spent to reach the aim
WORTH_OF_A_DB = 0.04  # beyond those, and beyond what has to hold: as a share of the cost
MOST_REMOVALS, REMOVAL_WORK = 60, 3
WORTHWHILE_DB = 1  # float has to gain this much where it cannot reach the goal either
SLACK_DB = 0.3  # no goal is set nearer than this to what can be reached


class Level(IntEnum):
    """How far the search goes. Each is tried only if the one before falls short."""

    INT16 = 1
    FLOAT = 2  # layers that have no weights
    FLOAT_WEIGHTS = 3


@dataclass(frozen=True)
class Widening:
    change: Precisions
    gain: float  # the error that it removes, for each cycle that it costs


class Search:
    def __init__(
        self, evaluator: Evaluator, simulator: Simulator, pinned: Precisions, may_float: bool, port_mark: Ratios | None
    ) -> None:
        """The rounding of the ports has to leave `port_mark`; by default, the pass mark."""
        self._evaluator, self._port_mark = evaluator, port_mark
        self._simulator, self._pinned, self._may_float = simulator, pinned, may_float
        self._scales = Scales(simulator.calibration, pinned)
        self._program, self._groups = self._scales.program, self._scales.groups
        self._nodes = {node.name: node for node in self._program.graph.nodes}
        self.verdict = cache(simulator.verdict)
        self.base = pinned | self._ports_that_must_widen()

    @cached_property
    def ports(self) -> list[str]:
        inputs = (self._groups.of(node).name for node in self._program.inputs if is_real(node))
        return [*inputs, *(output_name(index) for index, node in enumerate(self._program.outputs) if is_real(node))]

    @cached_property
    def weights(self) -> list[str]:
        return [weights_name(node) for node in self._nodes.values()]

    @cached_property
    def _tensors(self) -> list[str]:
        """The groups that may widen. Training chose some scales, and the ports are settled."""
        names = Roundings(Scales(self._simulator.calibration, self.base)).names
        free = (name for name in names if name in self._nodes and name not in self.ports)
        return [name for name in free if "trained" not in self._nodes[name].meta]

    def weights_limit(self) -> Verdict:
        """What int8 weights allow, with the ports as they have to be."""
        return self._simulator.verdict(self.base, {*self.weights, *self.ports})

    @cached_property
    def _prices(self) -> Prices:
        def lower(precisions: Precisions) -> Graph:
            return self._evaluator.lower(Scales(self._simulator.calibration, precisions)).graph

        return Prices(Scales(self._simulator.calibration, self.base), self._tensors, lower, self._evaluator.cycles)

    def worthwhile(self, least: Sequence[Ratios], aims: Sequence[Ratios], needed: Sequence[Ratios]) -> Sequence[Ratios]:
        """The aims if the way there is worth its price, or else the least goals."""
        if self._prices.is_mostly_weights:
            return aims
        ambitious = self._enough(aims, needed)[0]
        if (price := self._prices.of(ambitious)) <= FREE_CYCLES:
            return aims
        modest = self._enough(least, needed)[0]
        gain = max(self.verdict(modest).short_of(aims) - max(self.verdict(ambitious).short_of(aims), 0), 0)
        worth = WORTH_OF_A_DB * gain * (self._prices.narrow_cycles + self._prices.of(modest))
        return aims if price - self._prices.of(modest) <= FREE_CYCLES + worth else least

    def cheapest(self, goals: Sequence[Ratios], needed: Sequence[Ratios]) -> Precisions:
        chosen, goals = self._enough(goals, needed)
        removals = min(int(REMOVAL_WORK / self._simulator.work_per_verdict), MOST_REMOVALS)
        for part in sorted(_parts(chosen - self.base), key=self._prices.of, reverse=True)[:removals]:
            chosen = chosen - part if self.verdict(chosen - part).short_of(goals) <= 0 else chosen
        return chosen

    def _enough(self, goals: Sequence[Ratios], needed: Sequence[Ratios]) -> tuple[Precisions, Sequence[Ratios]]:
        """The best widenings, as many as reach the goals; and the goals, lowered to what can be reached."""
        level = self._level(goals, needed)
        best = self.verdict(self._widest(level))
        if best.short_of(goals) > 0:
            goals = [goal.at_most(output.ratios + -SLACK_DB) for goal, output in zip(goals, best.outputs, strict=True)]
        ranked = sorted(self._widenings(level), key=lambda each: -each.gain)

        def first(count: int) -> Precisions:
            return reduce(or_, (each.change for each in ranked[:count]), self.base)

        count = bisect_left(range(len(ranked)), True, key=lambda count: self.verdict(first(count)).short_of(goals) <= 0)
        return first(count), goals

    def _level(self, goals: Sequence[Ratios], needed: Sequence[Ratios]) -> Level:
        """Float weights are too dear for what is only an aim, unless the model is tiny."""
        level = Level.INT16
        for wider in (Level.FLOAT, Level.FLOAT_WEIGHTS) if self._may_float else ():
            reached = self.verdict(self._widest(level))
            if (short := reached.short_of(goals)) <= 0:
                break
            is_optional = wider == Level.FLOAT_WEIGHTS and reached.short_of(needed) <= 0
            if is_optional and self._prices.of(self._widest(wider)) > FREE_CYCLES:
                break
            if self.verdict(self._widest(wider)).short_of(goals) <= max(short - WORTHWHILE_DB, 0):
                level = wider
        return level

    def _widest(self, level: Level) -> Precisions:
        changes = [Precisions(int16=frozenset(self._tensors))]
        if level >= Level.FLOAT:
            changes += map(self._weightless_floats, self._tensors)
        if level >= Level.FLOAT_WEIGHTS:
            changes += [*map(self._float_group, self._tensors), *map(self._float_layer, self._weighted)]
        return reduce(or_, changes, self.base)

    def _widenings(self, level: Level) -> Iterator[Widening]:
        yield from self._to_int16
        yield from self._to_float if level >= Level.FLOAT else ()
        yield from self._to_float_weights if level >= Level.FLOAT_WEIGHTS else ()

    @cached_property
    def _weighted(self) -> list[fx.Node]:
        return [
            node
            for node in self._nodes.values()
            if isinstance(node.target, Weighted) and node.target.trained_scales is None
        ]

    @cached_property
    def _to_int16(self) -> list[Widening]:
        names = [name for name in self._tensors if name not in self.base.int16]
        errors = self._simulator.errors(self.base, names, self.ports)
        return [self._widening(Precisions(int16=frozenset({name})), error) for name, error in errors.items()]

    @cached_property
    def _errors_at_int16(self) -> dict[str, float]:
        return self._simulator.errors(self._widest(Level.INT16), self._tensors, self.ports)

    @cached_property
    def _to_float(self) -> list[Widening]:
        changes = {name: self._weightless_floats(name) for name in self._tensors}
        return [
            self._widening(change, self._errors_at_int16[name]) for name, change in changes.items() if change.floats
        ]

    @cached_property
    def _to_float_weights(self) -> list[Widening]:
        errors = self._simulator.errors(self.base, [weights_name(node) for node in self._weighted], self.ports)
        layers = [self._widening(self._float_layer(node), errors[weights_name(node)]) for node in self._weighted]
        tensors = self._errors_at_int16.items()
        return layers + [
            self._widening(self._float_group(name), error) for name, error in tensors if self._has_weights(name)
        ]

    def _widening(self, change: Precisions, error: float) -> Widening:
        return Widening(change, error / max(self._prices.of(change), 1))

    def _ports_that_must_widen(self) -> Precisions:
        """A port changes its C type only if its own rounding makes the result wrong, or no build could pass."""
        widened = Precisions()
        if self._ports_suffice(self._pinned) or not self._simulator.verdict(self._pinned, only=()).passes:
            return widened
        changes = {name: self._port_changes(name) for name in self.ports}
        for name, left in changes.items():
            while left and self._is_wrong_alone(name, self._pinned | widened):
                widened |= left.pop(0)
        while not self._ports_suffice(self._pinned | widened) and (names := [x for x in changes if changes[x]]):
            errors = self._simulator.errors(self._pinned | widened, names)
            widened |= changes[max(errors, key=errors.__getitem__)].pop(0)
        return widened

    def _port_changes(self, name: str) -> list[Precisions]:
        """Each is wider than the one before."""
        if name in self._nodes and "trained" in self._nodes[name].meta:
            return []
        reading = self._float_group(name) if name in self._nodes else Precisions()
        return [
            Precisions(int16=frozenset({name})),
            *[Precisions(floats=frozenset({name})) | reading] * self._may_float,
        ]

    def _ports_suffice(self, precisions: Precisions) -> bool:
        verdict = self._simulator.verdict(precisions, only=self.ports)
        marks = [self._port_mark + -each.allowance if self._port_mark else each.pass_mark for each in verdict.outputs]
        return verdict.short_of(marks) <= 0 and not verdict.task_problem

    def _is_wrong_alone(self, port: str, precisions: Precisions) -> bool:
        verdict = self._simulator.verdict(precisions, only=(port,))
        marks = [(WRONG + -each.allowance).at_most(each.pass_mark) for each in verdict.outputs]
        return verdict.short_of(marks) > 0 or bool(verdict.task_problem)

    def _float_group(self, name: str) -> Precisions:
        """A tensor stays float only if both what makes it and what reads it run in float."""
        members = self._groups.members[self._nodes[name]]
        nodes = {*members, *(reader for member in members for reader in readers(member))}
        is_input = self._program.inputs.__contains__
        able = [node for node in nodes if layer_of(node).can_float and not is_input(node)]
        results = (self._groups.of(node).name for node in able if is_real(node))
        return Precisions(self._free(results), frozenset(node.name for node in able))

    def _weightless_floats(self, name: str) -> Precisions:
        """The whole group, if no layer with weights touches it. Else the functions of it, whose tables are coarse."""
        if not self._has_weights(name):
            return self._float_group(name)
        reading = (reader for member in self._groups.members[self._nodes[name]] for reader in readers(member))
        functions = frozenset(node.name for node in reading if isinstance(node.target, Activation))
        return Precisions(frozenset({name} if functions else ()), functions)

    def _float_layer(self, node: fx.Node) -> Precisions:
        return Precisions(floats=frozenset({node.name}))

    def _free(self, names: Iterator[str]) -> frozenset[str]:
        inputs = {self._groups.of(node).name for node in self._program.inputs if is_real(node)}
        return frozenset(name for name in names if name not in inputs and "trained" not in self._nodes[name].meta)

    def _has_weights(self, group: str) -> bool:
        return any(isinstance(self._nodes[name].target, Weighted) for name in self._float_group(group).floats)


def _parts(precisions: Precisions) -> list[Precisions]:
    """One for each name, in a fixed order."""
    return [Precisions(int16=frozenset({name})) for name in sorted(precisions.int16)] + [
        Precisions(floats=frozenset({name})) for name in sorted(precisions.floats)
    ]
