"""Everything that a module could remember a call by: its buffers and attributes, and whatever those hold."""

from __future__ import annotations

import enum
import functools
import itertools
import numbers
import sys
import types
import zlib
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from toolgen.importers.torch.blame import users_place

MAX_ITEMS = 4096  # of a longer container, such as a vocabulary, only the first so many items are looked at
MAX_DEPTH = 6  # below a module
INTERNALS = frozenset(vars(nn.Module())) | {"_flat_weight_refs"}
_jit: Any = torch._C  # its stubs leave out most of TorchScript


@dataclass(eq=False)
class Slot:
    """A place that holds one value."""

    attribute: str  # as the user would name it: `block.history`
    within: str  # the way from there, if the attribute is a container: `[0]`
    holder: Any
    key: Any
    is_buffer: bool = False

    @property
    def value(self) -> Any:
        return self.holder[self.key]

    def bind(self, value: Any) -> None:
        self.holder[self.key] = value


class Snapshot:
    """Which object each slot holds now. Tensors are not copied."""

    def __init__(self, module: nn.Module) -> None:
        self.values: dict[Slot, Any] = {}
        self._contents: list[tuple[Any, Any]] = []  # each container that can change, and a shallow copy
        self._seen: set[int] = set()
        self._module(module, "")

    def restore(self) -> None:
        for container, saved in self._contents:
            if isinstance(container, dict):
                container.clear()
                container.update(saved)
            elif isinstance(container, _ScriptAttributes):
                for name, value in saved.items():
                    container[name] = value
            else:
                container.clear()
                container.extend(saved)

    def digests(self) -> dict[str, list[Hashable]]:
        """For each attribute, something that is equal where its contents are."""
        found: dict[str, list[Hashable]] = {}
        for slot, value in self.values.items():
            found.setdefault(slot.attribute, []).append((slot.within, digest(value)))
        return found

    def _is_new(self, value: Any) -> bool:
        known = id(value) in self._seen
        self._seen.add(id(value))
        return not known

    def _module(self, module: nn.Module, path: str) -> None:
        if not self._is_new(module):
            return
        if isinstance(module, torch.jit.ScriptModule):
            self._script(module._c, path)
            return
        for holder in (module._buffers, module._parameters, vars(module)):
            self._contents.append((holder, dict(holder)))
            for name in [name for name in holder if name not in INTERNALS]:
                self._add(Slot(_join(path, name), "", holder, name, holder is module._buffers), 0)
        for name, child in module._modules.items():
            if child is not None:
                self._module(child, _join(path, name))
        self._class(type(module))

    def _script(self, compiled: Any, path: str) -> None:
        holder, saved = _ScriptAttributes(compiled), {}
        buffers = dict(_jit.BufferDict(compiled).items())
        for name in holder.names():
            saved[name] = holder[name]
            self._add(Slot(_join(path, name), "", holder, name, name in buffers), 0)
        self._contents.append((holder, saved))
        for name, child in _jit.ModuleDict(compiled).items():
            self._script(child, _join(path, name))

    def _add(self, slot: Slot, depth: int) -> None:
        value = self.values[slot] = slot.value
        if isinstance(value, nn.Module):
            is_same_layer = isinstance(value, torch.jit.ScriptModule)  # see torchscript.Opaque
            self._module(value, slot.attribute.rpartition(".")[0] if is_same_layer else slot.attribute)
        elif depth < MAX_DEPTH and not isinstance(value, Tensor | enum.Enum | type | types.ModuleType):
            self._look_inside(slot, value, depth + 1)

    def _look_inside(self, slot: Slot, value: Any, depth: int) -> None:
        if isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, dict | list | deque | tuple):
            if isinstance(value, tuple) or self._is_new(value):
                if type(value) in (dict, list) or isinstance(value, deque):
                    self._contents.append((value, value.copy()))  # type: ignore[union-attr]
                for key in list(itertools.islice(value if isinstance(value, dict) else range(len(value)), MAX_ITEMS)):
                    self._add(Slot(slot.attribute, f"{slot.within}[{key!r}]", value, key), depth)
        elif type(fields := getattr(value, "__dict__", None)) is dict and _is_data(value) and self._is_new(value):
            self._contents.append((fields, dict(fields)))
            for name in list(fields):
                place = (slot.attribute, f"{slot.within}.{name}") if slot.within else (f"{slot.attribute}.{name}", "")
                self._add(Slot(*place, fields, name), depth)

    def _class(self, kind: type) -> None:
        """The class attributes of the user's own classes, and the variables that their methods name."""
        for base in kind.__mro__:
            if self._is_new(base) and _is_users(getattr(sys.modules.get(base.__module__), "__file__", None)):
                for name in [name for name in vars(base) if not name.startswith("__")]:
                    self._add(Slot(f"{base.__name__}.{name}", "", vars(base), name), 0)

    def _function(self, function: types.FunctionType) -> None:
        if not self._is_new(function) or not _is_users(function.__code__.co_filename):
            return
        for name in function.__code__.co_names:
            if name in function.__globals__:
                self._add(Slot(name, "", function.__globals__, name), 1)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                self._add(Slot(name, "", {name: cell.cell_contents}, name), 1)


class _ScriptAttributes:
    """The attributes of a TorchScript module, as a mapping."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    def names(self) -> list[str]:
        described = _jit.ConcreteModuleType.from_jit_type(self._compiled._type()).get_attributes()
        return [name for name in described if name not in INTERNALS]

    def __getitem__(self, name: str) -> Any:
        return self._compiled.getattr(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._compiled.setattr(name, value)


def digest(value: Any) -> Hashable:
    if isinstance(value, Tensor) and value.layout == torch.strided and not (value.is_quantized or value.is_meta):
        flat = value.detach().resolve_conj().reshape(-1).clone(memory_format=torch.contiguous_format)
        return value.shape, value.dtype, zlib.crc32(flat.view(torch.uint8).numpy().data) if flat.numel() else 0
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, numbers.Number | np.generic | str | enum.Enum | itertools.count | bytes | bytearray):
        return repr(value)
    return type(value).__name__, len(value) if isinstance(value, dict | list | deque | tuple | set) else 0


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _is_data(value: Any) -> bool:
    """Loggers, files and graphs have attributes too, which are no business of the model's."""
    package = type(value).__module__.partition(".")[0]
    return isinstance(value, types.SimpleNamespace) or package not in ("torch", *sys.stdlib_module_names)


@functools.cache
def _is_users(file: str | None) -> bool:
    return bool(file and users_place([(file, 0)]))
