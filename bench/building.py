"""Build as a user would, and measure the result."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_json

ROOT = Path(__file__).parents[1]
BOARD = "corstone300"
Options = dict[str, str]


def build(model: Path, folder: str, options: Options) -> tuple[Path, dict[str, Any]]:
    """Return the image and its report."""
    place = ROOT / Path(options.get("build_dir", "build")).expanduser() / "bench" / folder
    chosen = options | {"model": str(model), "build_dir": str(place), "board": BOARD}
    command = [sys.executable, "-m", "SCons", *(f"{name}={value}" for name, value in chosen.items())]
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise ToolgenError(f"building {model.name} failed:\n{done.stderr.strip()}")
    return place / BOARD / "firmware.elf", read_json(place / BOARD / "report.json")


def on_each_kernel_set(model: Path, options: Options) -> dict[str, tuple[Path, dict[str, Any]]]:
    """Our kernels, and the same .pte on the other set that the options ask for, if any."""
    ours = {name: value for name, value in options.items() if name not in ("kernels", "cmsis_nn", "cmsis_core")}
    builds = {"helium": build(model, f"{model.stem}/helium", ours)}
    if (other := options.get("kernels", "cmsis-nn" if "cmsis_nn" in options else "helium")) != "helium":
        image, report = builds["helium"]
        (facts,) = report["models"].values()
        builds[other] = build(image.parent / facts["pte"], f"{model.stem}/{other}", options)
    return builds


def main(benchmark: Callable[[Options], list[str]]) -> None:
    """The arguments are SCons's options. `benchmark` returns the targets that were missed."""
    options = {name: value for name, _, value in (word.partition("=") for word in sys.argv[1:]) if value}
    if options.get("board", BOARD) != BOARD:
        sys.exit(f"board={options['board']}: cycles are modelled only on {BOARD}. Use `hil` for other boards.")
    try:
        missed = benchmark(options)
    except ToolgenError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    if missed:
        sys.exit("\n".join(f"missed: {target}" for target in missed))
