"""From bytes to a Program. The file is data from anywhere, so nothing in it is trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from toolgen.ir import Origin
from toolgen.ir.tensor import MAX_ELEMENTS
from toolgen.pte import metadata
from toolgen.pte import program as pte
from toolgen.pte.flatbuffer import Buffer, Table
from toolgen.pte.program import Call, Program, Refusal, Spec, damaged
from toolgen.pte.schema import KERNEL_CALL, Kind

MAX_FILE_BYTES = 256 << 20
MAX_INSTRUCTIONS = 50_000
MAX_RANK = 16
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
        self._root = Table(buffer, buffer.follow(0), "Program")
        self._segments = [self._segment(table) for table in self._root.segments]
        plans = {plan.name: plan for plan in self._root.execution_plan}
        if "forward" not in plans and len(plans) != 1:
            raise Refusal("the file has no method named forward")
        self._plan = plans.get("forward") or plans.popitem()[1]
        self._values = self._plan.values
        self._value = cache(self._decode_value)
        self._store = cache(self._decode_store)
        ours = (entry.segment_index for entry in self._root.named_data if entry.key == pte.METADATA_KEY)
        self._metadata = next((bytes(_item(self._segments, index, "segment")) for index in ours), None)

    def program(self) -> Program:
        plan = self._plan
        if delegates := sorted({delegate.id for delegate in plan.delegates}):
            raise Refusal(
                f"the model is delegated to {', '.join(map(repr, delegates))}, whose data toolgen cannot read. "
                "Export it without a partitioner, or give toolgen the PyTorch model."
            )
        operators = [".".join(filter(None, (table.name, table.overload))) for table in plan.operators]
        calls = [call for chain in plan.chains for call in self._calls(chain, operators)]
        inputs, outputs = ([self._value(index) for index in indices] for indices in (plan.inputs, plan.outputs))
        if not outputs or not all(isinstance(value, Spec) for value in inputs + outputs):
            raise Refusal("the model's inputs and outputs must all be tensors")
        program = Program(inputs, outputs, calls)
        if self._metadata is not None:
            metadata.load(self._metadata, program)
        return program

    def _calls(self, chain: Table, operators: list[str]) -> list[Call]:
        instructions, traces = chain.instructions, chain.stacktrace
        if len(instructions) > MAX_INSTRUCTIONS:
            raise Refusal(f"the model has more than the limit of {MAX_INSTRUCTIONS:,} operators")
        calls = []
        for position, instruction in enumerate(instructions):
            if instruction.instr_args_type != KERNEL_CALL or (body := instruction.instr_args) is None:
                raise Refusal("the model has control flow, or the file is damaged. Export a straight-line model.")
            operator = _item(operators, body.op_index, "operator")
            frames = traces[position].items if position < len(traces) else []
            origin = Origin(f"{operator.split('::')[-1].split('.')[0].removeprefix('quantized_')}_{position}")
            if frames and self._metadata:
                frame, flags = frames[0], frames[0].context.split()
                origin = Origin(
                    frame.name, frame.filename, frame.lineno, pte.KEEP_FLOAT in flags, pte.STAND_IN in flags
                )
            calls.append(Call(operator, [self._value(index) for index in body.args], origin))
        return calls

    def _segment(self, table: Table) -> memoryview:
        start, size = self._segment_base + table.offset, table.size
        self._buffer.check(start, size)
        return memoryview(self._buffer.data)[start : start + size]

    def _kind(self, index: int) -> Kind:
        if not 1 <= (code := _item(self._values, index, "value").val_type) <= len(Kind):
            raise damaged(f"value {index} has the unknown type {code}")
        return Kind(code)

    def _member(self, index: int, kind: Kind) -> Any:
        if self._kind(index) != kind:
            raise damaged(f"value {index} has the wrong type for its list")
        return self._value(index)

    def _decode_value(self, index: int) -> Any:
        kind = self._kind(index)
        if (body := self._values[index].member("val", kind.name)) is None:
            raise damaged(f"value {index} is empty")
        match kind:
            case Kind.Null:
                return None
            case Kind.Int:
                return body.int_val
            case Kind.Bool:
                return bool(body.bool_val)
            case Kind.Double:
                return float(body.double_val)
            case Kind.String:
                return body.string_val
            case Kind.IntList:
                return [self._member(item, Kind.Int) for item in body.items]
            case Kind.DoubleList | Kind.BoolList:
                return list(body.items)
            case Kind.TensorList:
                return [self._member(item, Kind.Tensor) for item in body.items]
            case Kind.OptionalTensorList:
                return [
                    None if item < 0 or self._kind(item) == Kind.Null else self._member(item, Kind.Tensor)
                    for item in body.items
                ]
        return self._tensor(body)

    def _tensor(self, table: Table) -> Spec:
        sizes, dim_order, code = table.sizes, table.dim_order, table.scalar_type
        if table.shape_dynamism:
            raise Refusal("the model has dynamic shapes. Export it without dynamic_shapes.")
        if code not in pte.SCALAR_TYPES:
            raise Refusal(f"a tensor has scalar type {code}; toolgen takes integers, bool and float32")
        if len(sizes) > MAX_RANK or sorted(dim_order) != list(range(len(sizes))) or min(sizes, default=0) < 0:
            raise damaged("a tensor's sizes and dim order make no sense")
        if math.prod(sizes) > MAX_ELEMENTS:
            raise Refusal(f"a tensor of shape {list(sizes)} has more than the limit of {MAX_ELEMENTS:,} elements")
        extra = table.extra_tensor_info
        if extra and extra.location:
            raise Refusal("the weights are in a separate .ptd file. Export without external_constants.")
        value = Spec(pte.SCALAR_TYPES[code], sizes, dim_order)
        if place := table.allocation_info:
            value.address = place.memory_id, place.memory_offset_low | place.memory_offset_high << 32
        if index := table.data_buffer_idx:
            mutable = (extra.mutable_data_segments_idx if extra else 0) if place else None
            value.data = self._data(index, value.nbytes, mutable)
        return value

    def _decode_store(self, mutable: int | None) -> list[memoryview]:
        """Where each constant starts, or each initial value of one mutable segment."""
        root = self._root
        table = root.constant_segment if mutable is None else _item(root.mutable_data_segments, mutable, "data segment")
        if table is None or not (offsets := table.offsets):
            return [memoryview(buffer.storage) for buffer in root.constant_buffer]
        segment = _item(self._segments, table.segment_index, "segment")
        return [segment[offset:] for offset in offsets]

    def _data(self, index: int, size: int, mutable: int | None) -> bytes:
        data = _item(self._store(mutable), index, "constant")[:size]
        if len(data) < size:
            raise damaged(f"constant {index} is cut short")
        self._buffer.spend(size // 64)
        return bytes(data)
