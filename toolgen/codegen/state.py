"""The static array that holds a state between calls."""

from __future__ import annotations

from dataclasses import dataclass

from toolgen.ir import Array, Graph, Tensor
from toolgen.plan import Plan
from toolgen.plan.streams import Stream


@dataclass(frozen=True)
class StateArray:
    name: str
    tensor: Tensor
    size: int
    initial: Array  # of its first elements
    stream: Stream | None  # if it is a ring

    @property
    def head(self) -> str:
        """The C variable that says how far a ring's window has moved."""
        return f"{self.name}_head"


def state_arrays(graph: Graph, plan: Plan) -> list[StateArray]:
    arrays = []
    for index, state in enumerate(graph.states):
        stream = plan.streams.get(state.tensor)
        size, initial = (2 * stream.period, stream.initial) if stream else (state.tensor.size, state.initial)
        arrays.append(StateArray(f"state{index}", state.tensor, size, initial, stream))
    return arrays


def pointers(arrays: list[StateArray]) -> dict[Tensor, str]:
    """C expressions for the tensors that lie in these arrays."""
    windows = {
        each.stream.node.output: f"{each.name} + {each.head} + {each.stream.first_window}"
        for each in arrays
        if each.stream
    }
    return {each.tensor: each.name for each in arrays} | windows
