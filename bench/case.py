"""One build that the benchmark measures, and the limits that it is held to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.building import CORES, M4, Build, Options

Figures = dict[str, Any]  # with the keys of the peers' files
ESTIMATE_TOLERANCE = 0.15
FLASH_BEYOND_CMSIS_NN = 1.15  # on the Cortex-M4, where weights are most of the image


def measure(build: Build) -> Figures:
    readings, model = build.readings(), build.model
    cycles, stalls = sum(each.cycles for each in readings), sum(each.stalls for each in readings)
    return {
        "instructions": sum(each.instructions for each in readings),
        "modelled_cycles": cycles - stalls,
        "flash_stall_cycles": stalls,
        "cycles_with_flash": cycles,
        "sqnr_db": model["accuracy"].get("sqnr_db"),
        "warnings": len(model["accuracy"].get("warnings", ())),
        "arena_bytes": model["arena_bytes"] + model["state_bytes"],  # TFLM keeps state in its arena
        **{key: model[key] for key in ("macs", "computed_macs", "weight_bytes", "estimated_cycles")},
        **{key: build.report["image"][key] for key in ("flash_bytes", "ram_bytes")},
    }


@dataclass(frozen=True)
class Peer:
    name: str
    figures: Figures
    target: float | None = None  # our speed-up

    @property
    def cycles_key(self) -> str:
        """Waits for flash count only where they were recorded for the peer."""
        return "cycles_with_flash" if "flash_stall_cycles" in self.figures else "modelled_cycles"

    @property
    def cycles(self) -> int:
        return int(self.figures["modelled_cycles"] + self.figures.get("flash_stall_cycles", 0))

    def speed_up(self, ours: Figures) -> float:
        return float(self.cycles / ours[self.cycles_key])


@dataclass(frozen=True)
class Case:
    model: Path
    board: str
    options: Options = field(default_factory=dict)
    peer: Peer | None = None
    limits: dict[str, int] = field(default_factory=dict)  # the most that each figure may be
    variant: str = ""  # tells it from the model's other cases on this board
    checks_estimate: bool = False
    is_users: bool = False  # and so it has no limits

    @property
    def name(self) -> str:
        return f"{self.model.stem}_{self.variant}" if self.variant else self.model.stem

    def missed(self, ours: Figures, on_cmsis_nn: Figures | None = None) -> list[str]:
        limits = dict(self.limits)
        theirs = on_cmsis_nn if self.board == M4 and not self.is_users else None
        if theirs and 2 * theirs["weight_bytes"] > theirs["flash_bytes"]:
            most = int(FLASH_BEYOND_CMSIS_NN * theirs["flash_bytes"])
            limits["flash_bytes"] = min(limits.get("flash_bytes", most), most)
        missed = [f"{key} is {ours[key]:,}, above {most:,}" for key, most in limits.items() if ours[key] > most]
        if self.checks_estimate and abs(ours["estimated_cycles"] / ours["cycles_with_flash"] - 1) > ESTIMATE_TOLERANCE:
            missed.append(f"estimated_cycles is {ours['estimated_cycles']:,}, for {ours['cycles_with_flash']:,}")
        return [f"{self.name} on the {CORES[self.board]}: {text}" for text in missed]
