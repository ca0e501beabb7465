"""From a module to the core graph: torch.export, then each operator through the tracer."""

from __future__ import annotations

import io
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from toolgen.importers.torch import bounded, branches, exact, known, refusals, rules, signs, state  # noqa: F401  importing the rules registers them
from toolgen.importers.torch.blame import describe, where
from toolgen.importers.torch.origins import name_layers, operator_name
from toolgen.importers.torch.source import Source
from toolgen.importers.torch.tracing import Tracer, Unsupported, node_of, varies
from toolgen.ir import GraphError, Origin
from toolgen.ir.tensor import MAX_ELEMENTS
from toolgen.quantize.core import FloatGraph
from toolgen.support.errors import ToolgenError

MAX_OPERATORS = 20_000
MAX_LISTED = 40
CHECKS = ("assert", "sym_constrain")  # operators that compute nothing
DATA_DEPENDENT = (
    "the model's control flow or shapes depend on its data, which a fixed program cannot follow. "
    "Compute both ways and choose with torch.where or torch.cond."
)


def export(source: Source) -> ExportedProgram:
    """The model as ATen operators that mutate nothing."""
    try:
        with torch.no_grad():
            try:
                return _export(source)
            except Exception as error:
                if not _needs_values(error):
                    raise
            with known.constant_values(source):
                return _export(source)
    except ToolgenError:
        raise
    except Exception as error:
        cause = DATA_DEPENDENT if _needs_values(error) else f"torch.export cannot follow the model: {describe(error)}"
        raise ToolgenError(f"{where(error, source.where)}: {cause}") from None


def _export(source: Source) -> ExportedProgram:
    args, kwargs = source.calibration.arguments(source.calibration.inputs[0])
    buffers = source.buffers
    with _without_looking_at_data():
        with state.exposed(source.module, buffers), redirect_stderr(io.StringIO()):  # a failure prints its graph
            exported = torch.export.export(source.module, args, kwargs)
        if len(exported.graph.nodes) > MAX_OPERATORS:
            advice = "Use nn.LSTM or nn.GRU, or one step a call, in place of a long Python loop."
            raise ToolgenError(f"{source.where}: the model has more than {MAX_OPERATORS:,} operators. {advice}")
        exported = exported.run_decompositions({}) if any(map(_is_impure, exported.graph.nodes)) else exported
    branches.inline(exported.graph)
    return exported


def _needs_values(error: Exception) -> bool:
    return "DataDependent" in type(error).__name__ or "data-dependent" in str(error) or "SymInt" in str(error)


@contextmanager
def _without_looking_at_data() -> Iterator[None]:
    """Two places where PyTorch reads a tensor's values without need, which would stop the export."""

    def assign(x: Tensor, index: Any, value: Any) -> None:  # ring[position] = value, for a position that is a tensor
        parts = index if isinstance(index, tuple) else (index,)
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if len(tensors) == 1 and tensors[0].ndim == 0 and tensors[0].dtype != torch.bool:
            index, slot = (
                tuple(new if part is tensors[0] else part for part in parts) for new in (tensors[0][None], 0)
            )
            value = value.expand(x[slot].shape).reshape(x[index].shape) if isinstance(value, Tensor) else value
        torch._C.TensorBase.__setitem__(x, index, value)

    # A stock transformer compares its mask with the causal one only to pick a faster kernel.
    never_causal = patch("torch.nn.modules.transformer._detect_is_causal_mask", lambda *_, **__: False)
    with never_causal, patch.object(Tensor, "__setitem__", assign):
        yield


def _is_impure(node: fx.Node) -> bool:
    target = node.target
    return isinstance(target, torch._ops.HigherOrderOperator) or (
        isinstance(target, OpOverload) and target._schema.is_mutable
    )


def trace(exported: ExportedProgram, source: Source, keep_float: Sequence[str]) -> FloatGraph:
    signature, tracer = exported.graph_signature, Tracer()
    returned: Any = exported.graph.output_node().args[0]
    results = list(zip(signature.output_specs, returned, strict=True))
    updates = {spec.target: node for spec, node in results if spec.kind == OutputKind.BUFFER_MUTATION}
    stored = {**exported.state_dict, **exported.constants}

    placeholders = dict(zip(exported.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    inputs = [node for node, spec in placeholders.items() if spec.kind == InputKind.USER_INPUT]
    values: dict[fx.Node, Any] = {
        node: tracer.placeholder(f"input{index}", sample)
        for index, (node, sample) in enumerate(zip(inputs, source.calibration.inputs[0], strict=True))
    }
    for value, column in zip(values.values(), zip(*source.calibration.inputs, strict=True), strict=True):
        if not value.is_floating_point():
            node_of(value).meta[signs.NEVER_NEGATIVE] = all(bool((sample >= 0).all()) for sample in column)
    for name in (ports := {node_of(value).name: node_of(value) for value in values.values()}).keys() & keep_float:
        ports[name].meta["origin"] = Origin(name, keep_float=True)
    carried = {node: updates[spec.target] for node, spec in placeholders.items() if spec.target in updates}
    calls = [node for node in exported.graph.nodes if node.op == "call_function"]
    calls = [node for node in calls if not operator_name(node).startswith(CHECKS)]
    variable = _variable(calls, [*inputs, *carried])
    origins = name_layers(variable, source, [name for name in keep_float if name not in ports])
    counting = exact.counting(variable, inputs, carried)
    origins |= {node: replace(origins[node], keep_float=True) for node in counting & origins.keys()}
    states: dict[tuple[Any, int], torch.Tensor] = {}
    for node, spec in placeholders.items():
        if spec.target in updates:
            states[updates[spec.target], len(states)] = initial = stored[spec.target].detach().clone()
            values[node] = tracer.placeholder(f"state{len(states) - 1}", initial)
            if node in counting:
                node_of(values[node]).meta["origin"] = Origin(node_of(values[node]).name, keep_float=True)
        elif spec.target:
            values[node] = stored[spec.target].detach()

    for node in exported.graph.find_nodes(op="get_attr"):
        values[node] = operator.attrgetter(node.target)(exported.graph_module)
    problems = _interpret(calls, origins, tracer, values, source)
    for node in filter(None, (bounded.source_of_length(node) for node in returned if _is_tensor(node))):
        if node in origins:
            problems.setdefault(origins[node], refusals.RETURNED_SIZE_DEPENDS)
    if problems:
        raise ToolgenError(_listing(source, problems))
    outputs = [values[node] for spec, node in results if spec.kind == OutputKind.USER_OUTPUT and _is_tensor(node)]
    if not any(map(varies, outputs)):
        problem = f"{source.where}: the model returns no tensor that depends on its input."
        if not outputs or not tracer.remarks:
            raise ToolgenError(problem)
        source.warnings.append(f"{problem} {tracer.remarks[0]}")
    tracer.graph.output(tuple(map(tracer.node, (*outputs, *(values[update] for update, _ in states)))))
    return FloatGraph(tracer.graph, list(states.values()))


def _is_tensor(node: Any) -> bool:
    return isinstance(node, fx.Node) and isinstance(node.meta.get("val"), Tensor)


def _variable(calls: Sequence[fx.Node], given: Sequence[fx.Node]) -> list[fx.Node]:
    """The calls that depend on the given nodes, or on chance."""
    found = set(given)
    for node in calls:
        if found.intersection(node.all_input_nodes) or operator_name(node).startswith(refusals.RANDOM):
            found.add(node)
    return [node for node in calls if node in found]


def _interpret(
    calls: Sequence[fx.Node], origins: dict[fx.Node, Origin], tracer: Tracer, values: dict[fx.Node, Any], source: Source
) -> dict[Origin, str]:
    """Give each call its value, and say why for those that cannot be compiled."""
    problems: dict[Origin, str] = {}
    selections = bounded.Bounded()
    for node in calls:
        tracer.origin = origins.get(node, tracer.origin)
        items: list[Any] = [user for user in node.users if user.target is operator.getitem and user.users]
        tracer.used_results = {item.args[1] for item in items}
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        try:
            values[node] = _call(node, tracer, selections, args, kwargs)
        except (Unsupported, GraphError) as error:
            op = operator_name(node.all_input_nodes[0] if node.target is operator.getitem else node)
            is_named = tracer.origin.layer.rpartition(".")[2].rstrip("_0123456789") == op.rstrip("_0123456789")
            problems.setdefault(tracer.origin, str(error) if is_named else f"{op}: {error}")
            values[node] = tracer.opaque(pytree.tree_map(_stand_in, node.meta.get("val")))
        except Exception as error:
            if not problems:
                origin = tracer.origin
                place = source.path.parent / origin.source if origin.file else source.path
                raise ToolgenError(f"{place}: {origin.layer} cannot be compiled: {describe(error)}") from None
            values[node] = tracer.opaque(pytree.tree_map(_stand_in, node.meta.get("val")))
    return problems


def _call(node: fx.Node, tracer: Tracer, selections: bounded.Bounded, args: Any, kwargs: Any) -> Any:
    op: Any = node.target
    expected = node.meta.get("val")
    for value in pytree.tree_leaves(expected):
        if isinstance(value, Tensor) and isinstance(value.numel(), int) and value.numel() > MAX_ELEMENTS:
            raise Unsupported(f"its result {list(value.shape)} is beyond the limit of {MAX_ELEMENTS:,} elements")
    if op is operator.getitem and args[0][args[1]] is None and node.users:
        raise Unsupported("only its first result is available; the others serve training")
    if isinstance(op, torch._ops.HigherOrderOperator):
        raise Unsupported("the device runs a fixed sequence of layers; write a Python loop of a fixed length")
    try:
        if selections.concerns(node):
            with tracer:
                return selections.call(node, args, kwargs)
        if isinstance(op, OpOverload):
            return tracer.__torch_dispatch__(op, (), args, kwargs)
        with tracer:
            return op(*args, **kwargs)
    except (TypeError, RuntimeError):
        if all(isinstance(x.meta.get("val"), Tensor | tuple | list) for x in node.all_input_nodes):
            raise
        raise Unsupported("it takes a size or a setting that depends on the data") from None


def _stand_in(expected: Any) -> Any:
    if not isinstance(expected, Tensor):
        return 1
    shape = [extent if isinstance(extent, int) else 1 for extent in expected.shape]
    return torch.zeros((), dtype=expected.dtype).expand(shape)


def _listing(source: Source, problems: dict[Origin, str]) -> str:
    lines = [
        f"  {source.path.parent / origin.source if origin.file else source.path}: in {origin.layer}, {problem}"
        for origin, problem in problems.items()
    ]
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED:] = [f"  and {len(lines) - MAX_LISTED} more"]
    advice = "Rewrite each, or move it out of the model into the application. docs/operators.md says what compiles."
    return "\n".join([f"{source.path}: these operators cannot be compiled:", *lines, advice])
