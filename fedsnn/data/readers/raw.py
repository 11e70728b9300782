"""Reading a whole recording, within a size limit."""

import os
from pathlib import Path

from fedsnn.errors import DataError

MAX_RECORDING_BYTES = 1 << 30


def refuse_large(size: int) -> None:
    if size > MAX_RECORDING_BYTES:
        raise DataError(f"it holds {size:,} bytes, above the limit of 1 GiB for one recording: cut it up.")


def read_bytes(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path takes longer than the read)
        refuse_large(os.fstat(file.fileno()).st_size)
        return file.readall()
