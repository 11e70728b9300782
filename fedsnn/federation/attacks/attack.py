"""The base class of an attack."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.needs import Need, declares
from fedsnn.federation.stages.stage import Stage
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector


@dataclass(frozen=True)
class Attacker:
    """What one faulty client knows as it poisons its shard."""

    number: int  # among the attackers, from 0
    count: int  # of all the attackers
    classes: int
    shape: tuple[int, ...]  # of the inputs
    generator: np.random.Generator


@dataclass(frozen=True, kw_only=True)
class Attack(Stage):
    """A faulty client's first stage. Nothing is selected yet, so `send` changes `client.weights`."""

    section: ClassVar[str] = "participation.attack"
    changes_update = colludes = has_goal = False  # defining a method below sets its flag

    def poison(self, shard: Spikes, attacker: Attacker) -> Spikes:
        """The examples that the client trains on, which must be as many as before."""
        return shard

    @declares("changes_update")
    def send(self, update: Update, client: ClientContext) -> None:
        """Change `client.weights` in place, after the client's training."""

    @declares("colludes")
    def forge(self, honest: NDArray[np.float32], server: ServerContext) -> Vector:
        """The difference that every attacker sends, given the round's honest ones as rows."""
        raise NotImplementedError

    @declares("has_goal")
    def goal(self, examples: Spikes, shape: tuple[int, ...]) -> Spikes:
        """Test examples as the attacker would show them, with the labels that it wants for them."""
        raise NotImplementedError

    def require_labels(self, examples: Spikes) -> None:
        """Refuse examples whose labels nothing reads, where changing those would do nothing."""
        if examples.targets is not None:
            raise UsageError(f"{type(self).__name__} changes classes, and this data has other targets.")

    def needs(self) -> set[Need]:
        needs = {Need.ROUNDS, Need.OWN_EXAMPLES}
        if self.has_goal:  # its success is measured on the global model
            needs.add(Need.SHARED_WEIGHTS)
        if self.changes_update or self.colludes:
            needs |= {Need.SHARED_WEIGHTS, Need.WHOLE_NETWORK}
        if self.colludes:
            needs |= {Need.SERVER, Need.COHORT, Need.DENSE, Need.EACH_MESSAGE, Need.ONE_SHAPE}
        return needs
