import shutil
import subprocess
import sys
import zipfile

from tests.support.project import ROOT, clone, model_file, scons


def test_the_wheel_carries_builders_firmware_and_boards(tmp_path):
    source = clone(tmp_path / "source")
    for name in ("pyproject.toml", "LICENSE", ".gitignore", *(path.name for path in ROOT.glob("README*"))):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "project").mkdir()
    shutil.copy(ROOT / "SConstruct", tmp_path / "project")
    words = ["run", f"model={model_file('dense')}"]
    printed = scons(*words, cwd=tmp_path / "project", env={"PYTHONPATH": str(tmp_path / "site")})
    assert "site/toolgen/_resources/firmware/runner/main.c" in printed and "self-test passed" in printed
