"""Wire the model to QEMU, through its GDB stub.

QEMU has a placeholder at the NPU's address, which ignores writes and reads as 0. A watchpoint on each register
stops the core before an access. The core then steps over it, and the model takes the value or supplies it.
"""

import re
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from toolgen.device.npu.gdb import PC, Gdb
from toolgen.device.npu.model import EthosU55, Register
from toolgen.image.elf import Elf
from toolgen.u55.facts import Npu


@contextmanager
def attached(facts: Npu, image: Path, line: socket.socket) -> Iterator[None]:
    """`line` leads to the stub of a QEMU that waits at reset."""
    flag = Elf(image).symbol("toolgen_npu_is_modelled")  # see firmware/runtime/npu.c
    server = threading.Thread(target=_serve, args=(facts, flag, line), daemon=True)
    server.start()
    try:
        yield
    finally:
        with suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)
        server.join()


def _serve(facts: Npu, flag: int | None, line: socket.socket) -> None:
    with suppress(EOFError):
        gdb = Gdb(line)
        npu = EthosU55(facts, gdb)
        for register in Register:
            gdb.watch(facts.base + register)
        while True:
            if stop := re.search(r"watch:([0-9a-f]+)", gdb.ask("c")):
                _access(gdb, npu, int(stop[1], 16), facts.base)
                if flag:
                    gdb.write(flag, b"\1")


def _access(gdb: Gdb, npu: EthosU55, address: int, base: int) -> None:
    """Of a volatile word, so the instruction is some form of LDR or STR."""
    before = gdb.registers()
    first, second = struct.unpack("<2H", gdb.read(before[PC], 4))
    is_wide = first >> 11 >= 0b11101
    loads, register = (first >> 4 & 1, second >> 12) if is_wide else (first >> 11 & 1, first & 7)
    gdb.watch(address, enabled=False)
    gdb.ask("s")
    gdb.watch(address)
    if loads:
        gdb.set_register(register, npu.read(address - base))
    else:
        npu.write(address - base, before[register])
