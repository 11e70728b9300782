"""What travels between a client and the server."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation.selection import Selection
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State

REPORT = "report/"  # begins the names of the parts that are statistics for the participation


def report_parts(statistics: dict[str, float]) -> State:
    """A client's statistics for the participation, as parts of its message."""
    return {REPORT + name: np.array(value, np.float32) for name, value in statistics.items()}


class Rounded(NamedTuple):
    """The few bits that an update's synaptic values came from, which are what is sent."""

    bits: int
    bounds: Vector  # the least and the greatest value of each block
    levels: NDArray[np.uint16]


class Coded(NamedTuple):
    """The entropy-coded bytes that an update's values came from, which are what is sent."""

    data: NDArray[np.uint8]
    buffer_slots: NDArray[np.int64]  # the values that are not among them, and follow as float32


@dataclass(slots=True, eq=False)
class Update:
    """A client's difference from the model that it started from, or the server's downlink."""

    selection: Selection
    values: Vector  # one for each selected entry
    is_weights: bool = False  # otherwise a difference
    examples: int = 0  # in the sender's shard
    parts: State = field(default_factory=State)  # further named arrays, whose bytes count too
    rounded: Rounded | None = None
    coded: Coded | None = None
    taken: "Update | None" = None  # on a client whose message may be lost: what has left its weights

    # The server knows these without being told, and fills them in.
    client: int = -1
    weight: float = 1.0  # in the mean
    version: int = 0  # the rounds that had passed when the client got its model
    local_updates: int = 0
    effective_updates: float = 0.0  # those updates, with what SGD's momentum adds to them

    def dense(self) -> Vector:
        """The values in their places in the parameter vector, with zeros elsewhere."""
        vector = np.zeros(self.selection.vector_size, np.float32)
        self.selection.add(self.values, vector)
        return vector


@dataclass(slots=True, eq=False)
class Sum:
    """The weighted sum of a round's updates. The strategy gets `values / weight`."""

    selection: Selection
    values: Vector
    weight: float | Vector  # 0 leaves the model as it is
    clients: list[int]  # those who were heard
