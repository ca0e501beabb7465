import json
import os
import pty

import pytest

from tests.support import small_models, stand_ins
from tests.support.project import model_file, processes_naming, scons, shared_image
from tests.support.target import build_image
from toolgen import board as boards
from toolgen.device.flash import flash_alone
from toolgen.device.options import Connection, FlashOptions
from toolgen.image.elf import Elf
from toolgen.image.options import LinkOptions
from toolgen.support.errors import ToolgenError

E8 = boards.load("alif_e8")


@pytest.fixture
def image():
    return shared_image("dense", "board=alif_e8")


@pytest.fixture
def memory(tmp_path, monkeypatch):
    """The folder in which the stand-ins leave what they wrote to the board. No real flasher can be found."""
    (tmp_path / "board").mkdir()
    monkeypatch.setenv("BOARD_DIR", str(tmp_path / "board"))
    monkeypatch.delenv("SETOOLS_ROOT", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "board"


def flash(image, memory, board=E8, dry_run=False, **options):
    connection = Connection(port=str(memory / "tty"), flash=FlashOptions(probe=memory.parent.name, **options))
    flash_alone(image, board, connection, dry_run)


@pytest.mark.parametrize("suffix", ["", ".py"])
def test_setools_gets_a_boot_table_derived_from_the_image(tmp_path, memory, monkeypatch, suffix):
    monkeypatch.setenv("SETOOLS_ROOT", str(stand_ins.install_setools(tmp_path / "setools", suffix)))
    board = boards.load("alif_e8", core="he", image_address=0x80480000)
    flash(build_image(small_models.linear(), tmp_path, board=board), memory, board)
    entry = json.loads((memory / "atoc.json").read_text())["TOOLGEN"]
    assert (entry["cpu_id"], entry["mramAddress"], entry["flags"]) == ("M55_HE", "0x80480000", ["boot"])
    assert (memory / "0x80480000").read_bytes() == Elf(tmp_path / "firmware.elf").regions(board)["mram"][1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("lost block", r"app-write-mram failed: \[ERROR\] No response"),
        ("port prompt", "ended without saying that it was done"),
        ("Target did not respond", "Set SW4 to SE"),
        ("openSerial failed", "close any terminal"),
        ("A0", "Try revision=A0"),
        ("no cryptography", "pip install cryptography"),
        ("no package", "did not write"),
        ("huge package", "would overwrite the image"),
        ("hang", "did not finish within flash_timeout=2 s"),
    ],
)
def test_setools_failures(tmp_path, image, memory, monkeypatch, fault, message):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    root = stand_ins.install_setools(tmp_path / "setools")
    (root / "build/AppTocPackage.bin").write_text("from an earlier run")
    with pytest.raises(ToolgenError, match=message):
        flash(image, memory, flash_tool=root, flash_timeout=2 if fault == "hang" else 60)
    assert not (memory / "0x80008000").exists()
    assert not processes_naming(root)


@pytest.mark.parametrize("program", ["JLinkExe", "pyocd"])
def test_a_probe_is_found_and_writes_the_binary(tmp_path, image, memory, capsys, program):
    stand_ins.install(tmp_path / "bin", program)
    flash(image, memory, pack=tmp_path / "alif.pack", flasher=program.lower().removesuffix("exe"))
    assert (memory / "0x80008000").read_bytes() == image.with_suffix(".bin").read_bytes()
    assert "not the boot table" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("program", "fault", "message"),
    [
        ("JLinkExe", "no probe", "Cannot connect to J-Link"),
        ("JLinkExe", "verify", "Verification failed"),
        ("pyocd", "no probe", "No connected debug probes"),
        ("pyocd", "", "not recognized"),
    ],
)
def test_probe_failures(tmp_path, image, memory, monkeypatch, program, fault, message):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(ToolgenError, match=message):
        flash(image, memory, flash_tool=stand_ins.install(tmp_path / "tools", program) / program)


def test_a_wrong_image_is_refused_before_anything_is_written(tmp_path, image, memory):
    root = stand_ins.install_setools(tmp_path / "setools")
    content = bytearray(image.read_bytes())
    content[content.index(b"self-test ")] ^= 1
    (tmp_path / "changed.elf").write_bytes(content)
    cases = [
        (shared_image(), E8, "built for corstone300, not alif_e8"),
        (image, boards.load("alif_e8", core="he"), "built for alif_e8, not alif_e8-he"),
        (image, boards.load("alif_e8", image_address=0x80200000), "linked at 0x80008000"),
        (image, boards.load("alif_e8", reserve=[range(0x80009000, 0x8000A000)]), "reserved"),
        (tmp_path / "changed.elf", E8, "changed since it was linked"),
        (image.with_suffix(".bin"), E8, "not a sound ELF"),
    ]
    for wrong, board, message in cases:
        with pytest.raises(ToolgenError, match=message):
            flash(wrong, memory, board, flash_tool=root)
    assert not list(memory.iterdir()) and not (root / "build/images").exists()


def test_the_mps3_gets_the_loader_s_addresses(tmp_path, memory):
    drive, (far, near) = tmp_path / "V2M-MPS3", pty.openpty()
    for note in ("AN547", "AN552"):
        (drive / "MB/HBI0309C" / note).mkdir(parents=True)
    (drive / "MB/HBI0309C/board.txt").write_text("[APPLICATION NOTE]\r\nAPPFILE: AN552\\an552.txt ;comment\r\n")
    image = build_image(small_models.linear(), tmp_path, link_options=LinkOptions({"weights": "ddr"}))
    flash(image, memory, boards.load("corstone300"), flash_tool=drive, flash_port=os.ttyname(near))
    listing = (drive / "MB/HBI0309C/AN552/images.txt").read_text()
    assert "TOTALIMAGES: 2\n" in listing
    assert "IMAGE0ADDRESS: 0x00000000\nIMAGE0UPDATE: AUTO\nIMAGE0FILE: \\SOFTWARE\\itcm.bin\n" in listing
    assert "IMAGE1ADDRESS: 0x0C000000\nIMAGE1UPDATE: AUTO\nIMAGE1FILE: \\SOFTWARE\\ddr.bin\n" in listing
    assert (drive / "SOFTWARE/ddr.bin").stat().st_size == len(Elf(image).sections()[".weights"])
    assert os.read(far, 100) == b"reboot\r"


def test_the_command_line(tmp_path, image, memory):
    root = stand_ins.install_setools(tmp_path / "setools")
    words = ["flash", "board=alif_e8", f"model={model_file('dense')}", f"build_dir={tmp_path / 'build'}"]
    words += [f"flash_tool={root}", f"probe={tmp_path.name}"]
    assert "needs the board's local serial port" in scons(*words, fails=True)
    assert "app-write-mram -c PORT -p" in scons(*words, "dry_run=1")
    assert "built for corstone300" in scons(*words, f"image={shared_image()}", fails=True)
    assert not (root / "build/images").exists()
    assert "SW4" in scons(*words, f"port={memory / 'tty'}")
    assert (memory / "0x80008000").read_bytes() == image.with_suffix(".bin").read_bytes()
