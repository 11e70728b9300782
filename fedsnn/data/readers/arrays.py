"""Recordings as NumPy arrays, in memory or in `.npy` and `.npz` files. Nothing is unpickled."""

import io
import math
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.data.events import Events
from fedsnn.data.readers.raw import read_bytes, refuse_large, zip_members
from fedsnn.errors import DataError

_FIELDS = {
    "t": ("t", "time", "times", "timestamp"),
    "x": ("x",),
    "y": ("y",),
    "p": ("p", "polarity", "on"),
}


def read_numpy(path: str | Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The array of a `.npy` file, or the arrays of a `.npz` file that has several."""
    content = read_bytes(path)
    try:
        if not content.startswith(b"PK"):
            return _parsed(content)
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            refuse_large(sum(info.file_size for info in zip_members(archive)))
            arrays = {name.removesuffix(".npy"): _parsed(archive.read(name)) for name in archive.namelist()}
    except DataError:
        raise
    except Exception as error:  # NumPy evaluates the header as Python literals, which fails in many ways
        cause = str(error).partition("\n")[0]
        raise DataError(f"it is not a NumPy file that can be read ({cause}).") from error
    return arrays.popitem()[1] if len(arrays) == 1 else arrays


def _parsed(content: bytes) -> NDArray[Any]:
    """Unlike `np.load`, this allocates nothing on the word of the header."""
    file, formats = io.BytesIO(content), np.lib.format
    old = formats.read_magic(file) == (1, 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        shape, fortran, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(
            file
        )
    if dtype.hasobject:
        raise DataError("it holds Python objects, which could run code: save plain or structured arrays.")
    size = math.prod(shape) * dtype.itemsize
    if len(content) - file.tell() != size:
        raise DataError(f"it holds {len(content) - file.tell():,} bytes where its header promises {size:,}.")
    return np.frombuffer(content, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")


def field_names(recording: Any) -> list[str]:
    """The columns of a structured array, a dict or a data frame; none for a plain array."""
    if isinstance(recording, Mapping) or hasattr(recording, "columns"):
        return list(recording)
    return list(getattr(getattr(recording, "dtype", None), "names", None) or ())


def as_events(recording: Any, time_unit: str | None) -> Events:
    """From the fields `t` and `x`, with `y` and `p` if they are there."""
    names = field_names(recording)
    t, x, y, p = (
        next((recording[alias] for alias in aliases if alias in names), None) for aliases in _FIELDS.values()
    )
    if t is None or x is None:
        raise DataError("events need the named fields t and x, and may have y and p.")
    missing = [column for column in (y, p) if column is None]
    if missing and len(names) > len(_FIELDS) - len(missing):  # a misnamed y or p must not be dropped
        raise DataError(f"its fields are {', '.join(map(str, names))}: name them t, x, y and p.")
    if time_unit is None and np.size(t) and np.asarray(t).dtype.kind == "f":
        raise DataError("its times are not integers, so their unit is unclear: set time_unit to s, ms or us.")
    return Events.checked(t, x, y, p, time_unit or "us")


def as_raster(values: ArrayLike, axes: tuple[str, str] = ("step", "input")) -> NDArray[np.bool_]:
    """Zeros and ones of any number type, with two or more axes, as booleans."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError("its rows differ in length.") from error
    if array.ndim < 2 or array.dtype.kind not in "biuf":
        raise DataError(f"it must be numbers shaped {axes[0]}s × {axes[1]}s, not {array.dtype}{array.shape}.")
    with np.errstate(invalid="ignore"):
        spikes = array == 1
        if np.count_nonzero(spikes) == np.count_nonzero(array):
            return spikes
        position = int(np.argmax(~spikes & (array != 0)))
    row, column = divmod(position, math.prod(array.shape[1:]))
    raise DataError(
        f"{axes[0]} {row}, {axes[1]} {column} holds {array.flat[position]:g}, and spikes must be 0 or 1."
    )
