"""`./sconsw bench`: the six models beside ExecuTorch's recorded figures."""

from pathlib import Path
from typing import Any

from bench.building import ROOT, Options, main, on_each_kernel_set
from toolgen import meter
from toolgen.report.table import table
from toolgen.support.files import read_json

# The least speed-up and the largest arena that our kernels may have.
TARGETS = {
    "ds_cnn": (2.2, 12_288),
    "resnet8": (1.8, 24_576),
    "mobilenet_v1": (2.4, 40_960),
    "autoencoder": (1.5, 1_536),
    "transformer": (15, 4_096),
    "mobilenet_v2": (2.0, 400_000),
}
RAM_BEYOND_ARENA = 16 << 10
LABELS = {"helium": "toolgen", "cmsis-nn": "toolgen, CMSIS-NN", "portable": "toolgen, portable"}
COLUMNS = (
    "Model",
    "Runs on",
    "Instructions",
    "Modelled cycles",
    "Speed-up",
    "MAC/cycle",
    "Flash",
    "RAM",
    "Arena",
    "dB",
)

Figures = dict[str, Any]  # with the keys of peer.json


def benchmark(options: Options) -> list[str]:
    peer = read_json(ROOT / "bench/peer.json")
    usual = [ROOT / f"models/benchmarks/{name}.py" for name in TARGETS]
    named = filter(None, map(str.strip, options.get("model", "").split(",")))
    chosen = [ROOT / Path(path).expanduser() for path in named] or usual
    rows, missed = [], []
    for model in chosen:
        print(f"measuring {model.stem}", flush=True)
        theirs = peer["models"][model.stem] if model in usual else None
        measured = {LABELS[kernels]: _measure(*built) for kernels, built in on_each_kernel_set(model, options).items()}
        if theirs:
            missed += _missed_targets(model.stem, measured["toolgen"], theirs)
            measured["ExecuTorch"] = theirs
        rows += [_row(model.stem, label, figures, theirs) for label, figures in measured.items()]
    print(f"\n{table(COLUMNS, rows)}\n")
    print("Emulated, and cycles are modelled with zero-wait memory: nothing here ran on silicon. Sizes are in bytes.")
    print(f"ExecuTorch's figures are recorded ({peer['peer']}),\nand include its conversion from and to float.")
    return missed


def _measure(image: Path, report: dict[str, Any]) -> Figures:
    ((name, model),) = report["models"].items()
    costs = meter.measure(image, name)
    return {
        "instructions": sum(cost.instructions for cost in costs),
        "modelled_cycles": sum(cost.cycles for cost in costs),
        "sqnr_db": model["accuracy"].get("sqnr_db"),
        **{key: model[key] for key in ("macs", "arena_bytes")},
        **{key: report["image"][key] for key in ("flash_bytes", "ram_bytes")},
    }


def _row(name: str, label: str, figures: Figures, theirs: Figures | None) -> list[object]:
    cycles, sqnr = figures["modelled_cycles"], figures["sqnr_db"]
    speed = f"{theirs['modelled_cycles'] / cycles:.2f}" if theirs else "", f"{(theirs or figures)['macs'] / cycles:.2f}"
    sizes = (figures[key] for key in ("flash_bytes", "ram_bytes", "arena_bytes"))
    return [name, label, figures["instructions"], cycles, *speed, *sizes, "" if sqnr is None else f"{sqnr:.1f}"]


def _missed_targets(name: str, ours: Figures, theirs: Figures) -> list[str]:
    speed_up, arena = TARGETS[name]
    limits = {
        "modelled_cycles": int(theirs["modelled_cycles"] / speed_up),
        "arena_bytes": arena,
        "flash_bytes": theirs["flash_bytes"],
        "ram_bytes": ours["arena_bytes"] + RAM_BEYOND_ARENA,
    }
    return [f"{name}: {key} is {ours[key]:,}, above {limit:,}" for key, limit in limits.items() if ours[key] > limit]


if __name__ == "__main__":
    main(benchmark)
