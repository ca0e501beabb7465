"""Alif's Security Toolkit. It writes the image and the boot table (ATOC) through the Secure Enclave's UART."""

import importlib.util
import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from toolgen.device.flash.steps import Command, Job, Step, WriteFile, find_program
from toolgen.support.errors import ToolgenError

HOW_TO_GET = "download Alif's Security Toolkit (SETOOLS), and name its folder with flash_tool= or SETOOLS_ROOT"
USUAL_NAME = "SETOOLS_ROOT"

_FAILURE = r"(?i)\berror\b|did not respond|openSerial failed|RECOVERY MODE|DO NOT FIT|NOT multiple of|Traceback"
_NEEDS_CRYPTOGRAPHY = (
    f"SETOOLS' Python edition needs the package cryptography. Run: {shlex.quote(sys.executable)} -m pip install "
    "cryptography"
)
_HINTS = {
    r"No module named 'cryptography": _NEEDS_CRYPTOGRAPHY,
    r"did not respond|No response": "Set SW4 to SE, press reset and try again. docs/boards.md has the recovery steps.",
    r"openSerial": "Check the port's name, and close any terminal that holds it.",
    r"(?i)y/n|mismatch": "The chip is not the configured part or revision. Try revision=A0.",
}


def find() -> Path | None:
    if root := os.environ.get("SETOOLS_ROOT"):
        return Path(root).absolute()
    program = find_program("app-gen-toc", "app-gen-toc.py")
    return program and program.resolve().parent


def check_packages(root: Path) -> None:
    if _is_script(root, "app-gen-toc") and not importlib.util.find_spec("cryptography"):
        raise ToolgenError(_NEEDS_CRYPTOGRAPHY)


def _is_script(root: Path, name: str) -> bool:
    return (root / f"{name}.py").exists() and not (root / name).exists()


def plan(job: Job) -> list[Step]:
    root, boot = job.tool, job.board.boot
    if " " in str(root):
        raise ToolgenError(f"SETOOLS cannot work in a folder with a space in its path: {root}. Move it.")
    if not job.port or "://" in job.port:
        raise ToolgenError("SETOOLS needs the board's local serial port, as in port=/dev/ttyACM0, with SW4 set to SE")
    if list(job.regions) != [boot.name]:
        raise ToolgenError(f"SETOOLS writes only {boot.name}, but the image also needs {', '.join(job.regions)}")
    address, image = job.regions[boot.name]
    table = {
        "DEVICE": {"binary": "app-device-config.json", "version": "0.5.00", "signed": True},
        "TOOLGEN": {
            "binary": "toolgen.bin",
            "version": "1.0.0",
            "signed": False,
            "cpu_id": job.facts["cpu_id"],
            "mramAddress": f"{address:#010x}",
            "flags": ["boot"],
        },
    }

    def tool(name: str, *arguments: str, success: str = "") -> Command:
        program = [sys.executable, str(root / f"{name}.py")] if _is_script(root, name) else [str(root / name)]
        return Command([*program, *arguments], root, _FAILURE, success, _HINTS)

    package = root / "build/AppTocPackage.bin"
    return [
        WriteFile(root / "build/images/toolgen.bin", image),
        WriteFile(root / "build/config/toolgen.json", json.dumps(table, indent=4) + "\n"),
        WriteFile(package, b""),  # so that an earlier one cannot pass for ours
        tool("tools-config", "-p", job.facts["part"], "-r", job.options.revision),
        tool("app-gen-toc", "-f", "build/config/toolgen.json", success="Done"),
        _CheckPackage(package, room=boot.physical.stop - address - len(image)),
        tool("app-write-mram", "-c", job.port, "-p", success="Done"),
    ]


@dataclass(frozen=True)
class _CheckPackage:
    path: Path
    room: int

    def __str__(self) -> str:
        return f"check that {self.path} fits the {self.room:,} bytes above the image"

    def perform(self, timeout: float) -> None:
        size = self.path.stat().st_size if self.path.exists() else 0
        if not size:
            raise ToolgenError(f"app-gen-toc did not write {self.path}")
        if size > self.room:
            raise ToolgenError(f"the boot table of {size:,} bytes would overwrite the image. Lower image_address=.")
