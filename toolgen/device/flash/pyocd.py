"""pyOCD, with any probe that it supports."""

from pathlib import Path

from toolgen.device.flash.steps import Command, Job, Step, binaries, find_program

HOW_TO_GET = "pip install pyocd"
USUAL_NAME = "pyocd"

_FAILURE = r"^\d+ [CE] |No connected debug probes|No target device available|Traceback"


def find() -> Path | None:
    return find_program(USUAL_NAME)


def plan(job: Job) -> list[Step]:
    steps: list[Step] = []
    for address, file in binaries(job).items():
        words = [str(job.tool), "load", *_selection(job), "-a", f"{address:#010x}", file.path.name]
        steps += [file, Command(words, job.folder, _FAILURE, host=job.options.host)]
    return steps


def gdb_server(job: Job, port: int) -> list[str]:
    """pyOCD serves core N on its base port plus N."""
    return [str(job.tool), "gdbserver", *_selection(job), "-p", str(port - job.facts.get("core", 0))]


def _selection(job: Job) -> list[str]:
    pack = ["--pack", str(job.options.pack)] if job.options.pack else []
    probe = ["-u", job.options.probe] if job.options.probe else []
    return [*pack, "-t", job.facts["target"], "-O", f"primary_core={job.facts.get('core', 0)}", *probe, "--no-wait"]
