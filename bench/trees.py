"""`python -m bench.trees`: random forests of 100 trees, beside the C that emlearn makes of them.

Each runs in the same application, which classifies rows that training did not see. Flash is what it adds to that.
"""

import subprocess
import sys
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import emlearn
import numpy as np
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier

from bench.building import CORES, M0_PLUS, M4, M55, ROOT, Options, main
from toolgen import board as boards
from toolgen.backends.common.c_text import literal
from toolgen.ir import Array
from toolgen.report.table import table
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_json
from toolgen.target import meter

TREES, TRAINED, ROWS = 100, 500, 16
DATA = {
    "sensor": lambda: datasets.make_classification(TRAINED + ROWS, 12, n_informative=8, n_classes=4, random_state=0),
    "digits": lambda: datasets.load_digits(return_X_y=True),
}
# Only the first takes the model's own branches. The others round the features and the thresholds to int16.
PEERS = {
    "emlearn_float": ("inline", "float"),
    "emlearn_int16": ("inline", "int16_t"),
    "emlearn_table": ("loadable", "int16_t"),
}
INT16_SCALE = 1000
# Against emlearn_float. The aim is twice its speed in half its flash; these hold what has been reached.
SPEED_UPS = {"sensor": {M55: 1.2, M4: 1.9, M0_PLUS: 2.7}, "digits": {M55: 1.05, M4: 1.5, M0_PLUS: 2.3}}
FLASH_SHARE = 0.54

SCONSTRUCT = """
import toolgen
env = Environment(tools=["cortex_m"], toolpath=[toolgen.TOOLPATH], CPPPATH=[{includes!r}])
env.Append(CCFLAGS=["-w"])
env.Firmware("toolgen", ["toolgen.c", env.ModelSources(env.Pte("forest.onnx"))])
for name in {others!r}:
    env.Firmware(name, [f"{{name}}.c"])
"""
APPLICATION = """
#include <stdint.h>
#include <toolgen/board.h>
{preamble}
{kind} rows[{count}][{width}] = {rows};
volatile int label;

__attribute__((noipa)) void rows_invoke(void)
{{
    for (int row = 0; row < {count}; row++) {{
        {classify}
    }}
}}

int main(void)
{{
    rows_invoke();
    return 0;
}}
"""
OURS = {
    "preamble": '#include "forest.h"\nstatic TOOLGEN_ARENA uint8_t arena[FOREST_ARENA_BYTES];',
    "classify": "forest_set_input0(arena, rows[row]); forest_invoke(arena); label = *forest_output0(arena);",
}
NOTHING = {"preamble": "", "classify": "label = *(volatile char *)rows[row];"}


def trees(options: Options) -> list[str]:
    rows, missed = [], []
    for name in DATA:
        folder = ROOT / options.get("build_dir", "build") / "bench/trees" / name
        nodes = _write_project(folder, *DATA[name]())
        for board in [options["board"]] if "board" in options else SPEED_UPS[name]:
            print(f"measuring {name}, of {nodes:,} nodes, on {board}", flush=True)
            figures = dict(_measured(folder, board))
            (cycles, flash), (peer_cycles, peer_flash) = figures["toolgen"], figures["emlearn_float"]
            rows += [
                [name, CORES[board], who, *own, f"{own[0] / cycles:.2f}", f"{flash / own[1]:.2f}"]
                for who, own in figures.items()
            ]
            speed_up, share = SPEED_UPS[name].get(board, 0), FLASH_SHARE
            if peer_cycles < speed_up * cycles or flash > share * peer_flash:
                missed.append(f"{name} on {board}: {speed_up} times emlearn's speed in {share} of its flash")
    print(table(("Forest", "Core", "By", "Modelled cycles", "Flash", "Our speed-up", "Our share of its flash"), rows))
    return missed


def _write_project(folder: Path, x: Array, y: Array) -> int:
    """Returns the number of decisions in the forest."""
    x, unseen = x[:TRAINED].astype(np.float32), x[TRAINED:][:ROWS].astype(np.float32)
    model = RandomForestClassifier(TREES, random_state=0).fit(x, y[:TRAINED])
    scale = 1 if (x == x.round()).all() else INT16_SCALE
    scaled = deepcopy(model)
    for tree in scaled.estimators_:
        tree.tree_.threshold[:] = np.floor(tree.tree_.threshold * scale) + 1  # emlearn tests for less
    files = {"forest.onnx": to_onnx(model, x[:1]).SerializeToString()}

    def application(name: str, kind: str, parts: dict[str, str]) -> None:
        rows = literal((unseen if kind == "float" else np.round(unseen * scale).astype(int)).tolist())
        files[f"{name}.c"] = APPLICATION.format(kind=kind, count=ROWS, width=x.shape[1], rows=rows, **parts).encode()

    application("toolgen", "float", OURS)
    for kind in ("float", "int16_t"):
        application(f"nothing_{kind}", kind, NOTHING)
    for name, (method, kind) in PEERS.items():
        code = emlearn.convert(model if kind == "float" else scaled, method=method, dtype=kind).save(name="peer")
        application(name, kind, {"preamble": code, "classify": f"label = peer_predict(rows[row], {x.shape[1]});"})
    others = ["nothing_float", "nothing_int16_t", *PEERS]
    files["SConstruct"] = SCONSTRUCT.format(includes=emlearn.includedir, others=others).encode()
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return sum(tree.tree_.node_count // 2 for tree in model.estimators_)


def _measured(folder: Path, board: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Cycles for a row, and bytes of flash."""
    place = str(ROOT / board) if board == M0_PLUS else board
    done = subprocess.run([sys.executable, "-m", "SCons", f"board={place}"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise ToolgenError(f"building {folder} failed:\n{done.stderr.strip()}")
    results, chip = folder / "build" / Path(board).name, boards.load(place)

    def flash(name: str) -> int:
        return int(read_json(results / name / "report.json")["image"]["flash_bytes"])

    for name, (_, kind) in {"toolgen": ("", "float"), **PEERS}.items():
        (reading,) = meter.measure(results / name / f"{name}.elf", "rows", chip)
        yield name, (reading.cycles // ROWS, flash(name) - flash(f"nothing_{kind}"))


if __name__ == "__main__":
    main(trees)
