"""A flasher only plans: it returns steps, which are printed for a dry run and otherwise carried out."""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from toolgen.board import Board
from toolgen.device.options import FlashOptions
from toolgen.device.process import started
from toolgen.support.errors import ToolgenError
from toolgen.support.files import write_atomically


@dataclass(frozen=True)
class Job:
    board: Board
    facts: dict[str, Any]  # the flasher's table in board.toml
    options: FlashOptions
    tool: Path
    port: str | None  # where the flasher talks, if it uses a serial port
    regions: dict[str, tuple[int, bytes]]
    folder: Path  # for the flasher's own files


class Step(Protocol):
    """Its `str` says what it will do."""

    def perform(self, timeout: float) -> None: ...


class Flasher(Protocol):
    """A module."""

    HOW_TO_GET: str
    USUAL_NAME: str

    def find(self) -> Path | None: ...
    def plan(self, job: Job) -> list[Step]: ...


@dataclass(frozen=True)
class WriteFile:
    path: Path
    content: bytes | str

    def __str__(self) -> str:
        if isinstance(self.content, bytes):
            return f"write {self.path} ({len(self.content):,} bytes)"
        return f"write {self.path}:" + "".join(f"\n    {line}" for line in self.content.splitlines())

    def perform(self, timeout: float) -> None:
        write_atomically(self.path, self.content)


@dataclass(frozen=True)
class Command:
    """Judged by what it prints as well as by its status, which these tools do not set reliably."""

    words: Sequence[str | Path]
    folder: Path
    failure: str  # a pattern that any line of its output may match
    success: str = ""  # a pattern that its output must match
    hints: dict[str, str] = field(default_factory=dict)  # by a pattern in its output

    def __str__(self) -> str:
        return f"run in {self.folder}: {shlex.join(map(str, self.words))}"

    def perform(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with started(self.words, cwd=self.folder, env=os.environ | {"PYTHONUNBUFFERED": "1"}) as child:
            while child.process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            printed = re.sub(r"\x1b\[[\d;]*m", "", child.printed())
            if child.process.returncode is None:
                cause = f"did not finish within flash_timeout={timeout:g} s"
            elif line := next((line for line in printed.splitlines() if re.search(self.failure, line)), None):
                cause = f"failed: {line.strip()}"
            elif child.process.returncode:
                cause = f"failed with status {child.process.returncode}"
            elif not re.search(self.success, printed):
                cause = "ended without saying that it was done"
            else:
                return
            name = Path(self.words[self.words[0] == sys.executable]).name
            hints = "".join(f"\n{hint}" for pattern, hint in self.hints.items() if re.search(pattern, printed))
            raise ToolgenError(f"{name} {cause}{child.last_words()}{hints}")


def find_program(*names: str) -> Path | None:
    """On PATH, or beside this Python, whose environment need not be activated."""
    path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    return next((Path(found).absolute() for name in names if (found := shutil.which(name, path=path))), None)


def binaries(job: Job) -> dict[int, WriteFile]:
    """A raw file for each region, by its address."""
    return {address: WriteFile(job.folder / f"{name}.bin", data) for name, (address, data) in job.regions.items()}
