"""Converting the user's own recordings (events, sound or ready spikes), filling in what was not set."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.audio import FilterBank
from fedsnn.data.binning import Binning, Crop, microseconds
from fedsnn.data.events import Events
from fedsnn.data.examples import Cells, Conversion, Grid
from fedsnn.data.readers.wav import Sound
from fedsnn.data.recordings import Recording, encoded, faults_at, placed
from fedsnn.data.source import DataSource
from fedsnn.data.survey import Survey, choose_timing
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Positive, PositiveCount

Start = Literal["zero", "first_event"]
Sensor = tuple[PositiveCount, PositiveCount]


@dataclass(frozen=True, kw_only=True)
class OwnData(DataSource):
    """The transforms of a data set that we know nothing about. Null means: work it out, or leave it."""

    dt_ms: Positive | None = None
    duration_ms: Positive | None = None
    polarity: bool | None = None
    crop: Crop | None = None
    downsample: PositiveCount | None = None

    def refuse(self, kind: str, *keys: str) -> None:
        """A key that would have no effect is an error."""
        for key in keys:
            if getattr(self, key, None) is not None:
                raise UsageError(f"data.{key} does not apply to {kind}: leave it out.")

    def convert_events(
        self,
        recordings: Sequence[Recording],
        load: Callable[[Any], Events],
        sensor: tuple[int, int] | None,
        start: Start | None,
    ) -> Conversion:
        dt_ms, duration_ms, choices = self.dt_ms, self.duration_ms, []
        if not (sensor and start and dt_ms and duration_ms):
            survey = Survey.of(recordings, load)
            if sensor is None:
                sensor = survey.sensor()
                choices.append(f"Chose data.sensor=[{sensor[0]}, {sensor[1]}], from the recordings.")
            if start is None:
                start = "zero" if survey.starts_at_zero() else "first_event"
                choices.append(f"Chose data.start={start}, from the times of the first events.")
            lengths = survey.last + 1 - (0 if start == "zero" else survey.first)
            dt_ms, duration_ms, notes = choose_timing(lengths, dt_ms, duration_ms)
            choices += notes
        binning = self._binning(sensor, dt_ms, duration_ms, bool(self.polarity))
        origin = 0 if start == "zero" else None
        examples = encoded(recordings, lambda handle: binning.cells(load(handle), origin))
        return Conversion(binning.grid, examples, tuple(choices))

    def convert_sounds(
        self, recordings: Sequence[Recording], load: Callable[[Any], Sound], bands: int
    ) -> Conversion:
        self.refuse("audio", "polarity", "crop", "downsample")
        extents = []
        for place, recording in placed(recordings):
            with faults_at(place):
                sound = load(recording.handle)
            extents.append((sound.duration_us, sound.rate))
        lengths, rates = np.array(extents).T
        dt_ms, duration_ms, choices = choose_timing(lengths, self.dt_ms, self.duration_ms)
        bank = FilterBank(bands=bands, rate=int(rates.min()), dt_ms=dt_ms, duration_ms=duration_ms)
        return Conversion(
            bank.grid, encoded(recordings, lambda handle: bank.cells(load(handle))), tuple(choices)
        )

    def convert_rasters(
        self, recordings: Sequence[Recording], load: Callable[[Any], NDArray[np.bool_]]
    ) -> Conversion:
        """Arrays of steps × inputs have no time scale, so here `dt_ms` says how long their steps are."""
        if self.duration_ms is not None and self.dt_ms is None:
            raise UsageError("data.duration_ms needs data.dt_ms here, to say how long the arrays' steps are.")
        shapes: list[tuple[int, ...]] = []
        for place, recording in placed(recordings):
            with faults_at(place):
                shapes.append(load(recording.handle).shape)
                if shapes[-1][1:] != shapes[0][1:]:
                    raise DataError(f"its inputs are {shapes[-1][1:]}, and the first's are {shapes[0][1:]}.")
        lengths = {shape[0] for shape in shapes}
        choices = [] if self.dt_ms else ["The steps have no stated length: each counts as 1 ms."]
        if len(lengths) > 1:
            choices.append(f"Padded recordings of {min(lengths)} steps or more to {max(lengths)}.")
        grid, transform = self.regrid(Grid(max(lengths), shapes[0][1:], self.dt_ms or 1))
        examples = encoded(recordings, lambda handle: transform(np.flatnonzero(load(handle))))
        return Conversion(grid, examples, tuple(choices))

    def regrid(self, old: Grid) -> tuple[Grid, Callable[[Cells], Cells]]:
        """The transforms for spikes that are binned already, each treated as an event at its step's start."""
        old_dt = microseconds(old.dt_ms, "dt_ms")
        dt_ms, duration_ms = self.dt_ms or old.dt_ms, self.duration_ms or old.steps * old_dt / 1000
        for key, value in ("dt_ms", dt_ms), ("duration_ms", duration_ms):
            if microseconds(value, key) % old_dt:
                raise UsageError(f"data.{key}={value:g} must be a multiple of the data's {old.dt_ms:g} ms.")
        apart = len(old.shape) == 3 and old.shape[2] == 2
        if self.polarity and not apart:
            raise UsageError("data.polarity=true is not possible: these spikes have their polarities merged.")
        if len(old.shape) - apart > 2:
            self.refuse(f"inputs shaped {old.shape}", "polarity", "crop", "downsample")
        spatial = self.crop or (self.downsample or 1) > 1 or (apart and self.polarity is False)
        if not spatial and (dt_ms, microseconds(duration_ms, "")) == (old.dt_ms, old.steps * old_dt):
            return old, lambda cells: cells
        polarities = 2 if apart else 1
        height = old.inputs // (old.shape[0] * polarities)
        binning = self._binning(
            (old.shape[0], height), dt_ms, duration_ms, apart and self.polarity is not False
        )

        def transform(cells: Cells) -> Cells:
            step, *place = np.unravel_index(cells, (old.steps, old.shape[0], height, polarities))
            x, y, p = (column.astype(np.int32) for column in place)
            return binning.cells(Events(step * old_dt, x, y, p), 0)

        return binning.grid if spatial else dataclasses.replace(binning.grid, shape=old.shape), transform

    def _binning(self, sensor: tuple[int, int], dt_ms: float, duration_ms: float, apart: bool) -> Binning:
        return Binning(
            sensor=sensor,
            dt_ms=dt_ms,
            duration_ms=duration_ms,
            polarity=apart,
            crop=self.crop,
            downsample=self.downsample or 1,
        )
