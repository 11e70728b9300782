"""What a recording holds, in the few forms that all readers give."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.data.digests import EMPTY, coded_digest, digest_of
from fedsnn.data.examples import Coded, Segment
from fedsnn.data.signals import Signal
from fedsnn.errors import DataError

MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
LATEST_US = 1 << 53  # 285 years: room for times since 1970, and exact as a float
LARGEST_VALUE = 1e18  # its square still fits float32
_LARGEST_COORDINATE = 1 << 22
_CURE_FOR_VALUES = (
    " For counts or other values, set data.values=true; for a signal, data.rate_hz; and for rows of events, "
    "data.columns, such as [x,y,p,t]."
)
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # each colour's share of grey, as in Pillow
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


@dataclass(frozen=True, eq=False)
class Events:
    """Times in microseconds, in any order; pixel coordinates; and polarities of 0 and 1, or of 1 and 2."""

    kind: ClassVar[str] = "events"

    t: NDArray[np.int64]
    x: NDArray[np.int32]
    y: NDArray[np.int32]
    p: NDArray[np.int32]
    sensor: tuple[int, int] | None = None  # width and height, where the file or its format gives them
    remark: str | None = None  # what was mended, for the user
    fields: str | None = None  # those that a table had
    is_turned: bool = False  # whether x and y count from the far corner of a sensor whose size is unknown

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
        """Events from columns of any number type. Polarity is ±1, 0/1, 1/2 or boolean."""
        scale = MICROSECONDS[time_unit]
        t = _column(t, "time", -LATEST_US // scale, LATEST_US // scale, whole=False)
        x = _column(x, "x", 0, _LARGEST_COORDINATE)
        y = np.zeros(len(t), np.int32) if y is None else _column(y, "y", 0, _LARGEST_COORDINATE)
        p = np.zeros(len(t), np.int32) if p is None else _column(p, "polarity", -1, 2)
        if len(p) and p.min() < 1:
            _column(p, "polarity", -1, 1)
        if not len(t) == len(x) == len(y) == len(p):
            raise DataError("its times, coordinates and polarities differ in length.")
        # Widened first: 0.5 s in float16 would overflow as microseconds.
        t = np.rint(t.astype(np.float64) * scale) if t.dtype.kind == "f" else t.astype(np.int64) * scale
        return cls(
            t.astype(np.int64), x.astype(np.int32), y.astype(np.int32), p.astype(np.int32).clip(0), sensor
        )

    def within(self, segment: Segment) -> "Events":
        """The events that a label names, on a clock that begins with it."""
        inside = np.flatnonzero((self.t >= segment.start_us) & (self.t < segment.stop_us))
        return self.taken(inside, segment.start_us)

    def turned_on(self, sensor: tuple[int, int]) -> "Events":
        """The events with x and y counted from the upper left of this sensor."""
        if not self.is_turned:
            return self
        if len(self) and (self.x.max() >= sensor[0] or self.y.max() >= sensor[1]):
            return replace(self, is_turned=False)  # whoever bins them names the event that lies outside
        return replace(self, x=sensor[0] - 1 - self.x, y=sensor[1] - 1 - self.y, is_turned=False)

    def in_time_order(self) -> "Events":
        """The events sorted by their times."""
        return self.taken(np.argsort(self.t, kind="stable"), 0)

    def taken(self, chosen: Any, start: int) -> "Events":
        """The events that an index chooses, on a clock that begins at `start`."""
        t, x, y, p = (column[chosen] for column in (self.t, self.x, self.y, self.p))
        return replace(self, t=t - start, x=x, y=y, p=p, remark=None)

    def digest(self) -> int:
        """A digest of the events, which their order and the time of the first do not change."""
        if not len(self):
            return EMPTY
        mixed = (self.t - self.t.min()).view(np.uint64)
        mixed *= _MIXERS[0]
        mixed += (self.x * np.int32(8191) + self.y * np.int32(2) + (self.p - self.p.min())).view(np.uint32)
        mixed *= _MIXERS[1]
        mixed ^= mixed >> np.uint64(32)
        return digest_of(np.array([mixed.sum(), len(self)], "<u8"))


@dataclass(frozen=True, eq=False)
class Sound:
    """The samples of a sound file."""

    kind: ClassVar[str] = "audio"

    samples: NDArray[np.float64]  # one channel, at any scale
    rate: int

    @property
    def duration_us(self) -> int:
        """Its length in microseconds."""
        return len(self.samples) * 1_000_000 // self.rate

    def within(self, segment: Segment) -> "Sound":
        """The part that a label names."""
        start_s, stop_s, length = segment.start_us / 1e6, segment.stop_us / 1e6, len(self.samples)
        first, stop = round(start_s * self.rate), round(stop_s * self.rate)
        if not 0 <= first < min(stop, length) or stop > length + self.rate:
            raise DataError(
                f"its label from {start_s:g} to {stop_s:g} s does not fit its {length / self.rate:g} s."
            )
        return Sound(self.samples[first:stop], self.rate)

    def digest(self) -> int:
        """A digest of the samples, which their volume does not change."""
        peak = abs(self.samples).max(initial=0)
        return digest_of((self.samples / peak).astype("<f4")) if peak else EMPTY


@dataclass(frozen=True, eq=False)
class Picture:
    """The pixels of a picture, with 8 bits each or with 16."""

    kind: ClassVar[str] = "image"

    pixels: NDArray[Any]  # height × width × 1 or 3 colours

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def converted(self, size: tuple[int, int], colours: int) -> "Picture":
        """The picture in another size, and in grey or in colour."""
        if (self.size, self.pixels.shape[2]) == (size, colours):
            return self
        from PIL import Image

        if self.pixels.dtype != np.uint8:  # Pillow has more than 8 bits only for one colour at a time
            planes = self.pixels.astype(np.float32)
            if planes.shape[2] != colours:
                planes = planes.repeat(3, axis=2) if colours == 3 else planes @ _LUMA
            images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes.transpose(2, 0, 1))
            return Picture(
                np.dstack([np.asarray(image.resize(size, Image.Resampling.BILINEAR)) for image in images])
            )
        image = Image.fromarray(self.pixels if self.pixels.shape[2] == 3 else self.pixels[..., 0])
        image = image.convert("RGB" if colours == 3 else "L").resize(size, Image.Resampling.BILINEAR)
        return Picture(np.atleast_3d(np.asarray(image)))

    def digest(self) -> int:
        """A digest of the pixels."""
        return digest_of(self.pixels) if self.pixels.any() else EMPTY


@dataclass(frozen=True, eq=False)
class Raster:
    """An array that has steps already."""

    kind: ClassVar[str] = "spikes"

    array: NDArray[Any]  # steps × inputs, which may have several axes
    frames: bool = False  # whether it holds counts, shaped steps × polarity × height × width
    axes: tuple[str, str] = ("step", "input")

    @property
    def is_binary(self) -> bool:
        """Whether it holds only 0 and 1."""
        with np.errstate(invalid="ignore"):
            return np.count_nonzero(self.array == 1) == np.count_nonzero(self.array)

    def refuse_values(self, cure: str = _CURE_FOR_VALUES) -> None:
        """Raise `DataError` unless it holds only 0 and 1."""
        if not self.is_binary:
            self.refuse_impossible()
            self._refuse((self.array != 0) & (self.array != 1), f"and spikes must be 0 or 1.{cure}")

    def refuse_impossible(self) -> None:
        """Raise `DataError` if it holds NaN or a number too large to train on."""
        with np.errstate(invalid="ignore", over="ignore"):
            if self.array.dtype.kind == "f":
                self._refuse(~(abs(self.array.astype(float)) <= LARGEST_VALUE), "which is impossible.")

    def _refuse(self, wrong: NDArray[np.bool_], cause: str) -> None:
        if wrong.any():
            position = int(np.argmax(wrong))
            row, column = divmod(position, math.prod(self.array.shape[1:]))
            place = f"{self.axes[0]} {row}, {self.axes[1]} {column}"
            raise DataError(f"{place} holds {self.array.flat[position]:g}, {cause}")

    def digest(self) -> int:
        """The digest of its spikes."""
        cells = np.flatnonzero(self.array)
        return coded_digest(Coded(cells, None if self.is_binary else self.array.flat[cells]))


Content = Events | Sound | Signal | Picture | Raster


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
