"""Words from espeak-ng, as a 16 kHz microphone would give them."""

import io
import subprocess
import wave

import numpy as np
import torch

RATE = 16000
WORDS = "zero one two three four five six seven eight nine yes no stop go left right up down on off".split()  # noqa: SIM905
VOICES = ("en-us", "en-gb", "en-us+f2", "en-gb+f4", "en-us+m3", "en-gb-scotland")


def clips(count, seed):
    """Seconds of audio in [-1, 1], each a word at a random place and level over faint noise."""
    rng, audio = np.random.default_rng(seed), np.zeros((count, RATE))
    for row in audio:
        word = say(rng.choice(WORDS), rng.choice(VOICES), rng.integers(130, 200))[: RATE - 4000]
        start = rng.integers(4000)
        row[start : start + len(word)] = word * 10 ** rng.uniform(-1.5, 0)
    return torch.tensor(audio + rng.normal(0, 2.5e-4, audio.shape)).clamp(-1, 1).float()


def say(word, voice, speed):
    spoken = subprocess.check_output(["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), word])
    with wave.open(io.BytesIO(spoken)) as file:
        rate, samples = file.getframerate(), np.frombuffer(file.readframes(len(spoken)), "<i2") / 32768
    return np.fft.irfft(np.fft.rfft(samples), len(samples) * RATE // rate) * RATE / rate
