"""Read a .tflite file. The file is untrusted: what leaves here has valid indices, shapes and buffers."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from toolgen.importers.tflite import sparse
from toolgen.importers.tflite.model import Model, Operator, Options, Signature, Subgraph, Tensor, dtype_of
from toolgen.ir.tensor import FLOAT32, INT8, INT64, Array, Shape
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_bytes

MAX_FILE_BYTES = 256 << 20
MAX_TABLES = 50_000  # tensors and operators, in all
MAX_ELEMENTS = 1 << 26
MAX_RANK = 8
MAX_OPERANDS = 1024
MAX_NAME = 200
BUILTIN_CODE_SLOT = 10

Item = TypeVar("Item")


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS = _names(tflite.BuiltinOperator), _names(tflite.BuiltinOptions)
_TYPES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
# With float activations these are hybrid layers, which read 8-bit weights as int8 with no zero point.
_MAY_BE_HYBRID = re.compile(
    r"(DEPTHWISE_)?CONV_2D|TRANSPOSE_CONV|FULLY_CONNECTED|BATCH_MATMUL|SVDF|.*LSTM|.*RNN|EMBEDDING_LOOKUP"
)
_REFUSE_ZERO_POINTS = ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")  # LiteRT does, so there one can only mean what it says


class _Damaged(Exception):
    pass


def read(path: Path, signature: str | None = None) -> Model:
    return read_whole(path).chosen(signature, str(path))


def read_whole(path: Path) -> Model:
    """With all its signatures."""
    return parse(read_bytes(path, MAX_FILE_BYTES), str(path))


def parse(data: bytes, name: str = "the .tflite") -> Model:
    if data[4:8] != b"TFL3":
        raise ToolgenError(f"{name} is not a TensorFlow Lite file: it lacks the mark TFL3. Convert or copy it again.")
    try:
        return _Reader(data, name).model()
    except _Damaged as damage:
        reason = str(damage)
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):  # how flatbuffers meets a bad offset
        reason = "an offset points outside it"
    raise ToolgenError(f"{name} is damaged or cut short: {reason}. Convert or copy it again.")


def _check(condition: object, reason: str) -> None:
    if not condition:
        raise _Damaged(reason)


def _at(items: Sequence[Item], index: int, kind: str) -> Item:
    _check(0 <= index < len(items), f"there is no {kind} {index}")
    return items[index]


class _Reader:
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        self._root = tflite.Model.GetRootAs(data)
        self._tables = self._sparse_elements = 0
        # Tables may share their vectors, so a small file could ask for a great deal of memory and time.
        self._bytes_left = 8 * len(data) + (1 << 20)

    def model(self) -> Model:
        root = self._root
        _check(root.Version() == 3, f"its schema has version {root.Version()}, not 3")
        _check(root.SubgraphsLength(), "it holds no graph")
        if b"COMPRESSION_METADATA" in self._each(root.Metadata, root.MetadataLength(), lambda entry: entry.Name()[:32]):
            raise ToolgenError(f"{self._name} has compressed weights. Give the file from before the compression.")
        self._codes = self._each(root.OperatorCodes, root.OperatorCodesLength(), self._code)
        subgraphs = self._each(root.Subgraphs, root.SubgraphsLength(), self._subgraph)
        return Model(
            subgraphs,
            dict(
                self._each(
                    root.SignatureDefs, root.SignatureDefsLength(), lambda table: self._signature(table, subgraphs)
                )
            ),
        )

    def _signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> tuple[str, Signature]:
        graph = _at(subgraphs, table.SubgraphIndex(), "subgraph")
        ports = {tensor.index: tensor for tensor in (*graph.inputs, *graph.outputs)}

        def named(entries: Callable[[int], Any], count: int) -> dict[Tensor, str]:
            pairs = self._each(entries, count, lambda entry: (entry.TensorIndex(), self._text(entry.Name())))
            return {ports[index]: name for index, name in pairs if index in ports}

        sides = named(table.Inputs, table.InputsLength()), named(table.Outputs, table.OutputsLength())
        return self._text(table.SignatureKey()), Signature(table.SubgraphIndex(), *sides)

    def _each(self, table: Callable[[int], Any], count: int, convert: Callable[[Any], Item]) -> tuple[Item, ...]:
        _check(4 * count <= len(self._data), "a list is longer than the file")
        self._tables += count
        if self._tables > MAX_TABLES:
            raise ToolgenError(f"{self._name} has more than {MAX_TABLES:,} tensors and operators, which is the limit")
        return tuple(convert(table(index)) for index in range(count))

    def _spend(self, count: int) -> None:
        self._bytes_left -= count
        _check(self._bytes_left >= 0, "its parts overlap")

    def _vector(self, array: Array | int) -> Array:
        """The package gives 0 for a vector that is absent."""
        if isinstance(array, int):
            return np.zeros(0, INT64)
        self._spend(array.nbytes)
        return array

    def _numbers(self, array: Array | int, limit: int) -> tuple[Any, ...]:
        vector = self._vector(array)
        _check(vector.size <= limit, f"a list has {vector.size:,} entries, where at most {limit} can be")
        return tuple(vector.tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        decoded = (text or b"")[:MAX_NAME].decode(errors="replace")
        return "".join(letter if letter.isprintable() else "?" for letter in decoded)

    def _code(self, code: Any) -> tuple[str, bool]:
        # The larger of two fields counts. The package's BuiltinCode() ignores the newer one below 127.
        number = max(code._tab.GetSlot(BUILTIN_CODE_SLOT, 0, Int32Flags), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return self._text(code.CustomCode()), True
        return _OPERATORS.get(number, f"operator {number}"), False

    def _subgraph(self, graph: Any) -> Subgraph:
        numbers = itertools.count()
        tensors = [*self._each(graph.Tensors, graph.TensorsLength(), lambda table: self._tensor(table, next(numbers)))]

        symmetric = functools.cache(_symmetric)

        def listed(indices: Array | int) -> tuple[Tensor, ...]:
            return tuple(_at(tensors, index, "tensor") for index in self._numbers(indices, MAX_OPERANDS))

        def operator(table: Any) -> Operator:
            name, is_custom = _at(self._codes, table.OpcodeIndex(), "operator code")
            indices = self._numbers(table.InputsAsNumpy(), MAX_OPERANDS)
            inputs = tuple(None if index == -1 else _at(tensors, index, "tensor") for index in indices)
            custom = self._vector(table.CustomOptionsAsNumpy()).tobytes() if is_custom else None
            outputs = listed(table.OutputsAsNumpy())
            if _MAY_BE_HYBRID.fullmatch(name) and any(y.type == "float32" for y in outputs):
                keeps = name in _REFUSE_ZERO_POINTS and any(x and x.zero_points.any() for x in inputs[1:2])
                inputs = inputs if keeps else tuple(x and symmetric(x) for x in inputs)
            if name == "DENSIFY" and inputs[:1] and inputs[0] and len(outputs) == 1:  # its operand is dense by now
                tensors[outputs[0].index] = inputs[0]
            return Operator(name, inputs, outputs, self._options(table), custom)

        operators = self._each(graph.Operators, graph.OperatorsLength(), operator)
        operators = tuple(each for each in operators if each.name != "DENSIFY")
        return Subgraph(listed(graph.InputsAsNumpy()), listed(graph.OutputsAsNumpy()), operators)

    def _options(self, operator: Any) -> Options:
        if operator.BuiltinOptions2Type() == tflite.BuiltinOptions2.StableHLOCompositeOptions:
            composite = tflite.StableHLOCompositeOptions()
            composite.Init(self._data, getattr(operator.BuiltinOptions2(), "Pos", -1))
            return Options(subgraph=composite.DecompositionSubgraphIndex())
        kind = getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)
        if kind is None or (table := operator.BuiltinOptions()) is None:
            return Options()
        stored, options = kind(), Options()
        stored.Init(table.Bytes, table.Pos)
        for name, getter in _getters(kind).items():
            value = getter(stored)
            if getter.__name__.endswith("AsNumpy"):
                value = self._numbers(value, MAX_OPERANDS)
            options[name] = self._text(value) if value is None or isinstance(value, bytes) else value
        return options

    def _tensor(self, tensor: Any, number: int) -> Tensor:
        # The converter joins the names of all the layers that it fused.
        name = self._text(tensor.Name()).split(";")[0] or f"tensor{number}"
        shape = self._numbers(tensor.ShapeAsNumpy(), MAX_RANK)
        _check(min(shape, default=0) >= 0, f"the tensor '{name}' has the shape {list(shape)}")
        if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
            raise ToolgenError(f"{self._name}: the tensor '{name}' is {list(shape)}, more than a microcontroller holds")
        kind = _TYPES.get(tensor.Type(), f"type {tensor.Type()}")
        signature = self._numbers(tensor.ShapeSignatureAsNumpy(), MAX_RANK)
        dynamic = tuple(axis for axis, extent in enumerate(signature[: len(shape)]) if extent < 0)
        data = (
            self._dense(name, shape, kind, tensor) if tensor.Sparsity() else self._constant(name, shape, kind, tensor)
        )
        return Tensor(name, number, shape, kind, *self._scales(name, shape, tensor), data, tensor.IsVariable(), dynamic)

    def _scales(self, name: str, shape: Shape, tensor: Any) -> tuple[Array, Array, int]:
        stored = tensor.Quantization()
        if stored is None or not stored.ScaleLength():
            return np.zeros(0, FLOAT32), np.zeros(0, INT64), 0
        scales, zero_points = self._vector(stored.ScaleAsNumpy()), self._vector(stored.ZeroPointAsNumpy())
        _check(np.all(np.isfinite(scales) & (scales >= 0)), f"a scale of '{name}' is negative or not finite")
        _check(zero_points.size in (0, 1, scales.size), f"the scales and zero points of '{name}' differ in number")
        _check(np.all((zero_points >= -(1 << 31)) & (zero_points < 1 << 31)), f"a zero point of '{name}' is too large")
        # Older converters gave a depthwise layer's bias the axis of its weights.
        axis = stored.QuantizedDimension() if scales.size > 1 and len(shape) > 1 else 0
        fits = scales.size == 1 or (0 <= axis < len(shape) and shape[axis] == scales.size)
        _check(fits, f"'{name}' has {scales.size} scales for the shape {list(shape)}")
        return scales, np.broadcast_to(zero_points if zero_points.size else 0, scales.shape), axis

    def _dense(self, name: str, shape: Shape, kind: str, tensor: Any) -> Array:
        self._sparse_elements += math.prod(shape)
        _check(self._sparse_elements <= MAX_ELEMENTS, "its sparse weights are more than a microcontroller holds")
        try:
            positions = sparse.positions(tensor.Sparsity(), shape)
        except (ValueError, IndexError):
            raise _Damaged(f"the indices of the sparse '{name}' do not fit it") from None
        stored, data = self._constant(name, positions.shape, kind, tensor), np.zeros(shape, dtype_of(kind))
        _check(stored is not None or not positions.size, f"the sparse '{name}' has no values")
        data.flat[positions] = 0 if stored is None else stored
        return data

    def _constant(self, name: str, shape: Shape, kind: str, tensor: Any) -> Array | None:
        dtype, index = dtype_of(kind), tensor.Buffer()
        if index == 0 and not self._root.BuffersLength():
            return None
        buffer = self._root.Buffers(_at(range(self._root.BuffersLength()), index, "buffer"))
        if buffer.Offset() > 1:  # stored after the flatbuffer
            raw = np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        else:
            raw = buffer.DataAsNumpy()
        if isinstance(raw, int) or not raw.size or dtype.kind == "O":
            return None
        size = math.prod(shape)
        wanted = (size + 1) // 2 if kind == "int4" else size * dtype.itemsize
        _check(raw.size >= wanted, f"'{name}' is {kind}{list(shape)}, but has {raw.size:,} bytes")
        if kind == "int4":  # two to a byte, the low half first
            self._spend(size)
            packed = raw[:wanted].view(INT8)
            return np.stack([packed << 4 >> 4, packed >> 4], axis=1).ravel()[:size].reshape(shape)
        return np.asarray(raw[:wanted] != 0 if kind == "bool" else raw[:wanted].view(dtype)).reshape(shape)


def _symmetric(x: Tensor) -> Tensor:
    """Weights as a hybrid layer reads them. Old converters labelled them uint8."""
    if x.data is None or not x.has_scale or x.dtype.itemsize > 1:
        return x
    return replace(x, type="int8", data=x.data.view(INT8), zero_points=np.zeros_like(x.zero_points))


@functools.cache
def _getters(kind: type) -> dict[str, Callable[[Any], Any]]:
    """The fields of one of the package's option classes, by the schema's names."""
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower(): method
        for name, method in vars(kind).items()
        if inspect.isfunction(method) and method.__code__.co_argcount == 1 and not name.endswith(("Length", "IsNone"))
    }
