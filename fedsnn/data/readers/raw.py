"""Reading the bytes of recordings, whole and within a size limit."""

import os
import zipfile
from pathlib import Path

from fedsnn.errors import DataError

MAX_RECORDING_BYTES = 1 << 30


def refuse_large(size: int) -> None:
    if size > MAX_RECORDING_BYTES:
        raise DataError(f"it holds {size:,} bytes, above the limit of 1 GiB for one recording: cut it up.")


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The files of an archive. Damage to its directory, which has no checksum, must not hide one."""
    for info in archive.infolist():
        archive.open(info).close()  # this compares the name with its second copy
        if b"PK\x01\x02" in info.comment + info.extra:
            raise zipfile.BadZipFile("one entry of its directory runs into the next")
    return [info for info in archive.infolist() if not info.is_dir()]


def read_bytes(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path takes longer than the read)
        refuse_large(os.fstat(file.fileno()).st_size)
        return file.readall()
