"""report.html: one page, with no script and nothing to fetch."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolgen.support.files import read_json, write_atomically
from toolgen.support.templating import templates_beside


@dataclass(frozen=True)
class Timing:
    unit: str
    method: str
    steps: dict[str, list[int]]  # by model


@dataclass(frozen=True)
class Step:
    facts: dict[str, Any]
    layers: list[dict[str, Any]]
    time: int | None


def write_page(page: Path, report: Path, timing: Timing | None) -> None:
    facts = read_json(report)
    environment = templates_beside(__file__, autoescape=True)
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format}
    steps = {name: _steps(model, timing.steps[name] if timing else []) for name, model in facts["models"].items()}
    write_atomically(page, environment.get_template("page.html.j2").render(facts, timing=timing, steps=steps))


def _steps(model: dict[str, Any], times: list[int]) -> list[Step]:
    accuracy = model["accuracy"].get("layers", {})
    last = {layer["name"]: layer for layer in model["layers"]}  # a layer's accuracy is that of its last kernel
    steps = []
    for index, layers in itertools.groupby(model["layers"], lambda layer: layer["step"]):
        rows = [row | {"accuracy": accuracy.get(row["name"]) if last[row["name"]] is row else None} for row in layers]
        steps.append(Step(model["steps"][index], rows, times[index] if times else None))
    return steps
