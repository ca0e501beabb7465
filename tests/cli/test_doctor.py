import os
import sys
from types import SimpleNamespace

import pytest

from toolgen import cli


def doctor(capsys):
    status = cli.main(["doctor"])
    return status, capsys.readouterr().out


def test_this_machine_is_ready(capsys):
    status, printed = doctor(capsys)
    assert status == 0 and "PROBLEM" not in printed and "Ready to build" in printed


def test_missing_tools_come_with_the_way_to_get_them(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, printed = doctor(capsys)
    assert status == 1 and "Mend these first: compiler, emulator." in printed
    assert "install gcc-arm-none-eabi" in printed and "install qemu-system-arm" in printed and "SETOOLS_ROOT" in printed


@pytest.mark.parametrize(
    ("program", "script", "cause"),
    [
        ("arm-none-eabi-gcc", "echo 'string.h: No such file' >&2; exit 1", "string.h: No such file"),
        ("qemu-system-arm", "echo 'QEMU emulator version 6.0.0 mps3-an547'", "does not emulate Helium"),
    ],
)
def test_a_tool_that_is_there_but_unfit(capsys, monkeypatch, tmp_path, program, script, cause):
    (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    status, printed = doctor(capsys)
    assert status == 1 and cause in printed


def test_a_port_that_may_not_be_opened(capsys, monkeypatch, tmp_path):
    port = SimpleNamespace(device=str(tmp_path / "ttyACM0"), description="DevKit", hwid="USB")
    monkeypatch.setattr("toolgen.cli.doctor.comports", lambda: [port])
    assert "usermod -aG dialout" in doctor(capsys)[1]
    (tmp_path / "ttyACM0").touch()
    assert f"ok       ports        {port.device} (DevKit)" in doctor(capsys)[1]


def test_the_python_edition_of_setools_needs_cryptography(capsys, monkeypatch, tmp_path):
    (tmp_path / "app-gen-toc.py").write_text("import cryptography")
    monkeypatch.setenv("SETOOLS_ROOT", str(tmp_path))
    monkeypatch.setitem(sys.modules, "cryptography", None)
    assert "pip install cryptography" in doctor(capsys)[1]
