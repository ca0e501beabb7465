"""The keyword example, as a newcomer runs it."""

import io
import re
import subprocess
import wave

import numpy as np

from tests.support.project import ROOT, scons


def test_it_prints_the_keywords_in_a_stereo_clip(tmp_path):
    spoken = subprocess.check_output(["espeak-ng", "--stdout", "Left. Elephant. Stop."])
    with wave.open(io.BytesIO(spoken)) as file:
        samples = np.frombuffer(file.readframes(10**6), np.int16)
    quiet = np.fft.irfft(np.fft.rfft(samples), len(samples) * 16000 // 22050) / 20
    with wave.open(str(tmp_path / "clip.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(quiet.repeat(2).astype(np.int16).tobytes())
    words = f"model={ROOT / 'models/keywords/keywords.py'}", f"inputs={tmp_path / 'clip.wav'}", f"build_dir={tmp_path}"
    printed = scons("run", *words)
    assert re.findall(r"heard +(\w+) at", printed) == ["left", "stop"]
    assert "self-test passed" in printed and "warning" not in printed
