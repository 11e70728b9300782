"""Choosing the encoding of the user's own events and arrays, by filling in what was not set."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedsnn.data.convert.recordings import visited
from fedsnn.data.convert.source import DataSource
from fedsnn.data.convert.survey import Survey, choose_timing
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.events import Binning, Crop, Start
from fedsnn.data.encoders.rasters import RasterCoding, Rebinning
from fedsnn.data.examples import Recording
from fedsnn.data.readers.contents import Raster
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Positive, PositiveCount

Load = Callable[[Any], Any]


class Choice(NamedTuple):
    """An encoding that was chosen for the user."""

    encoding: Encoding
    notes: Sequence[str] = ()  # what to tell the user
    measured: Sequence[str] = ()  # the keys to give, so that the recordings decide none of it


@dataclass(frozen=True, kw_only=True)
class OwnData(DataSource):
    """The transforms of a data set that we know nothing about. Null means: work it out, or leave it."""

    dt_ms: Positive | None = None
    duration_ms: Positive | None = None
    polarity: bool | None = None
    crop: Crop | None = None
    downsample: PositiveCount | None = None
    values: bool | None = None

    def refuse(self, kind: str, *keys: str) -> None:
        """Raise an error if any of these keys is set, since it would have no effect on this `kind`."""
        for key in keys:
            if getattr(self, key, None) is not None:
                raise UsageError(f"data.{key} does not apply to {kind}: leave it out.")

    def unset(self, *keys: str) -> list[str]:
        """Those of the keys that have no value."""
        return [key for key in keys if getattr(self, key) is None]

    @property
    def rebinning(self) -> Rebinning:
        """The transforms that these keys ask of examples that are binned already."""
        return Rebinning(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Rebinning)})

    def choose_for_events(
        self, recordings: Sequence[Recording], load: Load, sensor: tuple[int, int] | None, start: Start | None
    ) -> Choice:
        """The binning of these events. `sensor` and `start` are given, or implied by the source."""
        dt_ms, duration_ms = self.dt_ms, self.duration_ms
        choices: list[str] = []
        camera, polarities = None, (0, 1)
        needed = {"sensor": sensor, "start": start, "duration_ms": duration_ms}
        self.require_declared(measured := [key for key, value in needed.items() if value is None])
        if sensor and start and self.declared:
            dt_ms, duration_ms, choices = choose_timing(np.zeros(0, np.int64), dt_ms, duration_ms)
        elif (
            sensor
            and start
            and dt_ms
            and duration_ms
            and (first := _events_with_off_as_0(recordings[0], load))
        ):
            camera = first.sensor
        else:
            survey = Survey.of(recordings, load)
            camera, polarities = next(iter(survey.stated_sensors), None), survey.polarities
            if sensor is None:
                sensor = survey.sensor()
                choices.append(f"Chose data.sensor=[{sensor[0]}, {sensor[1]}], from the recordings.")
            if start is None:
                start, note = survey.start(duration_ms)
                choices.append(note)
            lengths = survey.last + 1 - (0 if start == "zero" else survey.first)
            dt_ms, duration_ms, notes = choose_timing(lengths, dt_ms, duration_ms)
            choices += notes
        if self.polarity is None and polarities[0] != polarities[1]:
            choices.append(
                "Chose data.polarity=false, which merges ON and OFF events. true keeps them apart."
            )
        binning = Binning(
            sensor=sensor,
            start=start,
            dt_ms=dt_ms,
            duration_ms=duration_ms,
            polarity=bool(self.polarity),
            crop=self.crop,
            downsample=self.downsample or 1,
            values=bool(self.values),
            on=2 if polarities[1] == 2 else 1,
            camera=camera,
        )
        measured += ["declared"] * (binning.on == 2 or camera not in (None, sensor))
        return Choice(Encoding(binning), choices, measured)

    def choose_for_rasters(
        self,
        recordings: Sequence[Recording],
        load: Load,
        steps: int | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> Choice:
        """The coding of arrays of steps × inputs. They have no time scale, so `dt_ms` only states one."""
        if self.duration_ms is not None and self.dt_ms is None:
            raise UsageError("data.duration_ms needs data.dt_ms here, to say how long the arrays' steps are.")
        shapes: list[tuple[int, ...]] = []

        def holds_counts(handle: Any) -> bool:
            raster: Raster = load(handle)
            if not (raster.frames or self.values):
                raster.refuse_values()
            if shapes and raster.array.shape[1:] != shapes[0][1:]:
                raise DataError(
                    f"its inputs are {raster.array.shape[1:]}, and the first's are {shapes[0][1:]}."
                )
            shapes.append(raster.array.shape)
            return raster.frames and (self.values is not None or not raster.is_binary)

        frames, choices = (
            False,
            [] if self.dt_ms else ["The steps have no stated length: each counts as 1 ms."],
        )
        measured = [key for key, value in (("steps", steps), ("shape", shape)) if value is None]
        if measured or not self.declared:
            frames = any([counts for _, _, counts in visited(recordings, holds_counts)])  # noqa: C419 (all are read)
            lengths = {each[0] for each in shapes}
            if len(lengths) > 1 and not steps:
                choices.append(f"Padded recordings of {min(lengths)} steps or more to {max(lengths)}.")
            if frames and self.values is None:
                choices.append("Chose data.values=true, as the frames hold counts. false makes each a spike.")
            if not max(lengths) or not all(shapes[0][1:]):
                raise DataError("The arrays have no steps or no inputs.")
            steps, shape = steps or max(lengths), shape or (shapes[0][:0:-1] if frames else shapes[0][1:])
        assert steps and shape
        coding = RasterCoding(
            steps=steps,
            shape=shape,
            dt_ms=self.dt_ms or 1,
            values=frames if self.values is None else self.values,
            frames=frames,
        )
        encoding = Encoding(coding).then(dataclasses.replace(self.rebinning, dt_ms=None))
        return Choice(encoding, choices, measured + ["declared"] * frames)


def _events_with_off_as_0(recording: Recording, load: Load) -> Any:
    """The recording's events if any has polarity 0, which shows how the files write OFF. Otherwise None."""
    try:
        events = load(recording.handle)
    except DataError:
        return None  # the survey will name it, together with any other faults
    return events if len(events) and events.p.min() == 0 else None
