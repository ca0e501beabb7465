"""Run SCons as a user would."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import small_models

ROOT = Path(__file__).parents[2]
_CHECKOUT = ("SConstruct", "toolgen", "site_scons", "firmware", "boards", "starter")


def start_scons(*words, cwd=ROOT, env=(), **options):
    # With `-m`, a clone's own toolgen comes first on the path.
    command = [sys.executable, "-m", "SCons", *map(str, words)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    return subprocess.Popen(command, cwd=cwd, env=os.environ | dict(env), text=True, **streams)


def scons(*words, fails=False, typed=None, **options):
    """Return all that it printed, having checked its status and that there is no traceback."""
    with start_scons(*words, **options, **({"stdin": subprocess.PIPE} if typed else {})) as process:
        try:
            output = process.communicate(typed, timeout=600)[0]
        finally:
            process.kill()
    assert bool(process.returncode) == fails, output
    assert "Traceback" not in output, output
    return output


def clone(folder):
    """A copy of the product as it is in the work tree."""
    folder.mkdir(parents=True)
    for name in _CHECKOUT:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name)
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text, f"{path} has no {old!r}"
    path.write_text(text.replace(old, new))


def board_copy(name, folder):
    return Path(shutil.copytree(ROOT / "boards" / name, folder / name))


def report(image):
    return json.loads(image.with_name("report.json").read_text())


@functools.cache
def _scratch():
    folder = Path(tempfile.mkdtemp(prefix="toolgen-test-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "dense.pte").write_bytes(small_models.linear())
    (folder / "other.pte").write_bytes(small_models.linear(seed=1))
    (folder / "leaky.pte").write_bytes(small_models.leaky_sum())
    return folder


def model_file(name):
    """dense, other or leaky."""
    return _scratch() / f"{name}.pte"


@functools.cache
def shared_image(model="dense", *words):
    """An image that is built once for all tests, which must not change it."""
    folder = Path(tempfile.mkdtemp(dir=_scratch()))
    scons(f"model={model_file(model)}", f"build_dir={folder}", *words)
    (image,) = folder.glob("*/firmware.elf")
    return image


def copied_image(folder, *arguments):
    """A shared image with its whole build folder, for a test that writes there."""
    image = shared_image(*arguments)
    return shutil.copytree(image.parents[1], folder / "build") / image.relative_to(image.parents[1])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes_naming(text):
    """The command lines that contain this text."""
    listing = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if str(text) in line]
