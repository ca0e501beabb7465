"""These export real models, so each step costs an import of torch."""

import json

import numpy as np

from tests.support.project import clone, edit, scons
from toolgen.support.files import digest

UNSEEDED = """
from pathlib import Path
import numpy as np, torch
from sizes import HIDDEN

def model():
    net = torch.nn.Sequential(torch.nn.Linear(8, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 4))
    net[2].bias.data = torch.from_numpy(np.load(Path(__file__).parent / ("bias" + ".npy")))
    return net

def calibration():
    scale = sum(ord(word[0]) << index for index, word in enumerate({"a", "b", "c", "d"})) / 1000
    return [torch.randn(1, 8) * scale * np.random.rand() for _ in range(8)]
"""


def project(folder, bias=0.5):
    models = clone(folder) / "models"
    models.mkdir()
    (models / "net.py").write_text(UNSEEDED)
    (models / "sizes.py").write_text("HIDDEN = 16\n")
    np.save(models / "bias.npy", np.full(4, bias, np.float32))
    return folder


def results(folder):
    kept = (".pte", ".npz", ".h", ".c", ".S", ".elf", ".hex", ".bin", ".json")
    files = (path for path in folder.rglob("*") if path.suffix in kept and path.name != "compile_commands.json")
    return {str(path.relative_to(folder)): digest(path) for path in files}


def test_clones_agree_and_share_exports_only_while_their_files_do(tmp_path):
    first, second = project(tmp_path / "first"), project(tmp_path / "a much deeper/séconde")
    model, cache = "model=models/net.py", f"cache_dir={tmp_path / 'cache'}"
    for board in ("board=corstone300", "board=alif_e8"):
        scons(model, board, cache, "-j1", cwd=first, env={"PYTHONHASHSEED": "1"})
        printed = scons(model, board, f"build_dir={tmp_path / 'out'}", "-j4", cwd=second, env={"PYTHONHASHSEED": "2"})
    assert "loading PyTorch" not in printed  # another board is not another export
    assert results(first / "build") == results(tmp_path / "out")
    manifest = json.loads((first / "build/alif_e8/manifest.json").read_text())
    assert list(manifest["inputs"]["models"]["net"]) == ["bias.npy", "net.py", "sizes.py"]
    assert manifest["outputs"]["firmware.elf"] == digest(first / "build/alif_e8/firmware.elf")
    assert manifest["tools"]["torch"].startswith("2.13.0")

    pte = "build/models/net.pte"
    same, retrained = project(tmp_path / "same"), project(tmp_path / "retrained", bias=-0.5)
    printed = scons(model, cache, cwd=same)
    assert "taken from the cache" in printed and "loading PyTorch" not in printed and "Retrieved" in printed
    assert results(same / "build/corstone300") == results(first / "build/corstone300")
    assert "loading PyTorch" in scons(model, cache, pte, cwd=retrained)
    assert digest(retrained / pte) != digest(first / pte)

    assert "up to date" in scons(model, cache, pte, cwd=same)
    np.save(same / "models/bias.npy", np.full(4, -0.5, np.float32))
    scons(model, cache, pte, cwd=same)
    assert digest(same / pte) == digest(retrained / pte)
    edit(same / "models/sizes.py", "16", "1 / 0")
    assert "sizes.py" in scons(model, cache, pte, cwd=same, fails=True)
    assert not (same / pte).exists()
