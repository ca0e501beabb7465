"""The byte stream to a target: a serial port or one of pyserial's URLs. Emulators supply the same interface."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import serial

from toolgen.support.errors import ToolgenError

POLL_SECONDS = 0.02
_WRITE_SECONDS = 5


class Port(Protocol):
    name: str
    seconds_per_byte: float

    def read(self) -> bytes:
        """What has arrived, after waiting up to POLL_SECONDS for anything."""

    def write(self, data: bytes) -> None: ...


class SerialPort:
    def __init__(self, name: str, device: serial.SerialBase) -> None:
        self.name, self.seconds_per_byte, self._device = name, 10 / device.baudrate, device

    def read(self) -> bytes:
        with self._watching():
            return self._device.read(max(1, self._device.in_waiting))

    def write(self, data: bytes) -> None:
        with self._watching():
            self._device.write(data)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except serial.SerialTimeoutException:
            raise ToolgenError(f"{self.name} has taken no data for {_WRITE_SECONDS} s. Reconnect it.") from None
        except OSError as error:
            raise ToolgenError(f"lost {self.name}: it was unplugged, or another program took it ({error})") from None


@contextmanager
def open_serial(name: str, baud: int) -> Iterator[Port]:
    settings = {} if name.startswith("rfc2217:") else {"write_timeout": _WRITE_SECONDS}  # which cannot bound a write
    try:
        device = serial.serial_for_url(name, baudrate=baud, timeout=POLL_SECONDS, exclusive=True, **settings)
    except (OSError, ValueError) as error:
        raise ToolgenError(f"cannot open port={name}: {_reason(error)}") from None
    try:
        yield SerialPort(name, device)
    finally:
        with suppress(OSError):
            device.close()


def _reason(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code in (errno.EBUSY, errno.EAGAIN):
        return "it is busy. Close the terminal or the job that has it open."
    if code == errno.EACCES:
        return "permission denied. On Linux, join the group dialout and log in again."
    if code == errno.ENOENT:
        from serial.tools.list_ports import comports

        present = ", ".join(sorted(port.device for port in comports())) or "none"
        return f"there is no such port. Is the board plugged in? Ports present: {present}."
    return str(error)
