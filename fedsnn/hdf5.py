"""The only way in which this package opens HDF5 files: without unpickling, and writing atomically."""

import errno
import json
import pickle
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import tables
import tables.atom
import tables.attributeset

from fedsnn.errors import DataError
from fedsnn.files import DISK_FULL, atomic_path

_LOCK = threading.RLock()  # PyTables is not thread-safe
_OUT_OF_ROOM = ("truncated file", *(f"errno = {code}," for code in DISK_FULL))
_NEARLY_FULL_BYTES = 1 << 20


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise pickle.UnpicklingError("fedsnn neither reads nor writes pickles")


@contextmanager
def _without_pickle() -> Iterator[None]:
    """PyTables unpickles attributes as it opens a node, which would let a file run code."""
    modules: list[Any] = [tables.attributeset, tables.atom]
    with _LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", tables.NaturalNameWarning)
        warnings.simplefilter("ignore", tables.PerformanceWarning)
        warnings.filterwarnings("ignore", module="tables")  # about foreign nodes that we do not read
        originals = [module.pickle for module in modules]
        for module in modules:
            module.pickle = SimpleNamespace(**{**vars(pickle), "loads": _refuse, "dumps": _refuse})
        try:
            yield
        finally:
            for module, original in zip(modules, originals, strict=True):
                module.pickle = original


@contextmanager
def read_hdf5(path: Path) -> Iterator[tables.File]:
    """Open a file to read. Damage that the library meets inside the block becomes a `DataError`."""
    if not path.is_file():
        raise DataError(f"{path} does not exist or is not a file.")
    try:
        with _without_pickle(), tables.open_file(str(path), "r") as file:
            yield file
    except (tables.HDF5ExtError, tables.NoSuchNodeError, pickle.UnpicklingError, OSError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise DataError(f"{path} is damaged or is not the HDF5 file expected: {cause}") from error


@contextmanager
def write_hdf5(path: Path) -> Iterator[tables.File]:
    """Write a new file, which takes the place of `path` only once it is whole."""
    with atomic_path(path) as partial, _without_pickle():
        try:
            with tables.open_file(str(partial), "w") as file:
                yield file
            # HDF5 does not report every failed write, but it does notice a short file on opening.
            tables.open_file(str(partial), "r").close()
        except tables.HDF5ExtError as error:
            out_of_room = any(sign in str(error) for sign in _OUT_OF_ROOM)
            if out_of_room or shutil.disk_usage(path.parent).free < _NEARLY_FULL_BYTES:
                raise OSError(errno.ENOSPC, "No space left on device") from error
            raise


def write_header(file: tables.File, kind: str, version: int, content: dict[str, Any]) -> None:
    """Store what the file is, its format version and its description, as JSON text at `/header`."""
    text = json.dumps({"kind": kind, "format": version, **content}).encode()
    file.create_carray(
        "/",
        "header",
        atom=tables.UInt8Atom(),
        shape=(len(text),),
        filters=tables.Filters(fletcher32=True),
        track_times=False,
    )[:] = np.frombuffer(text, np.uint8)


def read_header(file: tables.File, kind: str, version: int) -> dict[str, Any]:
    """The header of one of our files, if it is of this kind and no newer than `version`."""
    try:
        header = json.loads(file.root.header.read().tobytes())
        found, newer = header["kind"], header["format"] > version
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{file.filename} is not a fedsnn {kind}, or its header is damaged.") from error
    if found != kind:
        raise DataError(f"{file.filename} is a fedsnn {found}, not a {kind}.")
    if newer:
        raise DataError(f"{file.filename} has format {header['format']}: upgrade fedsnn to open it.")
    return header
