"""How a client's weights follow the global model."""

from collections.abc import Mapping

import numpy as np

from fedsnn.federation import wire
from fedsnn.federation.spec import ClientNetwork
from fedsnn.federation.states import nest, unnest
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Learner, State


class Replica:
    """A client's copy of the federated model.

    Its weights are always the `reference`, the global weights as it last knew them, plus the difference that
    the server does not have. Sending moves part of that difference out, and a lost message moves it back.
    """

    def __init__(self, learner: Learner, network: ClientNetwork) -> None:
        self.learner, self.network = learner, network
        self.reference: Vector | None = None  # None while it is away: its weights are then the difference
        self.received = State()  # the parts that came with the reference
        self.unconfirmed: Update | None = None  # what left the weights and may not have arrived
        self._put_back = False  # whether that has joined the weights again

    def join(self, model: Update, reference: Vector, heard: bool) -> None:
        """Take the whole model, keeping the own difference."""
        self.leave()
        weights, buffers = self.learner.parameters(), self.network.selector.buffers
        weights += reference
        weights[buffers] = reference[buffers]
        self.network.engine.constrain(weights)
        self.learner.set_parameters(weights)
        self.reference, self.received = reference, model.parts
        self._confirm(heard)

    def leave(self) -> None:
        """Forget the global weights, which will be out of date by the time it returns."""
        if self.reference is not None:
            weights = self.learner.parameters()
            weights -= self.reference
            self.learner.set_parameters(weights)
            self.reference, self.received = None, State()

    def follow(self, broadcast: Update, reference: Vector, heard: bool) -> None:
        """Take the last round's change, which has made the global weights `reference`."""
        if broadcast.is_weights:
            return self.join(broadcast, reference, heard)
        weights = self.learner.parameters()
        self.network.apply(broadcast, weights)
        self.learner.set_parameters(weights)
        self.reference, self.received = reference, broadcast.parts
        return self._confirm(heard)

    def miss(self) -> None:
        """Carry on from the own weights as they were before sending, since no broadcast came."""
        self._confirm(heard=False, final=False)

    def catch_up(self, model: Update, heard: bool) -> None:
        """Take the whole model after a `miss`, and learn at last whether the last message arrived."""
        self._confirm(heard)
        self.join(model, model.dense(), heard)

    def mix(self, own: Update, neighbours: Mapping[Update, float], step: float, gap: Vector) -> None:
        """Move towards the neighbours, given their messages and weights under gossip.

        `reference` is this client's model as they know it, and `gap` is Σ weight · (theirs − that).
        """
        assert self.reference is not None
        selector, sent, weights = self.network.selector, own.dense(), self.learner.parameters()
        buffers = own.values[selector.buffer_slots].astype(np.float64)
        for theirs, weight in neighbours.items():
            theirs.selection.add(theirs.values, gap, weight)
            buffers += weight * (theirs.values[selector.buffer_slots] - own.values[selector.buffer_slots])
        own.selection.add(own.values, gap, -sum(neighbours.values()))
        self.reference = self.reference + sent
        weights += sent + np.float32(step) * gap
        weights[selector.buffers] = self.reference[selector.buffers] = buffers
        self.network.engine.constrain(weights)
        self.learner.set_parameters(weights)

    def _confirm(self, heard: bool, final: bool = True) -> None:
        """Put the last message back into the weights if it was lost, or take it out again if it arrived."""
        if self.unconfirmed is None:
            return
        if heard == self._put_back:
            weights = self.learner.parameters()
            self.unconfirmed.selection.add(self.unconfirmed.values, weights, -1.0 if heard else 1.0)
            self.learner.set_parameters(weights)
        self.unconfirmed, self._put_back = (None, False) if final else (self.unconfirmed, True)

    def state(self) -> State:
        """Its state under the keys of a checkpoint, without the `reference`."""
        state = nest("received", self.received) | nest("learner", self.learner.state())
        if self.unconfirmed is not None:
            state |= {"unconfirmed": wire.encode(self.unconfirmed), "put_back": np.array(self._put_back)}
        return state

    def restore(self, state: State, reference: Vector | None) -> None:
        """Carry on from a `state`."""
        self.learner.restore(unnest("learner", state))
        self.reference, self.received = reference, unnest("received", state)
        if "unconfirmed" in state:
            self.unconfirmed = wire.decode(state["unconfirmed"], self.network.selector)
            self._put_back = bool(state.get("put_back", True))
