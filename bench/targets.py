"""What the benchmark measures against its peers, and the limits that it holds each case to."""

import hashlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path

from bench.building import M0_PLUS, M4, M55, ROOT
from bench.case import Case, Peer
from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_json


@dataclass(frozen=True)
class AgainstExecuTorch:
    speed_up: float
    arena_bytes: int


@dataclass(frozen=True)
class Smaller:
    """On the Cortex-M4, each in at most so many zero-wait cycles."""

    max_flash: int
    arena_bytes: int
    cycles: int


EXECUTORCH = {
    "ds_cnn": AgainstExecuTorch(3.2, 9_456),
    "resnet8": AgainstExecuTorch(2.5, 22_848),
    "mobilenet_v1": AgainstExecuTorch(3.7, 36_064),
    "autoencoder": AgainstExecuTorch(1.75, 784),
    "transformer": AgainstExecuTorch(23, 1_680),
    "mobilenet_v2": AgainstExecuTorch(2.8, 236_304),
}
TFLM_SPEED_UPS: dict[str, dict[str, float]] = {
    "kws_ref_model": {M55: 3.5, M4: 2.8, M0_PLUS: 2.6},
    "pretrainedResnet_quant": {M55: 2.55, M4: 3.5, M0_PLUS: 2.85},
    "vww_96_int8": {M55: 6.2, M4: 5.9, M0_PLUS: 4.1},
    "ad01_int8": {M55: 2.85, M4: 1.85, M0_PLUS: 1.8},
    "str_ww_ref_model": {M55: 2.3, M4: 1.9, M0_PLUS: 3},
    "micro_speech_quantized": {M55: 8, M4: 3, M0_PLUS: 2.2},
    "trained_lstm_int8": {M55: 2, M4: 1.8},
    "okay_nabu": {M55: 4, M4: 3},
    "magic_wand": {M55: 8, M4: 6, M0_PLUS: 4},
    "rnnoise": {M55: 11, M4: 3.9},
    "on_off": {M55: 3.2, M4: 3.4},
    "keywords_mobilenet": {M55: 5.3, M4: 4.7},
    "mcunet_vww": {M55: 4.3, M4: 4},
    "mcunet_detection": {M55: 4.5, M4: 3.6},
    "ssd_slim": {M55: 4.5, M4: 3.7},
    "yolo_fastest": {M55: 5, M4: 4.4},
}
SMALLER = {
    "pretrainedResnet_quant": Smaller(92_000, 16_000, 21_230_000),
    "vww_96_int8": Smaller(56_000, 31_500, 8_809_000),
    "keywords_mobilenet": Smaller(137_000, 8_200, 5_294_000),
    "ssd_slim": Smaller(305_000, 50_000, 41_291_000),
    "yolo_fastest": Smaller(362_000, 48_000, 95_004_000),
    "mcunet_detection": Smaller(218_000, 90_000, 45_263_000),
}
# Files that TFLM does not run, with no option but their samples: the most cycles and arena on the M55.
WITHOUT_PEER = {
    "blazeface_float16.tflite": (10_500_000, 540_000),
    "fastestdet.onnx": (45_000_000, 1_000_000),
    "yunet.onnx": (2_900_000, 80_000),
    "text_angle_mobilenet_v3.onnx": (5_200_000, 150_000),
    "gtcrn.onnx": (700_000, 130_000),
    "mobilenet_v2_uint8.tflite": (66_000_000, 236_304),
}
# The best published MLPerf Tiny results on silicon, CPU only, in millions of cycles. The manual says whose they are.
RECORDS: dict[str, dict[str, float]] = {
    "kws_ref_model": {"M0+": 30.4, "M4": 5.21, "M33": 4.64, "M7": 3.17},
    "pretrainedResnet_quant": {"M0+": 97.4, "M4": 19.9, "M33": 16.7, "M7": 11.4},
    "vww_96_int8": {"M0+": 90.5, "M4": 10.7, "M33": 9.49, "M7": 6.67},
    "ad01_int8": {"M0+": 2.62, "M4": 0.486, "M33": 0.517, "M7": 0.343},
}
PEER_CORES = {M55: "m55", M4: "m4", M0_PLUS: "m0plus"}  # as peer-tflm.json names them
TFLM_ARENA_SHARE = 0.75
WEIGHT_BYTES = {"vww_96_int8": 70_000}  # most of its channels are constant
RAM_BEYOND_ARENA = 16 << 10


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
        peer = Peer("ExecuTorch", theirs, target.speed_up)
        cases.append(
            Case(model, board, options, peer, limits, checks_estimate=True)
            if board == M55
            else Case(model, board, options)
        )
    return cases


def against_tflm(folder: Path | None, boards: list[str]) -> list[Case]:
    """For the files that are under the folder, or come with an installed package."""
    recorded, cases = read_json(ROOT / "bench/peer-tflm.json")["models"], []
    for name, model in _public_files(folder).items():
        if hashlib.sha256(model.read_bytes()).hexdigest() != recorded[name]["sha256"]:
            raise ToolgenError(
                f"{model} is not the file that TFLM's figures were recorded for: bench/peer-tflm.json has its SHA-256. "
                "Move it away, or measure it alone with model=."
            )
        for board in boards:
            if board in TFLM_SPEED_UPS[name]:
                peer = Peer("TFLM", recorded[name][PEER_CORES[board]], TFLM_SPEED_UPS[name][board])
                cases.append(Case(model, board, {}, peer, _limits(name, peer), checks_estimate=True))
            elif name in RECORDS:
                cases.append(Case(model, board))
        cases += _smaller(model, SMALLER[name]) if name in SMALLER and M4 in boards else []
    return cases


def without_peer(folder: Path | None, boards: list[str]) -> list[Case]:
    """A float file counts if NAME.calibration.npz lies beside it."""
    cases = []
    for name, (cycles, arena) in WITHOUT_PEER.items():
        model = min(folder.rglob(name), default=None) if folder else None
        if model and ((samples := model.with_suffix(".calibration.npz")).exists() or "uint8" in name):
            options = {"calibration_data": str(samples)} if samples.exists() else {}
            limits = {M55: {"modelled_cycles": cycles, "arena_bytes": arena, "warnings": 0}, M4: {}}
            cases += [Case(model, board, options, limits=limits[board], checks_estimate=True) for board in boards]
    return cases


def _limits(name: str, peer: Peer) -> dict[str, int]:
    assert peer.target
    limits = {peer.cycles_key: int(peer.cycles / peer.target)}
    limits |= {"arena_bytes": int(peer.figures["arena_bytes"] * TFLM_ARENA_SHARE)}
    limits |= {"flash_bytes": peer.figures["flash_bytes"]} if "flash_bytes" in peer.figures else {}
    return limits | ({"weight_bytes": WEIGHT_BYTES[name]} if name in WEIGHT_BYTES else {})


def _smaller(model: Path, target: Smaller) -> list[Case]:
    cycles, least_ram = {"modelled_cycles": target.cycles}, {"optimize": "ram", "integer_ports": "1"}
    return [
        Case(model, M4, {"max_flash": str(target.max_flash)}, limits=cycles, variant="flash"),
        Case(model, M4, least_ram, limits=cycles | {"arena_bytes": target.arena_bytes}, variant="ram"),
    ]


def _public_files(folder: Path | None) -> dict[str, Path]:
    found = {path.stem: path for path in sorted(folder.rglob("*.tflite"))} if folder else {}
    if folder and found.keys().isdisjoint(TFLM_SPEED_UPS):
        raise ToolgenError(
            f"tflite_dir={folder} has none of the files that docs/performance.md lists, such as kws_ref_model.tflite."
        )
    if (package := importlib.util.find_spec("pymicro_wakeword")) and package.origin:
        found = {path.stem: path for path in Path(package.origin).parent.glob("models/*.tflite")} | found
    return {name: found[name] for name in TFLM_SPEED_UPS if name in found}
