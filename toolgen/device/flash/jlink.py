"""SEGGER's J-Link Commander."""

from pathlib import Path

from toolgen.device.flash.steps import Command, Job, Step, WriteFile, binaries, find_program

HOW_TO_GET = "install SEGGER's J-Link software, and put JLinkExe on PATH or name it with flash_tool="
USUAL_NAME = "JLinkExe"

_FAILURE = r"^\W*(ERROR|Error)\b|FAILED|Cannot connect|Could not connect|is unknown"
_HINTS = {r"(?i)unknown.*device|device.*unknown": "This J-Link release does not know the device. Update it."}


def find() -> Path | None:
    return find_program(USUAL_NAME, "/opt/SEGGER/JLink/JLinkExe", "/Applications/SEGGER/JLink/JLinkExe")


def plan(job: Job) -> list[Step]:
    files = binaries(job)
    loads = [f"LoadFile {file.path.name},{address:#010x}" for address, file in files.items()]
    script = "\n".join(["ExitOnError 1", "Connect", "Reset", *loads, "Reset", "Go", "Exit", ""])
    words = [str(job.tool), *_selection(job), "-NoGui", "1", "-CommandFile", "flash.jlink"]
    command = Command(words, job.folder, _FAILURE, hints=_HINTS, host=job.options.host)
    return [*files.values(), WriteFile(job.folder / "flash.jlink", script), command]


def gdb_server(job: Job, port: int) -> list[str]:
    program = job.tool.with_name("JLinkGDBServerCLExe")
    return [str(program), *_selection(job), "-port", str(port), "-localhostonly", "-nogui"]


def _selection(job: Job) -> list[str]:
    probe = ["-USB", job.options.probe] if job.options.probe else []
    return ["-device", job.facts["device"], "-if", "swd", "-speed", "4000", *probe]
