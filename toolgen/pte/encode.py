"""From a Program to bytes: the flatbuffer, an extended header, then the data segments."""

from __future__ import annotations

import json
import struct
from typing import Any

from toolgen.pte import metadata
from toolgen.pte import program as pte
from toolgen.pte.flatbuffer import Builder
from toolgen.pte.program import Call, Program, Spec
from toolgen.pte.schema import KERNEL_CALL, Kind

HEADER_BYTES, SEGMENT_ALIGNMENT, CONSTANT_ALIGNMENT = 32, 128, 16


def _padded(data: bytes, alignment: int) -> bytes:
    return data + bytes(-len(data) % alignment)


class _Store:
    """A segment of distinct constants. Entry 0 is the format's dummy."""

    def __init__(self) -> None:
        self.offsets, self.data = [0], bytearray()
        self._indices: dict[bytes, int] = {}

    def index(self, data: bytes) -> int:
        if data not in self._indices:
            self._indices[data] = len(self.offsets)
            self.offsets.append(len(self.data))
            self.data += _padded(data, CONSTANT_ALIGNMENT)
        return self._indices[data]


class _Encoder:
    def __init__(self) -> None:
        self.builder = Builder()
        self.constants, self.initial_values = _Store(), _Store()
        self._values: list[int] = []
        self._indices: dict[Spec, int] = {}
        self._operators: dict[str, int] = {}

    def plan(self, program: Program) -> int:
        table = self.builder.table
        inputs, outputs = ([self._value(value) for value in values] for values in (program.inputs, program.outputs))
        instructions = [self._instruction(call) for call in program.calls]
        traces = [self._trace(call) for call in program.calls]
        names = (name.partition(".") for name in self._operators)
        return table(
            "ExecutionPlan",
            name="forward",
            container_meta_type=table(
                "ContainerMetadata", encoded_inp_str=_call_spec(len(inputs)), encoded_out_str=_result_spec(len(outputs))
            ),
            values=self._values,
            inputs=inputs,
            outputs=outputs,
            chains=[table("Chain", inputs=inputs, outputs=outputs, instructions=instructions, stacktrace=traces)],
            operators=[table("Operator", name=name, overload=overload) for name, _, overload in names],
            delegates=[],
            non_const_buffer_sizes=[0, program.arena_bytes],
        )

    def _instruction(self, call: Call) -> int:
        table, operator = self.builder.table, self._operators.setdefault(call.operator, len(self._operators))
        body = table("KernelCall", op_index=operator, args=[self._value(argument) for argument in call.arguments])
        return table("Instruction", instr_args_type=KERNEL_CALL, instr_args=body)

    def _trace(self, call: Call) -> int:
        table, origin = self.builder.table, call.origin
        flags = " ".join([pte.KEEP_FLOAT] * origin.keep_float + [pte.STAND_IN] * origin.stand_in)
        frame = table("Frame", filename=origin.file, lineno=origin.line, name=origin.layer, context=flags)
        return table("FrameList", items=[frame])

    def _value(self, value: Any) -> int:
        if isinstance(value, Spec) and value in self._indices:
            return self._indices[value]
        kind, fields = self._describe(value)
        self._values.append(self.builder.table("EValue", val_type=kind, val=self.builder.table(kind.name, **fields)))
        if isinstance(value, Spec):
            self._indices[value] = len(self._values) - 1
        return len(self._values) - 1

    def _describe(self, value: Any) -> tuple[Kind, dict[str, Any]]:
        match value:
            case None:
                return Kind.Null, {}
            case bool():
                return Kind.Bool, {"bool_val": value}
            case float():
                return Kind.Double, {"double_val": value}
            case str():
                return Kind.String, {"string_val": value}
            case Spec():
                return Kind.Tensor, self._tensor(value)
            case [Spec(), *_]:
                return Kind.TensorList, {"items": [self._value(item) for item in value]}
            case [float(), *_]:
                return Kind.DoubleList, {"items": value}
            case [*_]:
                return Kind.IntList, {"items": [self._value(int(item)) for item in value]}
        return Kind.Int, {"int_val": int(value)}

    def _tensor(self, value: Spec) -> dict[str, Any]:
        fields = {"scalar_type": pte.TYPE_CODES[value.dtype], "sizes": value.sizes, "dim_order": value.dim_order}
        if value.address:
            memory, offset = value.address
            fields["allocation_info"] = self.builder.table(
                "AllocationDetails", memory_id=memory, memory_offset_low=offset
            )
        if value.data is not None:
            fields["data_buffer_idx"] = (self.initial_values if value.address else self.constants).index(value.data)
        return fields


def _tree(kind: str | None, children: list[Any], context: str | None = "null") -> dict[str, Any]:
    return {"type": kind, "context": context, "children_spec": children}


def _call_spec(inputs: int) -> str:
    positional = _tree("builtins.tuple", [_tree(None, [], None)] * inputs)
    return json.dumps([1, _tree("builtins.tuple", [positional, _tree("builtins.dict", [], "[]")])])


def _result_spec(outputs: int) -> str:
    leaf = _tree(None, [], None)
    return json.dumps([1, leaf if outputs == 1 else _tree("builtins.tuple", [leaf] * outputs)])


def encode(program: Program) -> bytes:
    encoder = _Encoder()
    table, plan = encoder.builder.table, encoder.plan(program)
    data, segments = b"", []
    for segment in (encoder.constants.data, encoder.initial_values.data, metadata.dump(program)):
        data = _padded(data, SEGMENT_ALIGNMENT)
        segments.append(table("DataSegment", offset=len(data), size=len(segment)))
        data += segment
    root = table(
        "Program",
        execution_plan=[plan],
        constant_buffer=[],
        backend_delegate_data=[],
        segments=segments,
        constant_segment=table("SubsegmentOffsets", segment_index=0, offsets=encoder.constants.offsets),
        mutable_data_segments=[table("SubsegmentOffsets", segment_index=1, offsets=encoder.initial_values.offsets)],
        named_data=[table("NamedData", key=pte.METADATA_KEY, segment_index=2)],
    )
    flat = encoder.builder.finish(root, pte.IDENTIFIER)

    size = len(flat) + HEADER_BYTES
    root_offset = struct.unpack_from("<I", flat)[0] + HEADER_BYTES
    fields = (pte.HEADER_MAGIC, HEADER_BYTES, size, size + -size % SEGMENT_ALIGNMENT, len(data))
    return _padded(struct.pack("<I4s4sIQQQ", root_offset, pte.IDENTIFIER, *fields) + flat[8:], SEGMENT_ALIGNMENT) + data
