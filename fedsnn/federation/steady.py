"""Steady rounds: frequent plain rounds that follow one another without orders, reports or messages.

Where every client takes part and the server only takes the mean, one round is like the next. The global model
and every client's weights then lie on a *board*, in memory that all the ranks see. A client trains, and flags
the groups that it would send. The server then makes one pass, which takes the mean of those differences and
adds it to the model and to every client. Its arithmetic is that of an ordinary round, to the last bit.

A *stretch* of such rounds ends after a round's training. An ordinary round does that one's sending, and with
it any survey and any complaint of the guard.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from fedsnn.federation import steady_kernels as kernels
from fedsnn.federation.client import Client
from fedsnn.federation.guard import UPDATES_PER_INSPECTION
from fedsnn.federation.participation import Participation
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.stages.select import BasisUplink
from fedsnn.federation.wire import Bytes
from fedsnn.kernels.memory import PACK, whole_packs
from fedsnn.learning.layout import Layout

# Beyond these, a round's arithmetic outweighs its bookkeeping.
MOST_CLIENTS, MOST_BYTES = 32, 64 << 20
LARGEST = 3e38  # stands in for guard.limit where the guard is off

Meet = Callable[[], bool]  # waits until the server has held the round, and says whether it has


class Status(IntEnum):
    """How a client stands after a round's training."""

    READY = 0
    LARGE = 1  # its message may be beyond the guard's limit
    FAULTY = 2  # the guard has found a fault in its state


@dataclass
class Stretch:
    """The order to train round after round, until the server ends that."""

    round: int  # the first
    lr_factor: float


class SteadyClients(Protocol):
    """The interface to clients that may share memory with the server."""

    def shared_memory(self, length: int) -> Bytes | None:
        """A buffer of so many bytes that every client can see, or None if they cannot share one."""

    def train_steadily(self, stretch: Stretch, memory: Bytes, meet: Meet) -> None:
        """Have all the clients carry out a stretch. `meet` is called whenever all have trained."""


def is_steady(spec: FederationSpec) -> bool:
    """Whether the rounds of this synchronous federation are frequent and plain."""
    strategies, guard, timetable = (spec.strategy, spec.server_step), spec.guard, spec.timetable
    selector, uplink = spec.whole.selector, spec.uplink
    rows, columns = selector.table
    in_table = selector.layout.roles[: rows * len(columns)]
    sends_groups = type(uplink) is BasisUplink and not (in_table == Layout.WHOLE).any()
    obstacles = (
        timetable.local_epochs or timetable.tau > UPDATES_PER_INSPECTION,
        spec.clients > MOST_CLIENTS or Board.length(spec) > MOST_BYTES,
        spec.participation != Participation() or spec.stateless or spec.mixing or spec.kinds or spec.cut,
        spec.may_lose or spec.channel.may_disturb or spec.clock.runs,
        spec.stages or uplink.rounds_values or (spec.whole.uplink_entries and not sends_groups),
        spec.downlink_entries or spec.downlink_bits or spec.downlink_step,
        any(own.acts_on_clients or own.reads_updates or own.takes_step for own in strategies),
        spec.has_objective or len(selector.buffers),
        guard.panic or guard.on_fault != "stop",
    )
    return not any(obstacles)


class Board:
    """The global `model`, and each client's `weights`, `chosen` groups and `status`, in shared memory."""

    def __init__(self, spec: FederationSpec, memory: Bytes) -> None:
        selector, budget, clients = spec.whole.selector, spec.whole.uplink_entries, spec.clients
        layout, end = selector.layout, 4 * (clients + 1) * _padded(spec)
        self.vectors = memory[:end].view(np.float32).reshape(clients + 1, -1)
        self.model, *self.weights = self.vectors[:, : layout.size]
        self.status = memory[end : end + clients]
        self.chosen = memory[end + clients : self.length(spec)].view(np.bool_).reshape(clients, -1)
        # Dense rounds have no table, and so nothing to choose from.
        rows, columns = selector.table if budget else (0, selector.table[1][:0])
        self.table = kernels.new_table(rows, columns, layout.groups, clients)
        self.groups_sent = budget // layout.synapses if budget else layout.groups

    @staticmethod
    def length(spec: FederationSpec) -> int:
        """The bytes that a board takes."""
        return 4 * (spec.clients + 1) * _padded(spec) + spec.clients * (1 + spec.whole.selector.layout.groups)

    def average(self, shares: np.ndarray, weight: np.float32) -> int:
        """Hold a round as the server, with these factors on the clients. Returns how many groups changed."""
        changed = kernels.average(self.vectors, self.table, self.chosen, shares, weight)
        return max(changed, self.groups_sent)


def _padded(spec: FederationSpec) -> int:
    """The length of a vector on the board, whose last pack may begin at its last entry."""
    return whole_packs(spec.whole.selector.layout.size) + PACK


def train_steadily(clients: Sequence[Client], board: Board, stretch: Stretch, meet: Meet) -> None:
    """Carry out a stretch on the clients of one process, which hold the board's model."""
    spec, model = clients[0].spec, board.vectors[0]
    timetable, guard, constrain = spec.timetable, spec.guard, spec.whole.engine.constrain
    limit, first = guard.limit if guard.enabled else LARGEST, stretch.round * timetable.tau
    places = []
    for client in clients:
        learner, index = client.replica.learner, client.index
        learner.keep_weights_in(board.weights[index])
        places.append((client, learner, board.weights[index], board.vectors[index + 1], board.chosen[index]))
    while True:
        rates = timetable.rates(first, timetable.tau, stretch.lr_factor)
        inspects = guard.enabled and first % UPDATES_PER_INSPECTION + timetable.tau >= UPDATES_PER_INSPECTION
        for client, learner, weights, vector, chosen in places:
            learner.advance(rates)
            if inspects and client.inspect(0):
                board.status[client.index] = Status.FAULTY
                continue
            if (trained := learner.parameters()) is not weights:
                weights[:] = trained
            if not kernels.choose(vector, model, board.table, board.groups_sent, chosen) <= limit:
                board.status[client.index] = Status.LARGE
        if not meet():
            break
        for _, learner, weights, _, _ in places:
            constrain(weights)
            learner.set_parameters(weights)
        first += timetable.tau
    for client in clients:
        assert client.replica.reference is not None
        client.replica.reference[:] = board.model
