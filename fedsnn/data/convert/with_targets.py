"""The keys that say what the targets of the user's own recordings are, and the conversion that follows."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from fedsnn.data.convert.examples_of import target_of
from fedsnn.data.convert.own import Choice, Load
from fedsnn.data.convert.raw_data import RawData
from fedsnn.data.convert.recordings import visited
from fedsnn.data.convert.signal_survey import usual_rate
from fedsnn.data.convert.target_survey import survey_targets
from fedsnn.data.encoders.events import Start
from fedsnn.data.encoders.moments import Means, Spreads, for_each
from fedsnn.data.encoders.signals import SignalCoding
from fedsnn.data.examples import Conversion, Recording, listed
from fedsnn.data.names import matching_class
from fedsnn.data.raw_targets import RecordingTarget, RowTargets, TargetCells, numbers_of
from fedsnn.data.readers.reading import Reading
from fedsnn.data.signals import Signal
from fedsnn.data.targets import TargetCoding, TargetKind
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Positive, Range

USUAL_STEPS = 50  # of a window of a long signal, by default


@dataclass(frozen=True, kw_only=True)
class TargetedData(RawData):
    """Recordings of any kind, with any kind of target. `conf/data/folder.yaml` explains each field."""

    target: tuple[str, ...] | str | None = None
    task: TargetKind | None = None
    per_step: bool | None = None
    horizon_ms: Positive | None = None
    test_from: Annotated[float, Range(above=0, below=1)] | None = None
    target_mean: Means | None = None
    target_spread: Spreads | None = None

    def check(self) -> None:
        super().check()
        if (self.target_mean is None) != (self.target_spread is None):
            raise UsageError("data.target_mean and data.target_spread go together: give both, or neither.")
        if self.target == ():
            raise UsageError("data.target is empty: name one or more columns, or leave it out.")
        if self.test_from is not None:
            self.refuse("a split in time, which data.test_from makes", "test_share", "test_owners")

    @property
    def model_targets(self) -> TargetCoding | None:
        """The targets of the model whose encoding is imposed, if it has any beyond the recordings' labels."""
        plain = self._model_encoding.get("targets")
        return plain and TargetCoding(**plain)

    @property
    def target_columns(self) -> tuple[str, ...] | None:
        """The columns that `target` names, or that it named for the model."""
        named = self.target or self._model_encoding.get("reading", {}).get("target")
        return (named,) if isinstance(named, str) else named and tuple(named)

    @property
    def wants_each_step(self) -> bool | None:
        """The model's `per_step` if its encoding is imposed, and otherwise the key's."""
        return self.model_targets.per_step if self.model_targets else self.per_step

    @property
    def reading(self) -> Reading:
        return dataclasses.replace(
            super().reading, target=self.target_columns, forecasts=bool(self.horizon_ms)
        )

    def with_whole_targets(self, recordings: Sequence[Recording]) -> list[Recording]:
        """The recordings with their labels as targets, where those are numbers or lists of classes."""
        task = self.model_targets.task if self.model_targets else self.task
        if self.target_columns:
            return [each._replace(label="") for each in recordings]
        if task in (None, "classes"):
            return list(recordings)
        return [
            each._replace(label="", target=each.target or RecordingTarget(np.array([[each.label]])))
            for each in recordings
        ]

    def kept_classes(self, found: Any) -> set[str]:
        """The labels to keep. Recordings with targets have none: `classes` then applies to their targets."""
        present = set(found)
        return present if present == {""} else super().kept_classes(present)

    def _has_test_split(self, recordings: Sequence[Recording]) -> bool:
        return self.test_from is not None or super()._has_test_split(recordings)

    def converted_from(
        self,
        kind: str,
        recordings: Sequence[Recording],
        load: Load,
        start: Start | None = None,
        surveyed: Sequence[Recording] | None = None,
    ) -> Conversion:
        """The conversion of listed and divided recordings. `start` is one that the source implies."""
        if is_in_time := bool(self.test_from) and not any(each.split == "test" for each in recordings):
            recordings, load = self._divided_in_time(kind, recordings, load)
        given = recordings[0].target
        has_targets = given is not None or bool(self.target_columns)
        varies_in_time = has_targets and not isinstance(given, RecordingTarget)
        if not varies_in_time:
            self.refuse(
                "recordings that have one target each", "horizon_ms", *["per_step"] * bool(self.per_step)
            )
        per_step = varies_in_time and self.wants_each_step is not False
        if varies_in_time and kind != "signal" and not per_step:
            raise UsageError(
                "data.per_step=false takes the target at the end of a window, which needs a signal."
            )
        if kind == "events" and isinstance(given, RowTargets) and not (self.dt_ms or self.encoded_as):
            raise UsageError("Events with a target for each step need data.dt_ms, the length of such a step.")
        if varies_in_time and kind == "signal" and self.encoded_as is None:
            self.require_declared(self._undeclared_of_signals())
        settings = self._with_windows(recordings, load) if varies_in_time and kind == "signal" else self
        choice = settings.choose(kind, surveyed or recordings, load, "zero" if varies_in_time else start)
        if has_targets and not self.model_targets:
            choice = self._with_targets(choice, recordings, load, per_step)
        elif not has_targets:
            self.refuse("recordings that each have a class", "target_mean", "target_spread")
        conversion = self.conversion(recordings, load, *choice)
        return dataclasses.replace(conversion, hold_out="time") if is_in_time else conversion

    def _divided_in_time(
        self, kind: str, recordings: Sequence[Recording], load: Load
    ) -> tuple[list[Recording], Load]:
        """Each signal as two recordings, and a loader for them. No training target lies in the test part."""
        if kind != "signal":
            raise UsageError("data.test_from needs signals, or long recordings with labels files.")
        assert self.test_from
        horizon_ms = self.model_targets.horizon_ms if self.model_targets else self.horizon_ms
        parts = {"train": (0, self.test_from, (horizon_ms or 0) / 1000), "test": (self.test_from, 1, 0)}
        halves = [
            each._replace(
                split=split, handle=(each.handle, part), group=None, number=number, given_split=False
            )
            for number, each in enumerate(recordings)
            for split, part in parts.items()
        ]
        return halves, lambda handle: load(handle[0]).part_of(*handle[1])

    def _undeclared_of_signals(self) -> list[str]:
        """All the keys that long signals with targets still need, so that one error can name them."""
        return self.unset("rate_hz", "columns", "mean", "spread") + self._undeclared_of_targets()

    def _undeclared_of_targets(self) -> list[str]:
        return self.unset("task", *(("target_mean", "target_spread") if self.task == "values" else ()))

    def _with_windows(self, recordings: Sequence[Recording], load: Load) -> "TargetedData":
        """The settings with a length for the examples of long signals, if they give none."""
        if self.duration_ms and self.encoded_as is None:
            return dataclasses.replace(self, duration_ms=None, window_ms=self.duration_ms)
        if self.window_ms or self.encoded_as:
            return self
        return dataclasses.replace(
            self, window_ms=USUAL_STEPS * (self.dt_ms or 1000 / self._rate_of(recordings, load))
        )

    def _rate_of(self, recordings: Sequence[Recording], load: Load) -> float:
        rates = (signal.rate_hz for _, _, signal in visited(recordings, load))
        return self.rate_hz or usual_rate(list(filter(None, rates)) or [1.0], legacy=False)

    def _with_targets(
        self, choice: Choice, recordings: Sequence[Recording], load: Load, per_step: bool
    ) -> Choice:
        def cells_of(recording: Recording) -> TargetCells:
            content = (
                None
                if recording.target is not None and choice.encoding.encoder.kind != "signal"
                else load(recording.handle)
            )
            target = target_of(recording, content, self.target_columns)
            if isinstance(content, Signal) and isinstance(target, RowTargets):
                self._refuse_a_leak(content, target.cells)
                return target.cells[content.own_rows()]
            return target.cells

        self.require_declared(self._undeclared_of_targets())
        are_beats = any(each.is_centred for each in getattr(recordings[0].target, "segments", ())[:1])
        task, names, moments = survey_targets(recordings, cells_of, self.task, self.target_columns, are_beats)
        if task == "values":
            self.refuse("targets that are values", "classes")
        else:
            self.refuse("targets that are classes", "target_mean", "target_spread")
        if self.classes:
            names = self._chosen_names(names)
        scale: dict[str, Any] = {}
        if task == "values":
            given = (
                (self.target_mean, self.target_spread)
                if self.target_spread
                else (tuple(moments.mean), tuple(moments.spread))
            )
            scale = {
                key: for_each(value, len(names), f"target_{key}")
                for key, value in zip(("mean", "spread"), given, strict=True)
            }
        coding = TargetCoding(
            task=task, names=names, per_step=per_step, horizon_ms=self.horizon_ms, pooled=are_beats, **scale
        )
        encoder = choice.encoding.encoder
        if per_step and isinstance(encoder, SignalCoding) and encoder.stride_ms in (None, encoder.window_ms):
            encoder = dataclasses.replace(encoder, continuous=True)
        note = f"The targets are {task}, one for each {'step' if per_step else 'example'}: {listed(names)}."
        measured = ["target_mean", "target_spread"] * (task == "values" and not self.target_spread)
        encoding = dataclasses.replace(choice.encoding, encoder=encoder, targets=coding)
        return Choice(encoding, [*choice.notes, note], [*choice.measured, *measured])

    def _chosen_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        kept = super().kept_classes(names)
        absent = [name for name in self.classes or () if matching_class(name, names) is None]  # at a server
        return (*(name for name in names if name in kept), *absent)

    def _refuse_a_leak(self, signal: Signal, cells: TargetCells) -> None:
        """Refuse a channel that equals the target wherever both have a value, except in a forecast."""
        numbers = None if self.horizon_ms else numbers_of(cells)
        for target in () if numbers is None else numbers.T:
            for place, channel in enumerate(signal.samples.T):
                known = ~np.isnan(channel + target)
                if known.any() and (channel == target)[known].all() and np.ptp(target[known]):
                    name = signal.channels[place] if signal.channels else f"number {place + 1}"
                    raise DataError(
                        f"its channel {name} equals its target. Leave it out with data.columns, or set "
                        "data.horizon_ms for a forecast."
                    )
