"""ModelSources: a .pte to C and assembly in build/<board>/models/."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from SCons.Environment import Base as Environment

from toolgen.backends.table import default_set, library_of
from toolgen.codegen.options import Options, file_names
from toolgen.support.files import code_digest, write_atomically

from .actions import method, path_of, step
from .build_folder import board_folder
from .pte import pte
from .settings import board_of, option, options


@dataclass(frozen=True)
class Model:
    """What Firmware needs to know. It hangs on each generated file's node."""

    name: str
    pte: Any
    files: dict[str, Any]  # nodes, by what follows the name: ".h", "_weights.h", ...
    library: Any  # CMSIS-NN, or None


def models_in(nodes: Iterable[Any]) -> list[Model]:
    """Those that these nodes were generated for, each once."""
    found = (getattr(node.attributes, "model", None) for node in nodes)
    return list({model.name: model for model in found if model}.values())


def model_sources(env: Environment, sources: Any, **overrides: Any) -> list[Any]:
    env = env.Override(overrides)
    return [file for node in pte(env, sources) for file in _one(env, node)]


def _one(env: Environment, node: Any) -> Any:
    name, folder = path_of(node).stem, board_folder(env) / "models"
    chosen, library = _codegen_options(env)

    def work() -> None:
        from toolgen import codegen

        for file, text in codegen.generate(Path(node.path), name, chosen).items():
            write_atomically(folder / file, text)

    code = code_digest("codegen", "backends", "asm", "plan", "pte", "ir", "support")
    settings = [repr(replace(chosen, cmsis_nn=None)), repr(library and library.version), code]
    targets = [folder / file for file in file_names(name)]
    built = step(env, targets, [node], settings, work, "generate")
    model = Model(name, node, {file.name.removeprefix(name): file for file in built}, library)
    for file in built:
        file.attributes.model = model
    model.files["_weights.h"].includes = []  # spares SCons a search of megabytes
    return built


def _codegen_options(env: Environment) -> tuple[Options, Any]:
    board, kernels, tree = board_of(env), option(env, "kernels"), option(env, "cmsis_nn")
    kernels = kernels or default_set(board.cpu.isa, has_library=bool(tree))
    library = library_of(kernels, tree, option(env, "cmsis_core"), board.cpu.isa)
    rest = options(env, "strict", "dump_ir", "weights_section", "kernels_section")
    return Options(kernels=kernels, isa=board.cpu.isa, cmsis_nn=library.root if library else None, **rest), library


def generate(env: Environment) -> None:
    env.AddMethod(method(model_sources), "ModelSources")
