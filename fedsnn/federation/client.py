"""A client's half of a round.

A client's weights are always its `reference`, the global weights as it last knew them, plus the difference
that the server does not have. Sending moves part of that difference out, and a lost message moves it back.
"""

from collections.abc import Iterable

import numpy as np

from fedsnn.errors import RunError
from fedsnn.federation import wire
from fedsnn.federation.agreement import Agreement
from fedsnn.federation.bitpack import Bytes
from fedsnn.federation.context import Context
from fedsnn.federation.selection import Selection
from fedsnn.federation.states import nest, unnest
from fedsnn.federation.uplinks import Offer
from fedsnn.federation.wire import Message
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.protocol import Learner, Rates, State


class Client:
    def __init__(
        self, index: int, learner: Learner, examples: int, reference: Vector, terms: Agreement
    ) -> None:
        self.index, self.learner, self.examples, self.terms = index, learner, examples, terms
        self.reference = reference
        self._seeds, self._uplink_state = terms.seeds.child("uplink", index), State()
        self._unconfirmed: Message | None = None  # what left the weights and may not have arrived

    def advance_with_pull(self, learning_rates: Rates) -> None:
        """Local updates that also descend the proximal term: w ← w − lr·pull·(w − reference)."""
        pull = self.terms.strategy.pull * (self.terms.selector.layout.roles != Layout.BUFFER).astype(
            np.float32
        )
        for update, lr in enumerate(learning_rates):
            correction = (self.learner.parameters() - self.reference) * (np.float32(lr) * pull)
            self.learner.advance(learning_rates[update : update + 1])
            self.learner.set_parameters(self.learner.parameters() - correction)

    def send(self, round_index: int, noise: float = 0.0) -> Bytes:
        terms, weights = self.terms, self.learner.parameters()
        selector, bits = terms.selector, terms.uplink.bits
        context = Context(round_index, self._seeds, self._uplink_state)
        if noise:
            weights[:] = self.reference
            nonsense = context.generator("fault").standard_normal(selector.everything.size, np.float32)
            selector.everything.add(nonsense, weights, noise)
        selection = self._choose(weights, context)
        if terms.sends_weights:
            message = Message(selection, selection.take(weights.copy()), True, self.examples)
            removed = Message(selector.everything, selector.everything.take(weights, self.reference))
        else:
            removed = message = Message(
                selection, selection.take(weights, self.reference), False, self.examples
            )
        data = wire.encode(message, selector, bits, context.generator("rounding") if bits else None)
        if terms.uplink.keeps_rounding_error and not terms.sends_weights:
            removed = wire.decode(data, selector)
            selection.add(message.values - removed.values, weights)
        self._unconfirmed = removed if terms.channel.may_lose else None
        self.learner.set_parameters(weights)
        return data

    def _choose(self, weights: Vector, context: Context) -> Selection:
        terms, budget = self.terms, self.terms.uplink_entries
        if budget is None:
            return terms.selector.everything
        offer = Offer(
            weights, self.reference, budget, terms.selector, self.learner.take_group_scores, context
        )
        selection = terms.uplink.choose(offer)
        if selection.synaptic > budget:
            raise RunError(
                f"{type(terms.uplink).__name__} chose {selection.synaptic} values; its budget is {budget}."
            )
        return selection

    def receive(self, downlink: Message, heard: bool, new_reference: Vector) -> None:
        """Follow the global weights from `reference` to `new_reference`, keeping the own difference."""
        weights = self.learner.parameters()
        if downlink.is_weights:
            weights -= self.reference
            weights += new_reference
        else:
            downlink.selection.add(downlink.values, weights)
        if self._unconfirmed is not None and not heard:
            self._unconfirmed.selection.add(self._unconfirmed.values, weights)
        self._unconfirmed, self.reference = None, new_reference
        self.learner.set_parameters(weights)

    def miss(self, old_reference: Vector) -> None:
        """No downlink came: carry on from the own weights as they were before sending."""
        self.reference = old_reference
        if self._unconfirmed is not None:
            self._shift(self._unconfirmed, +1)

    def catch_up(self, downlink: Message, heard: bool, new_reference: Vector) -> None:
        """Take the full weights after a `miss`, and learn at last whether the last message arrived."""
        if self._unconfirmed is not None and heard:
            self._shift(self._unconfirmed, -1)
        self._unconfirmed = None
        self.receive(downlink, heard, new_reference)

    def _shift(self, difference: Message, sign: float) -> None:
        weights = self.learner.parameters()
        difference.selection.add(difference.values, weights, float(sign))
        self.learner.set_parameters(weights)

    def state(self) -> State:
        state = nest("learner", self.learner.state()) | nest("uplink", self._uplink_state)
        if self._unconfirmed is not None:
            state["unconfirmed"] = wire.encode(self._unconfirmed, self.terms.selector)
        return state

    def restore(self, state: State) -> None:
        self.learner.restore(unnest("learner", state))
        self._uplink_state = unnest("uplink", state)
        if "unconfirmed" in state:
            self._unconfirmed = wire.decode(state["unconfirmed"], self.terms.selector)


class Cohort:
    """The clients of one rank. Those that are up to date share one copy of the global weights."""

    def __init__(self, reference: Vector, terms: Agreement) -> None:
        self.reference, self.terms = reference.copy(), terms
        self.clients: dict[int, Client] = {}

    def enrol(self, index: int, learner: Learner, examples: int) -> None:
        self.clients[index] = Client(index, learner, examples, self.reference, self.terms)

    def deliver(self, downlink: Bytes, recipients: Iterable[int]) -> None:
        """End a round. Clients that are not among the recipients fall behind."""
        heard, message = self._open(downlink)
        reached = set(recipients)
        current = [client for client in self.clients.values() if client.reference is self.reference]
        old = self.reference
        if message.is_weights:
            self.reference = np.zeros_like(old)
        elif any(client.index not in reached for client in current):
            self.reference = old.copy()
        message.selection.add(message.values, self.reference)
        for client in current:
            if client.index in reached:
                client.receive(message, heard[client.index], self.reference)
            else:
                client.miss(old)

    def catch_up(self, downlink: Bytes, recipients: Iterable[int]) -> None:
        heard, message = self._open(downlink)
        self.reference[:] = 0
        message.selection.add(message.values, self.reference)
        for index in recipients:
            self.clients[index].catch_up(message, heard[index], self.reference)

    def _open(self, downlink: Bytes) -> tuple[np.ndarray, Message]:
        heard, data = wire.split_receipts(downlink, self.terms.clients)
        return heard, wire.decode(data, self.terms.selector)

    def state(self, index: int) -> State:
        client = self.clients[index]
        return client.state() | (
            {} if client.reference is self.reference else {"reference": client.reference}
        )

    def restore(self, index: int, state: State) -> None:
        self.clients[index].restore(state)
        self.clients[index].reference = state.get("reference", self.reference)
