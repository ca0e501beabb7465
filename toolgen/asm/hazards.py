"""Which instructions of a block must wait for which."""

from collections.abc import Callable, Sequence
from typing import Any

Needs = list[dict[int, int]]  # for each instruction, those that must come first, and by how many cycles


def dependencies(block: Sequence[Any], latency: Callable[[Any, Any, str], int], before_overwrite: int) -> Needs:
    """Of items that have `reads` and `writes`. `latency` takes a name's writer, its reader and the name."""
    writers, readers, needs = dict[str, int](), dict[str, list[int]](), []
    for index, each in enumerate(block):
        after = {earlier: before_overwrite for name in each.writes for earlier in readers.get(name, ())}
        after |= {writers[name]: before_overwrite for name in each.writes if name in writers}
        for name in each.reads & writers.keys():
            after[writers[name]] = max(after.get(writers[name], 0), latency(block[writers[name]], each, name))
        needs.append(after)
        for name in each.reads:
            readers.setdefault(name, []).append(index)
        for name in each.writes:
            writers[name], readers[name] = index, []
    return needs


def longest_chains(needs: Needs, least_lead: float) -> list[float]:
    """Ranks, lowest for the instruction that holds up the longest chain."""
    ranks = [0.0] * len(needs)
    for index in reversed(range(len(needs))):
        for earlier, lead in needs[index].items():
            ranks[earlier] = min(ranks[earlier], ranks[index] - max(lead, least_lead))
    return ranks
