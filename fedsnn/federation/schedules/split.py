"""Split and vertical federation, in which clients run the lower layers and the server runs the rest."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedsnn.errors import UsageError
from fedsnn.federation.accounts.ledger import Fate
from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.needs import Need
from fedsnn.federation.orders import Clients, Delivery, Order, Survey
from fedsnn.federation.schedules.schedule import Schedule, Sizes
from fedsnn.federation.schedules.sync import Sync
from fedsnn.federation.spec import FederationSpec
from fedsnn.learning.layout import Vector
from fedsnn.settings import PositiveCount


@dataclass(frozen=True, kw_only=True)
class Split(Sync):
    """SplitFed (Thapa and others, 2022). The server trains a copy of the upper layers for each client."""

    cut: PositiveCount = 1  # how many layers a client holds

    def needs(self) -> set[Need]:
        return {Need.ROUNDS, Need.DIFFERENCES, Need.DENSE, Need.DELIVERY, Need.EACH_MESSAGE, Need.ONE_SHAPE}

    def rules_out(self) -> dict[Need, str]:
        return {
            Need.WHOLE_NETWORK: "the upper layers lie on the server",
            Need.ISOLATION: "the server hears the spikes of every example",
        }


@dataclass(frozen=True, kw_only=True)
class Vertical(Split):
    """A federation whose clients hold different inputs of the same examples. The server has the labels."""

    shares_examples: ClassVar[bool] = True
    weights_by_size: ClassVar[bool] = False

    parts: tuple[PositiveCount, ...] | None = None  # of the inputs' first axis; None shares it evenly

    def check_clients(self, clients: int) -> None:
        if clients < 2:
            raise UsageError("A vertical federation needs clients=2 or more. For one, use federation=split.")
        if self.parts is not None and len(self.parts) != clients:
            raise UsageError(f"federation.parts has {len(self.parts)} entries, for clients={clients}.")

    def parts_of(self, shape: tuple[int, ...], clients: int) -> list[int]:
        """How much of the first axis of these inputs each client holds."""
        parts = list(self.parts or map(len, np.array_split(range(shape[0]), clients)))
        if sum(parts) != shape[0] or not all(parts):
            raise UsageError(
                f"The inputs are shaped {shape}, so the clients must share out {shape[0]}, and each get "
                f"some. They have {parts}: change clients or federation.parts."
            )
        return parts

    def schedule(self, spec: FederationSpec, clients: Clients, weights: Vector, sizes: Sizes) -> Schedule:
        return VerticalSchedule(spec, clients, weights, sizes)

    def needs(self) -> set[Need]:
        return super().needs() | {Need.MEMORY}

    def rules_out(self) -> dict[Need, str]:
        why = "all of its clients work on each batch, and no weights are averaged"
        return super().rules_out() | {Need.SERVER: why, Need.OWN_EXAMPLES: why}


class VerticalSchedule(Schedule):
    """The schedule of `Vertical`. Its rounds only pace the work.

    The clients and the server wait for each other in every batch, so the first client's learner runs all.
    """

    def advance(self, step: int, survey: Survey | None = None) -> None:
        self.forget_survey()
        server, updates = self.server, int(self.local_updates()[0])
        order, downlinks = Order(0, updates, updates), Downlinks()
        if self.step == 0:  # each side draws its own initial weights, so these cost no bytes
            order.delivery, downlinks.models = Delivery.MODEL, [server.model(self.spec.whole, None)]
        ((_, report),) = self.carry_out(self.complete([order], step, survey and Survey([]), downlinks))
        self.book(order, report)
        if self.slowness is not None:
            self.ledger.seconds += self.seconds(report, 0, 0)
        for own in self.metrics.values():
            own.drift = 0.0
        ((_, server.weights[:]),) = self.clients.own_weights([0])
        self.ledger.fates[Fate.USED] += self.spec.clients
        server.rounds += 1
        self.step = step
        self.inspect_global()

    def _at_work(self) -> Iterable[int]:
        return [0] if self.step else []
