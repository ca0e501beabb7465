"""Flatbuffer tables by slot number. Reading checks every offset, which the library's own tables do not."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers

from toolgen.pte.program import damaged

WORK_PER_BYTE = 4  # tables may be shared, so a small file could otherwise describe an enormous one


class Buffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = WORK_PER_BYTE * len(data)

    def unpack(self, code: str, position: int, count: int = 1) -> tuple[Any, ...]:
        self.check(position, count * struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code}", self.data, position)

    def check(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.data):
            raise damaged("an offset points outside it; it may have been cut short")

    def spend(self, work: int) -> None:
        self._allowance -= work
        if self._allowance < 0:
            raise damaged("it refers to far more data than it holds")

    def follow(self, position: int) -> int:
        return position + int(self.unpack("I", position)[0])


class Table:
    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer, self._position = buffer, position
        self._vtable = position - buffer.unpack("i", position)[0]
        self._slots = (buffer.unpack("H", self._vtable)[0] - 4) // 2

    def _field(self, slot: int) -> int:
        offset = self._buffer.unpack("H", self._vtable + 4 + 2 * slot)[0] if slot < self._slots else 0
        return self._position + offset if offset else 0

    def _extent(self, slot: int, item_size: int) -> tuple[int, int]:
        if not (field := self._field(slot)):
            return 0, 0
        start = self._buffer.follow(field)
        count = self._buffer.unpack("I", start)[0]
        self._buffer.check(start + 4, count * item_size)
        self._buffer.spend(count)
        return start + 4, count

    def scalar(self, slot: int, code: str) -> Any:
        return self._buffer.unpack(code, field)[0] if (field := self._field(slot)) else 0

    def table(self, slot: int) -> Table | None:
        return Table(self._buffer, self._buffer.follow(field)) if (field := self._field(slot)) else None

    def vector(self, slot: int, code: str) -> tuple[Any, ...]:
        return self._buffer.unpack(code, *self._extent(slot, struct.calcsize(code)))

    def tables(self, slot: int) -> list[Table]:
        start, count = self._extent(slot, 4)
        return [Table(self._buffer, self._buffer.follow(start + 4 * index)) for index in range(count)]

    def raw(self, slot: int) -> bytes:
        start, count = self._extent(slot, 1)
        return self._buffer.data[start : start + count]

    def text(self, slot: int) -> str:
        return self.raw(slot).decode(errors="replace")


_KINDS = {"b": "Int8", "B": "Uint8", "?": "Bool", "i": "Int32", "I": "Uint32", "q": "Int64", "Q": "Uint64"}
_KINDS |= {"d": "Float64", "o": "UOffsetTRelative"}


class Builder:
    """Codes are those of `struct`, and "o" for an offset that an earlier call returned."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def table(self, *fields: tuple[str, Any] | None) -> int:
        self._builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if field:
                getattr(self._builder, f"Prepend{_KINDS[field[0]]}Slot")(slot, field[1], 0)
        return int(self._builder.EndObject())

    def vector(self, code: str, items: Sequence[Any]) -> tuple[str, int]:
        size = 4 if code == "o" else struct.calcsize(code)
        self._builder.StartVector(size, len(items), size)
        for item in reversed(items):
            getattr(self._builder, f"Prepend{_KINDS[code]}")(item)
        return "o", self._builder.EndVector()

    def text(self, text: str) -> tuple[str, int]:
        return "o", self._builder.CreateSharedString(text, errors="replace")

    def finish(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, identifier)
        return bytes(self._builder.Output())
