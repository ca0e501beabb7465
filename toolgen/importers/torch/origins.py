"""Name each operator of an exported graph after its module, and find its line in the user's source."""

from __future__ import annotations

import difflib
import operator
import os
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import fx

from toolgen.importers.torch.blame import places_in, users_place
from toolgen.importers.torch.source import Source
from toolgen.ir import Origin
from toolgen.support.errors import ToolgenError


def operator_name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).split(".")[0].strip("_")


def module_of(node: fx.Node) -> tuple[str, str]:
    """The path and the class name of the innermost module that the node was called in."""
    path, kind = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    return path.split("@")[0], str(kind).rsplit(".", 1)[-1]


def name_layers(nodes: Sequence[fx.Node], source: Source, keep_float: Sequence[str]) -> dict[fx.Node, Origin]:
    """A module's path names its one operator, or its main one. Any other is called `path.operator`."""
    nodes = [node for node in nodes if node.target is not operator.getitem]
    counts = Counter(module_of(node)[0] for node in nodes)
    origins, names, matched = {}, Counter[str](), set()
    for node in nodes:
        (path, kind), op = module_of(node), operator_name(node)
        is_main = path and (counts[path] == 1 or op.replace("_", "") in kind.lower())
        stem = name = path if is_main else f"{path}.{op}".lstrip(".")
        while names[name]:
            names[stem] += 1
            name = f"{stem}_{names[stem]}"
        names[name] += 1
        kept = {pattern for pattern in keep_float for known in (name, *_enclosing(path)) if fnmatchcase(known, pattern)}
        matched |= kept
        origins[node] = Origin(name, *_line(node, path, source), keep_float=bool(kept))
    for pattern in keep_float:
        if pattern not in matched:
            known = list(dict.fromkeys([*names, *(outer for path in counts for outer in _enclosing(path))]))
            close = difflib.get_close_matches(pattern, known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"Its layers are {', '.join(known[:12])}, and so on."
            raise ToolgenError(f"{source.path}: keep_float names {pattern}, but the model has no such layer. {advice}")
    return origins


def _enclosing(path: str) -> list[str]:
    """The path and its parents, innermost first."""
    parts = path.split(".") if path else []
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _line(node: fx.Node, path: str, source: Source) -> tuple[str, int]:
    made_at = (source.places[outer] for outer in (*_enclosing(path), "") if outer in source.places)
    place = users_place(places_in(node.meta.get("stack_trace") or "")) or next(made_at, None)
    if place is None:
        return "", 0
    if source.path.suffix == ".pt2":  # its paths are those of the machine that saved it
        return os.path.basename(place[0]), place[1]
    return os.path.relpath(place[0], source.path.resolve().parent).replace(os.sep, "/"), place[1]
