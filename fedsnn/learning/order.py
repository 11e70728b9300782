"""The order in which a client meets its examples."""

import numpy as np
from numpy.typing import NDArray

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
                self._permutation = self._seeds.generator("order", epoch).permutation(self._size)
            parts.append(self._permutation[place : place + count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)
