"""TorchScript modules. torch.export cannot look into one, but it can follow the operators that one runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class Opaque(nn.Module):
    """Calls a TorchScript module, which is not its submodule, so that torch.export takes its weights for constants."""

    def __init__(self, script: torch.jit.ScriptModule) -> None:
        super().__init__()

        for parameter in script.parameters():
            parameter.requires_grad_(False)
        vars(self).update({name: _plain(script._c._get_method(name)) for name in script._c._method_names()})
        vars(self)["script"] = script.cpu().float().eval()

    def __getattr__(self, name: str) -> Any:
        """The script's attributes."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "script" not in vars(self):
                raise
            return getattr(vars(self)["script"], name)


def hide(module: nn.Module) -> nn.Module:
    """The module, with each outermost TorchScript part made `Opaque`."""
    if isinstance(module, torch.jit.ScriptModule):
        return Opaque(module)
    for name, child in module._modules.items():
        module._modules[name] = child if child is None else hide(child)
    return module


def _plain(method: torch.ScriptMethod) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with torch.jit.optimized_execution(False):  # the optimiser fuses operators, which hides them
            return method(*args, **kwargs)

    call.__signature__ = _signature(method.schema)  # type: ignore[attr-defined]
    return call


def _signature(schema: torch.FunctionSchema) -> inspect.Signature:
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(
                given.name if given.name.isidentifier() else f"input{index}",
                kind,
                default=given.default_value if given.has_default_value() else empty,
            )
            for index, given in enumerate(schema.arguments[1:])
        ]
    )
