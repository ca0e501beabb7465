"""Put an image on a board."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from toolgen.board import Board
from toolgen.device.claim import claimed
from toolgen.device.flash import jlink, mps3, pyocd, setools
from toolgen.device.flash.steps import Flasher, Job, probe_serial
from toolgen.device.lab.place import at_place
from toolgen.device.options import Connection
from toolgen.image.elf import Elf
from toolgen.support.errors import ToolgenError

FLASHERS: dict[str, Flasher] = {"setools": setools, "jlink": jlink, "pyocd": pyocd, "mps3": mps3}


def flash_alone(image: Path, board: Board, connection: Connection, dry_run: bool = False) -> None:
    """The `flash` command."""
    check(image, board)
    with at_place(board, connection) as held:
        _flash_alone(image, board, held, dry_run)


def _flash_alone(image: Path, board: Board, connection: Connection, dry_run: bool) -> None:
    name = choose(board, connection, FLASHERS, dry_run)
    if name is None and connection.held:
        raise ToolgenError(f"{connection.held.name} exports no debug probe that {board.name} can use. Give flasher=.")
    if name is None:
        ways = "".join(f"\n  {name}: {FLASHERS[name].HOW_TO_GET}" for name in board.flashers)
        raise ToolgenError(f"no flasher for {board.name} was found{ways or '; its board.toml names none'}")
    if dry_run:
        flash(name, image, board, connection, dry_run=True)
        return
    with claimed(board, connection, flashing=True):
        flash(name, image, board, connection)
    print(f"written. To be sure, run `monitor` or `hil`: after a reset the banner must show build={Elf(image).stamp}")
    if board.console.hint:
        print(board.console.hint)


def unattended(board: Board, connection: Connection) -> str | None:
    """The flasher that `run` and `hil` may use while they hold the console, if there is one."""
    options = connection.flash
    if "://" in (connection.port or "") and not options.flasher:
        return None  # a probe here would not be wired to a board elsewhere
    own_port = options.flash_port not in (None, connection.port)
    usable = [name for name in FLASHERS if own_port or name in ("jlink", "pyocd")]
    if options.flasher in FLASHERS and options.flasher not in usable:
        raise ToolgenError(f"flasher={options.flasher} needs a flash_port= beside the console. Or run `flash` first.")
    return choose(board, connection, usable)


def choose(board: Board, connection: Connection, among: Iterable[str], dry_run: bool = False) -> str | None:
    options = connection.flash
    if options.flasher == "none":
        return None
    if options.flasher:
        if options.flasher not in board.flashers:
            raise ToolgenError(f"flasher={options.flasher}: {board.name} has {', '.join(board.flashers) or 'none'}")
        return options.flasher
    names = [name for name in board.flashers if name in among]
    if tool := options.flash_tool:  # tell from what was named
        kind = ("setools", "mps3") if tool.is_dir() else ("pyocd",) if "pyocd" in tool.name else ("jlink",)
        return next((name for name in names if name in kind), None)
    found = [name for name in names if FLASHERS[name].find()]
    return next(iter(found or (names if dry_run else ())), None)


def flash(name: str, image: Path, board: Board, connection: Connection, dry_run: bool = False) -> None:
    job = job_for(name, image, board, connection, dry_run)
    steps = FLASHERS[name].plan(job)
    print(f"{'dry run: ' if dry_run else ''}flashing {board.name} with {name}")
    if hint := job.facts.get("hint"):
        print(hint)
    for step in steps:
        print(f"  {step}", flush=True)
        if not dry_run:
            step.perform(connection.flash.flash_timeout)


def job_for(name: str, image: Path, board: Board, connection: Connection, dry_run: bool = False) -> Job:
    regions, options, flasher = check(image, board), connection.flash, FLASHERS[name]
    tool = options.flash_tool or (None if options.host else flasher.find())
    if options.probe_usb_path and not options.probe and not dry_run:
        options = replace(options, probe=probe_serial(options))
    if not dry_run and not options.host and not (tool and tool.exists()):
        raise ToolgenError(f"flasher={name}: {tool or flasher.USUAL_NAME} was not found; {flasher.HOW_TO_GET}")
    port = options.flash_port or connection.port or ("PORT" if dry_run else None)
    folder = image.absolute().parent / "flash"
    return Job(board, board.flashers[name], options, tool or Path(flasher.USUAL_NAME), port, regions, folder)


def check(image: Path, board: Board) -> dict[str, tuple[int, bytes]]:
    """Refuse an image that is not for this board and address, or is damaged. Return its regions."""
    elf = Elf(image)
    if elf.board_name != board.name:
        raise ToolgenError(f"{image} was built for {elf.board_name}, not {board.name}; nothing was written")
    if elf.address != board.boot.usable.start:
        raise ToolgenError(
            f"{image} is linked at {elf.address:#x}, but the board boots from {board.boot.usable.start:#x}; "
            "nothing was written. Give the image_address= that it was built with."
        )
    if elf.stamp != elf.build_id():
        raise ToolgenError(f"{image} has changed since it was linked; nothing was written. Delete it and build again.")
    return elf.regions(board)
