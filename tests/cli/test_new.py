"""Install toolgen, and start a project with it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.project import ROOT, clone, model_file
from toolgen import cli
from toolgen.support import files
from toolgen.support.errors import ToolgenError


def run(*command, **options):
    environment = {"PATH": os.pathsep.join({str(Path(shutil.which(tool)).parent) for tool in TOOLS})}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


TOOLS = ("sh", "git", "arm-none-eabi-gcc", "qemu-system-arm")


def base_dependencies(name="toolgen", extras=(), found=None):
    found = {} if found is None else found
    for wanted in map(Requirement, metadata.requires(name) or ()):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found[wanted.name] = metadata.distribution(wanted.name)
            base_dependencies(wanted.name, wanted.extras, found)
    return found.values()


@pytest.fixture
def source(tmp_path):
    folder = clone(tmp_path / "source")
    for name in ("pyproject.toml", "LICENSE", ".gitignore", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def install(what, folder):
    """Into an environment that has only the base dependencies, linked from ours to save fetching them."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    parts = {file.parts[0] for distribution in base_dependencies() for file in distribution.files}
    for part in parts - {"..", "__pycache__"}:
        (packages / part).symlink_to(Path(sysconfig.get_path("purelib"), part))
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", f"--prefix={folder}"]
    run(sys.executable, "-m", "pip", "install", *flags, what)
    return folder / "bin/python"


def test_from_a_git_url_to_a_running_project(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *words)
    python, project = install(f"git+{source.as_uri()}", tmp_path / "env"), tmp_path / "my café"
    run(python, python.with_name("toolgen"), "new", project, cwd=tmp_path)
    commit = run(*git, "rev-parse", "HEAD")
    assert (project / "requirements.txt").read_text() == f"toolgen @ git+{source.as_uri()}@{commit}"
    assert (project / ".github/workflows/firmware.yml").exists()

    printed = run(python, "-m", "SCons", "-j2", "run", "hil", "report", "cmake", cwd=project)
    assert "a square wave looks like: square" in printed and "a sawtooth looks like: sawtooth" in printed
    assert "hil passed" in printed and "warning" not in printed and str(ROOT) not in printed
    assert "alif_e8, build" in run(python, "-m", "SCons", "-j2", "board=alif_e8", cwd=project)


def test_a_wheel_carries_builders_firmware_boards_and_the_starter(source, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
    python, project = install(next(source.glob("dist/*.whl")), tmp_path / "env"), tmp_path / "project"
    run(python, "-m", "toolgen", "new", project, cwd=tmp_path)
    shutil.copy(ROOT / "SConstruct", project)
    printed = run(python, "-m", "SCons", "run", f"model={model_file('dense')}", cwd=project)
    assert "toolgen/_resources/firmware/runner/main.c" in printed and "self-test passed" in printed


def test_nothing_of_the_user_s_is_replaced(tmp_path, capsys):
    (tmp_path / "main.c").write_text("mine")
    for folder, cause in ((tmp_path, "already has main.c"), (tmp_path / "main.c", "is not a folder")):
        assert cli.main(["new", str(folder)]) == 1 and cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_full_disk_leaves_no_half_project(tmp_path, monkeypatch):
    def write(path, content):
        if path.name == "waves.py":
            raise ToolgenError("full")
        files.write_atomically(path, content)

    monkeypatch.setattr("toolgen.cli.new.write_atomically", write)
    assert cli.main(["new", str(tmp_path / "a/b")]) == 1
    assert not list(tmp_path.iterdir())
