"""Writing a stream of examples into a store."""

import array
import hashlib
import json
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tables
from numpy.typing import NDArray

from fedsnn.data.digests import EMPTY, coded_digest
from fedsnn.data.examples import (
    SPLITS,
    VALIDATION,
    Coded,
    Conversion,
    Dealing,
    Example,
    Grid,
    HoldOut,
    listed,
    natural_order,
)
from fedsnn.data.names import matching_class
from fedsnn.data.store.cropping import crop_suggestion
from fedsnn.data.store.format import FORMAT, KIND, active_dtype, seal
from fedsnn.data.store.grouping import groups_of
from fedsnn.data.targets import TargetCoding
from fedsnn.errors import DataError, TooFewRecordings
from fedsnn.hdf5 import write_hdf5, write_header

_BUFFER_VALUES = 1 << 19  # and about the size of a chunk
_MOST_REMARKS = 5


def write_store(path: Path, conversion: Conversion, origin: str, dealing: Dealing = "balanced") -> None:
    """Write the store whole or not at all. `origin` names the data in error messages."""
    grid = conversion.grid
    with write_hdf5(path) as file:
        splits = {split: _SplitWriter(file, split, grid) for split in (*SPLITS, VALIDATION)}
        remarks, counts = [], Counter[str]()
        for example in conversion.examples:
            splits[example.split].add(example)
            counts.update(example.counts)
            if example.remark:
                remarks.append(example.remark)
        choices = [*conversion.choices, *remarks[:_MOST_REMARKS]]
        if len(remarks) > _MOST_REMARKS:
            choices.append(f"Further recordings with such remarks: {len(remarks) - _MOST_REMARKS:,}.")
        choices += [f"{what}: {count:,}." for what, count in counts.items() if count]
        if not splits[VALIDATION].labels:
            del splits[VALIDATION]
        # A server whose sites hold all training recordings takes its classes and its figures from the rest.
        typical = splits["test" if conversion.for_server and not splits["train"].labels else "train"]
        classes = _classes(typical, conversion)
        _refuse_unusable(splits, classes, origin, conversion.for_server)
        joins_owners = _find_groups(splits, conversion, by_owner=dealing == "hashed")
        description, indexes = _finish(splits, conversion, classes, typical)
        tested = splits["test"].groups
        description |= {
            "hold_out": conversion.hold_out if dealing == "legacy" else _hold_out(splits, conversion),
            "measured": list(dict.fromkeys([*conversion.measured, *["declared"] * joins_owners])),
            "counts": dict(counts + Counter(conversion.counts)),
            "tests_only_copies": bool(len(tested) and np.isin(tested, splits["train"].groups).all()),
        }
        spikes = typical.spikes_by_input.reshape(grid.shape)
        description["choices"] = list(dict.fromkeys(choices + crop_suggestion(spikes, conversion.encoding)))
        write_header(file, KIND, FORMAT, {"description": description, "seal": seal(description, indexes)})


class _SplitWriter:
    """Appends one split's examples to the file, and keeps a few numbers about each."""

    def __init__(self, file: tables.File, split: str, grid: Grid) -> None:
        self.labels: list[str] = []
        self.owners: list[str | None] = []
        self.sizes: list[int] = []
        self.digests = array.array("Q")  # for each example: its recording's, its own, and its given group
        self.groups = np.zeros(0, np.uint64)
        self.has_targets = False  # whether any of its examples has one
        self._continues = array.array("B")
        self._targets: Any = None  # the array in the file
        self._waiting_targets: list[NDArray[Any]] = []
        self._targets_digest = hashlib.sha256()
        self.fingerprint = hashlib.sha256()
        self.sum_of_squares = 0.0
        self.spikes_by_input = np.zeros(grid.inputs, np.int64)
        self._checksums: list[int] = []
        self._file, self._split, self._grid = file, split, grid
        self._dtype = active_dtype(grid.inputs)
        self._row_starts = np.arange(grid.rows + 1, dtype=np.int32) * grid.inputs
        self._arrays: list[tables.EArray] = []
        self._waiting: list[list[NDArray[Any]]] = []
        self._waiting_values = 0

    def add(self, example: Example) -> None:
        """Append one example."""
        cells = example.cells.astype(np.int32, copy=False)
        ends = cells.searchsorted(self._row_starts)
        counts = ends[1:] - ends[:-1]
        active = (cells - self._row_starts[:-1].repeat(counts)).astype(self._dtype)
        stored = [counts.astype("<u4")[None], active]
        if self._grid.values:
            assert example.values is not None
            stored.append(example.values.astype("<f4"))
            self.sum_of_squares += float(np.square(stored[-1], dtype=np.float64).sum())
        if example.target is not None:
            self._add_target(example.target.astype("<f4"), example.continues)
        self.labels.append(example.label)
        self.owners.append(example.owner)
        self.sizes.append(len(active))
        digest = coded_digest(Coded(cells, example.values))
        recording = digest if example.recording is None else example.recording
        self.digests.extend((recording, digest, example.group or EMPTY))
        checksum = 0
        for part in stored:
            checksum = zlib.crc32(part.data, checksum)
            self.fingerprint.update(part.data)
        self._checksums.append(checksum)
        self._waiting.append(stored)
        self._waiting_values += len(counts) + len(active)
        if self._waiting_values >= _BUFFER_VALUES:
            self._flush()

    def _add_target(self, target: NDArray[np.float32], continues: bool) -> None:
        self.has_targets = self.has_targets or not np.isnan(target).all()
        self._waiting_targets.append(target)
        self._waiting_values += target.size
        self._targets_digest.update(target.tobytes())
        self._continues.append(continues)

    def targets_checksum(self) -> str:
        """A digest of its targets, and then of which examples go on from others."""
        digest = self._targets_digest.copy()
        digest.update(self._continues)
        return digest.hexdigest()

    def finish(self, classes: list[str], owners: list[str]) -> NDArray[np.int64]:
        """Write what is left, and the index, which is returned."""
        if not self.labels:
            empty = np.zeros((0, self._grid.rows), "<u4"), np.zeros(0, self._dtype), np.zeros(0, "<f4")
            self._waiting.append(list(empty[: 2 + self._grid.values]))
        self._flush()
        class_number = {"": 0} | {name: number for number, name in enumerate(classes)}
        owner_number = {None: -1} | {name: number for number, name in enumerate(owners)}
        columns = [class_number[name] for name in self.labels], [owner_number[name] for name in self.owners]
        index = np.column_stack([*columns, self.sizes, self._checksums]).astype("<i8")
        self.fingerprint.update(index.tobytes())
        if self._targets is not None:
            self.fingerprint.update(self.targets_checksum().encode())
            self._file.create_array(f"/{self._split}", "continues", np.array(self._continues, np.uint8))
        self._file.create_array(f"/{self._split}", "index", index)
        self._file.create_array(f"/{self._split}", "digests", self.digest_table())
        return index

    def digest_table(self) -> NDArray[np.uint64]:
        """For each example: its recording's digest, its own, and its group."""
        return np.column_stack([np.array(self.digests).reshape(-1, 3)[:, :2], self.groups]).astype("<u8")

    def _flush(self) -> None:
        parts = [np.concatenate(pieces) for pieces in zip(*self._waiting, strict=True)]
        if not self._arrays:
            self._arrays = list(map(self._new_array, ("counts", "active", "values"), parts))
        for stored, part in zip(self._arrays, parts, strict=False):
            stored.append(part)
        if parts:
            _, active, *_ = parts
            self.spikes_by_input += np.bincount(active, minlength=self._grid.inputs)
        if self._waiting_targets:
            targets = np.stack(self._waiting_targets)
            if self._targets is None:
                self._targets = self._new_array("targets", targets)
            self._targets.append(targets)
        self._waiting, self._waiting_targets, self._waiting_values = [], [], 0

    def _new_array(self, name: str, first: NDArray[Any]) -> tables.EArray:
        """A chunk is as large as the first buffer, so a small store stays small and a large one has few."""
        row = first.shape[1:]
        return self._file.create_earray(
            f"/{self._split}",
            name,
            tables.Atom.from_dtype(first.dtype),
            (0, *row),
            chunkshape=(max(len(first), 1) if row else max(len(first), 1 << 10), *row),
            createparents=True,
        )


def _find_groups(splits: dict[str, _SplitWriter], conversion: Conversion, by_owner: bool) -> bool:
    """Give each split its examples' groups, and return whether a group holds examples of several owners."""
    writers = list(splits.values())
    digests = np.concatenate([np.array(split.digests, np.uint64) for split in writers]).reshape(-1, 3)
    owners = np.array([zlib.crc32(ascii(owner).encode()) for split in writers for owner in split.owners])
    sizes, has_windows = (
        [split.sizes for split in writers],
        bool((conversion.encoding or {}).get("window_ms")),
    )
    groups = groups_of(digests, np.concatenate(sizes), has_windows, owners if by_owner else None)
    for split, own in zip(writers, np.split(groups, np.cumsum(list(map(len, sizes)))), strict=False):
        split.groups = own
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    return bool((owners != owners[firsts][group_of]).any())


def _hold_out(splits: dict[str, _SplitWriter], conversion: Conversion) -> HoldOut:
    """Whole owners, if most of the test set comes from people who have no training example."""
    trained, tested = set(splits["train"].owners), splits["test"].owners
    strangers = sum(owner is not None and owner not in trained for owner in tested)
    if None not in trained and 2 * strangers > len(tested):
        return "owner"
    return conversion.hold_out


def _finish(
    splits: dict[str, _SplitWriter], conversion: Conversion, classes: list[str], typical: _SplitWriter
) -> tuple[dict[str, Any], dict[str, NDArray[np.int64]]]:
    """The description and the indexes.

    The fingerprint of the same examples is the same in every format, so that a stored run knows its data.
    """
    grid, train = conversion.grid, splits["train"]
    owners = _owners(train, splits["test"])
    all_owners = list(dict.fromkeys([*owners, *_owners(*splits.values())]))
    indexes = {name: split.finish(classes, all_owners) for name, split in splits.items()}
    fingerprints = {name: split.fingerprint.hexdigest() for name, split in splits.items()}
    validates_itself = conversion.validates_itself and VALIDATION in splits
    content = {"steps": grid.steps, "shape": list(grid.shape), "classes": classes, "owners": owners}
    covered = [digest for name, digest in fingerprints.items() if name in SPLITS or validates_itself]
    description = content | {
        "owners": all_owners,
        "dt_ms": grid.dt_ms,
        "values": grid.values,
        "still": grid.still,
        "mean_square": typical.sum_of_squares / sum(typical.sizes) if typical.sum_of_squares else 1.0,
        "encoding": conversion.encoding,
        "validates_itself": validates_itself,
        "fingerprint": hashlib.sha256(json.dumps([content, covered]).encode()).hexdigest(),
        "validation_fingerprint": fingerprints.get(VALIDATION),
        "target_digests": {name: split.targets_checksum() for name, split in splits.items()},
        "digests": {
            name: hashlib.sha256(split.digest_table().data).hexdigest() for name, split in splits.items()
        },
    }
    return description, indexes


def _classes(typical: _SplitWriter, conversion: Conversion) -> list[str]:
    if coding := TargetCoding.of(conversion.encoding):
        return list(coding.names)
    found = set(typical.labels)
    return sorted(
        found | {matching_class(name, found) or name for name in conversion.classes}, key=natural_order
    )


def _owners(*splits: _SplitWriter) -> list[str]:
    return sorted(
        {owner for split in splits for owner in split.owners if owner is not None}, key=natural_order
    )


def _refuse_unusable(
    splits: dict[str, _SplitWriter], classes: list[str], origin: str, for_server: bool
) -> None:
    for name in SPLITS:
        if for_server and not splits[name].labels:
            continue
        if not splits[name].labels:
            cure = " Add more, or split a long signal in time with data.test_from." * (name == "test")
            raise TooFewRecordings(f"{origin} has no {name} recordings.{cure}")
        if not (splits[name].labels[0] or splits[name].has_targets):
            raise DataError(f"{origin}: no {name} recording has a target.")
        if not any(splits[name].sizes):
            raise DataError(
                f"{origin}: no {name} recording has a spike. Check the unit of time, data.start, "
                "data.duration_ms and data.crop."
            )
    if not (known := set(classes)):
        raise DataError("The server has no recordings from which to learn the classes: give data.classes.")
    for name, split in splits.items():
        for recording, label in enumerate(split.labels):
            if label and label not in known:
                raise DataError(
                    f"{origin}: {name} recording {recording} has the unknown label {label}. "
                    f"The training labels are {listed(sorted(known, key=natural_order))}."
                )
