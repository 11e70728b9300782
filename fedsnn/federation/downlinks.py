"""What the server sends at the start of a round."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedsnn.federation import wire
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.update import Update
from fedsnn.kernels.memory import quick_copy
from fedsnn.learning.layout import Vector


@dataclass(eq=False)
class Downlinks:
    """The messages that a round's clients have in common.

    The clients in one process open each message once, and those that know the same global weights share
    one copy of them.
    """

    cohort: list[int] | None = None  # the others are out of use; None if all clients always take part
    broadcast: wire.Packet | None = None  # the last round's change
    all_follow: bool = True  # whether everyone who holds a model gets the broadcast
    models: list[wire.Packet | None] = field(default_factory=list)  # one for each network
    gossip: list[wire.Packet] = field(default_factory=list)  # each client's last message

    @cached_property
    def _models(self) -> dict[int, tuple[Update, Vector]]:
        return {}

    @cached_property
    def _followed(self) -> dict[int, tuple[Vector, Vector]]:
        """The old and the new weights, by the old ones' id. Holding those keeps the id from being reused."""
        return {}

    def model(self, client: int, spec: FederationSpec) -> tuple[Update, Vector]:
        """The message with this client's whole model, and its weights."""
        network = spec.network_of(client)
        place = list(spec.networks.values()).index(network)
        if place not in self._models:
            packet = self.models[place]
            assert packet is not None
            message = wire.opened(packet, network.selector)
            lasts = self.cohort is None  # it then follows the broadcasts in place, for the whole trial
            self._models[place] = message, quick_copy(message.dense()) if lasts else message.dense()
        return self._models[place]

    def change(self, reference: Vector, spec: FederationSpec) -> tuple[Update, Vector]:
        """The broadcast, and what it makes of these global weights."""
        assert self.broadcast is not None
        self.broadcast = broadcast = wire.opened(self.broadcast, spec.whole.selector)
        if id(reference) not in self._followed:
            if broadcast.is_weights:
                new = np.zeros_like(reference)
            else:
                new = reference if self.all_follow else reference.copy()
            spec.whole.apply(broadcast, new)
            self._followed[id(reference)] = reference, new
        return broadcast, self._followed[id(reference)][1]

    def message_of(self, client: int, spec: FederationSpec) -> Update:
        """What this client sent in the last round of gossip."""
        self.gossip[client] = message = wire.opened(self.gossip[client], spec.whole.selector)
        return message
