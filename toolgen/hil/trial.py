"""Send a series of calls through one model on the target, and measure the result."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolgen.accuracy import listening, quality, samples, wav
from toolgen.hil.build import Model
from toolgen.hil.target import Inference, Session
from toolgen.ir.tensor import limits_of

_PROGRESS_SECONDS = 10
_CLIPPING_MARGIN = 0.05  # of the range: a value that lies less far outside it loses little
_MOST_CLIPPED = 0.01


@dataclass(frozen=True)
class Workload:
    model: Model
    known: samples.Calls | None  # real samples come first; random inputs make up the count
    count: int
    seconds_a_call: float = 0  # of a recording

    @classmethod
    def of(cls, model: Model, inputs: Path | None, count: int | None, usual: int) -> "Workload":
        """All of the user's file or of the validation set; else `usual` calls, on calibration samples if any."""
        if inputs and wav.is_wav(inputs):
            clip = listening.play(inputs, model.graph.inputs, model.samples)
            return cls(model, clip.calls, min(count or len(clip.calls), len(clip.calls)), clip.seconds_a_call)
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
        """The ratios against float, and top-1 or the regression error, as far as the samples allow."""
        known, count = self.workload.known, self.workload.real_count
        if not known or not known.float_outputs:
            return {}
        ours = [array[:count] for array in self.outputs()]
        measured = {"sqnr_db": quality.sqnr_db(known, ours), **quality.centred_figures(quality.fidelities(known, ours))}
        measured |= {key.removesuffix("_quantised"): score for key, score in quality.task_scores(known, ours).items()}
        if known.labels is not None and "top1" in measured:
            measured["labelled"] = int((known.labels[:count] != samples.NO_LABEL).sum())
        return measured

    def saturation(self) -> list[str]:
        """A warning for each input whose real samples lie well outside the range that calibration chose."""
        known, warnings = self.workload.known, []
        for index, port in enumerate(self.workload.model.graph.inputs if known else ()):
            if known and port.quant:
                values = known.inputs[index][: self.workload.count]
                low, high = port.quant.dequantize(np.array(limits_of(port.tensor.dtype)))
                margin, is_mask = _CLIPPING_MARGIN * (high - low), high == 0 and low < -1e3
                clipped = ((values > high + margin) | ((values < low - margin) & (not is_mask))).mean()
                if clipped > _MOST_CLIPPED:
                    warnings.append(
                        f"warning: {self.workload.model.name}: {clipped:.0%} of input{index}'s values saturate. They "
                        f"range from {values.min():.3g} to {values.max():.3g}, but the model was calibrated for "
                        f"{low:.3g} to {high:.3g}. Scale them as the calibration samples were, or calibrate on these."
                    )
        return warnings

    def heard(self) -> list[str]:
        """The words in a recording, if the model names its classes."""
        model, seconds = self.workload.model, self.workload.seconds_a_call
        classes = model.samples.accuracy.get("classes") if model.samples and seconds else None
        return listening.heard(self.outputs()[0], classes, seconds, bool(model.graph.states)) if classes else []

    def describe(self, time_unit: str) -> list[str]:
        accuracy, lines = self.accuracy(), []
        if "top1" in accuracy:
            shares = f"{accuracy['top1']:.1%} on the target, {accuracy['top1_float']:.1%} in float"
            lines.append(f"  accuracy  {shares}, over {accuracy['labelled']:,} samples")
        if "rmse" in accuracy:
            lines.append(f"  error     {accuracy['rmse']:.4g} RMS on the target, {accuracy['rmse_float']:.4g} in float")
        if "sqnr_db" in accuracy:
            centred = f"{accuracy['centred_sqnr_db']:.1f} dB about the mean"
            lines.append(f"  signal    {accuracy['sqnr_db']:.1f} dB against float, {centred}")
        lines += [f"  heard     {word}" for word in self.heard()]
        lines.append(f"  time      {self.time:,} {time_unit} per inference")
        if cycles := self.workload.model.facts.get("npu_cycles_vela_estimate"):
            counted = "not in that time" if time_unit == "instructions" else "for comparison"
            lines.append(f"  NPU       {cycles:,} cycles by Vela's estimate, {counted}")
        for step, spent in zip(self.workload.model.facts["steps"], self.step_times, strict=False):
            lines.append(f"    {spent:12,}  {step['name']} ({step['kernel']})")
        return lines + self.saturation()
