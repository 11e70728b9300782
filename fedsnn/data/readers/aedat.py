"""AEDAT 1, 2 and 3: header lines that begin with `#`, and then addresses with their microseconds."""

import dataclasses
import re
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.readers.contents import Events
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
_RECORDS = {
    b"1": np.dtype([("address", ">u2"), ("clock", ">i4")]),
    b"2": np.dtype([("address", ">i4"), ("clock", ">i4")]),
}
_DVS128_TRIGGER, _DAVIS_TRIGGER = 1 << 15, 1 << 10
_TEXT = rb"#[\t\r\x20-\x7e\x80-\xff]*+"
_HEADER = re.compile(rb"(?:%s\n)*+" % _TEXT)
_END_OF_HEADER = re.compile(rb"#End Of ASCII Header\r?\n")
_PACKET = struct.Struct("<hh6i")
_POLARITY_PACKET = 1
_DISORDER_US = 100_000  # events can be out of order by this much, and no clock has been reset
_LONGEST_WRAP_US = 60_000_000  # a longer silence across a wrap of the clock is a reset
_NEIGHBOURS = 8
_COCHLEA_SAMPLE = 1 << 13  # marks the samples of its microphones
_LEAST_COCHLEA_CHANNELS = 8


def read_aedat(path: str | Path, upright: bool = False, legacy: bool = False) -> Events:
    """The raw fields, or with `upright` the picture that jAER shows, with y counted from its top.

    For stores of format 1 and 2, `upright` only mirrored a DVS128's x and made its ON events 1.
    """
    content = read_bytes(path)
    version = content[9:10] if re.match(rb"#!AER-DAT[123]\.", content) else None
    if version is None:
        raise DataError(f"it is not an AEDAT file of version 1 to 4: it begins with {content[:12]!r}.")
    if version == b"3":
        return _across_resets(_read_packets(content))
    record = _RECORDS[version]
    start = _header_length(content, record.itemsize)
    if (len(content) - start) % record.itemsize:
        raise DataError(f"it is cut off inside event {(len(content) - start) // record.itemsize}.")
    records = np.frombuffer(content, record, offset=start)
    address, clock = records["address"].astype(np.int32), records["clock"].astype(np.int32)
    chip = _chip(content[:start], address)
    davis = b"davis" in chip
    # Bit 31 marks frames and inertial samples.
    is_pixel = (address >= 0) & (address & (_DAVIS_TRIGGER if davis else _DVS128_TRIGGER) == 0)
    address, t = address[is_pixel], _unwrapped(clock[is_pixel])
    if davis:
        x, y, p = (address >> 12) & 0x3FF, address >> 22, (address >> 11) & 1
        events = Events(t, x, y, p, _sensor(chip), is_turned=upright and not legacy)
        return _across_resets(events.turned_on(events.sensor) if events.sensor else events)
    x, y, p = (address >> 1) & 0x7F, (address >> 8) & 0x7F, address & 1
    if upright:
        x, y, p = 127 - x, y if legacy else 127 - y, 1 - p
    return _across_resets(Events(t, x, y, p, DVS128))


def _chip(header: bytes, address: NDArray[np.int32]) -> bytes:
    """The chip's name in small letters. Where the header has none, the bits in use tell."""
    named = re.search(rb"\n# ?AEChip: *(\S+)", header)
    wide = address[address >= 1 << 16]
    if not named:
        pixels = wide[wide & _DAVIS_TRIGGER == 0]
        if (pixels & 0x3FF).any():
            raise DataError(
                "its header names no chip, and its addresses are neither a DVS128's nor a DAVIS's. "
                "Export its events as a table of t, x, y and p."
            )
        if _is_a_cochlea(address):
            raise DataError(
                "its header names no chip, and its addresses look like a cochlea's. Export its events as a "
                "table of t and x, with x for the channel. If a DVS128 made it, add `# AEChip: DVS128`."
            )
        return b"davis" if len(pixels) else b"dvs128"
    chip = named[1].rpartition(b".")[2]
    if not re.search(rb"davis|dvs128|tmpdiff128", chip.lower()):
        raise DataError(
            f"its chip is {chip.decode('latin-1')}, and only DVS128 and DAVIS can be read. "
            "Export its events as a table of t, x, y and p."
        )
    if b"davis" not in chip.lower() and 2 * len(wide) > len(address):
        raise DataError("its header names a DVS128, which has no such addresses: correct its AEChip line.")
    return chip.lower()


def _is_a_cochlea(address: NDArray[np.int32]) -> bool:
    """A cochlea's spikes use ten bits, which on a camera would be only the lowest four rows."""
    spikes = address[address & _COCHLEA_SAMPLE == 0]
    return len(np.unique(spikes)) >= _LEAST_COCHLEA_CHANNELS and bool(
        ((spikes >= 0) & (spikes < 1 << 10)).all()
    )


def _sensor(chip: bytes) -> tuple[int, int] | None:
    davis = re.search(rb"davis(\d*)", chip)
    return _DAVIS_SENSORS.get(davis[1]) if davis else DVS128 if b"dvs128" in chip else None


def _header_length(content: bytes, record_bytes: int) -> int:
    """The first event can begin with `#` too, but an event is not a line of text."""
    lines = _HEADER.match(content)
    length = lines.end() if lines else 0
    if marker := _END_OF_HEADER.search(content, 0, length):
        return marker.end()
    if re.compile(_TEXT).fullmatch(content, length):
        raise DataError("it is cut off inside its header.")
    # The rare event whose second byte is a line feed looks like an empty comment.
    if content[:length].endswith(b"\n#\n") and (len(content) - length + 2) % record_bytes == 0:
        return length - 2
    return length


def _read_packets(content: bytes) -> Events:
    """AEDAT 3, whose events come in packets of one type each."""
    header = re.search(rb"#!END-HEADER\r?\n", content)
    if not header:
        raise DataError("it is cut off inside its header.")
    if form := re.search(rb"\n#Format: *(?!RAW)(\w+)", content[: header.end()]):
        raise DataError(f"its format is {form[1].decode()}, which is compressed: save it as RAW or AEDAT 4.")
    words, times, cameras = [np.zeros(0, np.uint32)], [np.zeros(0, np.int64)], set()
    position = header.end()
    while position < len(content):
        start = position + _PACKET.size
        if start > len(content):
            raise DataError(f"it is cut off inside the packet at byte {position:,}.")
        kind, camera, size, _, overflow, capacity, number, _ = _PACKET.unpack_from(content, position)
        is_intact = (
            kind >= 0 and size > 0 and 0 <= number <= capacity and (kind != _POLARITY_PACKET or size == 8)
        )
        if not is_intact or start + capacity * size > len(content):
            raise DataError(f"it is damaged or cut off in the packet at byte {position:,}.")
        if kind == _POLARITY_PACKET:
            pairs = np.frombuffer(content, "<u4", 2 * number, start)
            words.append(pairs[0::2])
            times.append(pairs[1::2].astype(np.int64) + (overflow << 31))
            cameras.add(camera)
        position = start + capacity * size
    if len(cameras) > 1:
        raise DataError("it holds the events of several cameras: save each in a file of its own.")
    word = np.concatenate(words)
    valid = word & 1 == 1
    word, t = word[valid], np.concatenate(times)[valid]
    source = re.search(rb"\n#-?source \d+: *(?!file)(\S+)", content[: header.end()].lower())
    sensor = _sensor(source[1]) if source else None
    return Events.checked(t, word >> 17, (word >> 2) & 0x7FFF, (word >> 1) & 1, sensor=sensor)


def _unwrapped(clock: NDArray[np.int32]) -> NDArray[np.int64]:
    """Differences in 32 bits are right across a wrap, and for events a little out of order."""
    steps = np.empty(len(clock), np.int64)
    steps[:1] = clock[:1].view(np.uint32)
    steps[1:] = clock[1:] - clock[:-1]
    unsigned = clock.view(np.uint32)
    steps[1:][(steps[1:] > _LONGEST_WRAP_US) & (unsigned[1:] < unsigned[:-1])] -= 1 << 32
    return steps.cumsum()


def _across_resets(events: Events) -> Events:
    """Where the clock jumps back and stays there, the recording goes on from the event before."""
    t = events.t
    resets = [
        event
        for event in (np.flatnonzero(np.diff(t) < -_DISORDER_US) + 1).tolist()
        if t[event : event + _NEIGHBOURS].max() < t[max(event - _NEIGHBOURS, 0) : event].min()
    ]
    if not resets:
        return events
    lost = np.zeros(len(t), np.int64)
    lost[resets] = t[np.array(resets) - 1] - t[resets]
    remark = f"its clock is reset at event {resets[0]}, so the later events were joined to the earlier."
    return dataclasses.replace(events, t=t + lost.cumsum(), remark=remark)
