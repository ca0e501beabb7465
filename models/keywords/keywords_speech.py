"""Speech for the keyword example, from the espeak-ng synthesiser.

To make a clip: python keywords_speech.py clip.wav WORD...
"""

import io
import shutil
import subprocess
import sys
import wave

import numpy as np

RATE = 16_000
KEYWORDS = ["yes", "no", "up", "down", "left", "right", "stop", "go"]
OTHER_WORDS = """
    zero one two three four five six seven eight nine on off bed bird cat dog happy house tree wow hello please thanks
    open close light music today weather water window the and what this there maybe table seventeen morning kitchen
    computer banana start get let less now step top good new ride town use out time turn back play is it a you
""".split()  # noqa: SIM905
ACCENTS = ["en", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029"]
VOICES = ["", "+m1", "+m2", "+m3", "+m4", "+m5", "+m6", "+m7", "+f1", "+f2", "+f3", "+f4", "+f5"]


def say(word: str, rng: np.random.Generator) -> np.ndarray:
    """In a random voice, with no silence round it, and a peak of 1."""
    if not shutil.which("espeak-ng"):
        raise RuntimeError("this example speaks with espeak-ng. On Debian and Ubuntu: sudo apt-get install espeak-ng")
    voice, speed, pitch = rng.choice(ACCENTS) + rng.choice(VOICES), rng.integers(125, 215), rng.integers(20, 80)
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), word]
    with wave.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as file:
        samples, rate = np.frombuffer(file.readframes(10 * RATE), np.int16), file.getframerate()
    samples = np.fft.irfft(np.fft.rfft(samples), len(samples) * RATE // rate)
    samples /= np.abs(samples).max()
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    return samples[loud[0] : loud[-1]]


def recorded(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As int16, at a level anywhere in 40 dB, and mostly over noise."""
    noise = rng.normal(size=len(signal)) * 10 ** rng.uniform(-4, -1.5) * (rng.random() < 0.8)
    return np.rint((signal + noise) * 30_000 * 10 ** rng.uniform(-2, 0)).clip(-32768, 32767).astype(np.int16)


def write_clip(path: str, words: list[str]) -> None:
    rng = np.random.default_rng(0)
    signal = np.concatenate([np.pad(say(word, rng), RATE // 4) for word in words])
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((signal * 10_000).astype("<i2").tobytes())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    write_clip(sys.argv[1], sys.argv[2:])
