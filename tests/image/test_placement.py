import pytest

from toolgen import board as boards
from toolgen.image.placement import Place, explain, place
from toolgen.support.errors import ToolgenError

SMALL = {"text": 5000, "stack": 8192, "arena": 10_000, "bss": 2000, "data": 0, "kernels": 9000, "weights": 30_000}
MOBILENET_V2 = {"arena": 400_000, "kernels": 250_000, "weights": 3_700_000}
MODEL = {
    "name": "net",
    "arena_bytes": 1,
    "peak_layers": ["stem", "pool"],
    "steps": [{"layers": ["small"], "weight_bytes": 10}, {"layers": ["head"], "weight_bytes": 5_000_000}],
}


@pytest.mark.parametrize(
    ("board", "sizes", "chosen", "arena", "kernels", "weights"),
    [
        ("alif_e8", {}, {}, "dtcm", ("itcm", "mram"), ("dtcm", "mram")),
        ("alif_e8", MOBILENET_V2, {}, "dtcm", ("itcm", "mram"), ("mram", "mram")),
        ("alif_e8", {"arena": 1_600_000, "kernels": 300_000}, {}, "sram0", ("mram", "mram"), ("dtcm", "mram")),
        ("alif_e8", {}, {"weights": "sram0", "kernels": "mram"}, "dtcm", ("mram", "mram"), ("sram0", "mram")),
        ("corstone300", MOBILENET_V2, {}, "dtcm", ("itcm", "itcm"), ("ddr", "ddr")),
        ("corstone300", {"weights": 505_000, "arena": 32}, {}, "dtcm", ("itcm", "itcm"), ("dtcm", "itcm")),
        ("corstone300", {"weights": 900_000}, {}, "dtcm", ("itcm", "itcm"), ("sram", "bram")),
        ("corstone300", {}, {"arena": "ddr"}, "ddr", ("itcm", "itcm"), ("dtcm", "itcm")),
    ],
)
def test_each_part_gets_the_fastest_memory_that_holds_it(board, sizes, chosen, arena, kernels, weights):
    places = place(boards.load(board), SMALL | sizes, chosen, [])
    assert (places["arena"].run, places["kernels"], places["weights"]) == (arena, Place(*kernels), Place(*weights))


@pytest.mark.parametrize(
    ("sizes", "chosen", "message"),
    [
        ({"weights": 6_000_000}, {}, r"mram has 5,668,864 bytes, 345,\d+ too few(.|\n)*in net: head(.|\n)*Try fewer"),
        ({"arena": 5_000_000}, {}, r"sram0 has 4,194,304 bytes, 805,\d+ too few(.|\n)*peaks at layers: stem, pool"),
        ({"weights": 2_000_000}, {"weights": "dtcm"}, "drop weights_in=dtcm"),
        ({}, {"arena": "mram"}, "not writable"),
        ({}, {"arena": "dtmc"}, "Did you mean dtcm"),
    ],
)
def test_what_does_not_fit_is_explained(sizes, chosen, message):
    with pytest.raises(ToolgenError, match=message):
        place(boards.load("alif_e8"), SMALL | sizes, chosen, [MODEL])


def test_an_arena_among_the_variables_is_still_blamed():
    models = [{"name": "net", "arena_bytes": 30_000, "peak_layers": ["stem"]}]
    lines = "\n".join(explain({"bss": 30_100, "stack": 8192, "arena": 0}, models))
    assert "arena 30,000" in lines and "variables 100" in lines and "net peaks at layers: stem" in lines
