"""The server's half of a round: who takes part, what is heard, and the reply."""

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation import wire
from fedsnn.federation.agreement import Agreement
from fedsnn.federation.bitpack import Bytes
from fedsnn.federation.channels import Direction
from fedsnn.federation.context import Context
from fedsnn.federation.participation import Attendance
from fedsnn.federation.selection import Selection
from fedsnn.federation.states import nest, unnest
from fedsnn.federation.strategies import RobustStrategy
from fedsnn.federation.wire import Message
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.protocol import State

Flags = NDArray[np.bool_]  # one for each client
COMPONENTS = ("participation", "channel", "strategy", "downlink")


class Inbox:
    """The messages of one round. They are summed as they come, which must be in the order of the clients."""

    def __init__(self, terms: Agreement) -> None:
        self.terms = terms
        self._total = np.zeros(terms.selector.layout.size, np.float32)  # all zero between rounds
        self._clear()

    def _clear(self) -> None:
        self.heard = np.zeros(self.terms.clients, bool)
        self._each: list[Vector] = []
        self._group_weights: dict[int, float] = {}
        self._has_entries, self._weight, self._unit = False, 0.0, 0.0

    def add(self, client: int, message: Message) -> None:
        self.heard[client] = True
        if isinstance(self.terms.strategy, RobustStrategy):
            self._each.append(message.values)
        else:
            weight = self.terms.strategy.weight(message.examples)
            self._unit = self._unit or weight  # so that equal weights are exactly 1
            message.selection.add(message.values, self._total, weight / self._unit)
            self._weight += weight / self._unit
            self._has_entries |= message.selection.entries is not None
            for group in message.selection.groups or ():
                self._group_weights[group] = self._group_weights.get(group, 0.0) + weight / self._unit

    def take_average(self, channel: Context) -> tuple[Selection, Vector]:
        """The clients' average over all that any of them sent, as it comes out of the channel."""
        selector, strategy = self.terms.selector, self.terms.strategy
        if isinstance(strategy, RobustStrategy):
            selection, average = selector.everything, strategy.combine(np.stack(self._each))
        else:
            selection = (
                selector.cover(self._total) if self._has_entries else selector.groups(self._group_weights)
            )
            average = self.terms.channel.disturb(selection.take(self._total), channel)
            average /= (
                self._senders_weight(selection) if self.terms.sends_weights else np.float32(self._weight)
            )
        self._clear()
        return selection, np.ascontiguousarray(average, np.float32)

    def _senders_weight(self, selection: Selection) -> Vector:
        """For each value, the weight of the clients that sent it."""
        layout = self.terms.selector.layout
        by_role = np.full(layout.groups - Layout.ABSENT, self._weight, np.float32)  # negative roles: the end
        by_role[list(self._group_weights)] = list(self._group_weights.values())
        return selection.take(by_role[layout.roles])


class Server:
    def __init__(self, weights: Vector, terms: Agreement) -> None:
        self.terms, self.inbox, self.rounds = terms, Inbox(terms), 0
        self.weights = weights.copy()
        # What the clients know of the weights, which lags only where the downlink is limited.
        self.announced = weights.copy() if terms.downlink_entries or terms.downlink_bits else self.weights
        self._seeds = {name: terms.seeds.child(name) for name in COMPONENTS}
        self._states = {name: State() for name in COMPONENTS}
        self.attendance = Attendance(np.ones(terms.clients, np.int64), np.zeros(terms.clients))
        self.behind = np.zeros(terms.clients, bool)  # missed a downlink
        self.returning = np.zeros(terms.clients, bool)  # was away in the last round
        self.dropped = np.zeros(terms.clients, bool)
        self.last_heard = np.zeros(terms.clients, bool)  # whether the client's latest message was used
        self.uplink_bytes = np.zeros(terms.clients, np.int64)
        self.downlink_bytes = np.zeros(terms.clients, np.int64)

    def open_round(self, updates: int) -> None:
        away = self.attendance.updates == 0
        self.attendance = self.terms.participation.attendance(
            self.terms.clients, updates, self._context("participation")
        )
        self.attendance.updates[self.dropped] = 0
        self.returning = away & self.present

    @property
    def present(self) -> Flags:
        return (self.attendance.updates > 0) & ~self.dropped

    def catch_up(self, *, before_training: bool) -> tuple[Bytes, Flags] | None:
        """The full weights for clients that are behind, and whom they reach.

        A client that returns asks for them before it trains. One that lost a downlink notices only as the
        next round comes, and sits that round out if this message is lost too.
        """
        if not self.behind.any():
            return None
        wanting = self.behind & self.present & (self.returning == before_training)
        if not wanting.any():
            return None
        everything = self.terms.selector.everything
        message = wire.encode(
            Message(everything, everything.take(self.announced.copy()), True), self.terms.selector
        )
        downlink, reached = self._transmit(self.last_heard, message, wanting, "catch_up")
        self.behind &= ~reached
        return downlink, reached

    @property
    def senders(self) -> Flags:
        return self.present & ~self.behind

    def arrivals(self, direction: Direction) -> Flags:
        return self.terms.channel.arrives(direction, self.terms.clients, self._context("channel"))

    def read(self, data: Bytes) -> Message:
        """Decode an uplink, and refuse one that breaks the terms."""
        message, terms = wire.decode(data, self.terms.selector), self.terms
        count, everything = message.selection.synaptic, terms.selector.everything.synaptic
        if count > terms.uplink_entries if terms.uplink_entries else count != everything:
            raise wire.MalformedMessage(
                f"it has {count} values, and the budget is {terms.uplink_entries or everything}"
            )
        if message.is_weights != terms.sends_weights or not message.examples:
            raise wire.MalformedMessage("it is not of this run's uplink")
        return message

    def close_round(self, senders: Flags) -> tuple[Bytes, Flags]:
        """Update the global weights from the inbox. Returns the downlink, and whom it reaches."""
        selector, heard = self.terms.selector, self.inbox.heard
        if heard.any():
            with np.errstate(all="ignore"):  # the guard reports an overflow, and says where
                message = self._update(*self.inbox.take_average(self._context("channel")))
        else:
            message = wire.encode(
                Message(selector.groups([]), np.zeros(selector.always_sent, np.float32)), selector
            )
        self.last_heard = np.where(senders, heard, self.last_heard)
        downlink, reached = self._transmit(heard, message, senders, "downlink")
        self.behind = ~reached
        self.rounds += 1
        return downlink, reached

    def _update(self, selection: Selection, average: Vector) -> Bytes:
        terms, selector = self.terms, self.terms.selector
        if terms.sends_weights:
            self.weights[:] = 0
        elif not terms.strategy.adds_the_mean:
            selection, average = self._strategy_step(selection, average)
        selection.add(average, self.weights)
        if self.announced is self.weights:
            return wire.encode(Message(selection, average, terms.sends_weights), selector)
        unannounced = self.weights - self.announced
        selection = selector.cover(unannounced)
        if terms.downlink_entries and selection.synaptic > terms.downlink_entries:
            selection = selector.largest(unannounced, terms.downlink_entries)
        rounding = self._context("downlink").generator()
        data = wire.encode(
            Message(selection, selection.take(unannounced)), selector, terms.downlink_bits, rounding
        )
        selection.add(wire.decode(data, selector).values, self.announced)
        return data

    def _strategy_step(self, selection: Selection, values: Vector) -> tuple[Selection, Vector]:
        average = np.zeros_like(self.weights)
        selection.add(values, average)
        stepped = self.terms.strategy.step(average.copy(), self._context("strategy"))
        change = np.where(self.terms.selector.layout.roles == Layout.BUFFER, average, stepped).astype(
            np.float32
        )
        selection = self.terms.selector.cover(change)
        return selection, selection.take(change)

    def _transmit(self, heard: Flags, message: Bytes, to: Flags, direction: Direction) -> tuple[Bytes, Flags]:
        downlink = wire.with_receipts(heard, message)
        self.downlink_bytes += to * len(downlink)
        return downlink, to & self.arrivals(direction)

    def _context(self, component: str) -> Context:
        return Context(self.rounds, self._seeds[component], self._states[component])

    def _arrays(self) -> State:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def state(self) -> State:
        state = (
            self._arrays() | nest("attendance", self.attendance._asdict()) | {"rounds": np.array(self.rounds)}
        )
        for name in COMPONENTS:
            state |= nest(name, self._states[name])
        return state

    def restore(self, state: State) -> None:
        for name, array in self._arrays().items():
            array[:] = state[name]
        self.attendance, self.rounds = Attendance(**unnest("attendance", state)), int(state["rounds"])
        self._states = {name: unnest(name, state) for name in COMPONENTS}
