"""The order in which a client meets its examples."""

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.seeds import Seeds


class ExampleOrder:
    """An endless pass through a shard, reshuffled each time round. A position is all the state it needs."""

    def __init__(self, size: int, seeds: Seeds) -> None:
        self._size, self._seeds = size, seeds
        self._epoch, self._permutation = -1, np.arange(0)

    def examples(self, start: int, count: int) -> NDArray[np.int64]:
        """The shard's indices at positions `start` to `start + count`."""
        parts = [np.arange(0)]
        while count > 0:
            epoch, place = divmod(start, self._size)
            if epoch != self._epoch:
                self._epoch = epoch
                self._permutation = self._shuffled(self._seeds.generator("order", epoch))
            parts.append(self._permutation[place : place + count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _shuffled(self, generator: np.random.Generator) -> NDArray[np.int64]:
        return generator.permutation(self._size)


class RecordingOrder(ExampleOrder):
    """An order in which whole recordings are shuffled, so that the examples of each still follow on.

    It begins at a random example, or a stateless client would only ever hear the start of a recording.
    """

    def __init__(self, shard: Spikes, seeds: Seeds) -> None:
        super().__init__(len(shard), seeds)
        self._recordings, self._first = shard.recordings(), int(seeds.generator("start").integers(len(shard)))

    def examples(self, start: int, count: int) -> NDArray[np.int64]:
        return super().examples(self._first + start, count)

    def _shuffled(self, generator: np.random.Generator) -> NDArray[np.int64]:
        return np.concatenate(
            [self._recordings[each] for each in generator.permutation(len(self._recordings))]
        )
