"""jAER's AEDAT 2.0: header lines that begin with `#`, then big-endian pairs of address and microseconds."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.events import Events
from fedsnn.data.readers.raw import read_bytes
from fedsnn.errors import DataError

DVS128 = (128, 128)
_DAVIS_SENSORS = {
    b"128": DVS128,
    b"208": (208, 192),
    b"240": (240, 180),
    b"346": (346, 260),
    b"640": (640, 480),
}
_RECORD_BYTES = 8
_TEXT = rb"#[\t\r\x20-\x7e\x80-\xff]*+"
_HEADER = re.compile(rb"(?:%s\n)*+" % _TEXT)
_END_OF_HEADER = re.compile(rb"#End Of ASCII Header\r?\n")


def read_aedat(path: str | Path, upright: bool = False) -> Events:
    """The raw fields. With `upright`, a DVS128's x is mirrored and its ON events are 1, as in jAER."""
    content = read_bytes(path)
    if not content.startswith(b"#!AER-DAT2."):
        raise DataError(f"it is not an AEDAT 2.0 file: it begins with {content[:12]!r}.")
    start = _header_length(content)
    if (len(content) - start) % _RECORD_BYTES:
        raise DataError(f"it is cut off inside event {(len(content) - start) // _RECORD_BYTES}.")
    records = np.frombuffer(content, ">i4", offset=start).astype(np.int32)
    address, clock = records[0::2], records[1::2]
    named = re.compile(rb"\n# ?AEChip: *(\S+)").search(content, 0, start)
    chip = named[1].rpartition(b".")[2] if named else b"DVS128"
    if davis := re.search(rb"davis(\d*)", chip.lower()):
        is_event = address >= 0  # bit 31 marks frames and inertial samples
        address, t = address[is_event], _unwrapped(clock[is_event])
        x, y, p = (address >> 12) & 0x3FF, address >> 22, (address >> 11) & 1
        return Events(t, x, y, p, _DAVIS_SENSORS.get(davis[1]))
    if not re.search(rb"dvs128|tmpdiff128", chip.lower()):
        raise DataError(f"its chip is {chip.decode('latin-1')}, and only DVS128 and DAVIS can be read.")
    x, y, p = (address >> 1) & 0x7F, (address >> 8) & 0x7F, address & 1
    return Events(_unwrapped(clock), 127 - x if upright else x, y, 1 - p if upright else p, DVS128)


def _header_length(content: bytes) -> int:
    """The first event can begin with `#` too, but an event is not a line of text."""
    lines = _HEADER.match(content)
    length = lines.end() if lines else 0
    if marker := _END_OF_HEADER.search(content, 0, length):
        return marker.end()
    if re.compile(_TEXT).fullmatch(content, length):
        raise DataError("it is cut off inside its header.")
    # The rare event whose second byte is a line feed looks like an empty comment.
    if content[:length].endswith(b"\n#\n") and (len(content) - length + 2) % _RECORD_BYTES == 0:
        return length - 2
    return length


def _unwrapped(clock: NDArray[np.int32]) -> NDArray[np.int64]:
    """Differences in 32 bits are right across a wrap, and for events a little out of order."""
    steps = np.empty(len(clock), np.int64)
    steps[:1] = clock[:1].view(np.uint32)
    steps[1:] = clock[1:] - clock[:-1]
    return steps.cumsum()
