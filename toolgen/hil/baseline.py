"""The figures that a project commits, so that a regression fails `hil`."""

import math
from pathlib import Path
from typing import Any

from toolgen.hil.junit import Check
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_json, write_json
from toolgen.support.lock import locked
from toolgen.support.values import suggest

VERSION = 1
# How much worse a figure may get: a share of it for costs, an amount for accuracy.
TOLERANCES = {"time": 0.02, "flash_bytes": 0.01, "ram_bytes": 0.01, "top1": 0.005, "sqnr_db": 0.5}
_ACCURACY = ("top1", "sqnr_db")
_REGRESSIONS = {"time": "slower", "flash_bytes": "more flash", "ram_bytes": "more RAM"}

Figures = dict[str, dict[str, float]]  # "image" or a model's name, then a key of TOLERANCES


class Baseline:
    def __init__(self, path: Path, required: bool = False, updating: bool = False) -> None:
        self._path, self._required, self._updating = path, required, updating

    def check_file(self) -> None:
        """A missing or broken file should not cost a run."""
        if self._required and not self._updating and not self._path.exists():
            raise ToolgenError(f"baseline={self._path} does not exist. Make it with update_baseline=1.")
        self._read()

    def judge(self, setup: str, figures: Figures, all_else_passed: bool) -> list[Check]:
        """`setup` names what must be equal for figures to be comparable."""
        if self._updating:
            return [self._update(setup, figures, all_else_passed)]
        content = self._read()
        recorded = content["entries"].get(setup)
        if recorded is None:
            message = f'{self._path} has no entry "{setup}"; record one with update_baseline=1'
            return [Check("baseline", "entry", "failed" if self._path.exists() else "skipped", message)]
        return [
            _compare(group, key, old, figures.get(group, {}).get(key), content["tolerance"][key])
            for group, values in recorded.items()
            for key, old in values.items()
        ]

    def _update(self, setup: str, figures: Figures, all_else_passed: bool) -> Check:
        if not all_else_passed:
            return Check("baseline", "update", "skipped", "a failed run is not recorded")
        with locked(self._path.with_name(f".{self._path.name}.lock"), str(self._path), 10):
            content = self._read()
            content["entries"] = dict(sorted((content["entries"] | {setup: figures}).items()))
            write_json(self._path, content)
        return Check("baseline", "update", "passed", f"recorded in {self._path}; commit it")

    def _read(self) -> dict[str, Any]:
        content = read_json(self._path) if self._path.exists() else {"version": VERSION, "entries": {}}
        try:
            if _table(content, "the file", ("version", "tolerance", "entries")).get("version") != VERSION:
                raise ValueError(f"version must be {VERSION}")
            tolerance = TOLERANCES | _figures(content.get("tolerance", {}), "tolerance")
            for setup, groups in _table(content.get("entries"), "entries").items():
                for group, values in _table(groups, setup).items():
                    _figures(values, f"{group} in {setup}")
        except ValueError as error:
            raise ToolgenError(
                f"{self._path} is not a baseline: {error}. Mend it, or delete it and record anew."
            ) from None
        return {"version": VERSION, "tolerance": tolerance, "entries": content["entries"]}


def _table(value: Any, where: str, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be an object in braces")
    for key in value:
        if keys and key not in keys:
            raise ValueError(f"{where} has the unknown key {key} ({suggest(key, keys)})")
    return value


def _figures(value: Any, where: str) -> dict[str, float]:
    for key, number in _table(value, where, tuple(TOLERANCES)).items():
        if type(number) not in (int, float) or not -math.inf < number < math.inf:
            raise ValueError(f"{key} of {where} is {number!r}, not a number")
    return value


def _compare(group: str, key: str, old: float, new: float | None, tolerance: float) -> Check:
    name = f"{group} {key}"
    if new is None:
        return Check("baseline", name, "failed", f"the baseline has {old:,}, but this run could not measure it")
    worse = old - new > tolerance if key in _ACCURACY else new > old * (1 + tolerance)
    change = f"{new - old:+.3g}" if key in _ACCURACY or not old else f"{new / old - 1:+.1%}"
    text = f"{round(new, 4):,} against {round(old, 4):,} in the baseline ({change})"
    if not worse:
        return Check("baseline", name, "passed", text)
    cause = _REGRESSIONS.get(key, "less accurate")
    return Check("baseline", name, "failed", f"regression, {cause}: {text}. If that is meant, use update_baseline=1.")
