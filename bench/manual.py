"""`python -m bench.manual tflite_dir=DIR`: run the benchmark, and write its tables into the manual and the README."""

import re
from collections.abc import Sequence
from pathlib import Path

from bench.__main__ import Results, run
from bench.building import CORES, M0_PLUS, M4, M55, ROOT, Options, main
from bench.case import Case, Figures
from bench.targets import RECORDS, SMALLER, TFLM_SPEED_UPS, WITHOUT_PEER
from toolgen.report.table import table
from toolgen.support.errors import ToolgenError
from toolgen.support.files import write_atomically

HEADLINES = {
    "kws_ref_model": "Keyword spotting (MLPerf Tiny)",
    "pretrainedResnet_quant": "ResNet-8 (MLPerf Tiny)",
    "vww_96_int8": "Person detection (MLPerf Tiny)",
    "ad01_int8": "Anomaly detection (MLPerf Tiny)",
    "yolo_fastest": "Face detection (YOLO-Fastest)",
}
_BLOCK = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def write_tables(options: Options) -> list[str]:
    results, missed = run(options)
    if absent := {*TFLM_SPEED_UPS, *(Path(name).stem for name in WITHOUT_PEER)} - {case.name for case, _ in results}:
        raise ToolgenError(f"the tables also need {', '.join(sorted(absent))}. Name their folder with tflite_dir=.")
    tables = {each.__name__: each(results) for each in (headlines, tflm, executorch, records, smaller, others)}
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        if _BLOCK.search(text := page.read_text()):
            write_atomically(page, _BLOCK.sub(lambda block: f"{block[1]}{tables[block[2]]}\n{block[3]}", text))
    return missed


def headlines(results: Results) -> str:
    by_board, rows = {(case.name, case.board): (case, ours) for case, ours in results}, []
    for name, title in HEADLINES.items():
        case, ours = by_board[name, M55]
        assert case.peer
        speed_ups = [
            _speed_up(*by_board[name, board]) if (name, board) in by_board else "" for board in (M55, M4, M0_PLUS)
        ]
        rows.append([title, *speed_ups, ours["arena_bytes"], case.peer.figures["arena_bytes"]])
    return _compact(("Model", "Cortex-M55", "Cortex-M4", "Cortex-M0+", "Our arena, M55", "TFLM's"), rows)


def tflm(results: Results) -> str:
    by_board, rows = {(case.name, case.board): (case, ours) for case, ours in results if case.peer}, []
    for name in TFLM_SPEED_UPS:
        row = list[object]([name])
        for case, ours in (by_board.get((name, board), (None, {})) for board in (M55, M4, M0_PLUS)):
            row += _against_peer(case, ours)[:2] if case else ("", "")
        rows.append([*row, *_against_peer(*by_board[name, M55])[2:]])
    header = ("File", "M55", "Speed-up", "M4", "Speed-up", "M0+", "Speed-up", "Flash", "Arena", "TFLM's")
    return _compact(header, rows)


def executorch(results: Results) -> str:
    rows = [
        [case.name, *_against_peer(case, ours), f"{ours['sqnr_db']:.1f}", f"{case.peer.figures['sqnr_db']:.1f}"]
        for case, ours in results
        if case.peer and case.peer.name == "ExecuTorch"
    ]
    return _compact(("Model", "Cycles", "Speed-up", "Flash", "Arena", "Their arena", "dB", "Their dB"), rows)


def records(results: Results) -> str:
    ours = {(case.name, CORES[case.board]): figures["cycles_with_flash"] / 1e6 for case, figures in results}
    cores = next(iter(RECORDS.values()))
    rows = [[name, *(f"{ours[name, core]:.3g} / {best[core]}" for core in cores)] for name, best in RECORDS.items()]
    return _compact(("File", *cores), rows)


def smaller(results: Results) -> str:
    on_m4, rows = {case.name: ours for case, ours in results if case.board == M4}, []
    for name in SMALLER:
        fastest, row = on_m4[name], list[object]([name])
        for variant, key in (("flash", "flash_bytes"), ("ram", "arena_bytes")):
            ours = on_m4.get(f"{name}_{variant}")
            slowdown = f"{ours['cycles_with_flash'] / fastest['cycles_with_flash']:.2f}" if ours else ""
            row += fastest[key], ours[key] if ours else "", slowdown
        rows.append(row)
    return _compact(("File", "Flash", "Under a budget", "Times the cycles", "Arena", "Least", "Times the cycles"), rows)


def others(results: Results) -> str:
    ours = {(case.model.name, case.board): figures for case, figures in results}
    rows = [
        [name, *(ours[name, board]["cycles_with_flash"] for board in (M55, M4)), ours[name, M55]["arena_bytes"]]
        for name in WITHOUT_PEER
    ]
    return _compact(("File", "M55", "M4", "Arena"), rows)


def _against_peer(case: Case, ours: Figures) -> list[object]:
    assert case.peer
    speed = ours[case.peer.cycles_key], _speed_up(case, ours)
    return [*speed, ours["flash_bytes"], ours["arena_bytes"], case.peer.figures["arena_bytes"]]


def _speed_up(case: Case, ours: Figures) -> str:
    return f"{case.peer.speed_up(ours):.2f}" if case.peer else ""


def _compact(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Without the padding, so that a changed figure changes one line."""
    return re.sub(r"-{3,}", "---", re.sub(r" {2,}", " ", table(header, rows)))


if __name__ == "__main__":
    main(write_tables)
