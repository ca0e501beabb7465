"""A cap on memory while a file is read, since a small one can ask for a great deal. This module needs no torch."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USAGE = Path("/proc/self/statm")


@contextmanager
def capped(extra_bytes: int) -> Iterator[None]:
    """Allocations fail once the process has grown by this much. Only Linux enforces such a cap."""
    if not USAGE.exists():
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    cap = int(USAGE.read_text().split()[0]) * resource.getpagesize() + extra_bytes
    resource.setrlimit(resource.RLIMIT_AS, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
