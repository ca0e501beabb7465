"""What a user of the builders sees of precision=auto, and of samples that do not belong to their model."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.support.project import ROOT, report, scons
from toolgen.accuracy import samples
from toolgen.accuracy.pairing import read_paired
from toolgen.support.errors import ToolgenError

PRESSURE = """import torch
def model():
    linear = torch.nn.Linear(8, 2)
    linear.bias.data += 1013
    return linear
def calibration(): return torch.rand(32, 1, 8) * 4
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pressure")
    (folder / "pressure.py").write_text(PRESSURE)
    np.save(folder / "pixels.npy", np.random.default_rng(0).uniform(0, 255, (3, 8)))
    words = f"model={folder / 'pressure.py'}", f"build_dir={folder / 'build'}", f"inputs={folder / 'pixels.npy'}"
    return folder / "build", scons("run", "dump_ir=1", *words)


def test_the_build_says_what_it_widened_and_run_warns_of_saturation(built):
    folder, printed = built
    assert "precision=auto widened 1 layer" in printed and "output0 is now int16" in printed
    assert "of input0's values saturate" in printed
    model = report(folder / "corstone300/firmware.elf")["models"]["pressure"]
    assert [layer["precision"] for layer in model["layers"]] == ["int16"] and not model["stock_runtime"]
    assert "int16[1, 2] scale" in (folder / "corstone300/models/pressure.1-read.ir").read_text()


@pytest.mark.parametrize(("statement", "compiles"), [
    ("return pressure_output0(arena)[0];", False),
    ("return pressure_output0_int16(arena)[0] + pressure_input0(arena)[0];", True),
    ("float y[2]; pressure_get_output0(arena, y); return y[0];", True),
])  # fmt: skip
def test_code_that_takes_a_widened_port_for_int8_does_not_compile(built, statement, compiles):
    text = f'#include "pressure.h"\nint f(void *arena) {{ {statement} }}\n'
    command = ["arm-none-eabi-gcc", "-xc", "-", "-fsyntax-only", f"-I{built[0] / 'corstone300/models'}"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (done.returncode == 0) == compiles and compiles != ("use_pressure_output0_int16" in done.stderr)


def test_samples_of_another_export_are_refused(built):
    with pytest.raises(ToolgenError, match="belongs to another model, or another export"):
        read_paired(built[0] / "models/pressure.samples.npz", ROOT / "tests/data/version1/stored.pte")


def test_version_1_samples_are_measured_again(tmp_path):
    stored = shutil.copytree(ROOT / "tests/data/version1", tmp_path / "stored")
    found = read_paired(stored / "stored.samples.npz", stored / "stored.pte")
    assert not found.pte_digest
    found.calibration.float_outputs[0][:] = found.calibration.float_outputs[0][::-1].copy()
    samples.write(stored / "stored.samples.npz", found)
    with pytest.raises(ToolgenError, match="another export"):
        read_paired(stored / "stored.samples.npz", stored / "stored.pte")
