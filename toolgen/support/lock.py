"""A lock between processes. The system releases it however its holder ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from toolgen.support.errors import ToolgenError


@contextmanager
def locked(path: Path, what: str, wait: float) -> Iterator[None]:
    deadline, waiting = time.monotonic() + wait, False
    while (descriptor := _try_lock(path)) is None:
        if time.monotonic() >= deadline:
            raise ToolgenError(f"{what} is in use by another job (lock {path}); gave up after {wait:g} s")
        if not waiting:
            print(f"waiting for another job to finish with {what}", flush=True)
        waiting = True
        time.sleep(0.05)
    try:
        yield
    finally:
        with suppress(OSError):  # the file may be another user's
            path.unlink()
        os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    try:
        try:
            descriptor = os.open(path, os.O_RDONLY)  # Linux refuses O_CREAT on another user's file in /tmp
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise ToolgenError(f"cannot create {path}: {error.strerror}") from None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), path.stat()):  # else its holder removed it meanwhile
            return descriptor
    os.close(descriptor)
    return None
