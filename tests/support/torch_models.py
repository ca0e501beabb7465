"""Take a module that a test made through the front end, in this process, and check the result."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from toolgen import pte
from toolgen.accuracy.samples import Samples
from toolgen.export.options import ExportOptions
from toolgen.frontend import pipeline
from toolgen.ir import Graph, Reference, outputs_match
from toolgen.quantize import driver

GIVEN = {}  # what the model source below hands over
SOURCE = """from tests.support.torch_models import GIVEN
def model(): return GIVEN["model"]
def calibration(): return GIVEN["calibration"]
"""


class Net(nn.Module):
    """A module from a function of itself and its inputs. The keywords become its layers, parameters and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter)
            self.register_buffer(name, part) if is_buffer else setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def draw(*inputs, count=12, seed=0):
    """Samples for inputs that are each a shape, of normal values, or a function that makes one."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return [tuple(x() if callable(x) else torch.randn(x) for x in inputs) for _ in range(count)]


def with_statistics(norm):
    """A BatchNorm that does something."""
    for part, low, high in (
        (norm.weight, 0.5, 1.5),
        (norm.bias, -1, 1),
        (norm.running_mean, -1, 1),
        (norm.running_var, 0.5, 2),
    ):
        nn.init.uniform_(part, low, high)
    return norm


def sqnr(expected, actual):
    expected, actual = np.asarray(expected, float), np.asarray(actual, float)
    return 10 * np.log10((np.square(expected).sum() + 1e-60) / (np.square(expected - actual).sum() + 1e-60))


@dataclass
class Exported:
    data: bytes
    samples: Samples
    graph: Graph  # as the back end reads it

    @property
    def operators(self):
        return [node.op.name for node in self.graph.nodes]

    @property
    def float_layers(self):
        return {node.origin.layer for node in self.graph.nodes if node.is_float}

    def stored_inputs(self, calls):
        ports = self.graph.inputs
        return [[port.encode(x) for port, x in zip(ports, row, strict=True)] for row in zip(*calls.inputs, strict=True)]

    def stored_outputs(self, calls):
        reference, rows = Reference(self.graph), []
        for index, inputs in enumerate(self.stored_inputs(calls)):
            if calls.resets is not None and calls.resets[index]:
                reference.reset()
            rows.append(reference.run(inputs))
        return rows

    def decoded(self, rows):
        return [np.stack([port.decode(row[index]) for row in rows]) for index, port in enumerate(self.graph.outputs)]

    def sqnrs(self, rows=None):
        """Of each output against float PyTorch, on the calibration samples."""
        calls = self.samples.calibration
        actual = self.decoded(rows or self.stored_outputs(calls))
        assert [x.shape for x in actual] == [x.shape for x in calls.float_outputs]
        return [sqnr(*pair) for pair in zip(calls.float_outputs, actual, strict=True)]

    def on_target(self, calls=None, kernels="helium", **options):
        """The target's stored outputs, having checked that they are the reference's."""
        from tests.support.target import run_on_target

        calls = calls or self.samples.calibration
        rows = run_on_target(self.data, self.stored_inputs(calls), resets=calls.resets, kernels=kernels, **options)
        for index, (expected, actual) in enumerate(zip(self.stored_outputs(calls), rows, strict=True)):
            assert outputs_match(expected, actual), f"call {index} differs from the reference"
        return rows


def is_lively(port, stored):
    """Whether an output's values, over several calls, vary and mostly lie inside their range."""
    stored = np.stack(stored)
    if not (stored != stored[0]).any():
        return False
    at_limit = np.isin(stored, (-128, 127)) & (stored != port.quant.zero_point) if port.quant else np.zeros(1)
    return at_limit.mean() < 0.5


def export_file(path, precision="int8", **options):
    """In int8 unless a test says otherwise, since widening would hide a fault in an 8-bit lowering.

    For the same reason, int8 then spans only the samples.
    """
    options.setdefault("calibration", "tail" if precision == "auto" else "minmax")
    data, samples = pipeline.export(Path(path), ExportOptions(precision=precision, **options))
    return Exported(data, samples, pte.parse(data))


def export(module, samples, **options):
    GIVEN.update(model=module, calibration=samples)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "given.py")).write_text(SOURCE)
        return export_file(path, **options)


def with_attempt(module, samples, **options):
    """The export, and the quantiser's attempt that it came from."""
    with patch.object(driver, "Choice", wraps=driver.Choice) as choice:
        return export(module, samples, **options), choice.call_args.args[1]


def check(module, samples, at_least=25, **options):
    """Export, run on the emulated core, and compare with float PyTorch."""
    exported = export(module, samples, **options)
    rows = exported.on_target()
    assert min(exported.sqnrs(rows)) >= at_least
    assert all(
        is_lively(port, column) for port, column in zip(exported.graph.outputs, zip(*rows, strict=True), strict=True)
    )
    return exported
