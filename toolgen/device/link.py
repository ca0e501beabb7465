"""Requests and replies over a line that may lose or damage bytes."""

import secrets
import time
from collections import Counter

from toolgen.device import protocol
from toolgen.device.faults import FAULT_LINE, Fault
from toolgen.device.ports import Port
from toolgen.device.protocol import ARGUMENTS, FLAG, HEADER, Kind, Status
from toolgen.support.errors import ToolgenError

FIRST_RESEND_SECONDS = 0.1
LAST_RESEND_SECONDS = 1.0
_TEXT_KEPT = 4096


class NoReply(ToolgenError):
    pass


class TargetReset(ToolgenError):
    pass


class Link:
    """Stop and wait: a request is repeated until its own reply arrives whole. The target runs it only once."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self.resends = 0
        self._sequence = 0
        self._session = 0
        self._unfinished = b""
        self._text = b""

    def request(self, kind: Kind, index: int = 0, value: int = 0, data: bytes = b"", *, timeout: float) -> bytes:
        if kind == Kind.HELLO:
            self._session = 1 + secrets.randbelow((1 << 32) - 1)
        self._sequence = (self._sequence + 1) & 0xFFFF
        header = HEADER.pack(kind, Status.REQUEST, self._sequence, self._session)
        frame = protocol.encode(header + ARGUMENTS.pack(index, value) + data)
        on_the_wire = protocol.MAX_FRAME_BYTES * self.port.seconds_per_byte
        deadline, patience = time.monotonic() + timeout + on_the_wire, FIRST_RESEND_SECONDS
        while time.monotonic() < deadline:
            self.port.write(frame)
            resend_at = min(deadline, time.monotonic() + patience + on_the_wire)
            while time.monotonic() < resend_at:
                if (reply := self._take_reply(kind)) is not None:
                    return reply
            self.resends += 1
            patience = min(1.5 * patience, LAST_RESEND_SECONDS)
        raise NoReply(f"no reply from {self.port.name} within {timeout:g} s")

    def discard_input(self) -> None:
        """Forget what the firmware before a flash has said."""
        deadline = time.monotonic() + FIRST_RESEND_SECONDS
        while self.port.read() and time.monotonic() < deadline:
            pass
        self._text = self._unfinished = b""

    @property
    def text(self) -> bytes:
        """The latest bytes that were no part of a sound frame."""
        return self._text + self._unfinished

    def _take_reply(self, kind: Kind) -> bytes | None:
        *chunks, unfinished = (self._unfinished + self.port.read()).split(FLAG)
        self._unfinished = unfinished[-_TEXT_KEPT:]
        reply = None
        for chunk in chunks:
            if (payload := protocol.decode(chunk)) is None:
                self._text = (self._text + chunk)[-_TEXT_KEPT:]
                continue
            replied, status, sequence, session = HEADER.unpack_from(payload)
            if (replied, sequence, session) != (kind, self._sequence, self._session) or status == Status.REQUEST:
                continue
            if status == Status.NO_SESSION:
                raise TargetReset(f"the target on {self.port.name} was reset")
            if status != Status.DONE:
                raise ToolgenError(f"the target on {self.port.name} refused the request {kind.name}")
            self._text, reply = b"", payload[HEADER.size :]
        # A fault report has no checksum, but a faulted target repeats it: believe what was said twice.
        for fields, count in Counter(FAULT_LINE.findall(self.text)).items():
            if count > 1:
                self._text = self._unfinished = b""
                raise Fault(fields)
        return reply
