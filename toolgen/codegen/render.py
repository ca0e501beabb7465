"""Fill the templates."""

from __future__ import annotations

import json
import re
import textwrap
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from toolgen import pte
from toolgen.backends.c_text import c_type, literal, loop_nest
from toolgen.backends.helium.movement import plain_copy
from toolgen.backends.portable.sources import C
from toolgen.codegen.compilation import Compilation
from toolgen.codegen.layer import LayerFunction
from toolgen.codegen.options import Options, file_names
from toolgen.codegen.summary import describe_float_layer, summarise
from toolgen.codegen.unit import Unit
from toolgen.ir import Array, Port
from toolgen.ir.strides import dense_strides, joint_loops
from toolgen.ir.tensor import INT8
from toolgen.support.errors import ToolgenError
from toolgen.support.templating import templates_beside

TEMPLATES = ("model.h", "weights.h", "kernels.h", "model.c", "helium.S")
_BYTE_TEXTS = np.array([f"{value:4d}," for value in range(-128, 128)], "S5")


def render(path: Path, name: str, options: Options) -> dict[str, str]:
    compilation = Compilation.of(pte.read(path), options)
    unwanted = [node for node in reversed(compilation.float_layers.values()) if not node.origin.keep_float]
    if options.strict and unwanted:
        raise ToolgenError(
            f"{path.name}: strict=1, and these layers have no integer kernel:\n"
            + "".join(f"  {describe_float_layer(node)}\n" for node in unwanted)
            + "Replace them, allow them by name with keep_float=, or drop strict=1."
        )
    graph, plan, unit = compilation.graph, compilation.plan, Unit(name)
    states = {state.tensor: f"state{index}" for index, state in enumerate(graph.states)}
    steps = [
        [LayerFunction(compilation.kernels[node], bool(step.turns), plan, unit, states) for node in step.nodes]
        for step in plan.steps
    ]
    initial_values = [
        unit.constant("initial_state", state.initial) if state.initial.any() else None for state in graph.states
    ]
    state_updates = [
        _copy(unit, options, states[state.tensor], plan.place(state.update).offset, state.tensor.nbytes)
        for state in graph.states
    ]
    unit.include(C / "quantize.h")  # for the inputs' helpers
    context = {
        "name": name, "NAME": name.upper(), "options": options, "graph": graph, "plan": plan, "unit": unit,
        "steps": list(zip(plan.steps, steps, strict=True)), "initial_values": initial_values,
        "state_updates": state_updates, "stack_bytes": compilation.stack_bytes, "over_read": plan.over_read,
    }  # fmt: skip
    texts = [fill(template, **context) for template in TEMPLATES]
    summary = summarise(name, options.kernels, compilation, steps, unit.weight_bytes)
    return dict(zip(file_names(name), [*texts, json.dumps(summary, indent=1) + "\n"], strict=True))


def _copy(unit: Unit, options: Options, target: str, offset: int, size: int) -> str:
    """From the arena. A streaming model spends much of its time here."""
    if options.isa != "mve" or options.kernels == "portable":
        return f"memcpy({target}, (uint8_t *)arena + {offset}, {size});"
    return f"{unit.routine(*plain_copy(size))}({target}, (uint8_t *)arena + {offset});"


def fill(template: str, /, **context: object) -> str:
    return _environment().get_template(f"{template}.j2").render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = templates_beside(__file__)
    environment.filters |= {"c_type": c_type, "literal": literal, "elements": _elements, "comment": _comment}
    environment.globals["reordering"] = _reordering
    return environment


def _comment(text: str) -> str:
    """Users' text cannot end the comment that it stands in."""
    return re.sub(r"[^\w .,:\[\]()+-]", "_", text.replace("/", ":"), flags=re.ASCII)


def _elements(data: Array) -> str:
    values = np.asarray(data).ravel()
    if values.dtype != INT8:
        return textwrap.fill(
            ", ".join(map(literal, values)) + ",", 116, initial_indent="    ", subsequent_indent="    "
        )
    text = _BYTE_TEXTS[values.astype(int) + 128].tobytes().decode()  # megabytes of weights need this to be quick
    return "\n".join(f"    {text[start : start + 80]}" for start in range(0, len(text), 80))


def _reordering(port: Port, statement: str) -> str:
    """Loops that run `statement` with {stored} and {plain} as the indices of an element in the two orders."""
    plain = dense_strides(port.shape)
    loops = joint_loops(
        port.tensor.shape, [dense_strides(port.tensor.shape), [plain[axis] for axis in port.axis_order]]
    )
    return loop_nest(loops, 2, lambda stored, plain: statement.format(stored=stored, plain=plain))
