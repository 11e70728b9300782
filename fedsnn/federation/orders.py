"""What the server asks of a client, and what the client answers. A link serialises these only if it must."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.guard import Fault
from fedsnn.federation.wire import Packet
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State


class Delivery(IntEnum):
    """What reaches a client before it trains."""

    NOTHING = 0  # it carries on as it was
    MODEL = 1  # the whole model
    BROADCAST = 2  # the last round's change
    LOST = 3  # the broadcast was lost
    GOSSIP = 4  # its neighbours' last messages


@dataclass(slots=True)
class Survey:
    """What to measure of a client's own model, after its training and before it sends."""

    splits: list[str]  # to score it on
    weights: bool = False


@dataclass(slots=True)
class Order:
    """What one client is to do now: a whole round, or the part of one up to a pause."""

    client: int
    round_updates: int = 0  # local updates to make in the whole round
    updates: int = 0  # and now
    probes: bool = False  # whether it only runs the downlink's model, and reports on that

    # Before it trains.
    begins: bool = False  # whether this is the round's first order
    delivery: int = Delivery.NOTHING
    downlinks: Downlinks | None = None
    own_downlink: Packet | None = None  # the model's difference from its own copy, in place of the model
    heard: bool = True  # whether the server used its last message

    # Its training.
    round: int = 0
    first: int = 0  # the place of the first local update on the run's clock
    step: int = 0  # where that clock will stand afterwards
    lr_factor: float = 1.0

    # Afterwards.
    inspects: bool = False  # its whole state, for the guard
    survey: Survey | None = None
    catch_up: Packet | None = None  # the whole model, for a client that has missed a broadcast
    counts: bool = False  # whether to report its activity
    sends: bool = False


@dataclass(slots=True)
class ClientMetrics:
    """A client's answer to a survey."""

    signal: float | None
    weight_norm: float
    drift: float
    scores: dict[str, Any]  # a `ModelScore` for each split
    weights: Vector | None
    seconds: float  # that measuring took


@dataclass(slots=True)
class Report:
    """A client's answer to an order."""

    client: int
    fault: Fault | None = None
    update: Packet | None = None
    activity: NDArray[np.int64] | None = None  # since its last report: the total, then a row for each layer
    layers: list[str] = field(default_factory=list)
    metrics: ClientMetrics | None = None
    # Where the network is cut, a row for this and each following client: bytes up, bytes down, and activity.
    cut_costs: NDArray[np.int64] | None = None


class Clients(Protocol):
    """The interface through which a schedule reaches the clients, wherever they are."""

    def run(self, orders: Sequence[Order]) -> Iterator[Report]:
        """Have the orders carried out, and yield their reports in the same order."""

    def own_weights(self, clients: Sequence[int]) -> Iterator[tuple[int, Vector | None]]:
        """Each client's personal model, or else its federated one. None if it has never trained."""

    def talk(self, stage: str, round_index: int, topic: str, parts: Mapping[int, State]) -> dict[int, State]:
        """Each of these clients' answer to the `Protocol` stage of this name."""
