"""How many registers the values of a block need, in any order of its instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from toolgen.asm.instruction import Instruction
from toolgen.asm.registers import VALUE

# A count is one number, with a byte for each kind of register. A byte's top bit says that it is over its limit.
UNITS = {kind: 1 << 8 * place for place, kind in enumerate("qreo")}
OVER = 128 * sum(UNITS.values())

Values = tuple[tuple[int, int], ...]  # for each, the instructions that use it and its unit


@dataclass(frozen=True)
class Pressure:
    """A set of instructions has a bit for each. A value lives from its first use to its last."""

    start: int
    births: tuple[Values, ...]  # for each instruction, the values that may begin there
    deaths: tuple[Values, ...]

    @classmethod
    def of(
        cls, block: Sequence[Instruction], earlier: Collection[str], later: Collection[str], given: Mapping[str, str]
    ) -> Pressure:
        """Values may also be used `earlier` or `later`. They get as many registers as they were `given` before."""
        names, users = [sorted(set(VALUE.findall(each.text))) for each in block], defaultdict[str, int](int)
        for index, used in enumerate(names):
            for name in used:
                users[name] |= 1 << index
        births, deaths = (
            tuple(tuple((users[x], UNITS[x[1]]) for x in used if x not in others) for used in names)
            for others in (earlier, later)
        )
        limit = sum(UNITS[kind] for kind, _ in {(name[1], given[name]) for name in users})
        held = sum(UNITS[name[1]] for name in users if name in earlier)
        return cls(OVER - sum(UNITS.values()) - limit + held, births, deaths)

    def after(self, count: int, issued: int, index: int) -> int | None:
        """With one more instruction issued. None if the rest could then not follow in the order written."""
        result = following = self._step(count, issued, index)
        if all(users & issued for users, _ in self.births[index]):  # it takes no register
            return result
        issued |= 1 << index
        for other in range((~issued & issued + 1).bit_length() - 1, issued.bit_length()):
            if following is not None and not issued >> other & 1:
                following, issued = self._step(following, issued, other), issued | 1 << other
        return None if following is None else result

    def _step(self, count: int, issued: int, index: int) -> int | None:
        for users, unit in self.births[index]:
            if not users & issued:
                count += unit
        if count & OVER:
            return None
        left = ~(issued | 1 << index)
        for users, unit in self.deaths[index]:
            if not users & left:
                count -= unit
        return count
