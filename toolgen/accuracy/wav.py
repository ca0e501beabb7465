"""Read WAV files: PCM of 8 to 32 bits or float, with any number of channels."""

import shlex
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolgen.support.errors import ToolgenError

PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
OTHER_ENCODINGS = {2: "ADPCM", 6: "A-law", 7: "mu-law", 0x11: "IMA ADPCM", 0x31: "GSM", 0x55: "MP3"}
MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Recording:
    rate: int
    samples: np.ndarray  # [time, channel], with full scale at 1


def is_wav(path: Path) -> bool:
    return path.suffix.lower() in (".wav", ".wave")


def how_to_convert(path: Path, option: str) -> str:
    return f"Convert it: sox {shlex.quote(str(path))} {option} converted.wav"


def read(path: Path) -> Recording:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ToolgenError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB. Split it.")
        chunks = _chunks(path, memoryview(path.read_bytes()))
    except OSError as error:
        raise ToolgenError(f"cannot read {path}: {error.strerror or error}") from None
    header, advice = chunks.get(b"fmt ", memoryview(b"")), how_to_convert(path, "-e signed -b 16")
    if len(header) < 16 or b"data" not in chunks:
        raise ToolgenError(f"{path} is damaged or cut short: it has no {'data' if len(header) >= 16 else 'fmt'} chunk.")
    encoding, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", header)
    if encoding == EXTENSIBLE and len(header) >= 26:
        (encoding,) = struct.unpack_from("<H", header, 24)
    if encoding not in (PCM, FLOAT):
        name = OTHER_ENCODINGS.get(encoding, f"format {encoding}")
        raise ToolgenError(f"{path} is compressed as {name}; only PCM and float are read. {advice}")
    size = frame_bytes // max(channels, 1)
    if not rate or size * channels != frame_bytes or size not in ((4, 8) if encoding == FLOAT else (1, 2, 3, 4)):
        raise ToolgenError(f"{path} is damaged: its header gives {channels} channels of {bits} bits at {rate:,} Hz.")
    data = chunks[b"data"]
    if len(data) < frame_bytes:
        raise ToolgenError(f"{path} holds no samples.")
    samples = _decode(data[: len(data) // frame_bytes * frame_bytes], size, encoding == FLOAT).reshape(-1, channels)
    if not (finite := (np.abs(samples) < 1e30).all(1)).all():
        raise ToolgenError(f"{path} has NaN or infinity at {finite.argmin() / rate:.3f} s.")
    return Recording(rate, samples)


def _chunks(path: Path, data: memoryview) -> dict[bytes, memoryview]:
    if data[:4] not in (b"RIFF", b"RF64") or data[8:12] != b"WAVE":
        advice = how_to_convert(path, "-L -e signed -b 16")
        raise ToolgenError(f"{path} is not a WAV file: it starts with {bytes(data[:4])!r}, not RIFF. {advice}")
    chunks: dict[bytes, memoryview] = {}
    at = 12
    while at + 8 <= len(data) and not {b"fmt ", b"data"} <= chunks.keys():
        name, size = struct.unpack_from("<4sI", data, at)
        if name == b"data" and size == 0:  # a recorder that wrote to a pipe, or was stopped, left the size open
            size = len(data)
        chunks.setdefault(name, data[at + 8 : at + 8 + size])
        at += 8 + size + size % 2
    return chunks


def _decode(data: memoryview, size: int, is_float: bool) -> np.ndarray:
    if is_float:
        return np.frombuffer(data, f"<f{size}")
    if size == 1:
        return (np.frombuffer(data, np.uint8) - np.float32(128)) / 128
    words = np.zeros((len(data) // size, 4), np.uint8)
    words[:, 4 - size :] = np.frombuffer(data, np.uint8).reshape(-1, size)
    return words.view("<i4") / 2**31
