"""AEDAT 4 and Prophesee's EVT 2 and 3, through the optional `faery` package."""

import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np

from fedsnn.data.events import Events
from fedsnn.data.readers.raw import refuse_large
from fedsnn.errors import DataError, UsageError

_UNKNOWN_SENSOR = (2048, 2048)  # all that EVT can address; faery's own guess would pass for a fact
_EVT_LINE = rb"% [\t\r\x20-\x7e]*+"
_EVT_HEADER = re.compile(rb"(?:(?!%% end\r?\n)%s\n)*+(%% end\r?\n)?" % _EVT_LINE)
_EVT_VERSION = re.compile(rb"^% (?:evt |format EVT)(2\.?1|2|3)", re.MULTILINE)
_EVT_WORD_BYTES = {b"2": 4, b"21": 8, b"2.1": 8, b"3": 2}


def read_with_faery(path: str | Path, file_type: Literal["aedat", "evt"]) -> Events:
    """The raw fields. Damage can crash faery, so put unknown files through `screening.damage` first."""
    sensor, packets = faery_packets(Path(path), file_type)
    events = np.concatenate([np.zeros(0, import_faery().EVENTS_DTYPE), *packets])
    return Events.checked(events["t"], events["x"], events["y"], events["on"], sensor=sensor)


def faery_packets(
    path: Path, file_type: Literal["aedat", "evt"]
) -> tuple[tuple[int, int] | None, Iterable[np.ndarray]]:
    """The sensor's size if the file states it, and its events, some at a time."""
    refuse_large(path.stat().st_size)
    if file_type == "evt":
        _refuse_incomplete_evt(path)
    stream = import_faery().events_stream_from_file(
        path, file_type=file_type, dimensions_fallback=_UNKNOWN_SENSOR
    )
    sensor = stream.dimensions()
    return None if sensor == _UNKNOWN_SENSOR else sensor, stream


def import_faery() -> ModuleType:
    try:
        import faery
    except ImportError as error:
        raise UsageError("AEDAT 4 and EVT files need an extra: pip install '.[cameras]'.") from error
    return faery


def _refuse_incomplete_evt(path: Path) -> None:
    """faery decodes any bytes as EVT 3, and drops the end of a file that stops inside an event."""
    with path.open("rb") as file:
        beginning = file.read(1 << 16)
    header = _EVT_HEADER.match(beginning)
    version = header and _EVT_VERSION.search(header[0])
    if not (header and version):
        raise DataError("its header names no EVT version")
    if not header[1] and re.fullmatch(_EVT_LINE, beginning[header.end() :]):
        raise DataError("it ends inside its header")
    if (path.stat().st_size - header.end()) % _EVT_WORD_BYTES[version[1]]:
        raise DataError("it ends inside an event")
