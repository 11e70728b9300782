"""Which entries of the parameter vector a message carries."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.errors import RunError
from fedsnn.federation import passes
from fedsnn.learning.layout import Layout, Vector

CACHED_SELECTIONS = 256
SAMPLING_STRIDE = 31  # a prime, so that it falls on every basis and neuron


@dataclass(frozen=True, eq=False)
class Selection:
    """Whole groups or single synaptic weights, followed by the entries that are always sent."""

    groups: tuple[int, ...] | None
    entries: NDArray[np.int64] | None
    runs: NDArray[np.int64]
    synaptic: int  # values, which is what a budget counts
    size: int  # all values
    vector_size: int

    def add(self, values: Vector, vector: Vector, factor: float = 1.0) -> None:
        """vector[selection] += factor · values."""
        _require(vector, self.vector_size)
        _require(values, self.size)
        passes.add_values(vector, self.runs, values, np.float32(factor))

    def take(self, vector: Vector, reference: Vector | None = None) -> Vector:
        """Move the selected differences out of `vector`, which then equals `reference` there, or zero."""
        _require(vector, self.vector_size)
        values = np.empty(self.size, np.float32)
        passes.take_difference(vector, reference, self.runs, values)
        return values


class Selector:
    """Makes selections for one layout."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        always = (layout.roles == Layout.WHOLE) | (layout.roles == Layout.BUFFER)
        self.always_sent, self._always_runs = int(always.sum()), _runs(always)
        self._is_synaptic = layout.roles >= 0
        self._by_groups: dict[tuple[int, ...], Selection] = {}

    @cached_property
    def synaptic_positions(self) -> NDArray[np.int64]:
        return np.flatnonzero(self._is_synaptic)

    @cached_property
    def everything(self) -> Selection:
        return self.groups(range(self.layout.groups))

    def groups(self, groups: Iterable[int]) -> Selection:
        chosen = tuple(sorted(set(map(int, groups))))
        if chosen not in self._by_groups:
            if chosen and not 0 <= chosen[0] <= chosen[-1] < self.layout.groups:
                raise ValueError(f"the groups are 0 to {self.layout.groups - 1}, not {chosen}")
            if len(self._by_groups) == CACHED_SELECTIONS:
                del self._by_groups[next(iter(self._by_groups))]
            wanted = np.zeros(self.layout.groups - Layout.ABSENT, bool)  # negative roles index its end
            wanted[list(chosen)] = True
            runs = np.concatenate([_runs(wanted[self.layout.roles]), self._always_runs])
            count = len(chosen) * self.layout.synapses
            self._by_groups[chosen] = self._selection(chosen, None, runs, count)
        return self._by_groups[chosen]

    def entries(self, positions: ArrayLike) -> Selection:
        return self.ascending_entries(np.sort(np.asarray(positions, np.int64).ravel()))

    def ascending_entries(self, positions: NDArray[np.int64]) -> Selection:
        runs = passes.entry_runs(positions, self.layout.roles, self._always_runs)
        return self._selection(None, positions, runs, len(positions))

    def _selection(
        self, groups: tuple[int, ...] | None, entries: NDArray[np.int64] | None, runs: np.ndarray, count: int
    ) -> Selection:
        return Selection(groups, entries, runs, count, count + self.always_sent, self.layout.size)

    def largest(self, values: ArrayLike, count: int) -> Selection:
        """The synaptic entries of the largest magnitude. Ties go to the lower index."""
        vector = np.ascontiguousarray(values, np.float32)
        _require(vector, self.layout.size)
        bits, roles = vector.view(np.int32), self.layout.roles
        candidates = passes.top_candidates(bits, roles, count, SAMPLING_STRIDE)
        if len(candidates) < count:
            candidates = passes.top_candidates(bits, roles, count, 1)
        keys = (passes.MAGNITUDE - (bits[candidates] & passes.MAGNITUDE)).astype(np.int64) << 32 | candidates
        return self.entries(np.partition(keys, count - 1)[:count] & 0xFFFFFFFF)

    def cover(self, change: Vector) -> Selection:
        """The cheaper way to carry all that is not zero: as groups, or as entries with their indices."""
        changed = np.flatnonzero((change != 0) & self._is_synaptic)
        groups = np.flatnonzero(np.bincount(self.layout.roles[changed]))
        is_sparse = len(changed) < 0.9 * len(groups) * self.layout.synapses
        return self.ascending_entries(changed) if is_sparse else self.groups(groups)

    def squared_norms(self, weights: Vector, reference: Vector) -> np.ndarray:
        """Of each group's difference."""
        _require(weights, self.layout.size)
        rows, column_groups = self._table
        squares = passes.column_squares(weights, reference, rows, len(column_groups))
        return np.bincount(column_groups, squares, self.layout.groups + 1)[:-1]

    @cached_property
    def _table(self) -> tuple[int, NDArray[np.int64]]:
        """The vector as rows whose columns each belong to one group, or to a spare last one.

        Summing down columns is what vectorises. Absent entries differ by zero, so they may count anywhere.
        """
        roles, shape = self.layout.roles, next(iter(self.layout.shapes.values()))
        table = roles[: math.prod(shape)].reshape(math.prod(shape[:1]), math.prod(shape[1:]))
        columns = table.max(0, initial=Layout.ABSENT)
        if (roles[table.size :] >= 0).any() or not ((table == columns) | (table == Layout.ABSENT)).all():
            table, columns = roles[None], roles
        return len(table), np.where(columns >= 0, columns, self.layout.groups).astype(np.int64)


def _require(vector: np.ndarray, size: int) -> None:
    """The compiled passes check nothing, and these arrays can come from a user's own component."""
    if vector.shape != (size,) or vector.dtype != np.float32 or not vector.flags.c_contiguous:
        raise RunError(
            f"A rule, uplink, strategy or channel gave {vector.dtype} values shaped {vector.shape}, "
            f"where a contiguous vector of {size} float32 values belongs."
        )


def _runs(chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    runs[:, 1] -= runs[:, 0]
    return runs
