"""How to reach a target. Light enough to import when there is nothing to build."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class FlashOptions:
    flasher: str | None = None  # None: the first of the board's that is installed
    flash_tool: Path | None = None
    flash_port: str | None = None
    flash_timeout: float = 300
    probe: str | None = None
    pack: Path | None = None
    revision: str = "A1"


@dataclass(frozen=True)
class Connection:
    port: str | None = None  # None: start the emulator
    emulator: str = "qemu"
    timeout: float | None = None
    wait: float = 60  # for a board that another job holds
    flash: FlashOptions = FlashOptions()
