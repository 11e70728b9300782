"""Writing a stream of examples into a store."""

import hashlib
import json
from pathlib import Path

import numpy as np
import tables
from numpy.typing import NDArray

from fedsnn.data.examples import SPLITS, Conversion, Example, Grid, listed, natural_order
from fedsnn.data.store import FORMAT, KIND, active_dtype, example_checksum, seal
from fedsnn.errors import DataError
from fedsnn.hdf5 import write_hdf5, write_header

_CHUNK_VALUES = 1 << 13  # small, so that reading one example reads little else
_BUFFER_VALUES = 1 << 19


def write_store(path: Path, conversion: Conversion, origin: str) -> None:
    """Write the store whole or not at all. `origin` names the data in error messages."""
    grid = conversion.grid
    with write_hdf5(path) as file:
        splits = {split: _SplitWriter(file, split, grid) for split in SPLITS}
        for example in conversion.examples:
            splits[example.split].add(example)
        _refuse_unusable(splits, origin)
        classes = sorted(set(splits["train"].labels), key=natural_order)
        named = {owner for split in splits.values() for owner in split.owners if owner is not None}
        owners = sorted(named, key=natural_order)
        indexes = {name: split.finish(classes, owners) for name, split in splits.items()}
        content = {"steps": grid.steps, "shape": list(grid.shape), "classes": classes, "owners": owners}
        digests = [split.digest.hexdigest() for split in splits.values()]
        fingerprint = hashlib.sha256(json.dumps([content, digests]).encode()).hexdigest()
        description = {
            **content,
            "dt_ms": grid.dt_ms,
            "choices": list(conversion.choices),
            "fingerprint": fingerprint,
        }
        write_header(file, KIND, FORMAT, {"description": description, "seal": seal(description, indexes)})


class _SplitWriter:
    def __init__(self, file: tables.File, split: str, grid: Grid) -> None:
        self.labels: list[str] = []
        self.owners: list[str | None] = []
        self.sizes: list[int] = []
        self.digest = hashlib.sha256()
        self._checksums: list[int] = []
        self._file, self._group = file, file.create_group("/", split)
        self._inputs, self._dtype = grid.inputs, active_dtype(grid.inputs)
        self._step_starts = np.arange(grid.steps + 1, dtype=np.int32) * grid.inputs
        rows = max(1, _CHUNK_VALUES // 8 // grid.steps)
        self._counts = file.create_earray(
            self._group, "counts", tables.UInt32Atom(), (0, grid.steps), chunkshape=(rows, grid.steps)
        )
        self._active = file.create_earray(
            self._group, "active", tables.Atom.from_dtype(self._dtype), (0,), chunkshape=(_CHUNK_VALUES,)
        )
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._waiting_values = 0

    def add(self, example: Example) -> None:
        cells = example.cells.astype(np.int32, copy=False)
        ends = cells.searchsorted(self._step_starts)
        counts = ends[1:] - ends[:-1]
        active = (cells - self._step_starts[:-1].repeat(counts)).astype(self._dtype)
        counts = counts.astype("<u4")
        self.labels.append(example.label)
        self.owners.append(example.owner)
        self.sizes.append(len(active))
        self._checksums.append(example_checksum(counts, active))
        self.digest.update(counts.data)
        self.digest.update(active.data)
        self._waiting.append((counts, active))
        self._waiting_values += len(counts) + len(active)
        if self._waiting_values >= _BUFFER_VALUES:
            self._flush()

    def finish(self, classes: list[str], owners: list[str]) -> NDArray[np.int64]:
        """Write what is left, and the index, which is returned."""
        self._flush()
        class_number = {name: number for number, name in enumerate(classes)}
        owner_number = {None: -1} | {name: number for number, name in enumerate(owners)}
        columns = [class_number[name] for name in self.labels], [owner_number[name] for name in self.owners]
        index = np.column_stack([*columns, self.sizes, self._checksums]).astype("<i8")
        self.digest.update(index.tobytes())
        self._file.create_array(self._group, "index", index)
        return index

    def _flush(self) -> None:
        if self._waiting:
            counts, active = zip(*self._waiting, strict=True)
            self._counts.append(np.stack(counts))
            self._active.append(np.concatenate(active))
        self._waiting, self._waiting_values = [], 0


def _refuse_unusable(splits: dict[str, _SplitWriter], origin: str) -> None:
    for name, split in splits.items():
        if not split.labels:
            raise DataError(f"{origin} has no {name} recordings.")
        if not any(split.sizes):
            raise DataError(
                f"{origin}: no {name} recording has a spike. Check the unit of time, data.duration_ms "
                "and data.crop."
            )
    known = set(splits["train"].labels)
    for recording, label in enumerate(splits["test"].labels):
        if label not in known:
            raise DataError(
                f"{origin}: test recording {recording} has the unknown label {label}. "
                f"The training labels are {listed(sorted(known, key=natural_order))}."
            )
