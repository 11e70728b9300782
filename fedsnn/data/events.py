"""The events of one recording, in the one form that all readers give."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.errors import DataError

MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
LATEST_US = 1 << 53  # 285 years: room for times since 1970, and exact as a float
_LARGEST_COORDINATE = 1 << 22


@dataclass(frozen=True, eq=False)
class Events:
    """Times in microseconds, in any order; pixel coordinates; and polarities of 0 or 1."""

    t: NDArray[np.int64]
    x: NDArray[np.int32]
    y: NDArray[np.int32]
    p: NDArray[np.int32]
    sensor: tuple[int, int] | None = None  # width and height, where the file or its format gives them

    def __len__(self) -> int:
        return len(self.t)

    @classmethod
    def checked(
        cls,
        t: ArrayLike,
        x: ArrayLike,
        y: ArrayLike | None,
        p: ArrayLike | None,
        time_unit: str = "us",
        sensor: tuple[int, int] | None = None,
    ) -> "Events":
        """From columns of any number type. Polarity is ±1, 0/1 or boolean."""
        scale = MICROSECONDS[time_unit]
        t = _column(t, "time", -LATEST_US // scale, LATEST_US // scale, whole=False)
        x = _column(x, "x", 0, _LARGEST_COORDINATE)
        y = np.zeros(len(t), np.int32) if y is None else _column(y, "y", 0, _LARGEST_COORDINATE)
        p = np.zeros(len(t), np.int32) if p is None else _column(p, "polarity", -1, 1)
        if not len(t) == len(x) == len(y) == len(p):
            raise DataError("its times, coordinates and polarities differ in length.")
        # Widened first: 0.5 s in float16 would overflow as microseconds.
        t = np.rint(t.astype(np.float64) * scale) if t.dtype.kind == "f" else t.astype(np.int64) * scale
        return cls(
            t.astype(np.int64), x.astype(np.int32), y.astype(np.int32), (p > 0).astype(np.int32), sensor
        )


def _column(values: ArrayLike, name: str, lowest: int, highest: int, whole: bool = True) -> NDArray[Any]:
    column = np.asarray(values)
    if column.ndim != 1 or column.dtype.kind not in "biuf":
        raise DataError(f"its {name} must be one number for each event.")
    if column.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # a signalling NaN
            column = column.astype(np.float64)
    elif not len(column) or lowest <= int(column.min()) <= int(column.max()) <= highest:
        return column
    valid = (column >= lowest) & (column <= highest)
    if whole and column.dtype.kind == "f":
        valid &= column == np.floor(np.where(valid, column, 0))
    if not valid.all():
        event = int(np.argmin(valid))
        raise DataError(f"event {event} has the impossible {name} {column[event]:g}.")
    return column
