"""Make the environment's Object and StaticLibrary builders cross-compile for the board."""

import functools
import os
import shlex
from collections.abc import Callable
from typing import Any

from SCons.Environment import Base as Environment
from SCons.Scanner import FindPathDirs
from SCons.Subst import SUBST_CMD, Literal

from toolgen import resource
from toolgen.image.toolchain import APPLICATION_FLAGS, COMMON_FLAGS, Toolchain

from .actions import path_of
from .settings import board_of, option

_toolchain = functools.cache(Toolchain)


def toolchain_of(env: Environment) -> Toolchain:
    return _toolchain(board_of(env).cpu, option(env, "toolchain"))


def compile_command(obj: Any) -> dict[str, Any]:
    """An entry of compile_commands.json."""
    env, source = obj.get_build_env(), obj.sources[0]
    variable = {".c": "$CCCOM", ".S": "$ASPPCOM", ".s": "$ASCOM"}.get(source.suffix, "$CXXCOM")
    words = env.subst_list(variable, SUBST_CMD, target=[obj], source=[source])[0]
    return {"directory": env.Dir("#").abspath, "file": source.srcnode().path, "arguments": list(map(str, words))}


def _late(words: Callable[[Environment], list[str]]) -> Callable[..., list[Literal]]:
    """A variable that is worked out when used, since options can be set after the tool is loaded."""
    return lambda target, source, env, for_signature: [Literal(word) for word in words(env)]


def _driver(env: Environment) -> list[str]:
    toolchain = toolchain_of(env)
    return [toolchain.compiler, *toolchain.target_flags, *COMMON_FLAGS]


def _includes(target: Any, source: Any, env: Environment, for_signature: bool) -> list[Literal]:
    """As SCons's own, but safe from the shell whatever the folders are called."""
    folders = FindPathDirs("CPPPATH")(env, target[0].cwd, target, source)
    return [Literal(f"-I{folder.name if for_signature else folder.abspath}") for folder in folders]


def _source(target: Any, source: Any, env: Environment, for_signature: bool) -> Literal:
    """Always absolute: SCons's mix of relative and absolute paths would show in the debug information."""
    node = source[0].get()
    return Literal(node.name if for_signature else str(path_of(node)))


def _neutral_paths(env: Environment) -> list[str]:
    """Keep the places of the project, of toolgen and of the build folder out of the debug information."""
    names = {resource("firmware"): "firmware", resource("boards"): "boards", option(env, "build_dir"): "build"}
    maps = [f"{os.getcwd()}=.", *(f"{folder}/={name}/" for folder, name in names.items())]
    # Not -ffile-prefix-map, which GCC 12 does not pass on to the assembler.
    return [f"-f{kind}-prefix-map={mapping}" for kind in ("macro", "debug") for mapping in maps]


def generate(env: Environment) -> None:
    for tool in ("cc", "cxx", "as", "ar"):
        env.Tool(tool)
    env["ENV"]["PATH"] = os.environ["PATH"]
    env.Replace(
        ESCAPE=shlex.quote,
        _DRIVER=_late(_driver),
        _NEUTRAL_PATHS=_late(_neutral_paths),
        CC="$_DRIVER $( $_NEUTRAL_PATHS $)",
        CXX="$CC -fno-exceptions -fno-rtti -fno-threadsafe-statics",
        AR="arm-none-eabi-ar",
        RANLIB="arm-none-eabi-ranlib",
        ASCOM="$CC -c -o $TARGET $SOURCES",
        CCFLAGS=list(APPLICATION_FLAGS),
        CCCOMSTR="compile $SOURCE",
        CXXCOMSTR="compile $SOURCE",
        ASCOMSTR="assemble $SOURCE",
        ASPPCOMSTR="assemble $SOURCE",
        _CPPINCFLAGS=_includes,
        _SOURCE=_source,
    )
    for command in ("CCCOM", "CXXCOM", "ASCOM", "ASPPCOM"):
        env[command] = env[command].replace("$SOURCES", "$_SOURCE")
