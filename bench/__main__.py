"""`./sconsw bench`: our figures beside the recorded ones of ExecuTorch and of TensorFlow Lite Micro."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.audio import audio_and_float
from bench.building import CORES, M4, M55, ROOT, Build, Options, main, on_each_kernel_set
from bench.case import Case, Figures, measure
from bench.targets import TFLM_SPEED_UPS, against_executorch, against_tflm, without_peer
from toolgen.report.table import table
from toolgen.support.errors import ToolgenError

OURS, ON_CMSIS_NN = "toolgen", "toolgen, CMSIS-NN"
COLUMNS = (
    "Model", "Core", "Runs on", "Instructions", "Modelled cycles", "With flash", "Speed-up", "MAC/cycle",
    "Flash", "RAM", "Arena", "dB",
)  # fmt: skip
Results = list[tuple[Case, Figures]]


def benchmark(options: Options) -> list[str]:
    return run(options)[1]


def run(options: Options) -> tuple[Results, list[str]]:
    """Print the figures. Return ours, and the targets that were missed."""
    rows, results, missed, cases = [], [], [], _cases(options)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(partial(_measure, options), cases))
    for case, measured in zip(cases, outcomes, strict=True):
        if isinstance(measured, str):
            missed.append(measured)
            continue
        missed += case.missed(measured[OURS], measured.get(ON_CMSIS_NN))
        results.append((case, measured[OURS]))
        rows += [_row(case, label, figures) for label, figures in measured.items()]
        if peer := case.peer:
            theirs = {"computed_macs": measured[OURS]["macs"], peer.cycles_key: peer.cycles} | peer.figures
            rows.append(_row(case, peer.name, theirs))
    print(f"\n{table(COLUMNS, rows)}\n")
    print("Emulated, and cycles are modelled: nothing here ran on silicon. Sizes are in bytes.")
    if "model" not in options:
        print("The peers' figures are recorded, with their method, in bench/peer.json and bench/peer-tflm.json.")
        if absent := [name for name in TFLM_SPEED_UPS if name not in {case.model.stem for case in cases}]:
            print(f"Not measured: {', '.join(absent)}. Name a folder with their .tflite files in tflite_dir=.")
    return results, missed


def _measure(options: Options, case: Case) -> dict[str, Figures] | str:
    """The figures on each kernel set, or why the model does not fit the case's budget."""
    print(f"measuring {case.name} on the {CORES[case.board]}\n", end="", flush=True)
    # A source's boards share a folder, and so one export.
    folder = case.name if case.model.suffix == ".py" else f"{case.name}/{Path(case.board).name}"
    try:
        ours, *others = on_each_kernel_set(case.model, folder, options | case.options | {"board": case.board})
    except ToolgenError as error:
        if "max_flash" not in case.options:
            raise
        return str(error)
    return {OURS: measure(ours)} | {_label(build): measure(build) for build in others}


def _cases(options: Options) -> list[Case]:
    def path(typed: str) -> Path:
        return ROOT / Path(typed.strip()).expanduser()

    board = options.get("board", M55)
    if named := [typed for typed in options.get("model", "").split(",") if typed.strip()]:
        return [Case(path(typed), board, is_users=True) for typed in named]
    folder = path(options["tflite_dir"]) if "tflite_dir" in options else None
    boards = [board] if "board" in options else list(CORES)
    main_boards = [each for each in boards if each in (M55, M4)]
    sources = against_executorch(board) if main_boards else []
    return sources + against_tflm(folder, boards) + without_peer(folder, main_boards) + audio_and_float(main_boards)


def _label(build: Build) -> str:
    kernels = build.model["kernels"]
    return ON_CMSIS_NN if kernels == "cmsis-nn" else f"toolgen, {kernels}"


def _row(case: Case, label: str, figures: Figures) -> list[object]:
    cycles, sqnr = figures["modelled_cycles"], figures.get("sqnr_db")
    with_flash = figures["cycles_with_flash"] if figures.get("flash_stall_cycles") else ""
    speed_up = f"{case.peer.speed_up(figures):.2f}" if case.peer else ""
    sizes = (figures.get(key, "") for key in ("flash_bytes", "ram_bytes", "arena_bytes"))
    speed = figures["instructions"], cycles, with_flash, speed_up, f"{figures['computed_macs'] / cycles:.2f}"
    return [case.name, CORES[case.board], label, *speed, *sizes, "" if sqnr is None else f"{sqnr:.1f}"]


if __name__ == "__main__":
    main(benchmark)
