"""The keys of the user's own raw recordings, and the encoding that they ask for, for each kind."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fedsnn.data.convert.division import TestShare, with_one_spelling, with_test_split
from fedsnn.data.convert.own import Choice, Load, OwnData
from fedsnn.data.convert.pictures import scaled, standardised
from fedsnn.data.convert.recordings import visited
from fedsnn.data.convert.signal_survey import SignalSurvey, usual_rate
from fedsnn.data.convert.survey import MAX_CHOSEN_STEPS, choose_timing, usual_length
from fedsnn.data.encoders.audio import BANDS, FULL_RATE, Bands, FilterBank
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.events import Sensor, Start
from fedsnn.data.encoders.images import STEPS, Coding, ImageCoding, MaxRate, White, check_coding
from fedsnn.data.encoders.moments import Means, Spreads, check_scale, for_each
from fedsnn.data.encoders.signals import Population, SampleRate, SignalCoding, SignalEncoding
from fedsnn.data.examples import KIND_NAMES, Recording, listed, sized
from fedsnn.data.readers.contents import Picture
from fedsnn.data.readers.headers import SKIPPED, names_a_clock
from fedsnn.data.readers.reading import Reading, TimeUnit
from fedsnn.data.resampling import GAP_SAMPLES
from fedsnn.data.signals import Sampling
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import NonNegative, Positive, PositiveCount

_BINNING = ("dt_ms", "duration_ms", "polarity", "crop", "downsample", "values")
_READING = ("time_unit", "columns", "variable", "time_axis")
_KEYS = {
    "events": (*_BINNING, *_READING, "sensor", "start"),
    "audio": ("dt_ms", "duration_ms", "bands"),
    "signal": (
        *("dt_ms", "duration_ms", *_READING, "window_ms", "stride_ms", "rate_hz"),
        *("encoding", "threshold", "population", "mean", "spread", "change_spread", "max_gap_ms"),
    ),
    "image": ("coding", "steps", "max_rate", "standardise", "size", "colours", "white", "mean", "spread"),
    "spikes": (*_BINNING, "variable", "time_axis", "steps", "shape"),
}


_NEAR_RATE = 0.02  # signals whose rates differ by more are surveyed again, at one rate
_MOST_NAMES = 64


class _Signals(NamedTuple):
    """What the keys declare about a data set's signals, or what a survey found."""

    rate_hz: float
    samples: int  # the usual length
    channels: dict[str, Any]  # the fields of `SignalCoding` that describe them
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class RawData(OwnData):
    """Recordings of any kind. `conf/data/folder.yaml` explains each field."""

    test_share: TestShare | None = None
    sensor: Sensor | None = None
    start: Start | None = None
    time_unit: TimeUnit | None = None
    columns: tuple[str, ...] | None = None
    variable: str | None = None
    bands: Bands | None = None
    rate_hz: SampleRate | None = None
    window_ms: Positive | None = None
    stride_ms: Positive | None = None
    encoding: SignalEncoding | None = None
    threshold: Positive | None = None
    population: Population | None = None
    coding: Coding | None = None
    steps: PositiveCount | None = None
    max_rate: MaxRate | None = None
    standardise: bool | None = None
    size: Sensor | None = None
    colours: Literal[1, 3] | None = None
    shape: tuple[PositiveCount, ...] | None = None
    mean: Means | None = None
    spread: Spreads | None = None
    change_spread: Spreads | None = None
    white: White | None = None
    time_axis: Literal[0, 1] | None = None
    max_gap_ms: NonNegative | None = None

    def check(self) -> None:
        super().check()
        check_scale(self.mean, self.spread)
        if self.window_ms is None:
            self.refuse("a signal without data.window_ms", "stride_ms")
        else:
            self.refuse("windows, whose length is data.window_ms", "duration_ms")
        if self.test_owners is not None:
            self.refuse("a test set of whole owners", "test_share")

    @property
    def reading(self) -> Reading:
        """The keys that readers need."""
        return Reading(**{key: getattr(self, key) for key in (*_READING, "legacy")})

    def divided(
        self,
        recordings: Sequence[Recording],
        what: str,
        identify: Callable[[Sequence[Recording]], list[int]],
        exact_labels: bool = False,
    ) -> tuple[list[Recording], list[str]]:
        """The recordings that are kept, with a test split made where there is none, and notes on that."""
        if self._has_test_split(recordings):
            self.refuse(f"{what} with its own test split", "test_share")
            return self.kept(recordings, exact_labels), []
        recordings, note = with_test_split(
            with_one_spelling(recordings, exact_labels), self.test_share, self.dealing, identify
        )
        return self.kept(recordings, exact_labels), [note]

    def measured_by_division(self, recordings: Sequence[Recording]) -> list[str]:
        """`["declared"]` if one person's recordings could move another's into the test split, else `[]`."""
        has_people = any(recording.owner is not None for recording in recordings)
        return ["declared"] if has_people and not (self.declared or self._has_test_split(recordings)) else []

    def _has_test_split(self, recordings: Sequence[Recording]) -> bool:
        """Whether the data needs no test split made for it. A site and its server never make one."""
        if self.for_site or self.for_server:
            return True
        return self.test_owners is not None or any(recording.split == "test" for recording in recordings)

    def choose(
        self, kind: str, recordings: Sequence[Recording], load: Load, start: Start | None = None
    ) -> Choice:
        """The encoding for these recordings. `start` is the default where the source implies one."""
        unused = {key for keys in _KEYS.values() for key in keys}.difference(_KEYS[kind])
        self.refuse(KIND_NAMES[kind], *sorted(unused))
        if imposed := self.imposed(kind):
            return Choice(imposed, ["The recordings are encoded as those of the model were."])
        match kind:
            case "events":
                choice = self.choose_for_events(recordings, load, self.sensor, self.start or start)
            case "audio":
                choice = self._choose_for_sounds(recordings, load)
            case "signal":
                choice = self._choose_for_signals(recordings, load)
            case "image":
                choice = self._choose_for_pictures(recordings, load)
            case _:
                self.require_declared(self.unset("steps", "shape"))
                choice = self.choose_for_rasters(recordings, load, self.steps, self.shape)
        return choice._replace(encoding=dataclasses.replace(choice.encoding, reading=self.reading))

    def declared_kind(self) -> str:
        """The kind of recording that the keys are for, where there is no recording to tell."""
        telling = {"events": self.sensor, "signal": self.rate_hz, "image": self.size, "spikes": self.shape}
        kinds = [kind for kind, key in (telling | {"audio": self.bands}).items() if key]
        if not kinds:
            raise UsageError(
                "The server has no recordings, so its keys must say what the sites have. Give data.sensor "
                "for events, data.rate_hz for signals, data.size for pictures, data.bands for sound, or "
                "data.shape for arrays of spikes."
            )
        return kinds[0]

    def _choose_for_sounds(self, recordings: Sequence[Recording], load: Load) -> Choice:
        self.require_declared(measured := self.unset("duration_ms"))
        sounds = () if self.declared else visited(recordings, load)
        facts = np.array([(sound.duration_us, sound.rate) for _, _, sound in sounds], np.int64)
        lengths, rates = facts.reshape(-1, 2).T
        dt_ms, duration_ms, notes = choose_timing(lengths, self.dt_ms, self.duration_ms)
        rate = int(rates.min(initial=FULL_RATE))
        bank = FilterBank(bands=self.bands or BANDS, rate=rate, dt_ms=dt_ms, duration_ms=duration_ms)
        return Choice(Encoding(bank), notes, measured + ["declared"] * (rate < FULL_RATE))

    def _choose_for_signals(self, recordings: Sequence[Recording], load: Load) -> Choice:
        encoding = self.encoding or "level"
        if encoding != "population":
            self.refuse(
                f"data.encoding={encoding}",
                "population",
                *(["threshold"] if encoding in ("direct", "slopes") else []),
            )
        measured = self.unset(
            "rate_hz", "window_ms" if self.window_ms else "duration_ms", "columns", "mean", "spread"
        )
        self.require_declared(measured)
        rate_hz, samples, channels, notes = (
            self._declared_signals() if self.declared else self._surveyed(recordings, load)
        )
        duration_ms = self.window_ms or self.duration_ms or samples * 1000 / rate_hz
        if not (self.window_ms or self.duration_ms):
            notes.append(
                f"Chose data.duration_ms={duration_ms:.15g}, from the lengths of the recordings. "
                "data.window_ms would cut each into several examples."
            )
        per_step = max(math.ceil(round(duration_ms * rate_hz / 1000) / MAX_CHOSEN_STEPS), 1)
        dt_ms = self.dt_ms or per_step * 1000 / rate_hz
        if self.dt_ms is None:
            notes.append(f"Chose data.dt_ms={dt_ms:.15g}, for at most {MAX_CHOSEN_STEPS} steps.")
        if self.encoding is None:
            notes.append(
                "Chose data.encoding=level: each channel is standardised, and drives four inputs: above and "
                "below its mean, rising and falling."
            )
        coding = SignalCoding(
            rate_hz=rate_hz,
            dt_ms=dt_ms,
            duration_ms=duration_ms,
            window_ms=self.window_ms,
            stride_ms=self.stride_ms,
            encoding=encoding,
            threshold=self.threshold,
            population=self.population,
            max_gap_ms=self.max_gap_ms,
            **channels,
        )
        return Choice(Encoding(coding), notes, measured)

    def _declared_signals(self) -> _Signals:
        assert self.columns and self.rate_hz
        names = tuple(
            name.lower()
            for name in self.columns
            if name != SKIPPED and not names_a_clock(name) and not self.reading.leaves_out(name)
        )
        return _Signals(self.rate_hz, 0, {"channels": names} | self._given_scales(len(names)), [])

    def _given_scales(self, channels: int) -> dict[str, Any]:
        given = {"mean": self.mean, "spread": self.spread, "change_spread": self.change_spread or self.spread}
        return {key: for_each(value, channels, key) for key, value in given.items() if value is not None}

    def _surveyed(self, recordings: Sequence[Recording], load: Load) -> _Signals:
        sampling = Sampling(self.rate_hz or 0, self.max_gap_ms, self.legacy)
        has_axis, notes = self.legacy or self.time_axis is not None, []
        survey = SignalSurvey(recordings, load, sampling, has_axis)
        rate_hz = self.rate_hz or usual_rate(survey.rates, self.legacy)
        if self.rate_hz is None:
            notes.append(f"Chose data.rate_hz={rate_hz:g}, from the files' own times.")
            if not np.allclose(survey.rates, rate_hz, rtol=_NEAR_RATE, atol=0):
                survey = SignalSurvey(recordings, load, sampling._replace(rate_hz=rate_hz), has_axis)
        non_channels = {} if self.columns or self.legacy else survey.roles.non_channels()
        non_channels = {
            column: why
            for column, why in non_channels.items()
            if not self.reading.is_target(survey.name(column))
        }
        kept = [column for column in range(survey.width) if column not in non_channels]
        left_out = [
            *survey.left_out,
            *(f"{survey.name(column)} ({why})" for column, why in non_channels.items()),
        ]
        if not kept:
            raise DataError(f"No column is a channel: {listed(left_out)}. data.columns names those to use.")
        notes.append(f"Channels ({len(kept):,}): {listed(map(survey.name, kept), _MOST_NAMES)}.")
        if left_out:
            notes.append(
                f"Columns left out: {listed(left_out, _MOST_NAMES)}. data.columns names those to use."
            )
        if self.max_gap_ms is None:
            notes.append(
                f"Chose data.max_gap_ms={GAP_SAMPLES * 1000 / rate_hz:.6g}, the longest gap to fill."
            )
        channels = {
            "channels": survey.names and tuple(map(survey.name, kept)),
            "skipped": () if survey.names else tuple(non_channels),
            "mean": tuple(survey.levels.mean[kept]),
            "spread": tuple(survey.levels.spread[kept]),
            "change_spread": tuple(survey.changes.spread[kept]),
        }
        return _Signals(
            rate_hz, usual_length(survey.lengths), channels | self._given_scales(len(kept)), notes
        )

    def _choose_for_pictures(self, recordings: Sequence[Recording], load: Load) -> Choice:
        check_coding(self.coding or "rate", self.max_rate, self.standardise)
        check_scale(self.mean, self.spread, applies=bool(self.standardise))
        measured = self.unset("size", "colours", *(("mean", "spread") if self.standardise else ()))
        self.require_declared(measured)
        sizes: dict[tuple[int, int], str] = {}
        colours: Literal[1, 3] = 1
        picture: Picture
        brightest = 0  # of the pictures that have 16 bits
        for place, _, picture in () if self.declared else visited(recordings, load):
            sizes.setdefault(picture.size, place)
            if picture.pixels.shape[2] == 3:
                colours = 3
            if picture.pixels.dtype == np.uint16:
                brightest = max(brightest, int(picture.pixels.max()), 1)
        if len(sizes) > 1 and self.size is None:
            (size, _), (other, place), *_ = sizes.items()
            raise DataError(
                f"{place}: it has {sized(other)} pixels, and an earlier picture {sized(size)}. "
                "Set data.size=[width,height] to bring all to one size."
            )
        coding = ImageCoding(
            size=self.size or next(iter(sizes)),
            colours=self.colours or colours,
            coding=self.coding or "rate",
            steps=self.steps or STEPS,
            max_rate=self.max_rate,
            resize=self.size is not None,
            white=None if self.legacy else self.white or (1 << (brightest.bit_length() or 16)) - 1,
        )
        if self.spread:
            coding = scaled(coding, self.mean, self.spread)
        elif self.standardise:
            coding = standardised(coding, (load(each.handle) for each in recordings if each.split == "train"))
        chosen = [
            f"data.{key}={getattr(coding, key)}"
            for key in self.unset("coding", "steps", *["white"] * bool(brightest))
        ]
        measured += self.unset("white") if brightest else []
        return Choice(Encoding(coding), [f"Chose {' and '.join(chosen)}."] if chosen else [], measured)
