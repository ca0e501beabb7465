from bench.__main__ import _missed_targets
from tests.support.project import model_file, scons
from tests.support.target import bakenn_cmsis


def test_both_kernel_sets_are_measured_in_one_run(tmp_path):
    printed = scons("bench", f"model={model_file('dense')}", f"cmsis_nn={bakenn_cmsis()[0]}", f"build_dir={tmp_path}")
    rows = [[cell.strip() for cell in line.split("|")] for line in printed.splitlines() if line.startswith("| dense")]
    assert [row[2] for row in rows] == ["toolgen", "toolgen, CMSIS-NN"]
    assert len({row[3] for row in rows}) == 2 and all(int(row[4].replace(",", "")) > 24 * 8 / 8 for row in rows)


def test_each_target_can_be_missed():
    theirs = {"modelled_cycles": 2200, "flash_bytes": 500}
    limits = {"modelled_cycles": 999, "arena_bytes": 12_288, "flash_bytes": 500, "ram_bytes": 12_288 + 16_384}
    assert not _missed_targets("ds_cnn", limits, theirs)
    for key, limit in limits.items():
        (missed,) = _missed_targets("ds_cnn", limits | {key: limit + 2}, theirs)
        assert key in missed
