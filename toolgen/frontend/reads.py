"""Record the user's modules, data files and folders that an export reads."""

import ast
import os
import site
import sys
import sysconfig
import time
import traceback
from pathlib import Path
from typing import Any

from toolgen.export.process import name_of_read
from toolgen.support.files import digest

VERSION = 1
_PATH_MODULES = ("pathlib", "genericpath", "posixpath")


class Reads:
    """Watches from its creation until `finish`. A file that was looked for and missed counts too."""

    def __init__(self, source: Path, data: Path | None) -> None:
        self._source, self._project, self._began = source.resolve(), Path.cwd(), time.time()
        self._read = {self._source, *([_as_named(data)] if data else [])}
        self._written: set[Path] = set()
        self._watching = True
        archives = (entry for entry in sys.path if entry.endswith(".zip"))  # Python lists one that need not exist
        libraries = [sysconfig.get_path("stdlib"), *archives, *site.getsitepackages(), site.getusersitepackages()]
        system = ["/proc", "/sys", "/dev/null", "/dev/urandom", "/etc", "/usr/lib", str(Path(__file__).parents[1])]
        self._foreign = [Path(folder).resolve() for folder in (*libraries, *system)]
        sys.addaudithook(self._audit)
        self._real_stat, os.stat = os.stat, self._stat  # it raises no audit event

    def finish(self) -> dict[str, Any]:
        """The record that `toolgen.export.process.reads_unchanged` checks."""
        self._watching = False
        files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
        imported = {_as_named(file) for file in files if isinstance(file, str) and os.path.isabs(file)}
        paths = {path for path in self._read | imported if self._is_users(path)}
        paths |= {named for path in paths if path.suffix == ".py" for named in _files_named_in(path)}
        paths -= {path for path in self._written if path not in self._read or not path.exists()}
        names = {name_of_read(path, self._source, self._project): path for path in paths}
        return {"version": VERSION, "reads": {name: self._digest(path) for name, path in sorted(names.items())}}

    def _digest(self, path: Path) -> str | None:
        saved_meanwhile = path.is_file() and self._began <= path.stat().st_mtime <= time.time()
        return "changed during the export" if saved_meanwhile and path not in self._written else digest(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or not self._watching or isinstance(arguments[0], int):
            return
        if event != "open" and _asked_by_library(sys._getframe(1).f_globals.get("__name__", "")):
            return
        path = _as_named(arguments[0] or ".")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
        (self._written if writes else self._read).add(path)

    def _stat(self, path: Any, **options: Any) -> os.stat_result:
        """As behind `if checkpoint.exists()`: the file's arrival must cause a new export."""
        try:
            return self._real_stat(path, **options)
        except FileNotFoundError:
            callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
            caller = next(
                frame for frame in callers if not frame.f_globals.get("__name__", "").startswith(_PATH_MODULES)
            )
            file = caller.f_code.co_filename
            if self._watching and os.path.isabs(file) and self._is_users(Path(file)):
                self._read.add(_as_named(path))
            raise

    def _is_users(self, path: Path) -> bool:
        if path.suffix == ".pyc" or any(part.endswith((".dist-info", ".egg-info")) for part in path.parts):
            return False
        return not any(
            form.is_relative_to(folder) for form in (path, Path(os.path.realpath(path))) for folder in self._foreign
        )


def _as_named(name: Any) -> Path:
    """Links are not followed, since one may come to point elsewhere. Only `..` cannot be told without them."""
    path = Path(os.fsdecode(name)).absolute()
    return Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path


def _asked_by_library(module: str) -> bool:
    """The import system lists every folder on its path, whatever the model needs."""
    return module.startswith(("importlib", "_frozen_importlib", "pkgutil", "shutil"))


def _files_named_in(module: Path) -> set[Path]:
    """Native readers (safetensors, HDF5, OpenCV) open files unseen, so take every file that a string names."""
    try:
        tree = ast.parse(module.read_bytes())
    except (OSError, SyntaxError):
        return set()
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    candidates = (folder / text for text in texts for folder in (module.parent, Path.cwd()))
    return {_as_named(path) for path in candidates if os.path.isfile(path)}
