"""Send a series of calls through one model on the target, and measure the result."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolgen.accuracy import quality, samples
from toolgen.hil.build import Model
from toolgen.hil.target import Inference, Session

_PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class Workload:
    model: Model
    known: samples.Calls | None  # real samples come first; random inputs make up the count
    count: int

    @classmethod
    def of(cls, model: Model, inputs: Path | None, count: int | None, usual: int) -> "Workload":
        """All of the user's file or of the validation set; else `usual` calls, on calibration samples if any."""
        if inputs:
            calls = samples.read_inputs(inputs, model.graph.inputs)
            return cls(model, calls, min(count or len(calls), len(calls)))
        if model.samples and model.samples.validation:
            return cls(model, model.samples.validation, count or len(model.samples.validation))
        return cls(model, model.samples.calibration if model.samples else None, count or usual)

    @property
    def real_count(self) -> int:
        return min(self.count, len(self.known or ()))

    def call(self, index: int) -> tuple[list[np.ndarray], bool]:
        """The inputs in stored form, and whether the state is reset first."""
        if self.known is None or index >= len(self.known):
            rng = np.random.default_rng(index)
            return [port.random(rng) for port in self.model.graph.inputs], index == 0
        reset = index == 0 or (self.known.resets is not None and bool(self.known.resets[index]))
        return self.model.encode([array[index] for array in self.known.inputs]), reset


@dataclass(frozen=True)
class Trial:
    workload: Workload
    inferences: list[Inference]

    @classmethod
    def run(cls, target: Session, workload: Workload) -> "Trial":
        inferences, last_word = [], time.monotonic()
        for index in range(workload.count):
            inferences.append(target.infer(workload.model, *workload.call(index)))
            if time.monotonic() - last_word > _PROGRESS_SECONDS:
                print(f"  {workload.model.name}: {index + 1:,} of {workload.count:,}", flush=True)
                last_word = time.monotonic()
        return cls(workload, inferences)

    @property
    def time(self) -> int:
        return statistics.median_low(inference.time for inference in self.inferences)

    @property
    def step_times(self) -> list[int]:
        return [statistics.median_low(times) for times in zip(*(i.step_times for i in self.inferences), strict=True)]

    @property
    def stack_bytes(self) -> int:
        return max(inference.stack_bytes for inference in self.inferences)

    @property
    def guard_failures(self) -> list[int]:
        return [index for index, inference in enumerate(self.inferences) if not inference.guards_intact]

    def outputs(self) -> list[np.ndarray]:
        """In PyTorch's form, behind a sample axis."""
        decoded = [self.workload.model.decode(inference.outputs) for inference in self.inferences]
        return [np.stack(arrays) for arrays in zip(*decoded, strict=True)]

    def accuracy(self) -> dict[str, float]:
        """Those of sqnr_db, top1, top1_float and labelled that the samples allow."""
        known, count = self.workload.known, self.workload.real_count
        if not known or not known.float_outputs:
            return {}
        ours, floats = [array[:count] for array in self.outputs()], [array[:count] for array in known.float_outputs]
        measured = {"sqnr_db": quality.sqnr_db(known, ours)}
        if known.labels is not None and (labelled := int((known.labels[:count] != samples.NO_LABEL).sum())):
            measured |= {
                "top1": quality.top1(known, ours),
                "top1_float": quality.top1(known, floats),
                "labelled": labelled,
            }
        return measured

    def describe(self, time_unit: str) -> list[str]:
        accuracy, lines = self.accuracy(), []
        if "top1" in accuracy:
            shares = f"{accuracy['top1']:.1%} on the target, {accuracy['top1_float']:.1%} in float"
            lines.append(f"  accuracy  {shares}, over {accuracy['labelled']:,} samples")
        if "sqnr_db" in accuracy:
            lines.append(f"  signal    {accuracy['sqnr_db']:.1f} dB against float")
        lines.append(f"  time      {self.time:,} {time_unit} per inference")
        for step, spent in zip(self.workload.model.facts["steps"], self.step_times, strict=False):
            lines.append(f"    {spent:12,}  {step['name']} ({step['kernel']})")
        return lines
