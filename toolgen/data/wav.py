"""Read WAV files with libsndfile, and make up for the two ways in which it reads some of them wrongly."""

import io
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile

from toolgen.support.errors import ToolgenError
from toolgen.support.files import read_bytes

MAX_BYTES = 256 << 20
LEFT_OPEN = 0x7FFF0000  # a recorder that writes to a pipe gives a size of 0, or one above this
ENCODINGS = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")


@dataclass(frozen=True)
class Recording:
    rate: int
    samples: np.ndarray  # [time, channel], with full scale at 1


def how_to_convert(path: Path, option: str = "-e signed -b 16") -> str:
    return f"Convert it: sox {shlex.quote(str(path))} {option} converted.wav"


def read(path: Path) -> Recording:
    try:
        recording = _decode(path, read_bytes(path, MAX_BYTES, "Split it."))
    except soundfile.LibsndfileError as error:
        raise ToolgenError(f"{path} is damaged, or is not a WAV file: {error.error_string}") from None
    if not len(recording.samples):
        raise ToolgenError(f"{path} holds no samples.")
    if not (finite := (np.abs(recording.samples) < 1e30).all(1)).all():
        raise ToolgenError(f"{path} has NaN or infinity at {finite.argmin() / recording.rate:.3f} s.")
    return recording


def _decode(path: Path, content: bytes) -> Recording:
    """libsndfile takes a cut file for a short one, and does not know ALSA's 24 bits in the low end of 4 bytes."""
    with soundfile.SoundFile(stream := io.BytesIO(content)) as file:
        start, rate, channels, subtype = stream.tell(), file.samplerate, file.channels, file.subtype
        header = {key: int(value) for key, value in re.findall(r"(?m)^ +(\w[\w ]*?) *: (\d+)", file.extra_info)[::-1]}
        if file.format not in ("WAV", "WAVEX", "RF64") or subtype not in ENCODINGS:
            kind = f"{file.format} with {file.subtype_info.replace('U-Law', 'mu-law')}"
            raise ToolgenError(f"{path} is {kind}; only WAV with PCM or float is read. {how_to_convert(path)}")
        order: Literal["big", "little"] = "big" if content.startswith(b"RIFX") else "little"
        is_rf64 = file.format == "RF64"
    size = header.get("Data size", 0) if is_rf64 else int.from_bytes(content[start - 4 : start], order)
    if len(content) - start < size and (is_rf64 or size < LEFT_OPEN):
        raise ToolgenError(
            f"{path} is cut short: it has {len(content) - start:,} of its {size:,} bytes. Copy it again."
        )
    is_padded = 24 in (header.get("Bit Width"), header.get("Valid Bits")) and header.get("Block Align") == 4 * channels
    sound = io.BytesIO(content[start : start + size] if size else content[start:])
    raw = {"format": "RAW", "subtype": "PCM_32" if is_padded else subtype, "endian": order.upper()}
    samples = soundfile.read(sound, always_2d=True, samplerate=rate, channels=channels, **raw)[0]
    if is_padded and (samples * 2**23 % 1).any():  # the lowest byte is in use, so the highest is the padding
        samples = (samples * 256 + 1) % 2 - 1
    return Recording(rate, samples)
