"""The E8's own linker script, start-up and UART code, built for a core without Helium, on a model of the chip."""

import re

import numpy as np
import pytest

from tests.firmware import e8_model as chip
from tests.support import small_models
from tests.support.project import ROOT, board_copy, edit, shared_image
from tests.support.target import build_image
from toolgen import board as boards
from toolgen import ir, pte
from toolgen.device.runner import Runner
from toolgen.image.elf import Elf
from toolgen.image.options import LinkOptions
from toolgen.support.values import parse_range


def boot(folder, core="hp", memories=(), change=None, layout=(), **model_options):
    """Return the chip, once it has printed its verdict, and what it printed."""
    source = board_copy("alif_e8", folder)
    edit(source / "board.toml", "cortex-m55", "cortex-m33")
    if change:
        edit(source / change[0], *change[1:])
    board, options = boards.load(source, core=core, **dict(layout)), LinkOptions(dict(memories))
    image = build_image(small_models.linear(96, 24), folder, board=board, kernels="portable", link_options=options)
    ((address, binary),) = Elf(image).regions(board).values()
    e8, printed = chip.E8(binary, address, core, **model_options), b""
    while printed.count(b"\n") < 3:
        assert e8.instructions < 2_000_000, printed
        printed += e8.read()
    return e8, printed.decode()


def call(e8, folder):
    graph, runner = pte.read(folder / "model.pte"), Runner(e8, folder / "firmware.elf", 60)
    sample = graph.inputs[0].random(np.random.default_rng(0))
    runner.greet()
    assert runner.checksums() == Elf(folder / "firmware.elf").checksums()
    done = runner.call(0, [sample.tobytes()], [24], reset=True)
    assert done.outputs == [ir.Reference(graph).run([sample])[0].tobytes()]
    return runner, done


@pytest.mark.parametrize("core", ["hp", "he"])
def test_it_boots_from_mram_and_serves_requests(tmp_path, core):
    e8, printed = boot(tmp_path, core)
    assert f"build={Elf(tmp_path / 'firmware.elf').stamp}\r\nself-test model: pass" in printed
    assert call(e8, tmp_path)[0].time_unit == "silicon cycles"
    assert e8.registers[0xE001E004] == {"hp": 0x2E5, "he": 0x1E5}[core]
    assert not e8.sram_used and e8.registers[chip.SRAM_POWER] == 0x3300

    order = [address for address, _ in e8.writes]
    mpu_on, caches_on = e8.writes.index((chip.MPU_CTRL, 7)), order.index(chip.CCR)
    first = [order.index(address) for address in (chip.VTOR, chip.SHCSR, chip.CPACR, chip.MPU_RBAR)]
    later = [order.index(address) for address in (chip.EXPMST0, chip.DCCSW, chip.UART_CTRL)]
    steps = [*first, mpu_on, order.index(chip.DCISW), order.index(chip.ICIALLU), caches_on, *later]
    assert steps == sorted(steps)
    assert chip.ICIALLU in order[order.index(chip.DCCSW) :]
    assert len({value for address, value in e8.writes if address == chip.DCISW}) == chip.CACHE_LINES
    assert (e8.registers[chip.VTOR], e8.registers[chip.CPACR] >> 20) == (e8.address, 15)
    assert (e8.registers[chip.CCR] >> 16 & 3, e8.registers[e8.core.wake_up]) == (3, 0)
    assert [e8.attribute(address) for address in (0x1A603000, 0x83000000, chip.SRAM0, 0x8057FFFF, chip.DTCM)] == [
        (0x04, 0b011), (0x04, 0b011), (0x22, 0b010), (0xAA, 0b110), None,
    ]  # fmt: skip


def test_the_manual_s_recipe_for_both_cores(tmp_path):
    """Each image boots, and neither can grow into the other's share of the memories that both cores see."""
    shares = []
    for line in re.findall(r"(?m)^\./sconsw board=alif_e8 core=.*reserve=.*", (ROOT / "docs/boards.md").read_text()):
        words = dict(word.split("=") for word in line.split()[1:])
        layout = {"image_address": int(words["image_address"], 16)}
        layout["reserve"] = [parse_range(text) for text in words["reserve"].split(",")]
        (folder := tmp_path / words["core"]).mkdir()
        e8, printed = boot(folder, words["core"], {"arena": "sram0"}, layout=layout)
        assert "self-test model: pass" in printed and e8.address == layout["image_address"]
        shares.append(boards.load("alif_e8", core=words["core"], **layout).memories)
    for name in ("mram", "sram0"):
        low, high = sorted((share[name].usable for share in shares), key=lambda span: span.start)
        assert low.stop <= high.start and min(len(low), len(high)) >= 2 << 20


def test_sram_is_powered_before_use(tmp_path):
    e8, printed = boot(tmp_path, memories={"arena": "sram0", "weights": "sram0"})
    assert "pass" in printed and e8.sram_used
    assert e8.registers[chip.SRAM_POWER] == 0x3000


def test_timing_is_right_across_many_wraps_of_the_cycle_counter(tmp_path):
    e8, _ = boot(tmp_path, cycles_per_slice=1 << 30)
    _, done = call(e8, tmp_path)
    assert done.time > 3 << 32
    assert abs(done.time / (1 << 30) - e8.timed_slices) <= 3


def test_systick_takes_over_if_the_cycle_counter_stands_still(tmp_path):
    e8, _ = boot(tmp_path, cycles_per_slice=0)
    assert call(e8, tmp_path)[0].time_unit == "SysTick clocks"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("board.c", "if (toolgen_sram0_bytes_used)", "if (0)"), "SRAM0 is unpowered"),
        (("board.c", "core_wait_us(60);", ""), "SRAM0 is unpowered"),
        (("console.c", "UART_CLOCKS |= 0x101u", "UART_CLOCKS |= 0x100u"), "UART is unclocked"),
        (("console.c", " | PAD_INPUT", ""), "pins are not set"),
        (("board.c", "CORE_MPU_CTRL = 7;", ""), "is cached"),
        (("board.toml", "origin = 0x20000000", "origin = 0x30000000"), "UNMAPPED"),
    ],
)
def test_the_model_objects_to_mistakes(tmp_path, change, message):
    with pytest.raises(chip.Violation, match=message):
        boot(tmp_path, memories={"arena": "sram0"}, change=change)


def test_the_real_image_has_its_hot_parts_in_tightly_coupled_memory():
    elf = Elf(shared_image("dense", "board=alif_e8"))
    megabyte = {name: span.start >> 20 for name, span in elf.sections().items()}
    assert [megabyte[name] for name in (".vectors", ".kernels", ".weights", ".arena")] == [0x800, 0, 0x200, 0x200]
    assert list(elf.regions(boards.load("alif_e8"))) == ["mram"]
