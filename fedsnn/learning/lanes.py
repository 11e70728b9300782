"""The places in its recordings that a client follows at once, under `stream=true`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.seeds import Seeds


class Lanes:
    """The batches of a stream. Each row of a batch is a *lane*, which reads the recordings piece by piece.

    The recordings are shuffled and joined into a ring, and the lanes start evenly spaced around it. So their
    places follow from the number of local updates. A recording's last piece may be short, and is then filled
    with silent steps that have no target.
    """

    def __init__(self, shard: Spikes, lanes: int, steps: int, seeds: Seeds) -> None:
        self.shard, self.steps, generator = shard, steps, seeds.generator("lanes")
        recordings = shard.recordings()
        rows = np.array([(each.start, each.stop) for each in recordings]) * shard.steps
        self._starts, self._stops = rows[generator.permutation(len(rows))].T
        self._first_pieces = np.cumsum([0, *(-((self._starts - self._stops) // steps))])
        self._pieces = int(self._first_pieces[-1])
        self._offsets = generator.integers(self._pieces) + np.arange(lanes) * self._pieces // lanes

    @property
    def has_joins(self) -> bool:
        """Whether any piece goes on from another."""
        return self._pieces > len(self._starts)

    def pieces(self, updates: int) -> tuple[Spikes, NDArray[np.bool_]]:
        """Each lane's piece after so many local updates, and whether that begins a recording."""
        shard, places = self.shard, (self._offsets + updates) % self._pieces
        recording = self._first_pieces.searchsorted(places, "right") - 1
        number, stops = places - self._first_pieces[recording], self._stops[recording, None]
        rows = self._starts[recording, None] + number[:, None] * self.steps + np.arange(self.steps + 1)
        bounds = shard.offsets.take(np.minimum(rows, stops))
        spans = list(map(slice, bounds[:, 0].tolist(), bounds[:, -1].tolist()))
        first_examples, targets = rows[:, 0] // shard.steps, shard.targets
        if targets and targets.per_step:
            array = targets.array.reshape(-1, targets.array.shape[-1]).take(rows[:, :-1], 0, mode="clip")
            array[rows[:, :-1] >= stops] = np.nan
            targets = replace(targets, array=array)
        elif targets:
            targets = targets.take(first_examples)
        pieces = Spikes(
            offsets=np.concatenate([[0], np.diff(bounds).cumsum()]),
            active=np.concatenate([shard.active[span] for span in spans]),
            labels=shard.labels[first_examples],
            steps=self.steps,
            inputs=shard.inputs,
            values=None if shard.values is None else np.concatenate([shard.values[span] for span in spans]),
            targets=targets,
        )
        return pieces, number == 0
