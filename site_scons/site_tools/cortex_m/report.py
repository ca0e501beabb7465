"""Report: an image to report.html. The times come from a second image, of its models alone, built for profiling."""

from pathlib import Path
from typing import Any

from SCons.Environment import Base as Environment

from toolgen import board as boards
from toolgen.errors import ToolgenError
from toolgen.files import shown

from . import firmware
from .actions import action, file_node, method, path_of
from .device import connection_of
from .pte import source_node
from .settings import board_of, option

_BUDGETS = ("max_flash", "max_ram")
_OF_THE_BOARD = ("core", "image_address", "reserve", "arena_in", "weights_in", "kernels_in")


def report(env: Environment, image: Any, **overrides: Any) -> Any:
    env, elf = env.Override(overrides), source_node(env, image)
    if not hasattr(elf.attributes, "made_from"):
        raise ToolgenError(f"{elf} is not an image: give Report what Firmware returned")
    page = path_of(elf).with_name("report.html")
    image_env, models = elf.attributes.made_from
    profiled = _profiling_image(image_env, models, page.with_name("profile"), bool(option(env, "port")))

    def work() -> None:
        from toolgen.hil.timing import time_steps
        from toolgen.report.page import write_page

        timing = time_steps(path_of(profiled[0]), connection_of(env)) if profiled else None
        write_page(page, page.with_name("report.json"), timing)
        print(f"wrote {shown(page)}")

    env.Clean(elf, [file_node(env, page), env.fs.Dir(str(page.with_name("profile")))])
    return env.AlwaysBuild(env.Alias(f"report {elf.path}".replace("$", "$$"), [elf, *profiled], action(work, None)))


def _profiling_image(env: Environment, models: list[Any], folder: Path, on_the_board: bool) -> Any:
    """Without a port it is for an emulated board with the same core. Returns no node if nothing could run it."""
    pinned: dict[str, Any] = {"profile": True, **dict.fromkeys(_BUDGETS)}
    if not on_the_board:
        board = board_of(env)
        bundled = map(boards.load, boards.bundled_boards())
        if stand_in := next((other for other in bundled if other.qemu and other.cpu == board.cpu), None):
            pinned |= {"board": stand_in.name, **dict.fromkeys(_OF_THE_BOARD)}
        elif not board.qemu:
            return []
    env = env.Clone(_PINNED=pinned, LINKFLAGS=[], LIBS=[])
    return firmware.image(env, folder / "profile.elf", models, [], quiet=True)[:1] if models else []


def generate(env: Environment) -> None:
    env.AddMethod(method(report), "Report")
