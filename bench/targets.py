"""What the benchmark measures, and the limits that it holds each case to."""

import hashlib
import importlib.util
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.building import M4, M55, ROOT, Options
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_json

Figures = dict[str, Any]  # with the keys of the peers' files


@dataclass(frozen=True)
class AgainstExecuTorch:
    speed_up: float
    arena_bytes: int


EXECUTORCH = {
    "ds_cnn": AgainstExecuTorch(3.2, 9_456),
    "resnet8": AgainstExecuTorch(2.5, 22_848),
    "mobilenet_v1": AgainstExecuTorch(3.7, 36_064),
    "autoencoder": AgainstExecuTorch(1.75, 784),
    "transformer": AgainstExecuTorch(23, 1_680),
    "mobilenet_v2": AgainstExecuTorch(2.8, 236_304),
}
TFLM_SPEED_UPS: dict[str, dict[str, float]] = {
    "kws_ref_model": {M55: 2.9, M4: 2.0},
    "pretrainedResnet_quant": {M55: 2.35, M4: 2.05},
    "vww_96_int8": {M55: 5.0, M4: 3.1},
    "ad01_int8": {M55: 2.7, M4: 1.6},
    "str_ww_ref_model": {M55: 2.3, M4: 1.9},
    "micro_speech_quantized": {M55: 8, M4: 3},
    "trained_lstm_int8": {M55: 2, M4: 1.8},
    "okay_nabu": {M55: 4, M4: 3},
}
TFLM_ARENA_SHARE = 0.75
WEIGHT_BYTES = {"vww_96_int8": 70_000}  # most of its channels are constant
RAM_BEYOND_ARENA = 16 << 10
FLASH_BEYOND_CMSIS_NN = 1.15  # on the Cortex-M4, where weights are most of the image


@dataclass(frozen=True)
class Peer:
    name: str
    figures: Figures


@dataclass(frozen=True)
class Case:
    model: Path
    board: str
    options: Options = field(default_factory=dict)
    peer: Peer | None = None
    limits: dict[str, int] = field(default_factory=dict)  # the most that each figure may be
    is_users: bool = False  # and so it has no limits

    @property
    def name(self) -> str:
        return self.model.stem + "_float" * ("keep_float" in self.options)

    def missed(self, ours: Figures, on_cmsis_nn: Figures | None = None) -> list[str]:
        limits = dict(self.limits)
        theirs = on_cmsis_nn if self.board == M4 and not self.is_users else None
        if theirs and 2 * theirs["weight_bytes"] > theirs["flash_bytes"]:
            most = int(FLASH_BEYOND_CMSIS_NN * theirs["flash_bytes"])
            limits["flash_bytes"] = min(limits.get("flash_bytes", most), most)
        where = f"{self.name} on {self.board}"
        return [f"{where}: {key} is {ours[key]:,}, above {most:,}" for key, most in limits.items() if ours[key] > most]


def against_executorch(board: str) -> list[Case]:
    """The six model sources. Their weights are untrained, so precision=auto would widen what a trained one does not."""
    recorded, cases = read_json(ROOT / "bench/peer.json")["models"], []
    for name, target in EXECUTORCH.items():
        model, theirs, options = ROOT / f"models/benchmarks/{name}.py", recorded[name], {"precision": "int8"}
        limits = {
            "modelled_cycles": int(theirs["modelled_cycles"] / target.speed_up),
            "arena_bytes": target.arena_bytes,
            "flash_bytes": theirs["flash_bytes"],
            "ram_bytes": target.arena_bytes + RAM_BEYOND_ARENA,
        }
        cases.append(
            Case(model, board, options, Peer("ExecuTorch", theirs), limits)
            if board == M55
            else Case(model, board, options)
        )
    return cases


def against_tflm(folder: Path | None, boards: list[str]) -> list[Case]:
    """The files that are in the folder, or come with an installed package."""
    recorded, cases = read_json(ROOT / "bench/peer-tflm.json")["models"], []
    if folder and not any((folder / f"{name}.tflite").is_file() for name in TFLM_SPEED_UPS):
        raise ToolgenError(
            f"tflite_dir={folder} has none of the files that docs/performance.md lists, such as kws_ref_model.tflite."
        )
    for name, speed_ups in TFLM_SPEED_UPS.items():
        paths = (place / f"{name}.tflite" for place in (folder, _wake_words()) if place)
        if not (model := next(filter(Path.is_file, paths), None)):
            continue
        if hashlib.sha256(model.read_bytes()).hexdigest() != recorded[name]["sha256"]:
            raise ToolgenError(
                f"{model} is not the file that TFLM's figures were recorded for: bench/peer-tflm.json has its SHA-256. "
                "Move it away, or measure it alone with model=."
            )
        for board in boards:
            theirs = recorded[name][board]
            limits = {
                "modelled_cycles": int(theirs["modelled_cycles"] / speed_ups[board]),
                "arena_bytes": int(theirs["arena_bytes"] * TFLM_ARENA_SHARE),
                "flash_bytes": theirs["flash_bytes"],
            }
            limits |= {"weight_bytes": WEIGHT_BYTES[name]} if name in WEIGHT_BYTES else {}
            cases.append(Case(model, board, peer=Peer("TFLM", theirs), limits=limits))
    return cases


def _wake_words() -> Path | None:
    package = importlib.util.find_spec("pymicro_wakeword")
    return Path(package.origin).parent / "models" if package and package.origin else None
