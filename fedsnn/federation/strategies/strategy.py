"""The base class of a federated method. One half makes the new model, and the other guides the clients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.needs import Component, Need, declares
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import Engine, State

Method = TypeVar("Method")


def portable(method: Method) -> Method:
    """Mark a strategy's `correct` or `correct_personal` as arithmetic that works on torch tensors too.

    The torch engine then calls it with tensors on its device: the gradient, the weights, and the client's
    `global_weights`, `received`, `state` and `select.trained`. It must read no other array.
    """
    method.is_portable = True  # type: ignore[attr-defined]
    return method


def is_portable(method: object) -> bool:
    """Whether this very method is marked `portable`. One that overrides it is not."""
    return hasattr(method, "is_portable")


@dataclass(frozen=True, kw_only=True)
class Strategy(Component):
    """A federated method. By itself, it adds the plain mean of the differences, where unsent values are 0."""

    section: ClassVar[str] = "strategy"
    removed: ClassVar[Mapping[str, str]] = {
        "pull": "Subclass FedProx, or add mu * (weights - client.global_weights) to the gradient in correct.",
        "combine_with_state": "Rename it to combine.",
    }

    # What it does. Defining one of the methods below sets that method's flag.
    announces = weights_clients = reads_updates = takes_step = False
    corrects_gradients = has_objective = attaches_parts = False
    trains_second_model = keeps_tensors = narrows_networks = False
    shares_weights = True  # without, its messages hold only parts, and there is no global model

    # On the server.

    @declares("announces")
    def announce(self, server: ServerContext) -> State:
        """Parts that go to the clients with the model, where they are `client.received`."""
        return {}

    @declares("weights_clients")
    def weight(self, examples: int) -> float:
        """The weight in the mean of a client whose shard has this many examples."""
        return 1.0

    @declares("reads_updates")
    def hear(self, update: Update, server: ServerContext) -> None:
        """Read an update's parts, or change its values, before it joins the mean."""

    @declares("takes_step")
    def step(self, average: Vector, server: ServerContext) -> Vector:
        """The change of the global weights, given the clients' average difference."""
        return average

    # On each client.

    @declares("has_objective")
    def objective(self) -> Objective | None:
        """The clients' loss. Its `briefing.state` is this strategy's `client.state`."""
        return None

    @declares("corrects_gradients")
    def correct(self, gradient: Vector, weights: Vector, client: ClientContext) -> None:
        """Change a local update's gradient in place, before the optimiser sees it."""

    @declares("attaches_parts")
    def attach(self, client: ClientContext) -> State:
        """Parts that go to the server with the update. `client.weights` are the round's last."""
        return {}

    @declares("trains_second_model")
    def correct_personal(self, gradient: Vector, weights: Vector, client: ClientContext) -> None:
        """Change the gradient of a second model, which each client then trains and never sends."""

    @declares("keeps_tensors")
    def personal_tensors(self, engine: Engine) -> tuple[str, ...]:
        """The names of the tensors that stay on the client."""
        return ()

    @declares("narrows_networks")
    def width(self, client: int) -> float:
        """The share of each hidden layer that a client holds."""
        return 1.0

    # Around a run.

    def check_clients(self, clients: int, cohort: int) -> None:
        """Raise `UsageError` if these settings are empty for so many clients, and so many in a round."""

    def settled(self, *, may_weight: bool) -> Self:
        """This strategy with its open settings decided. `may_weight` says whether sizes count by default."""
        return self

    def cure(self, lr: float, tau: int) -> str:
        """What to tell a user whose run has diverged, with this learning rate and these updates a round."""
        return "Lower rule.lr, or the server's rate."

    @property
    def acts_on_clients(self) -> bool:
        """Whether it changes what a client learns, keeps, sends or is told."""
        learning = self.corrects_gradients or self.has_objective or self.narrows_networks
        keeping = self.trains_second_model or self.keeps_tensors
        return learning or keeping or self.attaches_parts or self.announces

    def needs(self) -> set[Need]:
        needs = {Need.SERVER} if self.corrects_gradients else set()
        if self.takes_step or self.reads_updates or self.announces or self.attaches_parts:
            needs |= {Need.SERVER, Need.DIFFERENCES}
        if self.weights_clients:
            needs.add(Need.SIZES)
        if self.has_objective:
            needs.add(Need.OBJECTIVE)
        if self.attaches_parts:
            needs.add(Need.PARTS)
        if self.reads_updates:
            needs |= {Need.EACH_MESSAGE, Need.PARTS}
        if self.trains_second_model or self.keeps_tensors:
            needs |= {Need.MEMORY, Need.SERVER, Need.COHORT, Need.DIFFERENCES}
        if (
            self.announces
            or self.attaches_parts
            or self.trains_second_model
            or self.keeps_tensors
            or self.narrows_networks
        ):
            needs.add(Need.ONE_SHAPE)
        if self.narrows_networks:
            needs |= {Need.SERVER, Need.DIFFERENCES, Need.EACH_MESSAGE}
        return needs

    def rules_out(self) -> dict[Need, str]:
        ruled_out = {} if self.shares_weights else {Need.SHARED_WEIGHTS: "it has no global model"}
        if self.narrows_networks:
            ruled_out[Need.ONE_SHAPE] = "its clients hold networks of different widths"
        if self.keeps_tensors:
            ruled_out[Need.ISOLATION] = "the saved model holds the mean of the personal tensors"
            ruled_out[Need.WHOLE_MODEL] = "some tensors stay on the clients"
        return ruled_out


@dataclass(frozen=True, kw_only=True)
class RobustStrategy(Strategy, ABC):
    """A strategy that needs every client's whole difference, and not just their sum."""

    takes_step = True

    @abstractmethod
    def combine(self, differences: NDArray[np.float32], server: ServerContext) -> Vector:
        """One difference from those of the clients heard, which are the rows. `server` may be left out."""

    def needs(self) -> set[Need]:
        return super().needs() | {Need.DENSE, Need.EACH_MESSAGE, Need.EXACT_SUM, Need.ONE_SHAPE}

    def rules_out(self) -> dict[Need, str]:
        return super().rules_out() | {Need.SIZES: "it gives each client the same say"}


@dataclass(frozen=True, kw_only=True)
class Separate(Strategy):
    """No rounds: every client trains alone."""

    @property
    def label(self) -> str:
        return "strategy=none"

    def rules_out(self) -> dict[Need, str]:
        return {Need.ROUNDS: "it has no rounds"}
