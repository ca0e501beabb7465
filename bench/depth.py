"""`python -m bench.depth`: the time of a cold build must grow no faster than the model."""

import tempfile
import time
from pathlib import Path

from bench.building import ROOT, Options, build, main
from toolgen.report.table import table

BLOCKS = {1: 4, 10: 54, 20: 109}  # by depth: ds_cnn has 11 layers, and a block 2
MOST_GROWTH = 3.2  # from depth 10 to 20, without the fixed cost: 2.1 if linear, 4 if quadratic
SOURCE = """
import sys
sys.path.insert(0, {folder!r})
import ds_cnn
from ds_cnn import calibration

def model():
    return ds_cnn.alive(lambda: ds_cnn.build({blocks}), ds_cnn.SHAPE)
"""


def depth(options: Options) -> list[str]:
    rows, seconds = [], {}
    for times, blocks in BLOCKS.items():
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "deep.py")
            source.write_text(SOURCE.format(folder=str(ROOT / "models/benchmarks"), blocks=blocks))
            start = time.monotonic()
            facts = build(source, "deep", options | {"build_dir": scratch, "precision": "int8"}).model
            seconds[times] = time.monotonic() - start
        rows.append([times, len(facts["layers"]), facts["macs"], f"{seconds[times]:.1f}"])
    print(table(("Depth, in ds_cnns", "Layers", "MACs", "Cold build, s"), rows))
    growth = (seconds[20] - seconds[1]) / (seconds[10] - seconds[1])
    return [f"doubling the depth multiplies its cost by {growth:.1f}"] if growth > MOST_GROWTH else []


if __name__ == "__main__":
    main(depth)
