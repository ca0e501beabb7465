from xml.etree import ElementTree

import pytest

from tests.support.project import edit
from toolgen.hil.baseline import Baseline
from toolgen.hil.junit import Check, to_xml
from toolgen.support.errors import ToolgenError

FIGURES = {"time": 1000, "flash_bytes": 2000, "ram_bytes": 3000, "top1": 0.98, "sqnr_db": 30.0}


@pytest.fixture
def path(tmp_path):
    Baseline(tmp_path / "baseline.json", updating=True).judge("rig", {"net": FIGURES}, True)
    return tmp_path / "baseline.json"


def failed(path, figures, setup="rig"):
    return [check.name for check in Baseline(path).judge(setup, {"net": figures}, True) if check.outcome == "failed"]


@pytest.mark.parametrize(
    ("key", "allowed", "worse"),
    [
        ("time", 1020, 1021),
        ("flash_bytes", 100, 2021),
        ("ram_bytes", 3030, 3031),
        ("top1", 1, 0.97),
        ("sqnr_db", 29.6, 29),
    ],
)
def test_each_figure_can_regress(path, key, allowed, worse):
    assert failed(path, FIGURES | {key: allowed}) == []
    assert failed(path, FIGURES | {key: worse}) == [f"net {key}"]


def test_what_cannot_be_compared_does_not_pass(path):
    assert failed(path, {key: value for key, value in FIGURES.items() if key != "top1"}) == ["net top1"]
    assert failed(path, FIGURES, setup="another rig") == ["entry"]


def test_an_update_keeps_other_entries_and_edits_and_ignores_a_failed_run(path):
    edit(path, '"time": 0.02', '"time": 0.5')
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    Baseline(path, updating=True).judge("second", {"net": FIGURES}, True)
    Baseline(path, updating=True).judge("rig", {"net": {"time": 1}}, False)
    assert failed(path, FIGURES | {"time": 1400}) == failed(path, FIGURES, "second") == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("1000", '"1,000"', "not a number"), ("1000", "NaN", "not a number"), ("1000,", "1000", "not valid JSON"),
     ('"version": 1', '"version": 2', "version must be 1"), ('"top1": 0.98', '"top_1": 0.98', "Did you mean top1")],
)  # fmt: skip
def test_a_broken_file(path, old, new, message):
    edit(path, old, new)
    with pytest.raises(ToolgenError, match=message):
        Baseline(path).check_file()


def test_any_message_stays_text_in_the_xml():
    document = ElementTree.fromstring(to_xml("rig", [Check("net", "x", "failed", '<a b="&">\x1b]]>')], 1))
    assert [failure.text for failure in document.iter("failure")] == ['<a b="&">?]]>']
