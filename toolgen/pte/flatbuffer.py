"""Flatbuffer tables by field name. Reading checks every offset, which the library's own tables do not."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers

from toolgen.pte.program import damaged
from toolgen.pte.schema import TABLES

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
    """Its attributes are the schema's fields. One that is absent is 0, empty, or for a table None."""

    def __init__(self, buffer: Buffer, position: int, kind: str) -> None:
        self._buffer, self._position, self._fields = buffer, position, TABLES[kind]
        self._vtable = position - buffer.unpack("i", position)[0]
        self._slots = (buffer.unpack("H", self._vtable)[0] - 4) // 2

    def __getattr__(self, name: str) -> Any:
        kind, buffer = self._fields[name], self._buffer
        assert kind
        if kind in ("str", "bytes"):
            start, count = self._extent(name, 1)
            data = buffer.data[start : start + count]
            return data.decode(errors="replace") if kind == "str" else data
        if kind in TABLES:
            return self.member(name, kind)
        if not kind.startswith("["):
            return buffer.unpack(kind, field)[0] if (field := self._locate(name)) else 0
        if (item := kind[1:-1]) not in TABLES:
            return buffer.unpack(item, *self._extent(name, struct.calcsize(item)))
        start, count = self._extent(name, 4)
        return [Table(buffer, buffer.follow(start + 4 * index), item) for index in range(count)]

    def member(self, name: str, kind: str) -> Table | None:
        """A field that is a table of this kind, as a union's is."""
        return Table(self._buffer, self._buffer.follow(field), kind) if (field := self._locate(name)) else None

    def _locate(self, name: str) -> int:
        slot = list(self._fields).index(name)
        offset = self._buffer.unpack("H", self._vtable + 4 + 2 * slot)[0] if slot < self._slots else 0
        return self._position + offset if offset else 0

    def _extent(self, name: str, item_size: int) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        if not (field := self._locate(name)):
            return 0, 0
        start = self._buffer.follow(field)
        count = self._buffer.unpack("I", start)[0]
        self._buffer.check(start + 4, count * item_size)
        self._buffer.spend(count)
        return start + 4, count


_SCALARS = {"b": "Int8", "B": "Uint8", "?": "Bool", "i": "Int32", "I": "Uint32", "q": "Int64", "Q": "Uint64"}
_SCALARS |= {"d": "Float64"}
_OFFSET = "UOffsetTRelative"


class Builder:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def table(self, kind: str, /, **given: Any) -> int:
        """Returns an offset, which is how a table is given as another's field."""
        fields = TABLES[kind]
        prepared = {name: self._prepare(str(fields[name]), value) for name, value in given.items() if value is not None}
        self._builder.StartObject(len(fields))
        for name, value in prepared.items():
            suffix = _SCALARS.get(str(fields[name]), _OFFSET)
            getattr(self._builder, f"Prepend{suffix}Slot")(list(fields).index(name), value, None)  # so -0.0 is kept
        return int(self._builder.EndObject())

    def finish(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, identifier)
        return bytes(self._builder.Output())

    def _prepare(self, kind: str, value: Any) -> Any:
        """Strings and vectors must be written before the table that holds them."""
        if kind == "str":
            return self._builder.CreateSharedString(value, errors="replace")
        return self._vector(kind[1:-1], value) if kind.startswith("[") else value

    def _vector(self, kind: str, items: Sequence[Any]) -> int:
        size = struct.calcsize(kind) if kind in _SCALARS else 4
        self._builder.StartVector(size, len(items), size)
        for item in reversed(items):
            getattr(self._builder, f"Prepend{_SCALARS.get(kind, _OFFSET)}")(item)
        return int(self._builder.EndVector())
