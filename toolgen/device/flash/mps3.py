"""Arm's MPS3 FPGA board, which loads the files that images.txt lists from its USB drive."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from toolgen.device.flash.steps import Job, Step, WriteFile
from toolgen.device.ports import open_serial
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_text

HOW_TO_GET = "mount the board's V2M-MPS3 drive, or name it with flash_tool="
USUAL_NAME = "V2M-MPS3"


def find() -> Path | None:
    places = ("media/*", "run/media/*", "Volumes", "mnt")
    return next((drive for place in places for drive in Path("/").glob(f"{place}/V2M?MPS3")), None)


def plan(job: Job) -> list[Step]:
    steps: list[Step] = []
    lines = ["TITLE: toolgen", "", "[IMAGES]", f"TOTALIMAGES: {len(job.regions)}"]
    for index, (name, (address, data)) in enumerate(job.regions.items()):
        if name not in job.facts:
            raise ToolgenError(f"{job.board.file}: flash.mps3 does not give the loader's address of {name}")
        file = f"{name[:8]}.bin"  # the loader reads only 8.3 names
        loader_address = job.facts[name] + address - job.board.memories[name].physical.start
        steps.append(WriteFile(job.tool / "SOFTWARE" / file, data))
        entry = {"ADDRESS": f"0x{loader_address:08X}", "UPDATE": "AUTO", "FILE": f"\\SOFTWARE\\{file}"}
        lines += ["", *(f"IMAGE{index}{key}: {value}" for key, value in entry.items())]
    steps += [WriteFile(note / "images.txt", "\r\n".join([*lines, ""])) for note in _application_notes(job.tool)]
    return [*steps, _Reboot(job.options.flash_port)]


def _application_notes(drive: Path) -> list[Path]:
    """The folders of the FPGA image in use: one for each revision of the board."""
    if not drive.exists():  # a dry run
        return [drive / "MB/HBI0309C/AN552"]
    notes = sorted(drive.glob("MB/HBI0309?/AN5*"))
    selectors = (read_text(path) for path in drive.glob("MB/HBI0309?/board.txt"))
    named = {PureWindowsPath(file).parts[0] for text in selectors for file in re.findall(r"(?m)^APPFILE: *(\S+)", text)}
    notes = [note for note in notes if note.name in named] or notes
    if len({note.name for note in notes}) != 1:
        raise ToolgenError(f"{drive} should hold one Corstone-300 FPGA image, such as MB/HBI0309C/AN552")
    return notes


@dataclass(frozen=True)
class _Reboot:
    port: str | None

    def __str__(self) -> str:
        if self.port:
            return f"sync the drive and send 'reboot' to {self.port}"
        return "sync the drive. Then type 'reboot' on the board's first serial port, or give it as flash_port="

    def perform(self, timeout: float) -> None:
        os.sync()
        if self.port:
            with open_serial(self.port, 115200) as port:
                port.write(b"reboot\r")
