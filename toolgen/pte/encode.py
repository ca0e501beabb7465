"""From a Program to bytes: the flatbuffer, an extended header, then the data segments."""

from __future__ import annotations

import json
import struct
from typing import Any

from toolgen.pte import program as pte
from toolgen.pte.flatbuffer import Builder
from toolgen.pte.program import Call, Program, Spec, Tag

HEADER_BYTES, SEGMENT_ALIGNMENT, CONSTANT_ALIGNMENT = 32, 128, 16


def _padded(data: bytes, alignment: int) -> bytes:
    return data + bytes(-len(data) % alignment)


class _Store:
    """A segment of distinct constants. Entry 0 is the format's dummy."""

    def __init__(self) -> None:
        self.offsets, self.data = [0], b""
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
        build = self.builder
        inputs, outputs = ([self._value(value) for value in values] for values in (program.inputs, program.outputs))
        instructions = [self._instruction(call) for call in program.calls]
        traces = [self._trace(call) for call in program.calls]
        chain = build.table(*map(build.vector, "iioo", (inputs, outputs, instructions, traces)))
        operators = [build.table(*map(build.text, name.partition(".")[::2])) for name in self._operators]
        vectors: tuple[Any, ...] = (self._values, inputs, outputs, [chain], operators, [], [0, program.arena_bytes])
        specs = build.table(build.text(_call_spec(len(inputs))), build.text(_result_spec(len(outputs))))
        return build.table(build.text("forward"), ("o", specs), *map(build.vector, "oiioooq", vectors))

    def _instruction(self, call: Call) -> int:
        build, operator = self.builder, self._operators.setdefault(call.operator, len(self._operators))
        body = build.table(("i", operator), build.vector("i", [self._value(argument) for argument in call.arguments]))
        return build.table(("B", 1), ("o", body))

    def _trace(self, call: Call) -> int:
        build, origin = self.builder, call.origin
        context = build.text(pte.KEEP_FLOAT if origin.keep_float else "")
        frame = build.table(build.text(origin.file), ("i", origin.line), build.text(origin.layer), context)
        return build.table(build.vector("o", [frame]))

    def _value(self, value: Any) -> int:
        if isinstance(value, Spec) and value in self._indices:
            return self._indices[value]
        tag, body = self._body(value)
        self._values.append(self.builder.table(("B", tag), ("o", body)))
        if isinstance(value, Spec):
            self._indices[value] = len(self._values) - 1
        return len(self._values) - 1

    def _body(self, value: Any) -> tuple[Tag, int]:
        build = self.builder
        match value:
            case None:
                return Tag.NULL, build.table()
            case bool():
                return Tag.BOOL, build.table(("?", value))
            case float():
                return Tag.DOUBLE, build.table(("d", value))
            case Spec():
                return Tag.TENSOR, self._tensor(value)
            case [Spec(), *_]:
                return Tag.TENSOR_LIST, build.table(build.vector("i", [self._value(item) for item in value]))
            case [float(), *_]:
                return Tag.DOUBLE_LIST, build.table(build.vector("d", value))
            case [*_]:
                return Tag.INT_LIST, build.table(build.vector("q", [self._value(int(item)) for item in value]))
        return Tag.INT, build.table(("q", int(value)))

    def _tensor(self, value: Spec) -> int:
        build, place, index = self.builder, None, 0
        if value.address:
            place = "o", build.table(("I", value.address[0]), ("I", value.address[1]))
        if value.data is not None:
            index = (self.initial_values if value.address else self.constants).index(value.data)
        sizes, dim_order = build.vector("i", value.sizes), build.vector("B", value.dim_order)
        return build.table(("b", pte.TYPE_CODES[value.dtype]), None, sizes, dim_order, None, ("I", index), place)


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
    build, plan = encoder.builder, encoder.plan(program)
    scales = [call.quant and [call.quant.scale, call.quant.zero_point] for call in program.calls]
    metadata = json.dumps({"version": pte.METADATA_VERSION, "scales": scales}).encode()
    data, segments = b"", []
    for segment in (encoder.constants.data, encoder.initial_values.data, metadata):
        data = _padded(data, SEGMENT_ALIGNMENT)
        segments.append(build.table(("Q", len(data)), ("Q", len(segment))))
        data += segment
    constants = build.table(("I", 0), build.vector("Q", encoder.constants.offsets))
    initial_values = build.table(("I", 1), build.vector("Q", encoder.initial_values.offsets))
    named = build.table(build.text(pte.METADATA_KEY), ("I", 2))
    plans, no_buffers, no_delegates, segment_list = (build.vector("o", items) for items in ([plan], [], [], segments))
    mutable, named_list = build.vector("o", [initial_values]), build.vector("o", [named])
    root = build.table(None, plans, no_buffers, no_delegates, segment_list, ("o", constants), mutable, named_list)
    flat = build.finish(root, pte.IDENTIFIER)

    size = len(flat) + HEADER_BYTES
    root_offset = struct.unpack_from("<I", flat)[0] + HEADER_BYTES
    fields = (pte.HEADER_MAGIC, HEADER_BYTES, size, size + -size % SEGMENT_ALIGNMENT, len(data))
    return _padded(struct.pack("<I4s4sIQQQ", root_offset, pte.IDENTIFIER, *fields) + flat[8:], SEGMENT_ALIGNMENT) + data
