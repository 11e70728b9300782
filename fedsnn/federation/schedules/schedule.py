"""What all kinds of federation share: giving out orders, and keeping the books on what comes back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedsnn.errors import UsageError
from fedsnn.federation import wire
from fedsnn.federation.accounts.clock import Clock
from fedsnn.federation.accounts.costs import OPERATIONS
from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.guard import UPDATES_PER_INSPECTION
from fedsnn.federation.needs import Component
from fedsnn.federation.orders import ClientMetrics, Clients, Order, Report, Survey
from fedsnn.federation.schedules.mixing import Mixing
from fedsnn.federation.server import Server
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.states import nest, unnest
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.seeds import Seeds

Sizes = NDArray[np.int64]  # of each client's shard


class Schedule(ABC):
    """The loop of rounds in one trial. Events depend only on the run's clock and the clients' order.

    A subclass writes `advance`, which makes an `Order` for each client, passes those to `carry_out`, and
    gives the updates to the `server`.
    """

    stores_rounds: ClassVar[bool] = False  # whether each round gets a checkpoint before anything sees it
    metrics: dict[int, ClientMetrics]  # each client's answer to the last survey
    _weight_sum: np.ndarray | float  # of the weights that came with those answers
    _summed: int

    def __init__(self, spec: FederationSpec, clients: Clients, weights: Vector, sizes: Sizes) -> None:
        self.spec, self.clients, self.timetable = spec, clients, spec.timetable
        self.server = Server(spec, weights, sizes, broadcasts=self.broadcasts)
        self.ledger, self.fault_log = self.server.ledger, self.server.fault_log
        self.step, self.lr_factor = 0, 1.0
        self.slowness = spec.clock.slowness(spec.clients, spec.seeds) if spec.clock.runs else None
        self.forget_survey()

    @abstractmethod
    def advance(self, step: int, survey: Survey | None = None) -> None:
        """Train up to this step, which is at most `next_round_step`, and hold the round if it falls there."""

    def hurry(self, step: int, stops: Callable[[], bool]) -> None:  # noqa: B027
        """Hold the rounds before this step by the fast path of `steady.py`, if it applies, until `stops`.

        The caller must then `advance` to `next_round_step`.
        """

    @property
    def broadcasts(self) -> bool:
        """Whether a client that took part in the last round gets only the change."""
        return False

    @property
    def can_pause(self) -> bool:
        """Whether `advance` can stop between two rounds."""
        return False

    @property
    def rounds(self) -> int:
        """The number of rounds that have been held."""
        return self.server.rounds

    @property
    def next_round_step(self) -> int:
        """The step at which the next round is held."""
        return self.timetable.round_step(self.server.rounds)

    # Giving out orders.

    def local_updates(self) -> NDArray[np.int64]:
        """How many local updates each client makes in this round, as the participation plans them."""
        timetable, sizes, context = self.timetable, self.server.sizes, self.server.context("participation")
        if timetable.local_epochs is None:
            updates = len(timetable.round_updates(self.server.rounds))
            return self.spec.participation.local_updates(updates, context, self.probe)
        most = timetable.own_updates(int(sizes.max()))  # it plans for the largest shard; the others follow
        work = self.spec.participation.local_updates(most, context, self.probe)
        for client in np.flatnonzero(work).tolist():
            work[client] = max(timetable.own_updates(int(sizes[client])) * work[client] // most, 1)
        return work

    def probe(self, candidates: NDArray[np.int64]) -> None:
        """Send these clients the model, and hear how it does on their data. All of that is counted."""
        spec, server, ledger, slowest = self.spec, self.server, self.ledger, 0.0
        models = {network: server.model(network, spec.downlink_bits) for network in spec.networks.values()}
        downlinks = Downlinks(candidates.tolist(), models=[*models.values()])
        orders = [Order(client, probes=True) for client in candidates.tolist()]
        for order, report in self.carry_out(self.complete(orders, self.step, None, downlinks)):
            assert report.update is not None
            client, network = order.client, spec.network_of(order.client)
            sent, fetched = wire.size(report.update), wire.RECEIPT_BYTES + wire.size(models[network])
            server.note_reports(client, wire.opened(report.update, network.selector).parts)
            ledger.add_activity(report)
            ledger.uplink_bytes[client] += sent
            ledger.downlink_bytes[client] += fetched
            if self.slowness is not None:
                slowest = max(slowest, self.seconds(report, sent, fetched))
        ledger.seconds += slowest

    def complete(
        self,
        orders: Sequence[Order],
        step: int,
        survey: Survey | None = None,
        downlinks: Downlinks | None = None,
        *,
        counts: bool = False,
    ) -> Sequence[Order]:
        """Fill in what the orders to train from the present step to this one have in common."""
        guard, first = self.spec.guard, self.step // self.timetable.steps_per_update
        inspects = self.inspects_at(step) or (survey is not None and guard.stops)
        # A client that is dropped, or goes away, has no later chance to report.
        counts = counts or survey is not None or self.slowness is not None or guard.on_fault == "drop"
        counts = counts or self.spec.cut is not None  # its bytes come with them
        for order in orders:
            order.round, order.first, order.step = self.server.rounds, first, step
            order.begins, order.downlinks, order.lr_factor = downlinks is not None, downlinks, self.lr_factor
            order.inspects, order.survey, order.counts = inspects, survey, counts
        return orders

    def carry_out(self, orders: Sequence[Order]) -> Iterator[tuple[Order, Report]]:
        """Each order with its client's report, in turn. `book` each pair."""
        return zip(orders, self.clients.run(orders), strict=True)

    def book(self, order: Order, report: Report) -> None:
        """Note all of a report but its update: any fault, the work done, and the answer to a survey."""
        ledger, client = self.ledger, order.client
        if report.fault:
            self.fault_log.found(report.fault)
        ledger.local_updates[client] += order.updates
        if self.spec.stateless:
            ledger.examples_seen[client] += self.timetable.examples_in(
                order.updates, int(self.server.sizes[client])
            )
        ledger.add_activity(report)
        if metrics := report.metrics:
            self.metrics[client], weights, metrics.weights = metrics, metrics.weights, None
            if weights is not None and not self.spec.guard.problem(weights):
                self._weight_sum, self._summed = (
                    self._weight_sum + weights.astype(np.float64),
                    self._summed + 1,
                )

    def train(self, orders: Sequence[Order]) -> None:
        """Have orders carried out in which nothing is sent, and book them."""
        for order, report in self.carry_out(orders):
            self.book(order, report)

    def recount(self) -> None:
        """Have every client report its activity, for a ledger that lacks it."""
        self.train(self.complete([Order(own) for own in range(self.spec.clients)], self.step, counts=True))

    # The guard.

    @property
    def next_inspection_step(self) -> int:
        """When whole states are next inspected. Fixed steps make a client's dropping depend on no pause."""
        least = self.timetable.tau if self.spec.whole.engine.on_device else 0  # a GPU waits once in a round
        interval = max(UPDATES_PER_INSPECTION, least) * self.timetable.steps_per_update
        return (self.step // interval + 1) * interval

    def inspects_at(self, step: int) -> bool:
        """Whether an inspection falls due on the way to this step."""
        due = step >= self.next_inspection_step or self.step < step == self.timetable.steps
        return due and self.spec.guard.enabled

    def inspect(self) -> None:
        """Look at the clients at work, if a fault would stop the run. Other policies keep to fixed steps."""
        if self.spec.guard.stops:
            orders = self.complete([Order(client) for client in self._at_work()], self.step)
            for order in orders:
                order.inspects = True
            self.train(orders)
        self.inspect_global()

    def _at_work(self) -> Iterable[int]:
        """The clients that have trained since they were last inspected, or may have."""
        return ()

    def inspect_global(self) -> None:
        """Raise `Diverged` if the global weights are not sound."""
        self.fault_log.inspect_global(self.server.weights, self.spec.whole.engine.layout, self.step)

    # How the trial stands.

    def forget_survey(self) -> None:
        """Drop the answers to the last survey."""
        self.metrics, self._weight_sum, self._summed = {}, 0.0, 0

    def surveyed_mean(self) -> np.ndarray | None:
        """The mean of the sound weights that the last survey brought, if any."""
        return np.asarray(self._weight_sum) / self._summed if self._summed else None

    @property
    def needs_own_weights(self) -> bool:
        """Whether `model` depends on a survey of the clients' weights."""
        return len(self.spec.whole.personal) > 0

    def model(self) -> Vector:
        """The weights to score and to save. Personal tensors are the surveyed clients' mean."""
        weights, personal = self.server.weights.copy(), self.spec.whole.personal
        if len(personal) and (mean := self.surveyed_mean()) is not None:
            weights[personal] = mean[personal]
        elif len(personal) and self.ledger.local_updates.any():
            # The round drew nobody, so all who have trained are asked.
            trained = np.flatnonzero(self.ledger.local_updates).tolist()
            healthy = [client for client in trained if client not in self.fault_log.faults]
            models = self.clients.own_weights(healthy)
            weights[personal] = np.mean([own[personal] for _, own in models if own is not None], axis=0)
        return weights

    def seconds(self, report: Report, uplink_bytes: int, downlink_bytes: int) -> float:
        """How long a client's round takes on the simulated clock. For vertical clients, the slowest one's."""
        self._require_counts()
        assert self.slowness is not None and report.activity is not None
        rows = (
            [[0, 0, *report.activity[0].tolist()]] if report.cut_costs is None else report.cut_costs.tolist()
        )
        return max(
            float(self.slowness[client])
            * self.spec.clock.seconds(sum(counts[OPERATIONS]), uplink_bytes + sent, downlink_bytes + fetched)
            for client, (sent, fetched, *counts) in enumerate(rows, report.client)
        )

    def _require_counts(self) -> None:
        if not self.ledger.is_counted:
            raise UsageError("The clock needs a rule that counts its operations: override Learner.activity.")

    def examples_seen(self) -> float:
        """The examples that all the clients have trained on. An epoch may run on into the next round."""
        ledger = self.ledger
        if self.spec.stateless:
            return float(ledger.examples_seen.sum())
        active = np.flatnonzero(ledger.local_updates)
        pairs = zip(ledger.local_updates[active].tolist(), self.server.sizes[active].tolist(), strict=True)
        return sum(self.timetable.examples_in(updates, size) for updates, size in pairs)

    def state(self) -> State:
        """All of rank 0's state, under the keys of a checkpoint."""
        own = nest("schedule", self.own_state())
        return nest("server", self.server.state()) | nest("ledger", self.ledger.state()) | own

    def restore(self, state: State, step: int) -> None:
        """Carry on from a `state` at this step."""
        self.step = step
        self.server.restore(unnest("server", state))
        self.ledger.restore(unnest("ledger", state))
        self.restore_own(unnest("schedule", state))

    def own_state(self) -> State:
        """What this kind of schedule remembers, beside the server and the ledger."""
        return {}

    def restore_own(self, state: State) -> None:  # noqa: B027
        """Carry on from an `own_state`."""


@dataclass(frozen=True, kw_only=True)
class Federation(Component, ABC):
    """The settings of a kind of federation."""

    section: ClassVar[str] = "federation"
    holds_messages: ClassVar[bool] = False  # one for each client at work, from one round to the next
    is_remote: ClassVar[bool] = False  # whether the clients hold their own data, which the server never sees
    shares_examples: ClassVar[bool] = False  # whether every client holds a part of every example
    weights_by_size: ClassVar[bool] = False  # whether its paper's mean does

    @abstractmethod
    def schedule(self, spec: FederationSpec, clients: Clients, weights: Vector, sizes: Sizes) -> Schedule:
        """The schedule of one trial, which starts from these weights."""

    def mixing(self, clients: int, share_sent: float, seeds: Seeds) -> Mixing | None:
        """Who averages with whom, where there is no server."""
        return None

    def clock(self, given: Clock) -> Clock:
        """The clock that a run has, given the `clock` keys."""
        return given

    def check_clients(self, clients: int) -> None:
        """Raise `UsageError` if these settings do not suit so many clients."""

    def updates_per_step(self, cohort: int) -> int:
        """How many updates the server combines at a time, where a round draws so many clients."""
        return cohort
