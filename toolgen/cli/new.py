"""`toolgen new`: a copy of the starter project."""

import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import toolgen
from toolgen.support.errors import ToolgenError
from toolgen.support.files import write_atomically


def make_project(folder: Path) -> str:
    """The folder may exist, as long as nothing in it would be replaced. Returns what to do next."""
    starter = toolgen.resource("starter")
    sources = (path for path in sorted(starter.rglob("*")) if path.is_file() and path.suffix != ".pyc")
    files = {folder / path.relative_to(starter): path.read_bytes() for path in sources}
    files[folder / "requirements.txt"] = f"{_requirement()}\n".encode()
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise ToolgenError(f"{folder} is not a folder. Choose another name.")
    if taken := [str(path.relative_to(folder)) for path in files if os.path.lexists(path)]:
        raise ToolgenError(f"{folder} already has {', '.join(taken)}. Nothing was written; choose an empty folder.")
    _write_all_or_none(files)
    scons = Path(sys.executable).with_name("scons")
    command = str(scons) if scons.exists() and shutil.which("scons") != str(scons) else "scons"
    return f"Made {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  {shlex.quote(command)} run"


def _write_all_or_none(files: dict[Path, bytes]) -> None:
    new_folders = {parent for path in files for parent in path.parents if not os.path.exists(parent)}
    try:
        for path, content in files.items():
            write_atomically(path, content)
    except BaseException:
        for path in sorted([*files, *new_folders], reverse=True):
            with suppress(OSError):
                (path.rmdir if path in new_folders else path.unlink)()
        raise


def _requirement() -> str:
    """This very toolgen, from where pip got it."""
    try:
        origin = json.loads(metadata.distribution("toolgen").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {"url": toolgen.resource(".").as_uri()}
    if vcs := origin.get("vcs_info"):
        return f"toolgen @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"toolgen @ {origin['url']}" if origin else f"toolgen=={toolgen.__version__}"
