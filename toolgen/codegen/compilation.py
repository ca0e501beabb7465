"""The decisions about one model: its optimised graph, a kernel for each node, and the memory plan."""

from __future__ import annotations

from dataclasses import dataclass, replace

from toolgen.backends.chain_fusion import find_chains
from toolgen.backends.expansion_fusion import find_expansions
from toolgen.backends.kernel import Kernel
from toolgen.backends.residual_fusion import Fusion, find_fusions, with_fusions
from toolgen.backends.selection import cheapest, choose, offers_for, partition
from toolgen.backends.table import Backend, backends_of
from toolgen.codegen.loop import LoopKernel
from toolgen.codegen.options import Options
from toolgen.codegen.variants import Offers, with_prices, with_shared_weights, with_spare_room
from toolgen.ir import Graph, Node, Origin, State, ops, verify
from toolgen.ir.loop import Loop
from toolgen.plan import Plan, is_view, keep_rings, make_plan, optimise, reorder
from toolgen.target import Cost, Target

MOST_TRIAL_PLANS = 15  # so that the time to compile stays in proportion to the model


@dataclass(frozen=True)
class Compilation:
    phases: dict[str, Graph]  # the graph after each, in order
    backends: tuple[Backend, ...]
    target: Target
    kernels: dict[Node, Kernel]
    state_updates: list[Kernel]  # these run after the last step
    plan: Plan
    least_ram: bool
    offers: Offers  # from which the kernels were chosen

    @classmethod
    def of(cls, graph: Graph, options: Options) -> Compilation:
        target = options.target
        backends = backends_of(options.kernels, target.cpu, npu=bool(target.npu))
        phases = {"read": graph}
        for name, phase in (("optimise", optimise), ("partition", lambda graph: partition(graph, backends, target))):
            phases[name] = graph = verify(phase(graph), name)
        if not target.npu:  # the NPU needs its operands at fixed addresses
            phases["rings"] = graph = verify(keep_rings(graph), "rings")
        target = with_prices(target, phases["optimise"])
        offers = with_shared_weights(
            {
                n: [_loop(n, options)] if isinstance(n.op, Loop) else offers_for(n, backends, target)
                for n in graph.nodes
                if not is_view(n)
            }
        )
        kernels = {node: cheapest(offers[node], target) for node in offers}
        updates = [choose(_update(state, index), backends, target) for index, state in enumerate(graph.states)]
        plan = _plan(graph, kernels, options.least_ram)
        other = verify(reorder(graph), "reorder") if options.least_ram else graph
        if other.nodes != graph.nodes and (smaller := _plan(other, kernels, True)).arena_bytes < plan.arena_bytes:
            phases["reorder"], plan = other, smaller
        plain = cls(phases, backends, target, kernels, updates, plan, options.least_ram, offers)
        return plain._with_fusions()._with_spare_room()

    def _with_fusions(self) -> Compilation:
        is_library = any(backend.preferred for backend in self.backends)  # the user asked for its own layers
        fused = self._fused("residuals", [] if is_library else find_fusions(self.graph, self.offers, self.target))
        pairs = [] if is_library else [*find_expansions(fused.graph, fused.kernels, self.backends, self.target)]
        fused = fused._fused("expansions", pairs) if pairs else fused
        return fused._fused("chains", find_chains(fused.graph, fused.kernels, self.backends, self.target))

    def _fused(self, phase: str, fusions: list[Fusion]) -> Compilation:
        """With as many as leave the arena no larger. A group of them that does not is halved."""
        best, kept, groups = replace(self, phases=self.phases | {phase: self.graph}), list[Fusion](), [fusions]
        for _ in range(MOST_TRIAL_PLANS):
            if not groups or not (group := groups.pop(0)):
                break
            graph = verify(with_fusions(self.graph, kept + group), phase)
            known = self.kernels | {fusion.kernel.node: fusion.kernel for fusion in kept + group}
            kernels = {node: known[node] for node in graph.nodes if node in known}
            if (plan := _plan(graph, kernels, self.least_ram)).arena_bytes <= self.plan.arena_bytes:
                best = replace(self, phases=self.phases | {phase: graph}, kernels=kernels, plan=plan)
                kept += group
            elif middle := len(group) // 2:
                groups += group[:middle], group[middle:]
        return replace(best, offers={**self.offers, **{fusion.kernel.node: fusion.offers for fusion in kept}})

    def _with_spare_room(self) -> Compilation:
        choices = with_spare_room(self.kernels, self.offers, self.plan, self.target)
        roomier = (replace(self, kernels=each, plan=_plan(self.graph, each, self.least_ram)) for each in choices)
        return min([self, *roomier], key=lambda each: self.target.objective(each.cost))

    @property
    def graph(self) -> Graph:
        return list(self.phases.values())[-1]

    @property
    def cost(self) -> Cost:
        """The estimate for one inference. Its scratch is the whole arena."""
        copied = [kernel for kernel in self.state_updates if kernel.y not in self.plan.streams]
        layers = Cost.total(kernel.cost for kernel in (*self.kernels.values(), *copied))
        return replace(layers, scratch=self.plan.arena_bytes)

    @property
    def stack_bytes(self) -> int:
        return max((kernel.stack_bytes for kernel in self.kernels.values()), default=Kernel.stack_bytes)

    @property
    def float_layers(self) -> list[Node]:
        """The first float node of each layer that has any."""
        first: dict[str, Node] = {}
        for node in (node for kernel in self.kernels.values() for node in kernel.nodes):
            if node.is_float:
                first.setdefault(node.origin.layer, node)
        return list(first.values())


def _loop(node: Node, options: Options) -> Kernel:
    """Its body runs on the CPU, with tensors that stay in their places."""
    assert isinstance(node.op, Loop)
    body = Compilation.of(node.op.body, replace(options, target=replace(options.target, npu=None), least_ram=False))
    return LoopKernel(node, options.target, body.graph, body.plan, body.kernels)


def _plan(graph: Graph, kernels: dict[Node, Kernel], least_ram: bool) -> Plan:
    return make_plan(graph, {node: kernel.footprint() for node, kernel in kernels.items()}, least_ram)


def _update(state: State, index: int) -> Node:
    copy = ops.Copy.in_order(state.tensor.shape, forced=True)
    return Node(copy, (state.update,), (state.tensor,), Origin(f"update_state{index}"))
