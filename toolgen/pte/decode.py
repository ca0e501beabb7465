"""From bytes to a Program. The file is data from anywhere, so nothing in it is trusted."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from toolgen.ir import Origin, Quant
from toolgen.ir.tensor import MAX_ELEMENTS
from toolgen.pte import program as pte
from toolgen.pte.flatbuffer import Buffer, Table
from toolgen.pte.program import Call, Program, Refusal, Spec, Tag, damaged

MAX_FILE_BYTES = 256 << 20
MAX_INSTRUCTIONS = 50_000
MAX_RANK = 16
KERNEL_CALL = 1
Item = TypeVar("Item")


def decode(data: bytes) -> Program:
    if len(data) > MAX_FILE_BYTES:
        raise Refusal(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if data[4:8] != pte.IDENTIFIER:
        raise Refusal("this is not an ExecuTorch .pte file (its identifier is not ET12)")
    return _Decoder(Buffer(data)).program()


def _item(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise damaged(f"there is no {what} number {index}")
    return items[index]


class _Decoder:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer, self._segment_base = buffer, 0
        if buffer.data[8:12] == pte.HEADER_MAGIC:
            flatbuffer_size, self._segment_base = buffer.unpack("Q", 16, 2)
            buffer.check(0, flatbuffer_size)
        self._root = Table(buffer, buffer.follow(0))
        self._segments = [self._segment(table) for table in self._root.tables(4)]
        plans = {plan.text(0): plan for plan in self._root.tables(1)}
        if "forward" not in plans and len(plans) != 1:
            raise Refusal("the file has no method named forward")
        self._plan = plans.get("forward") or plans.popitem()[1]
        self._tables = self._plan.tables(2)
        self._value = cache(self._decode_value)
        self._store = cache(self._decode_store)
        ours = (entry.scalar(1, "I") for entry in self._root.tables(7) if entry.text(0) == pte.METADATA_KEY)
        self._metadata = next((bytes(_item(self._segments, index, "segment")) for index in ours), None)

    def program(self) -> Program:
        plan = self._plan
        if delegates := sorted({delegate.text(0) for delegate in plan.tables(7)}):
            raise Refusal(
                f"the model is delegated to {', '.join(map(repr, delegates))}, and toolgen runs on the CPU alone. "
                "Export it without a partitioner, or give toolgen the PyTorch model."
            )
        operators = [".".join(filter(None, (table.text(0), table.text(1)))) for table in plan.tables(6)]
        calls = [call for chain in plan.tables(5) for call in self._calls(chain, operators)]
        for call, quant in zip(calls, self._scales(), strict=False):
            call.quant = quant
        inputs, outputs = ([self._value(index) for index in plan.vector(slot, "i")] for slot in (3, 4))
        if not outputs or not all(isinstance(value, Spec) for value in inputs + outputs):
            raise Refusal("the model's inputs and outputs must all be tensors")
        return Program(inputs, outputs, calls)

    def _calls(self, chain: Table, operators: list[str]) -> list[Call]:
        instructions, traces = chain.tables(2), chain.tables(3)
        if len(instructions) > MAX_INSTRUCTIONS:
            raise Refusal(f"the model has more than the limit of {MAX_INSTRUCTIONS:,} operators")
        calls = []
        for position, instruction in enumerate(instructions):
            body = instruction.table(1)
            if instruction.scalar(0, "B") != KERNEL_CALL or body is None:
                raise Refusal("the model has control flow, or the file is damaged. Export a straight-line model.")
            operator = _item(operators, body.scalar(0, "i"), "operator")
            frames = traces[position].tables(0) if position < len(traces) else []
            origin = Origin(f"{operator.split('::')[-1].split('.')[0].removeprefix('quantized_')}_{position}")
            if frames and self._metadata:
                frame = frames[0]
                origin = Origin(frame.text(2), frame.text(0), frame.scalar(1, "i"), frame.text(3) == pte.KEEP_FLOAT)
            calls.append(Call(operator, [self._value(index) for index in body.vector(1, "i")], origin))
        return calls

    def _segment(self, table: Table) -> memoryview:
        start, size = self._segment_base + table.scalar(0, "Q"), table.scalar(1, "Q")
        self._buffer.check(start, size)
        return memoryview(self._buffer.data)[start : start + size]

    def _scales(self) -> list[Quant | None]:
        if self._metadata is None:
            return []
        try:
            metadata = json.loads(self._metadata)
            if metadata["version"] > pte.METADATA_VERSION:
                raise Refusal(f"a newer toolgen wrote this file (format {metadata['version']}). Upgrade toolgen.")
            return [Quant(*pair) if pair else None for pair in metadata["scales"]]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise damaged("its toolgen metadata cannot be read") from None

    def _tagged(self, index: int) -> tuple[int, Table]:
        table = _item(self._tables, index, "value")
        if (body := table.table(1)) is None:
            raise damaged(f"value {index} is empty")
        return table.scalar(0, "B"), body

    def _member(self, index: int, tag: Tag) -> Any:
        if self._tagged(index)[0] != tag:
            raise damaged(f"value {index} has the wrong type for its list")
        return self._value(index)

    def _decode_value(self, index: int) -> Any:
        tag, body = self._tagged(index)
        match tag:
            case Tag.NULL:
                return None
            case Tag.INT:
                return body.scalar(0, "q")
            case Tag.BOOL:
                return bool(body.scalar(0, "B"))
            case Tag.DOUBLE:
                return float(body.scalar(0, "d"))
            case Tag.STRING:
                return body.text(0)
            case Tag.INT_LIST:
                return [self._member(item, Tag.INT) for item in body.vector(0, "q")]
            case Tag.DOUBLE_LIST | Tag.BOOL_LIST:
                return list(body.vector(0, "d" if tag == Tag.DOUBLE_LIST else "?"))
            case Tag.TENSOR_LIST:
                return [self._member(item, Tag.TENSOR) for item in body.vector(0, "i")]
            case Tag.OPTIONAL_LIST:
                absent = [item < 0 or self._tagged(item)[0] == Tag.NULL for item in body.vector(0, "i")]
                items = zip(body.vector(0, "i"), absent, strict=True)
                return [None if missing else self._member(item, Tag.TENSOR) for item, missing in items]
            case Tag.TENSOR:
                return self._tensor(body)
        raise damaged(f"value {index} has the unknown type {tag}")

    def _tensor(self, table: Table) -> Spec:
        sizes, dim_order, code = table.vector(2, "i"), table.vector(3, "B"), table.scalar(0, "b")
        if table.scalar(8, "b"):
            raise Refusal("the model has dynamic shapes. Export it without dynamic_shapes.")
        if code not in pte.SCALAR_TYPES:
            raise Refusal(f"a tensor has scalar type {code}; toolgen takes integers, bool and float32")
        if len(sizes) > MAX_RANK or sorted(dim_order) != list(range(len(sizes))) or min(sizes, default=0) < 0:
            raise damaged("a tensor's sizes and dim order make no sense")
        if math.prod(sizes) > MAX_ELEMENTS:
            raise Refusal(f"a tensor of shape {list(sizes)} has more than the limit of {MAX_ELEMENTS:,} elements")
        extra = table.table(9)
        if extra and extra.scalar(2, "b"):
            raise Refusal("the weights are in a separate .ptd file. Export without external_constants.")
        value = Spec(pte.SCALAR_TYPES[code], sizes, dim_order)
        if place := table.table(6):
            value.address = place.scalar(0, "I"), place.scalar(1, "I") | place.scalar(2, "I") << 32
        if index := table.scalar(5, "I"):
            mutable = (extra.scalar(0, "Q") if extra else 0) if place else None
            value.data = self._data(index, value.nbytes, mutable)
        return value

    def _decode_store(self, mutable: int | None) -> list[memoryview]:
        """Where each constant starts, or each initial value of one mutable segment."""
        table = self._root.table(5) if mutable is None else _item(self._root.tables(6), mutable, "data segment")
        if table is None or not (offsets := table.vector(1, "Q")):
            return [memoryview(buffer.raw(0)) for buffer in self._root.tables(2)]
        segment = _item(self._segments, table.scalar(0, "I"), "segment")
        return [segment[offset:] for offset in offsets]

    def _data(self, index: int, size: int, mutable: int | None) -> bytes:
        data = _item(self._store(mutable), index, "constant")[:size]
        if len(data) < size:
            raise damaged(f"constant {index} is cut short")
        self._buffer.spend(size // 64)
        return bytes(data)
