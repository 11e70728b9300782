"""Opening a store, and reading examples from it."""

import copy
import hashlib
import mmap
import os
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tables
from numpy.typing import ArrayLike, NDArray

from fedsnn.data.digests import spike_digests
from fedsnn.data.examples import SPLITS, VALIDATION, Grid, HoldOut, listed, sized
from fedsnn.data.readers.nodes import array_node, find_node
from fedsnn.data.spikes import Spikes
from fedsnn.data.store.arrays import MappedArray, Stretches, chunk_places, slices
from fedsnn.data.store.format import (
    CHECKSUM,
    CURE,
    FORMAT,
    KIND,
    LABEL,
    OWNER,
    SPIKES,
    active_dtype,
    seal,
)
from fedsnn.data.targets import TargetCoding, TargetKind, Targets
from fedsnn.errors import DataError, UsageError
from fedsnn.formats.stores import upgraded_description
from fedsnn.hdf5 import read_hdf5, read_header

USUAL_DENSITY = 0.1  # for a server that has no recordings
_BATCH_VALUES = 1 << 20  # read at a time, which bounds the memory needed beside the result
_LONG_STRETCH = 1 << 17  # values. The library reads these as quickly, and keeps no pages in memory.


class Digests(NamedTuple):
    """Two 64-bit digests of each example, by which it is known under any name. 0 stands for an empty one."""

    recordings: NDArray[np.uint64]  # of its recording before any encoding; windows share their file's
    spikes: NDArray[np.uint64]


class _Batch(NamedTuple):
    """Examples as they are stored."""

    examples: NDArray[np.int64]
    counts: NDArray[np.uint32]  # examples × rows
    active: NDArray[Any]
    values: NDArray[np.float32]  # empty in a store without values


def is_store(path: Path) -> bool:
    """Whether an HDF5 file is one of ours, and not in a layout of other people."""
    with read_hdf5(path) as file:
        return find_node(file, "/header") is not None


class Store:
    """A prepared data set, which checks whatever it reads.

    Its `splits` are "train" and "test", and "validation" where the source has one of its own.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._mapped: dict[str, list[MappedArray] | None] = {}
        self._memory_map: memoryview | None = None
        with read_hdf5(self.path) as file:
            header = read_header(file, KIND, FORMAT)
            self.format: int = header["format"]
            self._file_bytes = self.path.stat().st_size
            try:
                self._describe(upgraded_description(header["description"]))
                self._load_indexes(file, header["description"], header["seal"])
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise DataError(f"{self.path} is damaged: its header or index is wrong ({error}).") from error

    def _describe(self, description: dict[str, Any]) -> None:
        self.steps, self.shape = int(description["steps"]), tuple(map(int, description["shape"]))
        self.dt_ms = float(description["dt_ms"])
        self.has_values, self.still = bool(description["values"]), bool(description["still"])
        self.grid = Grid(self.steps, self.shape, self.dt_ms, self.has_values, self.still)
        self.inputs = self.grid.inputs
        self.mean_square = float(description["mean_square"])  # of the training inputs that are not zero
        self.classes: tuple[str, ...] = tuple(map(str, description["classes"]))
        self.fingerprint = str(description["fingerprint"])
        self.validation_fingerprint: str | None = description["validation_fingerprint"]
        self.splits = (*SPLITS, VALIDATION) if self.validation_fingerprint else SPLITS
        self.validates_itself = bool(description["validates_itself"])
        self.hold_out: HoldOut = description["hold_out"]
        self.choices: tuple[str, ...] = tuple(description["choices"])
        self.measured: tuple[str, ...] = tuple(description["measured"])  # keys that the recordings decided
        self.counts: dict[str, int] = dict(description["counts"])  # what was cut or mended, by message
        self.tests_only_copies = bool(description["tests_only_copies"])
        self._encoding: dict[str, Any] | None = description["encoding"]
        self.target_coding = TargetCoding.of(self._encoding)  # None where each example has one class
        self.task: TargetKind = self.target_coding.task if self.target_coding else "classes"
        self.per_step = bool(self.target_coding and self.target_coding.per_step)
        self._target_checksums: dict[str, str] = description.get("target_digests", {})
        self._digest_checksums: dict[str, str] | None = description["digests"]
        self._owner_names = np.array(description["owners"], str)
        self._arrays = ("counts", "active", "values") if self.has_values else ("counts", "active")

    def _load_indexes(self, file: tables.File, description: dict[str, Any], sealed: str) -> None:
        self._index: dict[str, NDArray[np.int64]] = {}
        for split in self.splits:
            node = find_node(file, f"/{split}/index")
            if node.shape[1:] != (4,) or node.dtype != np.int64 or node.nrows * 32 > file.get_filesize():
                raise ValueError(f"the {split} index has the wrong shape")
            self._index[split] = node.read()
        self.seal = seal(description, self._index)
        if self.seal != sealed:
            raise ValueError("the labels, owners or sizes have changed since it was written")
        for split, index in self._index.items():
            self._check_index(file, split, index)
        self._starts = {
            split: np.cumsum(index[:, SPIKES]) - index[:, SPIKES] for split, index in self._index.items()
        }

    def _check_index(self, file: tables.File, split: str, index: NDArray[np.int64]) -> None:
        limits = [len(self.classes), len(self._owner_names), self.grid.rows * self.inputs + 1, 1 << 32]
        if ((index < [0, -1, 0, 0]) | (index >= limits)).any():
            raise ValueError(f"the {split} index is out of range")
        entries = (index[:, SPIKES].sum(),)
        forms = (
            ((len(index), self.grid.rows), np.uint32),
            (entries, active_dtype(self.inputs)),
            (entries, "f4"),
        )
        nodes = self._nodes(file, split)
        if (
            any((node.shape, node.dtype) != form for node, form in zip(nodes, forms, strict=False))
            or sum(node.size_in_memory for node in nodes) > file.get_filesize()
        ):
            raise ValueError(f"the {split} spikes do not have the size that the index gives")

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memory_map": None}

    @property
    def encoding(self) -> dict[str, Any] | None:
        """How the recordings became these examples, as plain JSON. None for a store of format 1."""
        return copy.deepcopy(self._encoding)

    @property
    def kind(self) -> str | None:
        """What the recordings were: events, audio, signal, image or spikes."""
        return self._encoding["kind"] if self._encoding else None

    @property
    def density(self) -> float:
        """The share of inputs that are not zero at a step, in the training split or else the test split."""
        counts = next(filter(len, map(self.spike_counts, SPLITS)), None)
        return USUAL_DENSITY if counts is None else float(counts.mean()) / (self.grid.rows * self.inputs)

    def labels(self, split: str) -> NDArray[np.int64]:
        """Each example's place in `classes`."""
        return self._index_of(split)[:, LABEL].copy()

    def owners(self, split: str) -> NDArray[np.str_] | None:
        """Who made each example (a speaker, a writer, a device), where that is known."""
        numbers = self._index_of(split)[:, OWNER]
        return self._owner_names[numbers] if len(numbers) and numbers.min() >= 0 else None

    def spike_counts(self, split: str) -> NDArray[np.int64]:
        """The entries that each example stores. A still example stores one step."""
        return self._index_of(split)[:, SPIKES].copy()

    def digests(self, split: str) -> Digests:
        """The digests of each example and of its recording."""
        return Digests(*self._digest_table(split).T[:2].copy())

    @property
    def has_groups(self) -> bool:
        """Whether it knows which examples overlap. An older store knows only the equal ones."""
        return self.format >= 3

    def groups(self, split: str) -> NDArray[np.uint64]:
        """A number for each example, which it shares with its copies and those that overlap it."""
        return self._digest_table(split)[:, 2 if self.has_groups else 0].copy()

    def _digest_table(self, split: str) -> NDArray[np.uint64]:
        examples = self._chosen(split, None)
        if self._digest_checksums is None:
            parts = [spike_digests(self.read(split, part)) for part in self._parts(split, examples)]
            return np.concatenate(parts)[:, None].repeat(2, axis=1)
        with read_hdf5(self.path) as file:
            node, shape = find_node(file, f"/{split}/digests"), (len(examples), 2 + self.has_groups)
            table = node.read().astype("<u8") if getattr(node, "shape", None) == shape else None
        if table is None or hashlib.sha256(table.data).hexdigest() != self._digest_checksums[split]:
            raise DataError(
                f"{self.path} is damaged: the {split} digests do not match their checksum. {CURE}"
            )
        return table

    def describe(self) -> str:
        """Its sizes and oddities, in one line."""
        sizes = {split: f"{len(index):,}" for split, index in self._index.items()}
        validation = f", {sizes[VALIDATION]} validation" if VALIDATION in sizes else ""
        shape = f" ({sized(self.shape)})" if len(self.shape) > 1 else ""
        values = " with values" if self.has_values else ""
        owners = f", {len(self._owner_names):,} owners" if len(self._owner_names) else ""
        classes = f"{len(self.classes):,} class{'es' if len(self.classes) > 1 else ''}"
        if self.target_coding:
            outputs = classes if self.task == "classes" else f"the {self.task} {listed(self.classes, 5)}"
            classes = outputs + " at each step" * self.per_step
        oddities = {
            "empty recordings": sum(np.count_nonzero(self.spike_counts(split) == 0) for split in self.splits),
            "test recordings that also occur in training": len(self.shared_examples()),
        }
        return (
            f"{sizes['train']} training{validation} and {sizes['test']} test examples, {classes}{owners}; "
            f"{self.inputs:,} inputs{shape}{values}, {self.steps:,} steps of {self.dt_ms:g} ms, "
            f"{100 * self.density:.3g}% dense"
        ) + "".join(f"; {name}: {count:,}" for name, count in oddities.items() if count)

    def read(self, split: str, indices: ArrayLike | None = None) -> Spikes:
        """These examples in this order, or the whole split. Nothing else is read from the file."""
        chosen, index = self._chosen(split, indices), self._index_of(split)
        offsets = np.zeros(len(chosen) * self.grid.rows + 1, np.int64)
        active = np.empty(index[chosen, SPIKES].sum(), np.int32)
        values = np.empty(len(active), np.float32) if self.has_values else None
        row, entry = 1, 0
        for part in self._parts(split, chosen):
            batch = self._batch(split, part)
            if not self._is_intact(split, batch):
                raise DataError(f"{self.path} is damaged: {next(self._faults(split, batch))} {CURE}")
            offsets[row : row + batch.counts.size] = batch.counts.ravel()
            active[entry : entry + len(batch.active)] = batch.active
            if values is not None:
                values[entry : entry + len(batch.active)] = batch.values
            row, entry = row + batch.counts.size, entry + len(batch.active)
        np.cumsum(offsets, out=offsets)
        spikes = Spikes(offsets, active, index[chosen, LABEL], self.steps, self.inputs, values, self.still)
        if (coding := self.target_coding) is None:
            return spikes
        targets = Targets(coding, coding.standardised(self.targets(split, chosen)))
        continues = self.continues(split)[chosen] & (np.diff(chosen, prepend=-2) == 1)
        return replace(spikes, targets=targets, continues=continues if self.per_step else None)

    def targets(self, split: str, indices: ArrayLike | None = None) -> NDArray[np.float32]:
        """These examples' targets in their own units, shaped examples × (steps, or 1) × numbers."""
        chosen, coding = self._chosen(split, indices), self.target_coding
        if coding is None:
            return self.labels(split)[chosen, None, None].astype(np.float32)
        shape = (self.steps if coding.per_step else 1, coding.width)
        if not len(chosen):
            return np.zeros((0, *shape), np.float32)
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
        with read_hdf5(self.path) as file:
            node = array_node(file, f"/{split}/targets", (len(self._index[split]), *shape))
            return np.concatenate([node.read(run[0], run[-1] + 1) for run in runs], dtype=np.float32)

    def continues(self, split: str) -> NDArray[np.bool_]:
        """For each example, whether it goes on from the one before it."""
        size = len(self._index_of(split))
        if self.target_coding is None or not size:
            return np.zeros(size, bool)
        with read_hdf5(self.path) as file:
            return array_node(file, f"/{split}/continues", (size,)).read() == 1

    def _has_intact_targets(self, split: str) -> bool:
        digest, classes = hashlib.sha256(), range(len(self.classes))
        for part in self._parts(split, self._chosen(split, None)):
            digest.update((targets := self.targets(split, part).astype("<f4")).tobytes())
            if self.task == "classes" and not np.isin(targets[targets == targets], classes).all():
                return False
        digest.update(self.continues(split).tobytes())
        return digest.hexdigest() == self._target_checksums.get(split)

    def faults(self) -> list[str]:
        """Read everything, and name each example that is damaged."""
        found: list[str] = []
        for split in self.splits:
            for part in self._parts(split, self._chosen(split, None)):
                batch = self._batch(split, part)
                if not self._is_intact(split, batch):
                    found += self._faults(split, batch)
            if self.target_coding and not self._has_intact_targets(split):
                found.append(f"the {split} targets do not match their checksum.")
        return found

    def shared_examples(self) -> list[tuple[int, int]]:
        """Pairs (train, test) of examples that have the same spikes. Empty examples are left out."""
        train_keys, test_keys = (
            self._index[s][:, SPIKES] << 32 | self._index[s][:, CHECKSUM] for s in SPLITS
        )
        keys, first_with_key = np.unique(train_keys, return_index=True)
        if not len(keys):
            return []
        nearest = np.searchsorted(keys, test_keys).clip(max=len(keys) - 1)
        alike = np.flatnonzero((keys[nearest] == test_keys) & (self.spike_counts("test") > 0))

        def stored(split: str, example: int) -> list[bytes]:
            return [array.tobytes() for array in self._batch(split, np.array([example]))[1:]]

        # A checksum has only 32 bits, so among many examples a few agree by chance.
        pairs = zip(first_with_key[nearest[alike]].tolist(), alike.tolist(), strict=True)
        return [(train, test) for train, test in pairs if stored("train", train) == stored("test", test)]

    def _index_of(self, split: str) -> NDArray[np.int64]:
        if split not in self._index:
            raise UsageError(f"There is no split {split!r}: use {' or '.join(map(repr, self.splits))}.")
        return self._index[split]

    def _chosen(self, split: str, indices: ArrayLike | None) -> NDArray[np.int64]:
        size = len(self._index_of(split))
        chosen = np.arange(size) if indices is None else np.asarray(indices)
        valid = chosen.dtype.kind in "iu" and ((chosen >= 0) & (chosen < size)).all()
        if chosen.ndim != 1 or (chosen.size and not valid):
            raise UsageError(
                f"Indices into the {split} split must be a list of integers from 0 to {size - 1}."
            )
        return chosen.astype(np.int64)

    def _parts(self, split: str, examples: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """The examples in batches of a bounded size."""
        if not len(examples):
            return []
        part = (self._index[split][examples, SPIKES] + self.grid.rows).cumsum() // _BATCH_VALUES
        return np.split(examples, np.flatnonzero(np.diff(part)) + 1) if part[-1] else [examples]

    def _batch(self, split: str, examples: NDArray[np.int64]) -> _Batch:
        """Read these examples as they are stored. Consecutive ones share one read."""
        apart = np.ones(len(examples) + 1, bool)
        np.not_equal(examples[1:], examples[:-1] + 1, out=apart[1:-1])
        firsts, lasts = examples[apart[:-1]], examples[apart[1:]]
        starts, sizes = self._starts[split], self._index[split][:, SPIKES]
        rows, entries = (firsts, lasts + 1), (starts[firsts], starts[lasts] + sizes[lasts])
        is_long = len(firsts) == 1 and sizes[examples].sum() >= _LONG_STRETCH
        counts, active, *values = self._stretches(split, [rows, entries, entries], is_long)
        counts = counts.reshape(len(examples), self.grid.rows)
        return _Batch(examples, counts, active, values[0] if values else np.zeros(0, np.float32))

    def _stretches(self, split: str, wanted: list[Stretches], is_long: bool) -> list[NDArray[Any]]:
        """Stretches of each of a split's arrays, from a memory map where they are short."""
        if not self._is_in_place():
            raise DataError(f"{self.path} was replaced or removed while in use: start again.")
        if not is_long and (mapped := self._mapped_arrays(split)):
            if self._memory_map is None:
                with self.path.open("rb") as opened:
                    self._memory_map = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
            return [array.read(self._memory_map, rows) for array, rows in zip(mapped, wanted, strict=False)]
        with read_hdf5(self.path) as file:
            return [
                np.concatenate(list(map(node.read, *rows)), dtype=node.dtype.newbyteorder("<"))
                for node, rows in zip(self._nodes(file, split), wanted, strict=False)
            ]

    def _is_in_place(self) -> bool:
        """Whether the file is still there in full. Reading a memory map past its file's end would crash."""
        try:
            return self.path.stat().st_size >= self._file_bytes
        except OSError:
            return False

    def _mapped_arrays(self, split: str) -> list[MappedArray] | None:
        if split not in self._mapped:
            with read_hdf5(self.path) as file:
                nodes = self._nodes(file, split)
                found = [(node, chunk_places(node)) for node in nodes]
                arrays = [MappedArray(node, places) for node, places in found if places is not None]
            self._mapped[split] = arrays if len(arrays) == len(nodes) else None
        return self._mapped[split]

    def _nodes(self, file: tables.File, split: str) -> list[Any]:
        return [find_node(file, f"/{split}/{name}") for name in self._arrays]

    def _is_intact(self, split: str, batch: _Batch) -> bool:
        rows = self._index[split][batch.examples]
        if self._structural_fault(rows[:, SPIKES], batch):
            return False
        bounds = [0, *rows[:, SPIKES].cumsum().tolist()]
        checksums = map(zlib.crc32, batch.counts)
        for array in (batch.active, batch.values) if self.has_values else (batch.active,):
            checksums = map(zlib.crc32, slices(array.data, bounds, bounds[1:]), checksums)
        return rows[:, CHECKSUM].tolist() == list(checksums)

    def _structural_fault(self, sizes: NDArray[np.int64], batch: _Batch) -> str | None:
        """What is malformed in a batch, if anything. A checksum is not enough: kernels check no index."""
        ends, active = batch.counts.cumsum(dtype=np.int64), batch.active
        if ends[-1] != len(active) or (ends[self.grid.rows - 1 :: self.grid.rows] != sizes.cumsum()).any():
            return ": its spikes per step do not add up to its size."
        if len(active) and active.max() >= self.inputs:
            spike = int(np.argmax(active >= self.inputs))
            return f", spike {spike}: input {active[spike]} is outside the {self.inputs} inputs."
        in_order = np.ones(len(active) + 1, bool)
        np.greater(active[1:], active[:-1], out=in_order[1:-1])
        in_order[ends] = True
        if not in_order.all():
            return f", spike {np.argmin(in_order)}: the inputs of its step are not ascending."
        if self.has_values and not np.isfinite(batch.values).all():
            return f", spike {np.argmin(np.isfinite(batch.values))}: its value is not finite."
        return None

    def _faults(self, split: str, batch: _Batch) -> Iterator[str]:
        sizes = self._index[split][batch.examples, SPIKES]
        for place, stop in enumerate(sizes.cumsum()):
            one, entries = slice(place, place + 1), slice(stop - sizes[place], stop)
            single = _Batch(
                batch.examples[one], batch.counts[one], batch.active[entries], batch.values[entries]
            )
            if not self._is_intact(split, single):
                fault = (
                    self._structural_fault(sizes[one], single) or ": its spikes do not match their checksum."
                )
                yield f"{split} recording {batch.examples[place]}{fault}"
