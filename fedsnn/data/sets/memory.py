"""Data sets from Python objects. Each function writes a store, so that any worker can open it."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from fedsnn.data.convert.recordings import visited
from fedsnn.data.convert.source import SUFFIX, usable_files
from fedsnn.data.convert.with_targets import TargetedData
from fedsnn.data.encoders.events import Start
from fedsnn.data.encoders.signals import SignalEncoding
from fedsnn.data.examples import Conversion, Recording, sized
from fedsnn.data.raw_targets import RowTargets
from fedsnn.data.readers.arrays import as_raster
from fedsnn.data.readers.columns import as_events, as_table, field_names
from fedsnn.data.readers.contents import Content, Events
from fedsnn.data.readers.reading import TimeUnit
from fedsnn.data.readers.signals import table_signal
from fedsnn.data.sets.given import given_name, given_recordings
from fedsnn.data.sets.hdf5 import HDF5
from fedsnn.data.targets import TargetKind
from fedsnn.errors import UsageError
from fedsnn.settings import from_plain

_FILLED_SHARE = 0.9  # of a sensor's side, which a data set's events reach unless a transform has shrunk them

Many = Any  # anything with a length and an item at each position: a list, an array, a tensor, a data set


class Options(TypedDict, total=False):
    """The keys of `data=folder` that apply to objects in memory, with the same meanings."""

    root: str | os.PathLike[str]
    classes: Sequence[str | int] | None
    dt_ms: float | None
    duration_ms: float | None
    polarity: bool | None
    crop: Sequence[int] | None
    downsample: int | None
    sensor: Sequence[int] | None
    start: Start | None
    time_unit: TimeUnit | None
    test_share: float | None
    values: bool | None
    columns: Sequence[str] | None
    rate_hz: float | None
    window_ms: float | None
    stride_ms: float | None
    encoding: SignalEncoding | None
    threshold: float | None
    population: int | None
    steps: int | None
    shape: Sequence[int] | None
    mean: Sequence[float] | float | None
    spread: Sequence[float] | float | None
    change_spread: Sequence[float] | float | None
    time_axis: Literal[0, 1] | None
    max_gap_ms: float | None
    target: Sequence[str] | str | None
    task: TargetKind | None
    per_step: bool | None
    horizon_ms: float | None
    test_from: float | None
    target_mean: Sequence[float] | float | None
    target_spread: Sequence[float] | float | None
    declared: bool
    like: Mapping[str, Any] | None  # a `Store.encoding` to follow, in place of working one out


def from_arrays(
    spikes: Many,
    labels: Many,
    *,
    owners: Many | None = None,
    test: tuple[Many, Many] | None = None,
    test_owners: Many | None = None,
    **options: Unpack[Options],
) -> HDF5:
    """A data set from zeros and ones, shaped recordings × steps × inputs (which may have several axes).

    `test` is (spikes, labels). Without it, `test_share` of each class is held out, or all recordings of
    `test_owners`. With `values=True`, the arrays may hold counts or any other numbers.
    """
    return _Given("from_arrays", "spikes", (spikes, labels), owners, test, test_owners, options).stored()


def from_events(
    events: Many,
    labels: Many,
    *,
    owners: Many | None = None,
    test: tuple[Many, Many] | None = None,
    test_owners: Many | None = None,
    **options: Unpack[Options],
) -> HDF5:
    """A data set from a structured array, dict or data frame for each recording, with `t`, `x`, `y`, `p`.

    `y` and `p` may be missing. `test` is (events, labels). Without it, `test_share` is held out.
    """
    return _Given("from_events", "events", (events, labels), owners, test, test_owners, options).stored()


def from_signals(
    signals: Many,
    labels: Many | None = None,
    *,
    owners: Many | None = None,
    test: tuple[Many, Many] | None = None,
    test_owners: Many | None = None,
    **options: Unpack[Options],
) -> HDF5:
    """A data set from an array or data frame for each recording, shaped samples × channels.

    `labels` may be left out if `target` names columns. It needs `rate_hz` or times.
    `test` is (signals, labels). Without it, `test_share` is held out.
    """
    return _Given("from_signals", "signal", (signals, labels), owners, test, test_owners, options).stored()


def from_tonic(
    dataset: Many,
    *,
    owners: Many | None = None,
    test: Many | None = None,
    test_owners: Many | None = None,
    **options: Unpack[Options],
) -> HDF5:
    """A data set from any sequence of (events, label), such as tonic's.

    Its `sensor_size` is used, unless a transform has moved the events to a sensor of another size.
    """
    train_pair = _Part(dataset, 0), _Part(dataset, 1)
    test_pair = None if test is None else (_Part(test, 0), _Part(test, 1))
    given = _Given("from_tonic", "events", train_pair, owners, test_pair, test_owners, options)
    size = getattr(dataset, "sensor_size", None)
    if size is not None and options.get("sensor") is None:
        is_transformed = any(getattr(dataset, name, None) is not None for name in ("transform", "transforms"))
        given.take_sensor((*size, 1)[:2], is_transformed)
    return given.stored()


@dataclass(frozen=True)
class _Part:
    """The events or the labels of a sequence of pairs, read when they are asked for."""

    pairs: Many
    side: int

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, position: int) -> Any:
        pair = self.pairs[position]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UsageError(f"from_tonic: item {position} is not a pair (events, label).")
        return pair[self.side]


class _Given:
    """Recordings in memory, with the settings for their conversion."""

    def __init__(
        self, origin: str, kind: str, train: Any, owners: Many, test: Any, test_owners: Many, options: Options
    ) -> None:
        self._origin, self._kind = origin, kind
        keys: dict[str, Any] = dict(options)
        like = keys.pop("like", None)
        if test is None and test_owners is not None:
            if owners is None:
                raise UsageError(f"{origin}: test_owners needs test, or owners to choose from.")
            names = [test_owners] if isinstance(test_owners, str) else test_owners
            keys["test_owners"] = [given_name(name, origin, "test owner") for name in names]
        self._settings = from_plain(keys, TargetedData).encoded_like(like)
        self._settings.refuse(origin, "source")
        pairs = {"train": (train, owners)} | ({} if test is None else {"test": (test, test_owners)})
        recordings = self._settings.with_whole_targets(given_recordings(origin, kind, pairs, self._settings))
        if self._settings.test_from and test is not None:
            raise UsageError(f"{origin}: test_from and test both give a test set. Leave one out.")
        imposed = self._settings.imposed(kind)
        if kind == "signal" and not imposed:
            self._take_channels(train[0])
        self._rate_hz = getattr(imposed.encoder if imposed else self._settings, "rate_hz", None)
        self._reading = imposed.reading if imposed else self._settings.reading
        self._measured = self._settings.measured_by_division(recordings)
        self._recordings, self._notes = self._settings.divided(recordings, "data", self._identify)
        if kind == "spikes" and not imposed:
            self._take_shape(train[0], train[0] if test is None else test[0])

    def _identify(self, recordings: Sequence[Recording]) -> list[int]:
        """A number for each recording that its copies share. An event's latency is part of a recording."""
        return [
            content.digest() ^ abs(int(content.t.min()))
            if isinstance(content, Events) and len(content)
            else content.digest()
            for _, _, content in visited(recordings, self._load)
        ]

    def _take_channels(self, signals: Many) -> None:
        """Name the columns of plain arrays as channels, if `declared` or a mean for each says so."""
        settings, shape = self._settings, tuple(getattr(signals, "shape", ()))
        count = len(settings.mean) if isinstance(settings.mean, tuple) else 0
        if settings.declared and len(shape) > 1:
            count = count or (shape[1 if settings.time_axis else 2] if len(shape) > 2 else 1)
        if count and not (settings.columns or field_names(next(iter(signals)))):
            self._settings = replace(settings, columns=tuple(f"channel {n + 1}" for n in range(count)))

    def _take_shape(self, *stacks: Many) -> None:
        """Take `steps` and `shape` from an array that stacks all recordings, which declares them."""
        shape, *others = {tuple(getattr(stack, "shape", ()))[1:] for stack in stacks}
        settings = self._settings
        if (
            len(shape) > 1
            and all(shape)
            and not (others or settings.steps or settings.shape or settings.time_axis)
        ):
            self._settings = replace(settings, steps=shape[0], shape=shape[1:])

    def take_sensor(self, stated: tuple[int, ...], is_transformed: bool) -> None:
        """Use the size that a data set states, unless a transform has moved its events off that."""
        sensor = np.array(stated)
        if is_transformed:
            self._settings.require_declared(["sensor"])
            self._measured.append("sensor")
            every: Any = (events for _, _, events in visited(self._recordings, self._load))
            reach = np.max(
                [(1, 1), *((each.x.max() + 1, each.y.max() + 1) for each in every if len(each))], axis=0
            )
            if (reach > sensor).any() or (reach < _FILLED_SHARE * sensor).any():
                self._notes.append(
                    f"Chose sensor={reach.tolist()}, which the events reach after the transform, and not the "
                    f"sensor_size of {sized(stated)}."
                )
                sensor = reach
        self._settings = replace(self._settings, sensor=tuple(sensor))

    def stored(self) -> HDF5:
        """The written store as a source. It is named after its content, so equal data takes one place."""
        root = Path(self._settings.root).expanduser().absolute()
        draft = root / f".{secrets.token_hex(8)}{SUFFIX}"
        conversion = self._conversion()
        with usable_files(root):
            root.mkdir(parents=True, exist_ok=True)
            try:
                seal = self._settings.write(draft, conversion, self._origin).seal
                path = draft.replace(root / f"{self._origin}-{seal[:16]}{SUFFIX}")
            finally:
                draft.unlink(missing_ok=True)
        source = HDF5(source=str(path), root=str(root), declared=self._settings.declared)
        source.open_checked(path, fresh=True)
        return source

    def _conversion(self) -> Conversion:
        conversion = self._settings.converted_from(self._kind, self._recordings, self._load)
        choices, measured = [*self._notes, *conversion.choices], [*self._measured, *conversion.measured]
        return replace(conversion, choices=choices, measured=measured)

    def _load(self, handle: tuple[Many, int, Any]) -> Content:
        items, position, target = handle
        item, reading = items[position], self._reading
        if self._kind == "signal":
            return table_signal(
                as_table(item, reading.time_axis),
                reading,
                self._rate_hz,
                target.cells if isinstance(target, RowTargets) else None,
            )
        return (
            as_events(item, reading)
            if self._kind == "events"
            else as_raster(item, time_axis=reading.time_axis)
        )
