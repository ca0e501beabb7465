"""Something like a board on a serial port: QEMU behind a pseudo-terminal, with a wire that tests can spoil."""

import os
import pty
import re
import select
import socket
import tempfile
import threading
import tty

from toolgen import board as boards
from toolgen.device.emulators import start_qemu
from toolgen.device.protocol import FLAG, Kind, decode


class WiredBoard:
    """`to_target` and `to_host` see each frame, or run of text, and return what arrives."""

    def __init__(self, image, board="corstone300"):
        self.to_target = self.to_host = lambda data: data
        self.requests = []  # the kind of each frame that the host has sent
        self.memory = None  # a file: when it appears, the board restarts with that image
        self._image, self._board = image, boards.load(board)
        self._far, self._near = pty.openpty()
        tty.setraw(self._near)
        os.set_blocking(self._far, False)
        self.port = os.ttyname(self._near)
        self._stopping, self._thread = threading.Event(), threading.Thread(target=self._serve)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.unplug()
        self._thread.join()

    def unplug(self):
        self._stopping.set()

    def reset(self):
        """From within `to_target` or `to_host`. Returns when the core has started again."""
        self._monitor.sendall(b"system_reset\n")
        heard = b""
        while b"self-test" not in heard:
            heard += self._qemu.read()
        self.say(heard)

    def say(self, data):
        if select.select([], [self._far], [], 0)[1]:
            os.write(self._far, data)

    def _serve(self):
        try:
            while not self._stopping.is_set():
                with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
                    listener.bind(f"{folder}/monitor")
                    listener.listen()
                    listener.settimeout(30)
                    with (
                        start_qemu(self._board, self._image, ["-monitor", f"unix:{folder}/monitor"]) as self._qemu,
                        listener.accept()[0] as self._monitor,
                    ):
                        self._pump()
        finally:
            os.close(self._far)
            os.close(self._near)

    def _pump(self):
        from_host, from_target = _Splitter(), _Splitter()
        while not self._stopping.is_set():
            if self.memory and self.memory.exists():
                self._image = self.memory.replace(self.memory.with_suffix(".running"))
                return
            ready = select.select([self._far, self._qemu], [], [], 0.02)[0]
            if self._far in ready:
                for piece in from_host.feed(os.read(self._far, 4096)):
                    if payload := decode(piece.strip(FLAG)):
                        self.requests.append(Kind(payload[0]))
                    self._qemu.write(self.to_target(piece))
            if self._qemu in ready:
                for piece in from_target.feed(self._qemu.read()):
                    self.say(self.to_host(piece))


class _Splitter:
    """Holds back an unfinished frame; text passes at once."""

    def __init__(self):
        self._held = b""

    def feed(self, data):
        *pieces, last = re.findall(rb"~[^~]+~|[^~]+|~+[^~]*$", self._held + data) or [b""]
        unfinished = last.startswith(FLAG) and not re.fullmatch(rb"~[^~]+~", last)
        self._held = last if unfinished else b""
        return pieces if unfinished else [*pieces, last]
