"""Model sources: bad ones get a short message with the user's line, and ordinary variations just work."""

import re
import zipfile

import numpy as np
import pytest
import torch

from tests.support.torch_models import export_file
from toolgen.importers.torch import archive
from toolgen.support.errors import ToolgenError

HEAD = "import random, numpy as np, torch, toolgen; from torch import nn; from torch.utils import data\n"
MODEL = "def model(): return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())"
CALIBRATION = "def calibration(): return torch.linspace(-2, 2, 32).sin().reshape(8, 1, 4)"


def write(folder, *lines, name="net.py"):
    """The first of the lines is line 2."""
    (folder / name).write_text(HEAD + "\n".join(lines) + "\n")
    return folder / name


def with_forward(*body):
    """The body starts on line 4."""
    return (
        "class Net(nn.Module):",
        "  def forward(self, x):",
        *(f"    {line}" for line in body),
        "model = lambda: Net()",
    )


def giving(samples):
    return MODEL, f"def calibration(): return {samples}"


BAD = {
    "raises": (("1 / 0",), r"net.py:2: loading the model source raised ZeroDivisionError"),
    "syntax": ((MODEL, "def calibration(:"), r"net.py:3: .*SyntaxError"),
    "exits": (("raise SystemExit(3)",), r"net.py:2: .*SystemExit: 3"),
    "import": (("import not_installed",), r"net.py:2: .*No module named 'not_installed'"),
    "weights": (
        ("def model():", "  torch.load('gone.pt')"),
        r"net.py:3: model\(\) raised FileNotFoundError.*gone.pt.*starts at the SConstruct",
    ),
    "no model": ((CALIBRATION,), r"net.py has no function model\(\)"),
    "an instance": (("model = nn.ReLU()", CALIBRATION), r"net.py has no function model\(\)"),
    "no calibration": ((MODEL,), r"net.py has no function calibration\(\)"),
    "no module": (("def model(): return {}", CALIBRATION), r"net.py:2: model\(\) returns a value of type dict"),
    "none": (giving("None"), r"net.py:3: calibration\(\) gives None"),
    "empty": (giving("[]"), r"net.py:3: calibration\(\) gives no samples"),
    "nan": (
        giving("[torch.ones(1, 4), torch.ones(1, 4) * np.nan]"),
        r"net.py:3: sample 1 of calibration\(\) holds NaN",
    ),
    "ragged": (
        giving("[torch.ones(1, 4), torch.ones(2, 4)]"),
        r"sample 1 .* is float32\[2, 4\], but the first .*\[1, 4\]",
    ),
    "text": (giving("['cat.png']"), r"sample 0 of calibration\(\) holds a value of type str"),
    "endless": (giving("(np.ones(4) for _ in iter(int, 1))"), "beyond the limit"),
    "empty stream": (giving("[toolgen.Stream([])]"), "a Stream with no steps"),
    "wrong shape": (giving("[torch.ones(1, 5)]"), r"net.py:2: on calibration call 0, the model raised .*1x5.*\[1, 5\]"),
    "generator": (
        (MODEL, "def calibration():", "  yield torch.ones(1, 4)", "  yield {}['a']"),
        r"net.py:5: .*KeyError",
    ),
    "no label": ((MODEL, CALIBRATION, "validation = lambda: calibration()"), r"net.py:4: .* must be a pair"),
    "one-hot": (
        (MODEL, CALIBRATION, "validation = lambda: [(x, model().eval()(x)[0] > 0) for x in calibration()]"),
        "not a one-hot vector",
    ),
    "no such class": ((MODEL, CALIBRATION, "validation = lambda: [(x, 77) for x in calibration()]"), "gives class 77"),
    "forward raises": ((*with_forward("return x.nothing"), CALIBRATION), r"net.py:4: .*AttributeError"),
    "branch": (
        (*with_forward("x = x + 1", "return x if x.sum() > 0 else -x"), CALIBRATION),
        r"net.py:5: .*depend on its data",
    ),
    "selection": ((*with_forward("return x[x > 0]"), CALIBRATION), r"net.py:4: in index, .*depends on the data"),
    "numpy": ((*with_forward("return torch.tensor(np.sin(x.numpy()))"), CALIBRATION), r"net.py:4: torch.export cannot"),
    "no output": ((*with_forward("return None"), CALIBRATION), "returns no tensor that depends on its input"),
    "float nan": (
        (*with_forward("return (x - 5).log()"), CALIBRATION),
        "the float model gives NaN on calibration call 0",
    ),
    "noise": ((*with_forward("return x + torch.randn(4)"), CALIBRATION), r"net.py:4: in randn, .*random numbers"),
    "huge": ((*with_forward("return x.expand(1 << 24, 4)[:2]"), CALIBRATION), r"net.py:4: .*beyond the limit"),
    "broadcast": (
        (*with_forward("y = x.repeat(1, 50_000)", "return (y * y.T).sum()"), CALIBRATION),
        r"net.py:5: the result of mul has the shape \[200000, 200000\]",
    ),
    "packed": (
        (*with_forward("return nn.utils.rnn.pack_padded_sequence(x[..., None], [3], True).data"), CALIBRATION),
        r"net.py:4: pack_padded_sequence .*Run the recurrent layer on the padded sequence",
    ),
    "eager quantisation": (
        ("def model(): return nn.Sequential(torch.ao.nn.quantized.dynamic.Linear(4, 3))", CALIBRATION),
        r"net.py:2: the layer 0 comes from eager-mode quantisation.*Return the float model",
    ),
    "loop": (
        (*with_forward("return torch.while_loop(lambda x: x.abs().sum() < 9, lambda x: (x * 2,), (x,))"), CALIBRATION),
        r"in while_loop, the device runs a fixed sequence of layers",
    ),
    "branch on a number": (
        (*with_forward("level = torch.tensor([x.sum().item(), 1])", "return x if level[0] > 0 else -x"), CALIBRATION),
        r"net.py:5: .*depend on its data",
    ),
    "python's noise": (
        (*with_forward("return x + random.random() / 100"), CALIBRATION),
        "different results for the same input.*random numbers outside PyTorch",
    ),
    "two paths": (
        (*with_forward("return -x if torch.compiler.is_exporting() else x"), CALIBRATION),
        "does not give the model's own results.*another path while it is exported",
    ),
    "a rule differs": (
        (*with_forward("return nn.functional.dropout(x + 1, 1.0, True) + 1"), CALIBRATION),
        r"net.py:4: in dropout, .*does not give PyTorch's result",
    ),
    "hidden state": (
        (
            "class Net(nn.Module):",
            "  last = None",
            "  def forward(self, x):",
            "    y = x if self.last is None else x - self.last",
            "    self.last = x",
            "    return y",
            "model = lambda: Net()",
            CALIBRATION,
        ),
        "State belongs in a buffer",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_source_is_explained(tmp_path, case):
    lines, expected = BAD[case]
    with pytest.raises(ToolgenError, match=expected) as caught:
        export_file(write(tmp_path, *lines))
    assert len(str(caught.value)) < 700
    assert "Traceback" not in str(caught.value)


def test_one_message_lists_every_unsupported_operator_with_its_reason(tmp_path):
    lines = "class Peaks(nn.Module):", "  def forward(self, x):", "    return x.mode(1, True).values + x"
    write(tmp_path, *lines, name="parts.py")
    source = write(
        tmp_path,
        "import parts",
        "class Net(nn.Module):",
        "  def __init__(self):",
        "    super().__init__()",
        "    self.front = nn.Sequential(nn.Linear(4, 8), parts.Peaks())",
        "  def forward(self, x):",
        "    x = self.front(x).view(2, 4)[:, :2].det()",
        "    return x.view(1).bernoulli(0.5), nn.functional.conv1d(x.view(1, 1, 1), x.view(1, 1, 1))",
        "model = lambda: Net()",
        CALIBRATION,
    )
    with pytest.raises(ToolgenError) as caught:
        export_file(source)
    expected = [
        r"parts.py:4: in front.1.mode, there is no rule for mode of float32 values that depend on the input",
        r"net.py:8: in (linalg_)?det, PyTorch computes it with linalg_det, and there is no rule",
        r"net.py:9: in bernoulli, it draws random numbers.*pass them in as an input",
        r"net.py:9: in conv1d, its weights depend on the input",
    ]
    for line, pattern in zip(str(caught.value).splitlines()[1:-1], expected, strict=True):
        assert re.search(pattern, line)


def test_a_mistyped_layer_name_gets_a_suggestion(tmp_path):
    source = write(tmp_path, "def model(): return nn.TransformerEncoderLayer(4, 1, 4)", CALIBRATION)
    with pytest.raises(ToolgenError, match=r"keep_float names linaer1, .* Did you mean linear1\?"):
        export_file(source, keep_float=("linaer1",))


SAMPLES = "torch.linspace(-2, 2, 32).sin().reshape(8, 4)"
LOADER = f"data.DataLoader(data.TensorDataset({SAMPLES}, torch.arange(8) // 3), batch_size=%d)"
VARIATIONS = {
    "float64": giving(f"{SAMPLES}.double().split(1)"),
    "numpy": giving(f"list({SAMPLES}.numpy().astype(float)[:, None])"),
    "tuples": giving(f"((x,) for x in {SAMPLES}.split(1))"),
    "with labels": giving(f"[(x, 1) for x in {SAMPLES}.split(1)]"),
    "by name": giving(f"[dict(input=x, label=2) for x in {SAMPLES}.split(1)]"),
    "gradients": giving(f"{SAMPLES}.requires_grad_().split(1)"),
    "loader": giving(LOADER % 1),
    "double model": (MODEL + ".double()", CALIBRATION),
}


@pytest.mark.parametrize("case", VARIATIONS)
def test_a_variation_gives_the_same_file(tmp_path, case):
    plain = export_file(write(tmp_path, MODEL + ".eval()", CALIBRATION))
    assert plain.sqnrs()[0] > 30
    assert export_file(write(tmp_path, *VARIATIONS[case])).data == plain.data


@pytest.mark.parametrize(("batch", "shape"), [(1, (8,)), (3, (2, 3))])
def test_validation_takes_a_loader_with_any_batch_size(tmp_path, batch, shape):
    samples = export_file(write(tmp_path, *giving(LOADER % batch), f"def validation(): return {LOADER % 3}")).samples
    assert samples.validation.labels.shape == shape
    assert np.array_equal(samples.validation.labels.ravel(), (np.arange(8) // 3)[: np.prod(shape)])


STREAMS = f"[toolgen.Stream(x) for x in {SAMPLES}.view(2, 4, 1, 4)]"
NO = np.nan


@pytest.mark.parametrize(
    ("pairs", "labels", "targets"),
    [
        (f"zip({STREAMS}, [2, 1])", [-1, -1, -1, 2, -1, -1, -1, 1], None),
        (f"zip({STREAMS}, [[0, 1, 2, 2], [1, 1, 0, 2]])", [0, 1, 2, 2, 1, 1, 0, 2], None),
        (f"zip({STREAMS}, torch.arange(6.0).view(2, 3))", None, [NO, NO, NO, 0, NO, NO, NO, 3]),
        (f"zip({STREAMS}, -torch.arange(24.0).view(2, 4, 3))", None, range(0, -24, -3)),
        (f"[({SAMPLES}, torch.arange(24).view(8, 3) / 3)]", None, range(8)),
    ],
)
def test_validation_takes_classes_or_values_for_a_sample_or_for_each_step(tmp_path, pairs, labels, targets):
    calls = export_file(write(tmp_path, MODEL, CALIBRATION, f"def validation(): return {pairs}")).samples.validation
    np.testing.assert_array_equal(calls.labels, labels)
    np.testing.assert_array_equal(None if calls.targets is None else calls.targets[:, 0, 0], targets)


def test_an_unseeded_source_gives_the_same_file_from_any_folder(tmp_path):
    lines = "import helper", MODEL, "def calibration(): return np.random.rand(9, 1, 4) * helper.gain"
    files = []
    for folder in (tmp_path / "one", tmp_path / "naïve café"):
        folder.mkdir()
        write(folder, "gain = 1 + random.random()", name="helper.py")
        source = write(folder, *lines, name="2nd-model.py")
        source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
        files.append(export_file(source))
    assert files[0].data == files[1].data
    assert {node.origin.source for node in files[0].graph.nodes} == {"2nd-model.py:3"}


def repacked(path, change):
    """The archive, compressed, with `change(name, contents)` for each entry's contents."""
    with zipfile.ZipFile(path) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, contents in entries.items():
            new.writestr(name, change(name, contents))


def larger_weights(name, contents):
    return contents.replace(b'{"as_int": 7}', b'{"as_int": 70000000}') if "weights_config" in name else contents


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, contents: contents + bytes(2 << 20) * name.endswith("weight_0"), "unpacks to 2,.* bytes"),
        (larger_weights, "has weights and buffers of 350,000,000 elements"),
    ],
)
def test_an_archive_that_unpacks_too_large_is_not_loaded(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(archive, "MAX_UNPACKED", 1 << 20)
    torch.export.save(torch.export.export(torch.nn.Linear(4, 7), (torch.ones(1, 4),)), tmp_path / "net.pt2")
    repacked(tmp_path / "net.pt2", change)
    monkeypatch.delattr(torch.export, "load")
    with pytest.raises(ToolgenError, match=f"net.pt2 {message}; the limit is"):
        export_file(tmp_path / "net.pt2", calibration_data=tmp_path / "samples.npz")
