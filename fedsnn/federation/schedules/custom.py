"""The base class for a kind of federation: a user's own round, whose costs are counted as in any other."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedsnn.errors import UsageError
from fedsnn.federation import wire
from fedsnn.federation.accounts.ledger import Fate
from fedsnn.federation.context import ServerContext
from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.needs import Need
from fedsnn.federation.orders import Clients, Delivery, Order, Survey
from fedsnn.federation.schedules.schedule import Federation, Schedule, Sizes
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector


class Round:
    """One round's hold on the clients."""

    def __init__(self, schedule: Schedule, step: int, survey: Survey | None) -> None:
        self._schedule, self._step, self._survey = schedule, step, survey
        self._work, self._trained = schedule.local_updates(), set[int]()
        self.seconds = 0.0  # that its slowest client has taken on the simulated clock

    def train(self, weights: ArrayLike, clients: Iterable[int]) -> list[Update]:
        """Send these clients the weights, let them train, and return their differences from those."""
        schedule, selector, numbers = self._schedule, self._schedule.spec.whole.selector, self._claim(clients)
        start = _vector(weights, selector.layout.size)
        model = Update(selector.everything, selector.everything.pick(start), is_weights=True)
        fetched, updates = wire.RECEIPT_BYTES + wire.size(model), []
        orders = [
            Order(client, count, count, delivery=Delivery.MODEL, sends=True)
            for client, count in zip(numbers, self._work[numbers].tolist(), strict=True)
        ]
        schedule.complete(orders, self._step, self._survey, Downlinks(models=[model]), counts=True)
        for order, report in schedule.carry_out(orders):
            schedule.book(order, report)
            assert report.update is not None
            schedule.ledger.downlink_bytes[order.client] += fetched
            update = schedule.server.read(report.update, order)
            assert update is not None  # a fault stops the run, as no other policy goes with this federation
            schedule.ledger.fates[Fate.USED] += 1
            if schedule.slowness is not None:
                self.seconds = max(self.seconds, schedule.seconds(report, wire.size(report.update), fetched))
            update.values[selector.buffer_slots] -= start[selector.buffers]  # they travel as values
            updates.append(update)
        return updates

    def _claim(self, clients: Iterable[int]) -> list[int]:
        numbers, everyone = sorted(map(int, clients)), range(len(self._work))
        for client in numbers:
            if client in self._trained or client not in everyone:
                raise UsageError(
                    f"A round can train each of the clients 0 to {everyone[-1]} once: not {client}."
                )
            self._trained.add(client)
        return numbers


def _vector(weights: ArrayLike, size: int) -> Vector:
    vector = np.array(weights, np.float32)
    if vector.shape != (size,):
        raise UsageError(f"A federation gave weights shaped {vector.shape}, where the model has {size:,}.")
    return vector


@dataclass(frozen=True, kw_only=True)
class CustomFederation(Federation, ABC):
    """A kind of federation that says itself who trains from which model, and what becomes of the updates."""

    @abstractmethod
    def hold_round(self, round_: Round, server: ServerContext) -> ArrayLike:
        """Have clients train, and return the new global model, which is the one that is scored."""

    def figures(self, server: ServerContext) -> dict[str, float | None]:
        """Columns for `metrics.csv` and the summary, as they stand after `server.round` rounds."""
        return {}

    def schedule(self, spec: FederationSpec, clients: Clients, weights: Vector, sizes: Sizes) -> Schedule:
        return CustomSchedule(spec, clients, weights, sizes, self)

    def needs(self) -> set[Need]:
        return {Need.ROUNDS, Need.DIFFERENCES}

    def rules_out(self) -> dict[Need, str]:
        return {Need.SERVER: "it holds its rounds in its own way"}


class CustomSchedule(Schedule):
    """The schedule of a `CustomFederation`."""

    def __init__(
        self,
        spec: FederationSpec,
        clients: Clients,
        weights: Vector,
        sizes: Sizes,
        settings: CustomFederation,
    ) -> None:
        super().__init__(spec, clients, weights, sizes)
        self._settings = self.server.reporters["federation"] = settings

    def advance(self, step: int, survey: Survey | None = None) -> None:
        self.forget_survey()
        server, round_ = self.server, Round(self, step, survey)
        weights = self._settings.hold_round(round_, server.context("federation"))
        server.weights[:] = _vector(weights, len(server.weights))
        self.spec.whole.engine.constrain(server.weights)
        self.ledger.seconds += round_.seconds
        server.rounds += 1
        self.step = step
        self.inspect_global()
