"""Working out the binning of the user's own recordings from the recordings themselves."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.binning import microseconds
from fedsnn.data.events import Events
from fedsnn.data.recordings import Recording, faults_at, placed
from fedsnn.errors import DataError

MAX_CHOSEN_STEPS = 50
_USUAL_SHARE = 0.9


@dataclass(frozen=True)
class Survey:
    """The extent of each recording that has events, from one pass over them all."""

    places: list[str]
    first: NDArray[np.int64]
    last: NDArray[np.int64]
    sizes: NDArray[np.int64]  # recordings × (width, height) that the events reach
    stated_sensors: dict[tuple[int, int], str]  # each with the first recording that states it

    @classmethod
    def of(cls, recordings: Sequence[Recording], load: Callable[[Any], Events]) -> "Survey":
        places, extents = [], []
        sensors: dict[tuple[int, int], str] = {}
        for place, recording in placed(recordings):
            with faults_at(place):
                events = load(recording.handle)
            if events.sensor:
                sensors.setdefault(events.sensor, place)
            if len(events):
                places.append(place)
                extents.append((events.t.min(), events.t.max(), events.x.max() + 1, events.y.max() + 1))
        if not extents:
            raise DataError("no recording has an event.")
        table = np.array(extents, np.int64)
        return cls(places, table[:, 0], table[:, 1], table[:, 2:], sensors)

    def sensor(self) -> tuple[int, int]:
        """The size that the files state, or else the size that their events reach."""
        if len(self.stated_sensors) > 1:
            (one, _), (other, place), *_ = self.stated_sensors.items()
            raise DataError(f"{place}: its sensor is {other}, and an earlier recording's is {one}.")
        if self.stated_sensors:
            return next(iter(self.stated_sensors))
        # Where nearly all recordings end at one edge, a pixel beyond it is damage and not a larger sensor.
        usual = np.quantile(self.sizes, 0.5, axis=0, method="lower")
        at_edge = (self.sizes == usual).mean(axis=0) >= _USUAL_SHARE
        beyond = np.flatnonzero(((self.sizes > usual) & at_edge).any(axis=1))
        if len(beyond):
            width, height = self.sizes[beyond[0]]
            raise DataError(
                f"{self.places[beyond[0]]}: its events reach x = {width - 1} and y = {height - 1}, outside "
                f"the others' {usual[0]} × {usual[1]} sensor. If that is no damage, set data.sensor."
            )
        width, height = self.sizes.max(axis=0).tolist()
        return width, height

    def starts_at_zero(self) -> bool:
        """Whether each recording has its own clock, so that the silence before its first event counts."""
        if self.first.min() < 0:
            return False
        if (self.first == self.last).all():  # single events: their time can only mean a latency
            return True
        start, length = np.quantile([self.first, self.last - self.first], _USUAL_SHARE, 1, method="higher")
        return bool(start <= length)


def choose_timing(
    lengths_us: NDArray[np.int64], dt_ms: float | None, duration_ms: float | None
) -> tuple[float, float, list[str]]:
    """The step and the duration, each the user's or else chosen, and what to tell the user."""
    notes = []
    if duration_ms is None:
        # One overlong recording, or one damaged time, must not squeeze all others into a few steps.
        usual = np.quantile(lengths_us, _USUAL_SHARE, method="lower")
        duration = max(int(lengths_us[lengths_us <= 2 * usual].max()), 1)
    else:
        duration = microseconds(duration_ms, "duration_ms")
    if dt_ms is None:
        widths = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
        dt_ms = next(width for width in widths if width * MAX_CHOSEN_STEPS >= duration) / 1000
        notes.append(f"Chose data.dt_ms={dt_ms:.15g}, for at most {MAX_CHOSEN_STEPS} steps.")
    if duration_ms is None:
        dt = microseconds(dt_ms, "dt_ms")
        duration = -(-duration // dt) * dt
        duration_ms = duration / 1000
        notes.append(f"Chose data.duration_ms={duration_ms:.15g}, from the lengths of the recordings.")
    if cut := np.count_nonzero(lengths_us > duration):
        notes.append(f"Recordings cut at {duration_ms:.15g} ms: {cut:,} of {len(lengths_us):,}.")
    return dt_ms, duration_ms, notes
