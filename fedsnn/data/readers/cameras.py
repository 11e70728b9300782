"""AEDAT 4 and Prophesee's EVT 2 and 3, through the optional `faery` package."""

from pathlib import Path
from typing import Literal

import numpy as np

from fedsnn.data.events import Events
from fedsnn.data.readers.raw import refuse_large
from fedsnn.errors import DataError, UsageError

_UNKNOWN_SENSOR = (2048, 2048)  # all that EVT can address; faery's own guess would pass for a fact


def read_with_faery(path: str | Path, file_type: Literal["aedat", "evt"]) -> Events:
    try:
        import faery
    except ImportError as error:
        raise UsageError("AEDAT 4 and EVT files need an extra: pip install 'fedsnn[cameras]'.") from error

    refuse_large(Path(path).stat().st_size)
    try:
        stream = faery.events_stream_from_file(path, file_type=file_type, dimensions_fallback=_UNKNOWN_SENSOR)
        width, height = stream.dimensions()
        events = np.concatenate([np.zeros(0, faery.EVENTS_DTYPE), *stream])
    except Exception as error:
        raise DataError(f"it is damaged or cut off ({error}).") from error
    sensor = None if (width, height) == _UNKNOWN_SENSOR else (width, height)
    return Events.checked(events["t"], events["x"], events["y"], events["on"], sensor=sensor)
