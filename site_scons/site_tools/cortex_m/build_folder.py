"""The build folder: one build at a time, and no trust in what a killed build left."""

import atexit
import math
from contextlib import ExitStack, suppress
from pathlib import Path

import SCons.SConsign
from SCons.Environment import Base as Environment
from SCons.Script import GetOption

from toolgen.files import write_atomically
from toolgen.lock import locked

from .settings import board_of, option

_held = ExitStack()
_claimed: list[Path] = []


def build_folder(env: Environment) -> Path:
    folder = option(env, "build_dir")
    if not _claimed and not GetOption("help"):
        _claim(env, folder)
    if cache := option(env, "cache_dir"):
        env.CacheDir(str(cache))
    return folder


def board_folder(env: Environment) -> Path:
    return build_folder(env) / board_of(env).name


def release() -> None:
    """Save what SCons knows and let the next build in."""
    with _held, suppress(OSError):  # on a full disk the mark stays
        if _claimed:
            unfinished = _claimed.pop()
            SCons.SConsign.write()
            SCons.SConsign.Reset()
            unfinished.unlink()


def _claim(env: Environment, folder: Path) -> None:
    _held.enter_context(locked(folder / ".lock", str(folder), math.inf, lambda text: print(text, flush=True)))
    atexit.register(release)
    # SCons saves signatures only as it exits, so after a kill the old ones would vouch for new files.
    unfinished = folder / ".unfinished"
    if unfinished.exists():
        print("the last build here did not finish; building everything again")
        (folder / ".sconsign.dblite").unlink(missing_ok=True)
    write_atomically(unfinished, "")
    _claimed.append(unfinished)
    env.SConsignFile(str(folder / ".sconsign").replace("$", "$$"))
