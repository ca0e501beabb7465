"""Reading and writing files so that a failure is explained and never leaves half a result."""

import functools
import hashlib
import json
import os
import threading
from pathlib import Path
from typing import Any

from toolgen.support.errors import ToolgenError

MAX_TEXT_BYTES = 16 << 20


def shown(path: Path) -> Path:
    """For a message: relative, if it lies under the working folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ToolgenError(f"cannot write {path}: {error.strerror}. Free some space or choose another place.") from None


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2) + "\n")


def read_bytes(path: Path, limit: int, way_out: str = "") -> bytes:
    """A file of the user's, which may be too large, or never have been fetched."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = b"" if size > limit else file.read(size or limit + 1)
    except (OSError, MemoryError) as error:
        raise ToolgenError(f"cannot read {path}: {getattr(error, 'strerror', 'not enough memory')}") from None
    if (size := max(size, len(data))) > limit:
        raise ToolgenError(f"{path} has {size >> 20:,} MiB, and the limit is {limit >> 20} MiB. {way_out}".strip())
    if data.startswith(b"version https://git-lfs"):
        raise ToolgenError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a file that a person may have saved with a byte-order mark or CRLF."""
    data = read_bytes(path, limit)
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ToolgenError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ToolgenError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise ToolgenError(f"{path}: not valid JSON: too deeply nested, or a number is too long") from None


def digest(path: Path) -> str | None:
    """SHA-256 of a file's bytes or of a folder's list of names; None if there is nothing to read."""
    try:
        if path.is_dir():
            names = sorted(name for name in os.listdir(path) if name != "__pycache__" and not name.startswith("."))
            return digest_of(names)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def digest_of(value: Any) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def code_digest(*parts: str) -> str:
    """Of the named subpackages and modules of toolgen, so that a change to them rebuilds what they made."""
    package = Path(__file__).parents[1]
    paths = sorted(path for part in parts for path in (package / part, *(package / part).rglob("*")))
    sources = (path for path in paths if path.is_file() and path.suffix != ".pyc")
    return digest_of({str(path.relative_to(package)): digest(path) for path in sources})
