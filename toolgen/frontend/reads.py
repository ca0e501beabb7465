"""Watch which modules, files, folders and variables an export depends on. toolgen/export/record.py has the result."""

import ast
import os
import re
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType
from typing import Any

from toolgen.export.record import VERSION, digest_of_variable, name_of_read, oldest_first, package_folders
from toolgen.support.files import digest

_PATH_MODULES = ("pathlib", "genericpath", "posixpath", "glob", __name__)
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev/null", "/dev/urandom", "/etc", "/usr/lib")
_NATIVE_FORMATS = (".safetensors", ".h5", ".hdf5", ".onnx", ".tflite", ".gguf")
_USES_TIMES = re.compile(rb"st_[mc]time|get[mc]time")
_VARIABLES_AT_START = dict(os.environ)  # importing torch sets some


class Reads:
    """Watches from its creation until `finish`. A file that was looked for and missed counts too."""

    def __init__(self, source: Path, *data: Path | None) -> None:
        self._source, self._project, self._began = source.resolve(), Path.cwd(), time.time()
        self._read = {self._source, *(_as_named(path) for path in data if path)}
        self._written: set[Path] = set()
        self._examined: set[Path] = set()  # found by stat, and perhaps never opened
        self._scanned: set[Path] = set()  # by os.scandir, whose entries give their times unseen
        self._libraries = package_folders(source)
        archives = (entry for entry in sys.path if entry.endswith(".zip"))  # Python lists one that need not exist
        self._python = [Path(folder).resolve() for folder in (sysconfig.get_path("stdlib"), *archives)]
        self._system = [Path(folder) for folder in _SYSTEM_FOLDERS]
        # toolgen, torch and what they import are known by their versions, wherever they are installed.
        loaded = (module for name, module in list(sys.modules.items()) if "." not in name)
        self._own = [Path(file).resolve().parent for file in _files_of(loaded) if file.endswith("__init__.py")]
        self._variables: set[str] = set()
        self._copying: FrameType | None = None  # a library's, which is going through all the variables
        self._watching = True
        sys.addaudithook(self._audit)
        self._real_stat, os.stat = os.stat, self._stat  # these two raise no audit event
        self._real_access, os.access = os.access, self._access
        self._watch_variables()
        self._ignore_users_bytecode()

    def finish(self) -> dict[str, Any]:
        self._watching = False
        seen = self._read | {_as_named(file) for file in _files_of(list(sys.modules.values()))}
        modules = [path for path in seen if path.suffix == ".py" and self._is_users(path)]
        examined = {path for path in self._examined if path.is_file()}
        seen |= examined | {named for module in modules for named in _files_named_in(module)}
        seen -= {path for path in self._written if path not in self._read | examined or not path.exists()}
        installed = {name: path for path in seen if (name := self._name_in_package(path)) and path.is_file()}

        folders = {path for path in self._examined if path.is_dir() and path not in self._source.parents}
        dated: set[Path] = set()
        if any(module.is_file() and _USES_TIMES.search(module.read_bytes()) for module in modules):
            dated = self._examined | {path for folder in self._scanned for path in folder.glob("*")}
            dated = {path for path in dated - {*modules, *self._source.parents} if path.exists()}
        return {
            "version": VERSION,
            "reads": {name: self._digest(path) for name, path in sorted(self._named(seen).items())},
            "installed": {name: self._digest(path) for name, path in sorted(installed.items())},
            "folders": sorted(self._named(folders)),
            "variables": {name: digest_of_variable(name, _VARIABLES_AT_START) for name in sorted(self._variables)},
            "by_age": list(self._named(oldest_first(dated - self._read.intersection(folders)))),
        }

    def _named(self, paths: Iterable[Path]) -> dict[str, Path]:
        return {name_of_read(path, self._source, self._project): path for path in paths if self._is_users(path)}

    def _digest(self, path: Path) -> str | None:
        saved_meanwhile = path.is_file() and self._began <= path.stat().st_mtime <= time.time()
        return "changed during the export" if saved_meanwhile and path not in self._written else digest(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or not self._watching or isinstance(arguments[0], int):
            return
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if event != "open" and _asked_by_library(caller):
            return
        path = _as_named(arguments[0] or ".")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
        (self._written if writes else self._read).add(path)
        if event == "os.scandir" and not caller.startswith(_PATH_MODULES):
            self._scanned.add(path)

    def _stat(self, path: Any, **options: Any) -> os.stat_result:
        try:
            result = self._real_stat(path, **options)
        except FileNotFoundError:
            self._note_test(path, found=False)
            raise
        self._note_test(path, found=True)
        return result

    def _access(self, path: Any, mode: int, **options: Any) -> bool:
        allowed = self._real_access(path, mode, **options)
        self._note_test(path, found=allowed)
        return allowed

    def _note_test(self, name: Any, found: bool) -> None:
        """As behind `if checkpoint.exists()`: the file's arrival, change or loss must cause a new export."""
        if not self._watching or isinstance(name, int):
            return
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next(frame for frame in callers if not frame.f_globals.get("__name__", "").startswith(_PATH_MODULES))
        file, path = caller.f_code.co_filename, _as_named(name)
        if os.path.isabs(file) and not _within(Path(file), [*self._own, *self._python, *self._libraries]):
            (self._examined if found else self._read).add(path)
        elif found and path.suffix and _within(path, [self._source.parent, self._project]):
            self._examined.add(path)  # a library checks for a file before its native reader opens it

    def _watch_variables(self) -> None:
        """`getenv`, `get` and `in` all go through `__getitem__`."""
        kind: Any = type(os.environ)
        get, go_through = kind.__getitem__, kind.__iter__

        def noting_get(mapping: Any, name: str | bytes) -> Any:
            if isinstance(name, str | bytes):
                self._note_variable(os.fsdecode(name))
            return get(mapping, name)

        def noting_iter(mapping: Any) -> Iterator[Any]:
            self._note_variable("*")
            return go_through(mapping)

        kind.__getitem__, kind.__iter__ = noting_get, noting_iter

    def _note_variable(self, name: str) -> None:
        """It counts if the user's code reads it, or a package that this calls, other than toolgen and torch."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))] if self._watching else []
        files = [(frame, Path(frame.f_code.co_filename)) for frame in frames if os.path.isabs(frame.f_code.co_filename)]
        callers = [
            (frame, file) for frame, file in files if not _within(file, self._python) or _within(file, self._libraries)
        ]
        users = [not _within(file, [*self._own, *self._libraries]) for _, file in callers]
        if not any(users) or _within(callers[0][1], self._own):
            return
        if name == "*" and not users[0]:  # as for a child process
            self._copying = callers[0][0]
        elif callers[0][0] is not self._copying:
            self._variables.add(name)

    def _ignore_users_bytecode(self) -> None:
        """Python trusts a .pyc whose source has the same size and date, which an archive gives to every version."""
        real = SourceFileLoader.path_stats

        def path_stats(loader: SourceFileLoader, path: str) -> Any:
            if self._is_users(_as_named(path)):
                raise OSError  # so the source is compiled, and no .pyc is written
            return real(loader, path)

        SourceFileLoader.path_stats = path_stats  # type: ignore[assignment, method-assign]

    def _is_users(self, path: Path) -> bool:
        foreign = [*self._own, *self._python, *self._libraries, *self._system]
        return not (_is_derived(path) or _within(path, foreign) or _within(Path(os.path.realpath(path)), foreign))

    def _name_in_package(self, path: Path) -> str | None:
        real = Path(_real_folder(path.parent), path.name)
        if _is_derived(path) or ".so" in path.suffixes or _within(real, self._own):
            return None
        return next((str(real.relative_to(folder)) for folder in self._libraries if real.is_relative_to(folder)), None)


@cache
def _real_folder(folder: Path) -> str:
    return os.path.realpath(folder)


def _files_of(modules: Iterable[Any]) -> list[str]:
    files = (vars(module).get("__file__") for module in modules if hasattr(module, "__dict__"))
    return [file for file in files if isinstance(file, str) and os.path.isabs(file)]


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def _is_derived(path: Path) -> bool:
    return path.suffix == ".pyc" or any(part.endswith((".dist-info", ".egg-info")) for part in path.parts)


def _as_named(name: Any) -> Path:
    """Links are not followed, since one may come to point elsewhere. Only `..` cannot be told without them."""
    path = Path(os.fsdecode(name)).absolute()
    return Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path


def _asked_by_library(module: str) -> bool:
    """The import system lists every folder on its path, whatever the model needs."""
    return module.startswith(("importlib", "_frozen_importlib", "pkgutil", "shutil"))


def _files_named_in(module: Path) -> set[Path]:
    """Native readers (safetensors, HDF5, OpenCV) open files unseen, so take every file that a string names.

    A string that only ends such a name, as in f"{size}.safetensors", stands for all files nearby that end so.
    """
    try:
        tree = ast.parse(module.read_bytes())
    except (OSError, SyntaxError):
        return set()
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    homes = (module.parent, Path.cwd())
    files = {home / text for text in texts for home in homes if os.path.isfile(home / text)}
    parts = {part for text in texts for part in (text, os.path.dirname(text))}
    folders = {*homes, *(home / part for part in parts for home in homes if os.path.isdir(home / part))}
    for suffix in _NATIVE_FORMATS:
        if any(text.endswith(suffix) and not any(home / text in files for home in homes) for text in texts):
            files |= {path for folder in folders for path in folder.glob(f"*{suffix}")}
    return set(map(_as_named, files))
