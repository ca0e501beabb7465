"""Find an option that mends a build, by trying it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile

from toolgen.accuracy.fidelity import EXACT_DB, Ratios
from toolgen.floatgraph.graph import FloatGraph, before_moves, is_real, layer_of, origin, output_name
from toolgen.quantize.attempt import Attempt
from toolgen.quantize.calibrate.groups import Groups, readers
from toolgen.quantize.precision import Precisions, named_precisions
from toolgen.quantize.search.roundings import weights_name
from toolgen.quantize.search.sensitivity import Simulator

SOURCES = (1, 2, 4, 8)  # of error, the worst first
MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Remedy:
    """As the options would have it."""

    keep_int16: Sequence[str] = ()
    keep_float: Sequence[str] = ()

    def __str__(self) -> str:
        return " ".join(f"{option}={','.join(names)}" for option, names in vars(self).items() if names)

    def with_folded(self, program: FloatGraph, layers: Sequence[str]) -> Remedy:
        """A layer that is kept in float no longer absorbs its neighbours, so those have to be named too."""
        present, names = {origin(node).layer for node in program.graph.nodes}, list(self.keep_float)
        for index in (layers.index(name) for name in self.keep_float if name in layers):
            for neighbours in (layers[:index][::-1], layers[index + 1 :]):
                names += takewhile(lambda name: name not in present, neighbours)
        return Remedy(self.keep_int16, [*dict.fromkeys(names)])

    def precisions(self, program: FloatGraph) -> Precisions:
        layers = [origin(node).layer for node in program.graph.nodes if node.op == "call_function"]
        int16, floats = ({*names, *layers * ("*" in names)} for names in (self.keep_int16, self.keep_float))
        nodes = frozenset(x.name for x in program.graph.nodes if origin(x).layer in floats and layer_of(x).can_float)
        return named_precisions(program, int16, floats.intersection(_ports(program))) | Precisions(floats=nodes)


def advise(failed: Attempt, simulator: Simulator, ranked: Sequence[str], layers: Sequence[str]) -> str:
    """`ranked` names the sources of error, the worst first, and `layers` all those of the user's model."""
    program = failed.calibration.program
    floors = [Ratios.floor(failed.evaluator.floors.min_sqnr or -EXACT_DB)] * len(program.outputs)

    def is_promising(remedy: Remedy) -> bool:
        if (precisions := failed.precisions | remedy.precisions(program)) == failed.precisions:
            return False
        return (verdict := simulator.verdict(precisions)).passes and verdict.short_of(floors) <= 0

    all_float = Remedy(keep_float=["*", *_ports(program)])
    for remedy in chain(islice(filter(is_promising, _remedies(failed, ranked)), MOST_ATTEMPTS), [all_float]):
        precisions = failed.precisions | remedy.precisions(program)
        if (tried := Attempt(failed.evaluator, failed.calibration, precisions, failed.judges)).passes:
            if remedy is all_float:
                return f"Add {remedy}, which rounds nothing, or train with quantisation."
            db = tried.fitted_figures["centred_sqnr_db"]
            return f"Add {remedy.with_folded(program, layers)}, with which it keeps about {db:.0f} dB."
    if any("trained" in node.meta for node in program.graph.nodes):
        return "Its scales came from training, which has to mend this."
    return "No choice of precisions that the build tried mends it; training with quantisation may."


def _remedies(failed: Attempt, ranked: Sequence[str]) -> Iterator[Remedy]:
    """The cheapest first."""
    program = failed.calibration.program
    groups = Groups(program, failed.precisions)
    for count in SOURCES:
        names = [_names(program, groups, source) for source in ranked[:count]]
        int16 = [name for each in names for name in each.keep_int16]
        floats = [name for each in names if not each.keep_int16 for name in each.keep_float]
        yield Remedy([*dict.fromkeys(int16)], [*dict.fromkeys(floats)])
    yield Remedy(["*", *_ports(program)])
    for count in SOURCES[::2]:
        names = [_names(program, groups, source) for source in ranked[:count]]
        yield Remedy(keep_float=[*dict.fromkeys(name for each in names for name in each.keep_float)])


def _names(program: FloatGraph, groups: Groups, source: str) -> Remedy:
    """What to name in either option, so that one source of error shrinks or goes."""
    nodes = {node.name: node for node in program.graph.nodes}
    outputs = {output_name(index): before_moves(node) for index, node in enumerate(program.outputs)}
    if layer := next((node for node in nodes.values() if weights_name(node) == source), None):
        return Remedy(keep_float=[origin(layer).layer] * layer_of(layer).can_float)
    members = groups.members[groups.of(outputs.get(source) or nodes[source])]
    ports = [name for name, node in outputs.items() if node in members and (name == source or source not in outputs)]
    touching = [*members, *(reader for member in members for reader in readers(member))]
    floats = [origin(node).layer for node in touching if layer_of(node).can_float and not layer_of(node).moves]
    return Remedy([origin(before_moves(members[0])).layer, *ports], [*floats, *ports])


def _ports(program: FloatGraph) -> list[str]:
    placeholders = [node.name for node in program.graph.find_nodes(op="placeholder") if is_real(node)]
    return [*placeholders, *(output_name(index) for index, node in enumerate(program.outputs) if is_real(node))]
