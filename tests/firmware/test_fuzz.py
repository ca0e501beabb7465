import shutil
import subprocess
from pathlib import Path

from tests.support.project import edit
from toolgen.device.protocol import Kind
from toolgen.image.runtime import INCLUDE_DIR, RUNNER_DIR


def fuzz(runner, folder):
    (folder / "board_config.h").touch()
    sources = [Path(__file__).with_name("fuzz_server.c"), *(runner / f"{n}.c" for n in ("frame", "server", "selftest"))]
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    includes = [f"-I{path}" for path in (runner, INCLUDE_DIR, folder)]
    subprocess.run(["gcc", *flags, "-DTOOLGEN_PROFILE", *includes, *sources, "-o", folder / "fuzz"], check=True)
    return subprocess.run([folder / "fuzz"], capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})


def test_the_parser_survives_arbitrary_bytes(tmp_path):
    done = fuzz(RUNNER_DIR, tmp_path)
    assert done.returncode == 0, done.stderr
    served = dict(zip(Kind, map(int, done.stdout.split()), strict=True))
    assert min(served.values()) > 300, served


def test_the_fuzzer_finds_a_missing_bounds_check(tmp_path):
    runner = Path(shutil.copytree(RUNNER_DIR, tmp_path / "runner"))
    edit(runner / "server.c", "request.value > input->bytes || ", "")
    assert fuzz(runner, tmp_path).returncode != 0
