"""Read an ONNX file, which is untrusted, and its tensors, wherever they are stored."""

import math
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import helper, numpy_helper

from toolgen.importers.replay.declared import Declared
from toolgen.importers.replay.memory import capped
from toolgen.ir.tensor import Array
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_bytes

MAX_FILE_BYTES = 512 << 20
MAX_PARAMETERS = 1 << 26
MAX_NODES = 100_000
MAX_PORTS = 1024
MAX_RANK = 12
MAX_NAME = 200
OLDEST_OPSET = 7  # before it, broadcasting had other rules
PARSING_BYTES = 256 << 20  # beside a multiple of the file's size
STANDARD_DOMAINS = ("", "ai.onnx")


def damaged(path: Path, reason: str) -> ToolgenError:
    return ToolgenError(f"{path} is damaged or cut short: {reason}. Export or copy it again.")


def text(name: str | bytes) -> str:
    """A name that is safe to show. Protobuf gives bytes for one that is not UTF-8."""
    decoded = name[:MAX_NAME].decode(errors="replace") if isinstance(name, bytes) else name[:MAX_NAME]
    return "".join(letter if letter.isprintable() else "?" for letter in decoded)


def read(path: Path) -> onnx.ModelProto:
    """The model, without its external data."""
    if path.exists() and not path.is_file():
        raise ToolgenError(f"{path} is not a file")
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        with capped(PARSING_BYTES + 4 * len(data)):
            model = onnx.ModelProto.FromString(data)
    except (DecodeError, MemoryError, UnicodeError):
        raise ToolgenError(
            f"{path} is not an ONNX file, or is damaged or cut short. Export or copy it again."
        ) from None
    graph = model.graph
    if not graph.output or not model.opset_import:
        raise damaged(path, "it holds no graph with outputs" if not graph.output else "it names no opset")
    for count, limit, what in (
        (len(graph.node), MAX_NODES, "nodes"),
        (len(graph.initializer) + len(graph.input), MAX_NODES, "weights and inputs"),
        (len(model.functions) + len(model.opset_import), MAX_NODES, "functions and opsets"),
        (len(graph.input) - len(graph.initializer) + len(graph.output), MAX_PORTS, "inputs and outputs"),
    ):
        if count > limit:
            raise ToolgenError(f"{path} has {count:,} {what}, and the limit is {limit:,}")
    version, newest = opset(model), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= version <= newest:
        advice = "Upgrade the onnx package, or export" if version > newest else "Export"
        raise ToolgenError(f"{path} has opset {version}. {advice} the model with an opset from 11 to {newest}.")
    return model


def opset(owner: onnx.ModelProto | onnx.FunctionProto, otherwise: int = 11) -> int:
    return next((entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS), otherwise)


def inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def ports(model: onnx.ModelProto) -> tuple[list[Declared], list[Declared]]:
    takes_nan = any(node.op_type.startswith(("Imputer", "TreeEnsemble")) for node in model.graph.node)
    return [replace(_declared(info), takes_nan=takes_nan) for info in inputs(model)], list(
        map(_declared, model.graph.output)
    )


def element_type(code: int) -> np.dtype[Any]:
    """The object type stands for whatever holds no numbers."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, TypeError):
        return np.dtype(object)


def _declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    shape = tuple(
        n.dim_value if n.dim_value > 0 else text(n.dim_param) or "?" for n in tensor.shape.dim[: MAX_RANK + 1]
    )
    return Declared(text(info.name), element_type(tensor.elem_type), shape if tensor.HasField("shape") else None)


class Tensors:
    """Reads the tensors of one model, up to the limit on its parameters."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0

    def read(self, tensor: onnx.TensorProto) -> Array:
        name, dtype = text(tensor.name), element_type(tensor.data_type)
        if len(tensor.dims) > MAX_RANK or min(tensor.dims, default=0) < 0:
            raise damaged(self._path, f"the tensor '{name}' has the shape {tensor.dims[: MAX_RANK + 1]}")
        self._count += math.prod(max(extent, 1) for extent in tensor.dims)
        if self._count > MAX_PARAMETERS:
            raise ToolgenError(f"{self._path}: with '{name}', the model passes the limit of {MAX_PARAMETERS:,} weights")
        if dtype.kind == "O":
            return np.zeros(0, object)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor, math.prod(tensor.dims) * dtype.itemsize)
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
        try:
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError, IndexError):
            raise damaged(self._path, f"the data of '{name}' do not fit {dtype}{list(tensor.dims)}") from None

    def _external(self, tensor: onnx.TensorProto, most: int) -> bytes:
        """Types of less than a byte take fewer bytes than `most`."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name, location = text(tensor.name), entries.get("location", "")
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", most))
            if not location or not isinstance(location, str) or offset < 0 or not 0 <= length <= most:
                raise ValueError
            file = self._beside(location)
            if offset + min(length, 1) > file.stat().st_size:
                raise EOFError
            with file.open("rb") as stream:
                stream.seek(offset)
                data = stream.read(length)
            if len(data) < length and "length" in entries:
                raise EOFError
        except ValueError:
            raise damaged(self._path, f"the place of the external data of '{name}' makes no sense") from None
        except EOFError:
            raise damaged(self._path.parent / text(location), f"it ends before the weights '{name}' do") from None
        except (OSError, RuntimeError) as error:
            raise ToolgenError(
                f"{self._path} keeps its weights in {text(location)}, which cannot be read: "
                f"{getattr(error, 'strerror', 'its links form a loop')}. Copy that file along with the model."
            ) from None
        return data

    def _beside(self, location: str) -> Path:
        """A link may lead into the folder that the model's own link leads to, as in Hugging Face's cache."""
        relative = PurePosixPath(location)
        file, folders = self._path.parent / relative, (self._path.parent.resolve(), self._path.resolve().parent)
        if relative.is_absolute() or ".." in relative.parts or not any(map(file.resolve().is_relative_to, folders)):
            raise ToolgenError(
                f"{self._path} keeps its weights in {text(location)}, which leads out of the model's folder. "
                "Save the model with its data beside it."
            )
        if file.exists() and not file.is_file():
            raise ValueError
        return file
