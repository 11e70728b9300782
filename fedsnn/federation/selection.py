"""Which entries of the parameter vector a message carries."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.errors import RunError
from fedsnn.federation import selection_kernels as kernels
from fedsnn.learning.layout import Layout, Vector

CACHED_SELECTIONS = 256
FLOAT32 = np.dtype(np.float32)
MARGIN = 1 << 21  # a quarter of an octave, in the bits of a float32


@dataclass(frozen=True, eq=False)
class Selection:
    """Whole groups or single synaptic weights, followed by the entries that are always sent."""

    groups: tuple[int, ...] | None
    entries: NDArray[np.int64] | None
    runs: NDArray[np.int64]
    synaptic: int  # values, which is what a budget counts
    size: int  # all values
    vector_size: int
    group_count: int  # of the layout

    def add(self, values: Vector, vector: Vector, factor: float = 1.0) -> None:
        """vector[selection] += factor · values."""
        _require(vector, self.vector_size)
        _require(values, self.size)
        kernels.add_values(vector, self.runs, values, float(factor))

    def take(self, vector: Vector, reference: Vector | None = None) -> Vector:
        """Move the selected differences out of `vector`, which then equals `reference` there, or zero."""
        _require(vector, self.vector_size)
        values = np.empty(self.size, np.float32)
        kernels.take_difference(vector, reference, self.runs, values)
        return values

    def checked(self, values: ArrayLike) -> Vector:
        """A component's values for this selection, as the float32 vector that they must be."""
        vector = np.ascontiguousarray(values, np.float32)
        _require(vector, self.size)
        return vector

    def pick(self, vector: Vector) -> Vector:
        """A copy of the selected entries."""
        return self.take(vector.copy())


class Selector:
    """The maker of selections for one layout."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        always = (layout.roles == Layout.WHOLE) | (layout.roles == Layout.BUFFER)
        self.always_sent, self._always_runs = int(always.sum()), _runs(always)
        self.buffers = np.flatnonzero(layout.roles == Layout.BUFFER)
        # Where those lie among a message's values, counted from its end.
        self.buffer_slots = np.flatnonzero(layout.roles[always] == Layout.BUFFER) - self.always_sent
        self.nothing = Selection(None, None, self._always_runs[:0], 0, 0, layout.size, layout.groups)
        self._is_synaptic = layout.roles >= 0
        self._by_groups: dict[tuple[int, ...], Selection] = {}

    @cached_property
    def synaptic_positions(self) -> NDArray[np.int64]:
        """Where the synaptic weights lie in the vector."""
        return np.flatnonzero(self._is_synaptic)

    @cached_property
    def trained(self) -> NDArray[np.bool_]:
        """Which entries are weights that the clients learn and share."""
        return self.layout.roles >= Layout.WHOLE

    @cached_property
    def tensor_numbers(self) -> Vector:
        """For each entry, the place of its tensor in the layout."""
        sizes = [math.prod(shape) for shape in self.layout.shapes.values()]
        return np.repeat(np.arange(len(sizes), dtype=np.float32), sizes)

    @cached_property
    def everything(self) -> Selection:
        """The selection of all that can be sent."""
        return self.groups(range(self.layout.groups))

    def groups(self, groups: Iterable[int]) -> Selection:
        """The selection of these whole groups."""
        chosen = tuple(sorted(set(map(int, groups))))
        if chosen not in self._by_groups:
            if chosen and not 0 <= chosen[0] <= chosen[-1] < self.layout.groups:
                raise ValueError(f"the groups are 0 to {self.layout.groups - 1}, not {chosen}")
            if len(self._by_groups) == CACHED_SELECTIONS:
                del self._by_groups[next(iter(self._by_groups))]
            roles = self.layout.roles
            wanted = np.isin(roles, np.array(chosen, roles.dtype), kind="sort")  # which compares, for so few
            runs = np.concatenate([_runs(wanted), self._always_runs])
            count = len(chosen) * self.layout.synapses
            self._by_groups[chosen] = self._selection(chosen, None, runs, count)
        return self._by_groups[chosen]

    def entries(self, positions: ArrayLike) -> Selection:
        """The selection of the synaptic weights at these positions."""
        return self.ascending_entries(np.sort(np.asarray(positions, np.int64).ravel()))

    def ascending_entries(self, positions: NDArray[np.int64]) -> Selection:
        """The selection of positions that are sorted already."""
        runs = kernels.entry_runs(positions, self.layout.roles, self._always_runs)
        return self._selection(None, positions, runs, len(positions))

    def _selection(
        self, groups: tuple[int, ...] | None, entries: NDArray[np.int64] | None, runs: np.ndarray, count: int
    ) -> Selection:
        return Selection(
            groups, entries, runs, count, count + self.always_sent, self.layout.size, self.layout.groups
        )

    def largest(self, values: ArrayLike, count: int, reference: Vector | None = None) -> Selection:
        """The synaptic entries of the largest magnitude, less any `reference`. Ties go to the lower index."""
        vector, roles = np.ascontiguousarray(values, np.float32), self.layout.roles
        _require(vector, self.layout.size)
        if reference is not None:
            _require(reference, self.layout.size)
        if not count:
            return self.entries([])
        # The floor only saves time: any floor that enough entries reach gives the same selection.
        floor = kernels.sampled_floor(vector, reference, roles, count)
        positions, magnitudes = kernels.candidates(vector, reference, roles, floor)
        lowering = MARGIN
        while len(positions) < count and floor:
            floor, lowering = max(floor - lowering, 0), 4 * lowering
            positions, magnitudes = kernels.candidates(vector, reference, roles, floor)
        least = np.partition(magnitudes, -count)[-count]
        return self.ascending_entries(kernels.keep_largest(positions, magnitudes, least, count))

    def cover(self, change: Vector) -> Selection:
        """The cheaper way to carry all that is not zero: as groups, or as entries with their indices."""
        _require(change, self.layout.size)
        changed, touched = kernels.changed_entries(change, self.layout.roles, self.layout.groups, None)
        return self._cheaper(changed, touched)

    def union(self, selections: Sequence[Selection], total: Vector) -> Selection:
        """What carries the sum of messages with these selections."""
        entries = [selection.entries for selection in selections if selection.entries is not None]
        if not entries:
            return self.groups({group for selection in selections for group in selection.groups or ()})
        if len(entries) < len(selections) or sum(map(len, entries)) > self.layout.size // 8:
            return self.cover(total)
        listed = np.sort(np.concatenate(entries), kind="stable")  # which merges the ascending stretches
        return self._cheaper(*kernels.changed_entries(total, self.layout.roles, self.layout.groups, listed))

    def _cheaper(self, changed: NDArray[np.int64], touched: NDArray[np.bool_]) -> Selection:
        groups = np.flatnonzero(touched)
        is_sparse = len(changed) < 0.9 * len(groups) * self.layout.synapses
        return self.ascending_entries(changed) if is_sparse else self.groups(groups)

    def norm(self, weights: Vector, reference: Vector | None = None) -> float:
        """The norm of the `trained` entries, less any reference."""
        _require(weights, self.layout.size)
        return kernels.trained_norm(weights, reference, self.layout.roles)

    def squared_norms(self, weights: Vector, reference: Vector) -> np.ndarray:
        """The squared norm of each group's difference."""
        _require(weights, self.layout.size)
        (rows, columns), totals = self.table, np.empty(self.layout.groups + 1)
        kernels.group_squares(weights, reference, rows, columns, np.empty(len(columns), np.float32), totals)
        return totals[:-1]

    @cached_property
    def table(self) -> tuple[int, NDArray[np.int64]]:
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
    if vector.shape != (size,) or vector.dtype != FLOAT32 or not vector.flags.c_contiguous:
        raise RunError(
            f"A rule, uplink, strategy or channel gave {vector.dtype} values shaped {vector.shape}, "
            f"where a contiguous vector of {size} float32 values belongs."
        )


def _runs(chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    runs[:, 1] -= runs[:, 0]
    return runs
