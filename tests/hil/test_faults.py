"""Everything that goes wrong between a host and a board, over a pseudo-terminal in front of QEMU."""

import functools
import json
import os
import random
import signal

import pytest
import serial
from elftools.elf.elffile import ELFFile

from tests.support import stand_ins
from tests.support.project import (
    board_copy,
    copied_image,
    model_file,
    processes_naming,
    shared_image,
    start_scons,
    wait_until,
)
from tests.support.wire import WiredBoard
from toolgen.device import protocol
from toolgen.device.claim import lock_file
from toolgen.device.options import Connection, FlashOptions
from toolgen.device.protocol import FLAG, Kind
from toolgen.hil.baseline import Baseline
from toolgen.hil.build import Build
from toolgen.hil.suite import hil
from toolgen.hil.target import connect
from toolgen.support.errors import ToolgenError

UNDEFINED_INSTRUCTION = b"\x00\xde"


@pytest.fixture
def own_image(tmp_path):
    return functools.partial(copied_image, tmp_path)


def run_hil(image, board, samples=8, **options):
    try:
        hil(image, Connection(board.port, **options), Baseline(image.with_name("none.json")), samples=samples)
    finally:
        assert not lock_file(board.port).exists()
    return json.loads(image.with_name("hil.json").read_text())


def fails(image, board, message, **options):
    with pytest.raises(ToolgenError, match=message):
        run_hil(image, board, **options)
    assert 'failures="1"' in image.with_name("hil.xml").read_text()


def on_request(board, kind, numbers, act):
    """Do something in place of passing on the given requests of a kind, counted from 1."""

    def to_target(frame):
        due = board.requests[-1] == kind and board.requests.count(kind) in numbers
        return act(frame) or b"" if due else frame

    board.to_target = to_target


def with_payload(frame, change):
    payload = protocol.decode(frame.strip(FLAG))
    return protocol.encode(change(payload)) if payload else frame


def test_noise_before_the_banner(own_image):
    image = own_image()
    with WiredBoard(image) as board:
        on_request(board, Kind.HELLO, {1, 2}, lambda frame: board.say(random.Random(0).randbytes(3000) + frame))
        assert run_hil(image, board)["passed"]


def test_a_thousand_inferences_with_one_frame_in_a_hundred_damaged(own_image):
    image, rng, damaged = own_image("leaky"), random.Random(0), []  # with state, so a repeated call would show

    def spoil(frame):
        if rng.random() >= 0.01:
            return frame
        damaged.append(frame)
        at = rng.randrange(len(frame))
        return frame[:at] + rng.choice([b"", bytes([frame[at] ^ 1 << rng.randrange(8)])]) + frame[at + 1 :]

    with WiredBoard(image) as board:
        board.to_target = board.to_host = spoil
        result = run_hil(image, board, samples=1000)
    assert result["passed"] and result["models"]["leaky"]["samples"] == 1000
    assert len(damaged) > 50 and result["resends"] > 40


def test_a_wrong_result_in_a_sound_frame_fails(own_image):
    image = own_image()
    with WiredBoard(image) as board:

        def change(payload):
            wrong = payload[0] == Kind.READ and board.requests.count(Kind.PREPARE) >= 3
            return payload[:-1] + bytes([payload[-1] ^ wrong])

        board.to_host = lambda frame: with_payload(frame, change)
        fails(image, board, r"differ from the reference; first sample \d, output0\[7\]")


@pytest.mark.parametrize("kind", [Kind.WRITE, Kind.INVOKE, Kind.READ])
def test_a_reset_in_mid_run_is_survived_with_the_state_rebuilt(own_image, kind):
    image = own_image("leaky")
    with WiredBoard(image) as board:
        on_request(board, kind, {5}, lambda _: board.reset())
        result = run_hil(image, board)
    assert result["passed"] and result["resets"] == 1 and result["time_unit"] == "SysTick clocks"


def test_a_board_that_keeps_resetting(own_image):
    image = own_image()
    with WiredBoard(image) as board:
        on_request(board, Kind.WRITE, range(99), lambda frame: board.reset() or frame)
        fails(image, board, "reset 4 times in one inference")


def test_an_unplugged_port(own_image):
    image = own_image()
    with WiredBoard(image) as board:
        on_request(board, Kind.INVOKE, {3}, lambda _: board.unplug())
        fails(image, board, "unplugged")
    board.port = str(image.with_name("ttyACM9"))
    fails(image, board, "no such port")


def test_a_busy_port(own_image):
    image = own_image()
    with WiredBoard(image) as board, serial.Serial(board.port, exclusive=True):
        fails(image, board, "it is busy")


@pytest.mark.parametrize(
    ("to_host", "message"),
    [
        (lambda data: b"", "within 1 s: the board is silent"),
        (lambda data: bytes(byte | 0x80 for byte in data), "not the runner's protocol. Check baud="),
        (lambda data: with_payload(data, lambda payload: payload[:8] + bytes(4)), "speaks protocol 0"),
    ],
)
def test_a_board_that_does_not_speak_our_protocol(own_image, to_host, message):
    image = own_image()
    with WiredBoard(image) as board:
        board.to_host = to_host
        fails(image, board, message, timeout=1 if "protocol 0" not in message else None)


def test_a_hang_in_the_inference(own_image):
    image = own_image()
    with WiredBoard(image) as board:
        on_request(board, Kind.INVOKE, range(99), lambda _: None)
        fails(image, board, "the inference hangs: .* within 3 s", timeout=3)


def test_a_hard_fault_names_its_function_and_line(own_image, tmp_path):
    image = own_image()
    with image.open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name("dense_invoke")
        (offset,) = elf.address_offsets(symbol["st_value"] & ~1)
    content = image.read_bytes()
    (tmp_path / "broken.elf").write_bytes(content[:offset] + UNDEFINED_INSTRUCTION + content[offset + 2 :])
    with WiredBoard(tmp_path / "broken.elf") as board:
        fails(image, board, r"undefined instruction\)\n  in \w+ at build/.*:\d+ .*\n  last call from runner_self_test")


def test_old_firmware_is_stale(own_image):
    with WiredBoard(shared_image("leaky")) as board:
        fails(own_image(), board, "stale image: .* runs build")


def test_a_stale_board_is_flashed_once(tmp_path, monkeypatch):
    folder = board_copy("corstone300", tmp_path)
    with (folder / "board.toml").open("a") as file:
        file.write('[flash.jlink]\ndevice = "M55"\n')
    image = shared_image("dense", f"board={folder}")
    monkeypatch.setenv("BOARD_DIR", str(tmp_path))
    options = FlashOptions(flash_tool=stand_ins.install(tmp_path, "JLinkExe") / "JLinkExe", probe=tmp_path.name)
    with WiredBoard(shared_image("leaky")) as board:
        board.memory = tmp_path / "0x10000000"
        assert run_hil(image, board, flash=options)["passed"]
        (tmp_path / "jlink.txt").unlink()
        assert run_hil(image, board, flash=options)["passed"]
    assert not (tmp_path / "jlink.txt").exists()


def test_two_jobs_do_not_share_a_board(own_image, tmp_path):
    image = own_image()
    with WiredBoard(image) as board:
        (tmp_path / "alias").symlink_to(board.port)
        with connect(Build(image), Connection(board.port)):
            second = connect(Build(image), Connection(str(tmp_path / "alias"), wait=0.2))
            with pytest.raises(ToolgenError, match="in use by another job"), second:
                pass
        assert run_hil(image, board)["passed"]


def start_endless_hil(image, *words):
    options = [f"model={model_file('dense')}", f"build_dir={image.parents[1]}", "samples=10000000"]
    return start_scons("hil", *options, *words, start_new_session=True)


def test_ctrl_c_frees_the_board(own_image):
    image = own_image()
    with WiredBoard(image) as board:
        job = start_endless_hil(image, f"port={board.port}")
        wait_until(lambda: Kind.INVOKE in board.requests)
        os.killpg(job.pid, signal.SIGINT)
        output = job.communicate(timeout=30)[0]
        assert job.returncode and "Traceback" not in output
        assert "interrupted" in image.with_name("hil.xml").read_text()
        assert not lock_file(board.port).exists()
        assert run_hil(image, board, wait=0)["passed"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_emulator_outlives_its_job(own_image, number):
    image = own_image()
    image.with_name("hil.xml").write_text("an earlier pass")
    job = start_endless_hil(image)
    wait_until(lambda: processes_naming(f"-kernel {image}"))
    job.send_signal(number)
    job.communicate(timeout=30)
    wait_until(lambda: not processes_naming(f"-kernel {image}"))
    assert job.returncode
    assert all("interrupted" in path.read_text() for path in image.parent.glob("hil.xml"))
