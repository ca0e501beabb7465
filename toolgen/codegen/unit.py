"""What a model's layers share: constants, C kernels and assembly routines, each present once."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

from toolgen.codegen.options import c_name
from toolgen.ir import Array

INCLUDE = re.compile(r'^#include "(.+)"\n+', re.MULTILINE)
LONGEST_NAME = 48


@dataclass(frozen=True)
class Constant:
    name: str
    data: Array


@dataclass(frozen=True)
class Routine:
    name: str
    parameters: str
    body: str


class Unit:
    def __init__(self, model: str) -> None:
        self.model = model
        self.constants: dict[tuple[str, bytes], Constant] = {}
        self.routines: dict[tuple[str, str], Routine] = {}
        self.sources: dict[tuple[Path, tuple[str, ...]], str] = {}
        self._names: set[str] = set()

    def unique(self, prefix: str, wish: str) -> str:
        """An identifier of our own. The prefix keeps it clear of C's and of the public names."""
        stem = c_name(f"{prefix}_{wish[-LONGEST_NAME:]}")
        name, count = stem, 1
        while name in self._names:
            name = f"{stem}_{(count := count + 1)}"
        self._names.add(name)
        return name

    def constant(self, wish: str, data: Array) -> str:
        data = np.asarray(data, order="C")
        if (key := (data.dtype.name, data.tobytes())) not in self.constants:
            self.constants[key] = Constant(self.unique("data", wish), data)
        return self.constants[key].name

    def routine(self, stem: str, parameters: str, body: str) -> str:
        if (key := (parameters, body)) not in self.routines:
            self.routines[key] = Routine(self.unique(f"{self.model}_asm", stem), parameters, body)
        return self.routines[key].name

    def include(self, source: Path, **words: str) -> None:
        if (key := (source.resolve(), tuple(words.values()))) not in self.sources:
            text = Template(source.read_text()).substitute(words)
            for name in INCLUDE.findall(text):
                self.include(source.parent / name)
            self.sources[key] = INCLUDE.sub("", text)

    @property
    def weight_bytes(self) -> int:
        return sum(constant.data.nbytes for constant in self.constants.values())
