"""What a network that is cut counts for each client, after the counts of its stack."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


class CutCounts(NamedTuple):
    """Views of the end of a run's counts, with the client as their first axis."""

    uplink_bytes: Counts
    downlink_bytes: Counts
    # These are counted only where several clients share the layers.
    inputs: Counts  # that are not zero
    spikes: Counts  # of each of its layers
    passed_on: Counts  # those that dropout leaves for its next layer

    @staticmethod
    def size(clients: int, layers: int) -> int:
        """How many counts there are, for so many clients with so many layers each."""
        return clients * (2 + 2 * layers)

    @classmethod
    def within(cls, counts: Counts, clients: int, layers: int) -> Self:
        """The views into a run's counts."""
        rows = counts[-cls.size(clients, layers) :].reshape(clients, -1)
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3 : 3 + layers], rows[:, 3 + layers :])
