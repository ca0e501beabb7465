"""Give each named value a register. The one longest unused is taken, which leaves the scheduler most freedom."""

from __future__ import annotations

import re

from toolgen.asm.instruction import REGISTER, Item, Loop, flatten
from toolgen.asm.isa import Isa

VALUE = re.compile(r"%[qreo]\d+")
LONGEST_HARDWARE_LOOP = 900  # instructions; `le` reaches back 4 KB


class OutOfRegisters(Exception):
    """The template keeps more values alive than the core can hold."""


def _lifetimes(items: list[Item], spans: dict[str, list[int]], time: int, isa: Isa) -> int:
    for item in items:
        if isinstance(item, Loop):
            start, time = time, _lifetimes(item.body, spans, time + 1, isa) + 1
            for span in spans.values():
                if span[0] < start < span[1]:  # needed again on the next iteration
                    span[1] = time - 1
            is_innermost = not any(isinstance(inner, Loop) for inner in item.body)
            fits_hardware = isa.has_hardware_loops and is_innermost and len(item.body) <= LONGEST_HARDWARE_LOOP
            item.in_hardware = fits_hardware and bool(item.counter)
            if item.counter and not item.in_hardware:
                item.counter = f"%r{1_000_000 + start}"
                spans[item.counter] = [start, time - 1]
        else:
            for name in REGISTER.findall(item.text):
                spans.setdefault(name, [time if name[0] == "%" else -1, time])[1] = time
            time += 1
    return time


def assign_registers(items: list[Item], vectors: int, isa: Isa) -> dict[str, str]:
    """Rewrite the instructions, and return each name's register. A template's own is kept until its last use."""
    spans: dict[str, list[int]] = {}
    _lifetimes(items, spans, 0, isa)
    even = [f"r{number}" for number in (0, 2, 12, 4, 6, 8, 10)]
    pools = {"q": [f"q{number}" for number in range(vectors)], "e": even}
    pools["o"] = [f"r{number}" for number in (1, 3, 5, 7, 9, 11)]
    pools["r"] = list(isa.only_scalars) or pools["o"] + even[::-1] + ["lr"] * (not isa.has_hardware_loops)
    busy_until = {name: span[1] for name, span in spans.items() if name[0] != "%"}
    chosen = {}
    for name, (start, end) in sorted(spans.items(), key=lambda item: item[1][0]):
        if name[0] == "%":
            free = [register for register in pools[name[1]] if busy_until.get(register, -1) < start]
            if not free:
                raise OutOfRegisters
            chosen[name] = free[0] if name[1] == "r" else min(free, key=lambda register: busy_until.get(register, -1))
            busy_until[chosen[name]] = end
    for instruction in flatten(items):
        instruction.text = VALUE.sub(lambda match: chosen[match[0]], instruction.text)
    _rename_counters(items, chosen)
    return {name: chosen.get(name, name) for name in spans}


def _rename_counters(items: list[Item], chosen: dict[str, str]) -> None:
    for item in items:
        if isinstance(item, Loop):
            item.counter = chosen.get(item.counter, item.counter)
            _rename_counters(item.body, chosen)
