"""Data sets from Python objects. Each function writes a store, so that any worker can open it."""

import hashlib
import math
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from fedsnn.data.examples import Conversion
from fedsnn.data.own import OwnData, Sensor, Start
from fedsnn.data.readers.arrays import as_events, as_raster
from fedsnn.data.recordings import Recording, TestShare, with_test_split
from fedsnn.data.sets.hdf5 import HDF5
from fedsnn.data.source import SUFFIX, usable_files
from fedsnn.data.store import Store
from fedsnn.data.writer import write_store
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import from_plain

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
    time_unit: Literal["s", "ms", "us"] | None
    test_share: float | None


@dataclass(frozen=True, kw_only=True)
class InMemory(OwnData):
    sensor: Sensor | None = None
    start: Start | None = None
    time_unit: Literal["s", "ms", "us"] | None = None
    test_share: TestShare | None = None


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

    `test` is (spikes, labels). Without it, `test_share` of each class is held out.
    """
    settings = from_plain(options, InMemory)
    settings.refuse("dense spikes", "sensor", "start", "time_unit")
    recordings, notes = _listed(settings, "from_arrays", (spikes, labels), owners, test, test_owners)
    conversion = settings.convert_rasters(recordings, lambda handle: as_raster(handle[0][handle[1]]))
    return _stored(settings, "from_arrays", conversion, notes)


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
    return _from_events("from_events", (events, labels), owners, test, test_owners, options)


def from_tonic(
    dataset: Many,
    *,
    owners: Many | None = None,
    test: Many | None = None,
    test_owners: Many | None = None,
    **options: Unpack[Options],
) -> HDF5:
    """A data set from any sequence of (events, label), such as tonic's. Its `sensor_size` is used."""
    size = getattr(dataset, "sensor_size", None)
    if size is not None and options.get("sensor") is None:
        options["sensor"] = (*size, 1)[:2]
    test_pair = None if test is None else (_Part(test, 0), _Part(test, 1))
    train_pair = _Part(dataset, 0), _Part(dataset, 1)
    return _from_events("from_tonic", train_pair, owners, test_pair, test_owners, options)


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


def _from_events(
    origin: str, train: Any, owners: Many, test: Any, test_owners: Many, options: Options
) -> HDF5:
    settings = from_plain(options, InMemory)
    recordings, notes = _listed(settings, origin, train, owners, test, test_owners)
    conversion = settings.convert_events(
        recordings,
        lambda handle: as_events(handle[0][handle[1]], settings.time_unit),
        settings.sensor,
        settings.start,
    )
    return _stored(settings, origin, conversion, notes)


def _listed(
    settings: InMemory, origin: str, train: Any, owners: Many, test: Any, test_owners: Many
) -> tuple[list[Recording], list[str]]:
    settings.refuse(origin, "source")
    recordings = _split_of(origin, "train", train, owners)
    if test is not None:
        settings.refuse("data with its own test split", "test_share")
        return settings.kept(recordings + _split_of(origin, "test", test, test_owners)), []
    if test_owners is not None:
        raise UsageError(f"{origin}: test_owners needs test.")
    recordings, note = with_test_split(recordings, settings.test_share)
    return settings.kept(recordings), [note]


def _split_of(origin: str, split: str, pair: Any, owners: Many) -> list[Recording]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UsageError(f"{origin}: {split} must be a pair (recordings, labels).")
    # A pandas column is indexed by its row labels, which need not be the positions.
    items, labels, owners = (getattr(column, "iloc", column) for column in (*pair, owners))
    try:
        sizes = [
            len(getattr(column, "obj", column)) for column in (items, labels, owners) if column is not None
        ]
    except TypeError as error:
        raise UsageError(f"{origin}: the {split} recordings, labels and owners must be sequences.") from error
    if len(set(sizes)) > 1 or not sizes[0]:
        counts = (
            f"{size:,} {name}" for size, name in zip(sizes, ("recordings", "labels", "owners"), strict=False)
        )
        raise UsageError(f"{origin}: {split} has {', '.join(counts)}. Give the same number of each, above 0.")
    recordings = []
    for number in range(sizes[0]):
        place = f"{origin}: {split} recording {number}"
        owner = None if owners is None else _name(owners[number], place, "owner")
        label = _name(labels[number], place, "label")
        recordings.append(Recording(split, label, (items, number), origin, owner, number))
    return recordings


def _name(value: Any, place: str, role: str) -> str:
    """A label or an owner as text, under which 1 and 1.0 are the same."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float) and math.isfinite(value) and abs(value) < 1 << 53 and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or value == "":
        raise DataError(f"{place}: its {role} {value!r:.40} is not one whole number or word.")
    return str(value)


def _stored(settings: InMemory, origin: str, conversion: Conversion, notes: list[str]) -> HDF5:
    """The store is named after its content, so the same data takes the same place."""
    root = Path(settings.root).expanduser().absolute()
    draft = root / f".{secrets.token_hex(8)}{SUFFIX}"
    with usable_files(root):
        root.mkdir(parents=True, exist_ok=True)
        try:
            write_store(draft, replace(conversion, choices=(*notes, *conversion.choices)), origin)
            store = Store(draft)
            key = hashlib.sha256(f"{store.fingerprint} {store.dt_ms}".encode()).hexdigest()[:16]
            path = draft.replace(root / f"{origin}-{key}{SUFFIX}")
        finally:
            draft.unlink(missing_ok=True)
    source = HDF5(source=str(path), root=str(root))
    source.open_checked(path, fresh=True)
    return source
