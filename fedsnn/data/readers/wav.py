"""WAV files: integer or floating-point samples, any rate, any number of channels."""

import io
import struct
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.readers.raw import read_bytes
from fedsnn.errors import DataError

RATES_HZ = range(1_000, 768_001)
_LOUDEST = 2.0**31  # some writers keep the scale of integer samples in a floating-point file


class Sound(NamedTuple):
    samples: NDArray[np.float64]  # one channel, at any scale
    rate: int

    @property
    def duration_us(self) -> int:
        return len(self.samples) * 1_000_000 // self.rate


def read_wav(path: str | Path) -> Sound:
    from scipy.io import wavfile

    content = read_bytes(path)
    _refuse_incomplete(content)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)  # chunks that hold no sound
            rate, samples = wavfile.read(io.BytesIO(content))
    except Exception as error:  # SciPy meets a bad header with errors of many kinds
        raise DataError(f"it is not a WAV file that can be read ({error}).") from error
    if rate not in RATES_HZ:
        raise DataError(f"its sample rate of {rate} Hz is outside {RATES_HZ[0]:,} to {RATES_HZ[-1]:,}.")
    with np.errstate(invalid="ignore", over="ignore"):
        samples = samples.astype(np.float64) - (128 if samples.dtype == np.uint8 else 0)
    valid = abs(samples) <= _LOUDEST
    if not valid.all():
        position = tuple(np.argwhere(~valid)[0])
        raise DataError(f"sample {position[0]} has the impossible value {samples[position]:g}.")
    return Sound(samples if samples.ndim == 1 else samples.mean(axis=1), rate)


def _refuse_incomplete(content: bytes) -> None:
    """SciPy returns the first part of a file that is cut off, with a warning at most."""
    if content[:4] not in (b"RIFF", b"RIFX") or content[8:12] != b"WAVE":
        raise DataError("it is not a WAV file.")
    header = struct.Struct("<4sI" if content[:4] == b"RIFF" else ">4sI")
    position, end = 12, header.unpack_from(content)[1] + header.size
    while position + header.size <= min(end, len(content)):
        size = header.unpack_from(content, position)[1]
        position += header.size + size
        if position > len(content):
            break
        position += size % 2 if position < len(content) else 0
    if position > len(content) or position < end - 1:
        raise DataError(f"it is cut off: it has {len(content):,} of {max(position, end):,} bytes.")
