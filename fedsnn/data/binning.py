"""Turning events into spikes: bin width, duration, crop, downsampling and polarity."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from fedsnn.data.events import Events
from fedsnn.data.examples import MAX_CELLS, Cells, Grid
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Count, PositiveCount

Crop = tuple[Count, Count, PositiveCount, PositiveCount]  # x, y, width, height
_LONGEST_MS = 10**12


@dataclass(frozen=True, kw_only=True)
class Binning:
    """A bin holds 1 if any event fell in it. The input is `x·height + y`, or twice that plus polarity."""

    sensor: tuple[int, int]
    dt_ms: float
    duration_ms: float
    polarity: bool = False
    crop: tuple[int, int, int, int] | None = None
    downsample: int = 1

    @cached_property
    def grid(self) -> Grid:
        left, top, width, height = self._window
        if left + width > self.sensor[0] or top + height > self.sensor[1]:
            raise UsageError(
                f"data.crop={list(self._window)} leaves the {self.sensor[0]} × {self.sensor[1]} sensor: "
                "give [x, y, width, height] inside it."
            )
        shape = (self._reduced(width), self._reduced(height), 2)
        axes = 3 if self.polarity else 2 if self.sensor[1] > 1 else 1
        return Grid(-(-self._duration_us // self._dt_us), shape[:axes], self.dt_ms)

    def cells(self, events: Events, start: int | None) -> Cells:
        """The spikes of a recording that starts at time `start`, or with None at its earliest event."""
        inputs = self.grid.inputs
        if not len(events):
            return np.zeros(0, np.int32)
        refuse_outside(events, self.sensor)
        earliest = int(events.t.min())
        if start is not None and earliest < start:
            event = int(events.t.argmin())
            raise DataError(f"event {event} is at {earliest} µs, before the recording's start.")
        t, x, y = events.t - (earliest if start is None else start), events.x, events.y
        kept = t < self._duration_us
        left, top, width, height = self._window
        if self.crop:
            x, y = x - left, y - top
            kept &= (x >= 0) & (x < width) & (y >= 0) & (y < height)
        if self.downsample > 1:
            x, y = x // self.downsample, y // self.downsample
        pixel = x * self._reduced(height) + y
        cells = (t // self._dt_us).astype(np.int32) * inputs
        cells += 2 * pixel + events.p if self.polarity else pixel
        return distinct(cells[kept])

    def _reduced(self, length: int) -> int:
        return -(-length // self.downsample)

    @cached_property
    def _window(self) -> tuple[int, int, int, int]:
        if self.downsample > MAX_CELLS:
            raise UsageError(f"data.downsample={self.downsample} is larger than any sensor.")
        return self.crop or (0, 0, *self.sensor)

    @cached_property
    def _dt_us(self) -> int:
        return microseconds(self.dt_ms, "dt_ms")

    @cached_property
    def _duration_us(self) -> int:
        return microseconds(self.duration_ms, "duration_ms")


def microseconds(milliseconds: float, key: str) -> int:
    exact = Fraction(str(milliseconds)) * 1000
    if exact.denominator != 1 or milliseconds > _LONGEST_MS:
        raise UsageError(f"data.{key}={milliseconds:g} must be a multiple of 0.001, up to {_LONGEST_MS:g}.")
    return int(exact)


def refuse_outside(events: Events, sensor: tuple[int, int]) -> None:
    if len(events) and (events.x.max() >= sensor[0] or events.y.max() >= sensor[1]):
        event = int(np.argmax((events.x >= sensor[0]) | (events.y >= sensor[1])))
        raise DataError(
            f"event {event} is at ({events.x[event]}, {events.y[event]}), "
            f"outside the {sensor[0]} × {sensor[1]} sensor."
        )


def distinct(cells: Cells) -> Cells:
    """Like `np.unique`, which takes several times as long on arrays of this size."""
    cells = np.sort(cells)
    first = np.ones(len(cells), bool)
    np.not_equal(cells[1:], cells[:-1], out=first[1:])
    return cells[first]
