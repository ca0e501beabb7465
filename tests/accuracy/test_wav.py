"""WAV files as Python and SciPy write them, and damaged ones."""

import struct
import wave
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import wavfile

from toolgen.accuracy import listening, wav
from toolgen.accuracy.samples import Calls, Samples
from toolgen.support.errors import ToolgenError

SIGNAL = np.stack([np.sin(np.arange(1001) / 9), np.cos(np.arange(1001) / 5)], 1).astype(np.float32) / 2


def written(folder, kind="2", channels=2, rate=16000):
    """`kind` is a float type, or the bytes of a PCM sample."""
    path, signal = folder / "clip.wav", np.tile(SIGNAL, 3)[:, :channels]
    if kind.startswith("float"):
        wavfile.write(path, rate, signal.astype(kind))
        return path
    words = np.rint(signal.astype(float) * 2 ** (8 * int(kind) - 1)).astype("<i4") + 128 * (kind == "1")
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, int(kind), rate, 0, "NONE", ""))
        file.writeframes(np.ascontiguousarray(words).view(np.uint8).reshape(-1, 4)[:, : int(kind)].tobytes())
    return path


def played(path, shape, dtype, peak=1, **facts):
    port, known = SimpleNamespace(shape=shape, dtype=dtype), Samples(Calls([np.array([peak])]), None, facts)
    return listening.play(path, [port], known).calls.inputs[0]


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize(
    ("kind", "bits"), [("1", 8), ("2", 16), ("3", 24), ("4", 32), ("float32", 32), ("float64", 32)]
)
def test_every_encoding(tmp_path, kind, bits, channels):
    recording = wav.read(written(tmp_path, kind, channels))
    assert recording.rate == 16000
    np.testing.assert_allclose(recording.samples, np.tile(SIGNAL, 3)[:, :channels], rtol=0, atol=2.0 ** (1 - bits))


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
def test_a_recording_whose_size_was_left_open(tmp_path, size):
    data = (path := written(tmp_path)).read_bytes()
    path.write_bytes(data[:36] + b"LIST\3\0\0\0abc\0data" + size + data[44:-1])
    assert wav.read(path).samples.shape == (1000, 2)


def test_the_extensible_header(tmp_path):
    data = (path := written(tmp_path, "3")).read_bytes()
    header = struct.pack("<IH", 40, 0xFFFE) + data[22:36] + struct.pack("<HHIH14x", 22, 24, 3, 1)
    path.write_bytes(data[:16] + header + data[36:])
    np.testing.assert_allclose(wav.read(path).samples, SIGNAL, rtol=0, atol=2**-23)


def test_a_damaged_file_is_read_or_refused(tmp_path):
    rng, data = np.random.default_rng(0), (path := written(tmp_path, "float32")).read_bytes()
    refusals = 0
    for _ in range(400):
        damaged = np.frombuffer(data, np.uint8)[: rng.choice([len(data), rng.integers(1, 80)])].copy()
        damaged[rng.integers(min(60, len(damaged)), size=2)] = rng.choice([0, 1, 255], 2)
        path.write_bytes(damaged.tobytes())
        try:
            assert np.isfinite(wav.read(path).samples).all()
        except ToolgenError as error:
            refusals += str(path) in str(error)
    assert 100 < refusals < 400


def test_a_clip_takes_the_model_s_shape_and_scale(tmp_path):
    path, mono = written(tmp_path, "float32"), np.pad(SIGNAL.mean(1), (0, 199))
    for dtype, peak, scale in [
        ("float32", 0.7, 1),
        ("float32", 9000, 2**15),
        ("int16", 9, 2**15),
        ("int32", 1e6, 2**23),
    ]:
        calls = played(path, (1, 400), dtype, peak)
        assert (calls.shape, calls.dtype) == ((3, 1, 400), dtype)
        np.testing.assert_allclose(calls.ravel() / scale, mono, rtol=0, atol=2**-15)
    np.testing.assert_allclose(played(path, (1, 2, 500), "float32")[1, 0], SIGNAL[500:1000].T, atol=1e-6)


def test_what_cannot_be_played_says_how_to_convert_it(tmp_path):
    with pytest.raises(ToolgenError, match=r"22050 Hz.*16000 Hz.*sox .* -r 16000"):
        played(written(tmp_path, rate=22050), (1, 320), "int16", sample_rate=16000)
    data = (path := written(tmp_path, "1")).read_bytes()
    path.write_bytes(data[:20] + b"\7" + data[21:])
    with pytest.raises(ToolgenError, match=r"mu-law.*sox"):
        wav.read(path)
    with pytest.raises(ToolgenError, match=r"\[1, 49, 10\].*front end"):
        played(written(tmp_path), (1, 49, 10), "float32")


def test_a_stream_hears_a_word_once_and_ignores_a_flicker():
    choices, classes = [0, 2, 0, 1, 1, 1, 0, 1, 1, 1, *[0] * 20, 1, 1, 1], ["_other", "yes", "no"]
    assert listening.heard(np.eye(3)[choices], classes, 0.02, True) == ["yes at 0.06 s", "yes at 0.60 s"]
    assert listening.heard(np.array([2, 2, 0]), classes, 1, False) == ["no at 0.00 s", "no at 1.00 s"]
    assert listening.heard(np.eye(3)[:1], classes, 1, False) == ["nothing"]
