"""What makes an export stale. A script stands in for the export, which spares loading torch."""

import os
import subprocess
import sys

import pytest

from tests.support.project import ROOT

WATCH = """
import json, runpy, site, sys
from pathlib import Path
site.addsitedir("site")
from toolgen.export.record import reads_unchanged
if sys.argv[1] == "check":
    sys.exit(not reads_unchanged(Path("record.json"), Path("model/net.py"), Path.cwd()))
import framework
from toolgen.frontend.reads import Reads
reads = Reads(Path("model/net.py"), None)
runpy.run_path(str(Path("model/net.py").absolute()))
Path("record.json").write_text(json.dumps(reads.finish()))
"""
FILES = {
    "site/other.pth": "../elsewhere",
    "elsewhere/framework-1.dist-info/RECORD": "",
    "elsewhere/framework/__init__.py": "",
    "elsewhere/framework/lazy.py": "import os; open('/proc/uptime').read(); os.path.exists('/proc/uptime')",
    "elsewhere/zoo/__init__.py": "WIDTH = 4",
    "model/saved/1.pt": "old",
    "model/saved/2.pt": "new",
    "model/saved/size2.safetensors": "",
    "model/notes.txt": "",
}


def watch(folder, word):
    command = [sys.executable, "-B", "-c", WATCH, word]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True)
    assert not done.stderr
    return done.returncode == 0


def write(path):
    path.write_text("WIDTH = 5")


@pytest.mark.parametrize(
    ("code", "changed", "change"),
    [
        ("import zoo", "elsewhere/zoo/__init__.py", write),
        ("max(SAVED.glob('*.pt'), key=os.path.getmtime).read_text()", "model/saved/1.pt", write),
        ("max(SAVED.glob('*.pt'), key=lambda p: p.stat().st_mtime).read_text()", "model/saved/1.pt", os.utime),
        ("max(os.scandir(SAVED), key=lambda entry: entry.stat().st_mtime)", "model/saved/1.pt", os.utime),
        ("(SAVED / f'{1 + 1}.pt').exists()", "model/saved/2.pt", os.unlink),
        ("os.access(SAVED / f'{1 + 1}.pt', os.R_OK)", "model/saved/2.pt", os.unlink),
        ("name = f'{SAVED}/size{1 + 1}.safetensors'", "model/saved/size2.safetensors", os.unlink),
        ("SAVED.is_dir()", "model/saved", lambda path: path.rename(path.with_name("gone"))),
    ],
)
def test_only_a_change_to_what_was_read_is_noticed(tmp_path, code, changed, change):
    source = f"import os, pathlib, framework.lazy\nSAVED = pathlib.Path(__file__).resolve().parent / 'saved'\n{code}"
    for age, (name, text) in enumerate({**FILES, "model/net.py": source}.items()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (age, age))
    assert watch(tmp_path, "export")
    assert "proc" not in (record := (tmp_path / "record.json").read_text()) and "framework" not in record
    write(tmp_path / "model/notes.txt")
    write(tmp_path / "model/more.txt")
    assert watch(tmp_path, "check")
    change(tmp_path / changed)
    assert not watch(tmp_path, "check")
