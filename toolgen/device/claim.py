"""Keep two jobs off one board."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from toolgen.board import Board
from toolgen.device.options import Connection
from toolgen.support.files import digest_of
from toolgen.support.lock import locked

DEFAULT_WAIT_SECONDS = 60
LOCK_FOLDER = Path("/tmp")  # not TMPDIR, which CI runners set for each job


def lock_file(resource: str) -> Path:
    return LOCK_FOLDER / f"toolgen-{digest_of(resource)[:16]}.lock"


@contextmanager
def claimed(board: Board, connection: Connection, flashing: bool) -> Iterator[None]:
    """Hold each way to the board that this job uses: its ports, under any of their names, and its probe."""
    ports = filter(None, (connection.port, connection.flash.flash_port if flashing else None))
    resources = {port if "://" in port else os.path.realpath(port) for port in ports}
    wait = DEFAULT_WAIT_SECONDS if connection.wait is None else connection.wait
    if flashing and not connection.held:
        resources.add(f"the flasher of {connection.flash.probe or board.folder.name}")
    with ExitStack() as stack:
        for resource in sorted(resources):
            stack.enter_context(locked(lock_file(resource), resource, wait))
        yield
