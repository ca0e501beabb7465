"""The options. Each is a construction variable in capitals, which `name=value` on the command line overrides."""

import functools
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from SCons.Environment import Base as Environment
from SCons.Node.FS import get_default_fs
from SCons.Script import ARGUMENTS, Help

from toolgen import board as boards
from toolgen.backends.table import KERNEL_SETS
from toolgen.export.options import CALIBRATIONS, PRECISIONS
from toolgen.image.toolchain import TOOLCHAINS
from toolgen.support.errors import ToolgenError
from toolgen.support.values import Parser, one_of, parse_range, parse_size, suggest

from .actions import method


def _flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("1", "yes", "true", "on", "0", "no", "false", "off"):
        raise ValueError("1 or 0")
    return word in ("1", "yes", "true", "on")


def _list(parse: Parser) -> Parser:
    def parse_all(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(parse(str(item).strip()) for item in items if str(item).strip())

    return parse_all


def _number(value: Any) -> float:
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except ValueError:
        pass
    raise ValueError("a number, 0 or more")


def _count(value: Any) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", str(value)):
        raise ValueError("a whole number above 0")
    return int(value)


def _share(value: Any) -> float:
    number = _number(str(value).removesuffix("%"))
    if number > 100:
        raise ValueError("a share such as 0.95 or 95%")
    return number / 100 if number > 1 or str(value).endswith("%") else number


def _path(value: Any) -> Path:
    """Relative to the SConstruct."""
    typed = os.path.expanduser(getattr(value, "abspath", value))
    return Path(os.path.normpath(os.path.join(get_default_fs().Top.abspath, typed)))


@dataclass(frozen=True)
class Option:
    parse: Parser
    help: str
    default: Any = None


OPTIONS = {
    "board": Option(str, f"{', '.join(boards.bundled_boards())}, or the path of a board folder", "corstone300"),
    "core": Option(str, "which core of the board: hp or he on the E8"),
    "model": Option(_list(_path), "a .py, .pt2, .onnx, .tflite or .pte; several, with commas", ()),
    "kernels": Option(one_of(*KERNEL_SETS), "helium, dsp, portable or cmsis-nn; default: the fastest of our own"),
    "npu": Option(_flag, "run what it can on the board's Ethos-U55", False),
    "cmsis_nn": Option(_path, "your CMSIS-NN source tree or pack; implies kernels=cmsis-nn"),
    "cmsis_core": Option(_path, "CMSIS-Core, which only CMSIS-NN 4.0 needs"),
    "build_dir": Option(_path, "where results go", "build"),
    "cache_dir": Option(_path, "an SCons CacheDir, to share exports and objects between clones"),
    "toolchain": Option(one_of(*TOOLCHAINS), "gcc or clang", "gcc"),
    "calibration": Option(one_of(*CALIBRATIONS), "minmax or histogram", "minmax"),
    "calibration_data": Option(_path, "an .npz or .npy of inputs, for a model that brings no samples"),
    "precision": Option(one_of(*PRECISIONS), "auto widens what int8 would spoil; int8 or int16 throughout", "auto"),
    "keep_int16": Option(_list(str), "layers, inputs and outputs to keep in 16 bits, with commas", ()),
    "keep_float": Option(_list(str), "likewise in float", ()),
    "min_accuracy": Option(_share, "fail below this top-1 accuracy, such as 97%"),
    "min_sqnr": Option(_number, "fail below this signal-to-noise ratio, in dB"),
    "strict": Option(_flag, "fail if any layer runs in float", False),
    "dump_ir": Option(_flag, "write the graph after each phase, beside the generated sources", False),
    "profile": Option(_flag, "time each layer", False),
    "arena_in": Option(str, "the memory for the arena; default: the fastest that holds it"),
    "weights_in": Option(str, "likewise for the weights"),
    "kernels_in": Option(str, "likewise for the kernels' code"),
    "weights_section": Option(str, "the weights' linker section", ".rodata.toolgen"),
    "kernels_section": Option(str, "the kernels' linker section", ".text.toolgen"),
    "image_address": Option(parse_size, "where the image starts in the boot memory"),
    "reserve": Option(_list(parse_range), "regions to leave alone, as ADDRESS+SIZE, with commas", ()),
    "stack_bytes": Option(parse_size, "the size of the stack", 8192),
    "heap_bytes": Option(parse_size, "the size of the heap, if the application uses one; default 16K"),
    "max_flash": Option(parse_size, "fail if the image is larger, such as 512K"),
    "max_ram": Option(parse_size, "fail if arena, variables and stack need more"),
    "port": Option(str, "the console's serial port or pyserial URL; default: an emulator"),
    "place": Option(str, "a labgrid place's name, or its tags as KEY=VALUE,..."),
    "baud": Option(_count, "the console's speed, on the host and in the firmware; default 115200"),
    "emulator": Option(one_of("qemu", "fvp"), "qemu or fvp", "qemu"),
    "timeout": Option(_number, "seconds to wait for the target; default 10, and more for a large model"),
    "wait": Option(_number, "seconds to wait for a board that another job holds; default 60, and 1800 for a place"),
    "inputs": Option(_path, "run, hil: an .npz of inputs, or a WAV file"),
    "outputs": Option(_path, "run: the .npz to write"),
    "only": Option(str, "run, hil: just this model of the image"),
    "samples": Option(_count, "run, hil: how many inferences"),
    "baseline": Option(_path, "hil: the baseline; default hil-baseline.json, if it exists"),
    "update_baseline": Option(_flag, "hil: record this run in the baseline", False),
    "flasher": Option(one_of("setools", "jlink", "pyocd", "mps3", "none"), "setools, jlink, pyocd, mps3 or none"),
    "flash_tool": Option(_path, "the SETOOLS folder, JLinkExe, pyocd, or the MPS3's drive"),
    "flash_port": Option(str, "the serial port of the Secure Enclave or the MPS3's controller"),
    "flash_timeout": Option(_number, "seconds for each step of flashing", 300),
    "probe": Option(str, "the debug probe's serial number"),
    "pack": Option(_path, "pyOCD: the device's CMSIS pack"),
    "revision": Option(one_of("A0", "A1"), "SETOOLS: the chip's revision", "A1"),
    "image": Option(_path, "flash: an ELF that was built earlier"),
    "dry_run": Option(_flag, "flash: print each step and do nothing", False),
    "tflite_dir": Option(_path, "bench: a folder of the public .tflite files that docs/performance.md lists"),
}


def option(env: Environment, name: str) -> Any:
    """The command line wins over the environment, and that over the default. Only our own builders pin a value."""
    known = OPTIONS[name]
    value = env.get("_PINNED", {}).get(name, ARGUMENTS.get(name, env.get(name.upper())))
    value = known.default if value in (None, "") else value
    try:
        return None if value is None else known.parse(value)
    except ValueError as error:
        raise ToolgenError(f"{name}={value}: expected {error}") from None


def options(env: Environment, *names: str) -> dict[str, Any]:
    return {name: option(env, name) for name in names}


def board_of(env: Environment) -> boards.Board:
    name = option(env, "board")
    folder = name if name in boards.bundled_boards() or not _path(name).exists() else _path(name)
    return _load_board(folder, **options(env, "core", "image_address", "reserve", "baud"))


_load_board = functools.cache(boards.load)


@functools.cache
def _add_help_once() -> None:
    def line(name: str, known: Option) -> str:
        return f"  {name + '=':18} {known.help}" + (f" [{known.default}]" if known.default else "")

    Help("\n".join(["", "Options:", *(line(name, known) for name, known in OPTIONS.items()), ""]))


@method
def generate(env: Environment) -> None:
    for name in ARGUMENTS:
        if name in OPTIONS:
            option(env, name)
        elif name not in env.get("OWN_OPTIONS", ()):
            raise ToolgenError(f"unknown option {name}=. {suggest(name, OPTIONS)}")
    env.AddMethod(method(option), "Option")
    _add_help_once()
