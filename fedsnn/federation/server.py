"""The server: it hears the updates, makes the new model, and says what changed."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation import wire
from fedsnn.federation.accounts.ledger import Ledger
from fedsnn.federation.context import ServerContext
from fedsnn.federation.copies import Copies
from fedsnn.federation.guard import Fault, FaultLog
from fedsnn.federation.inbox import Inbox
from fedsnn.federation.orders import Order
from fedsnn.federation.selection import Selection
from fedsnn.federation.spec import ClientNetwork, FederationSpec
from fedsnn.federation.stages.rounding import quantise
from fedsnn.federation.states import nest, unnest
from fedsnn.federation.strategies.strategy import RobustStrategy
from fedsnn.federation.update import REPORT, Sum, Update
from fedsnn.federation.wire import parts
from fedsnn.kernels.memory import quick_copy
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State


class Server:
    """The holder of the global model. In a round it `read`s and `hear`s each update, and then `step`s."""

    def __init__(
        self, spec: FederationSpec, weights: Vector, sizes: NDArray[np.int64], *, broadcasts: bool
    ) -> None:
        """`sizes` are those of the shards. Without `broadcasts`, clients only ever get the whole model."""
        self.spec, self.sizes, self.rounds = spec, sizes, 0
        self.weights, self._selector = quick_copy(weights), spec.whole.selector
        # What the clients know of the weights, which lags only where the downlink is limited.
        lags = broadcasts and (spec.downlink_entries or spec.downlink_bits)
        self.announced = weights.copy() if lags else self.weights
        self.ledger, self.fault_log = Ledger(spec.clients), FaultLog(spec.guard, spec.trial, spec.clients)
        self.reports: dict[str, NDArray[np.float64]] = {}
        self._stages = dict(spec.named_stages)
        self.reporters: dict[str, Any] = dict(self._stages)  # the components that have `figures`
        self._strategies = {"strategy": spec.strategy, "server_step": spec.server_step}
        self._robust = {
            name: own for name, own in self._strategies.items() if isinstance(own, RobustStrategy)
        }
        self._steps = {name: own for name, own in self._strategies.items() if own.takes_step}
        self.inbox, self.copies = Inbox(spec, keeps_rows=bool(self._robust)), Copies(spec)
        components = ["participation", "attack", "channel", "downlink", "federation"]
        components += [*self._strategies, *self._stages]
        self._seeds = {name: spec.seeds.child(name) for name in components}
        self._states = {name: State() for name in components}

    @property
    def adds_the_mean(self) -> bool:
        """Whether the model's change is just the mean of the updates."""
        return not (self._steps or self._stages or self.spec.channel.may_disturb)

    def context(self, component: str) -> ServerContext:
        """What the component of this name is told."""
        return ServerContext(
            self.rounds,
            self._seeds[component],
            self._states[component],
            select=self._selector,
            public=self.spec.public,
            global_weights=self.weights,
            sizes=self.sizes,
            reports=self.reports,
        )

    def model(self, network: ClientNetwork, bits: int | None) -> Update:
        """The whole model, as a client with this network gets it."""
        everything = network.selector.everything
        held = self.announced.copy() if network.positions is None else self.announced[network.positions]
        message = Update(everything, everything.take(held), True, parts=self._announcements())
        if bits:
            quantise(message, bits, self.context("downlink").generator("model"))
        return message

    def read(self, packet: wire.Packet, order: Order, links: int = 1) -> Update | None:
        """Count an uplink's bytes, once for each link that it crosses, and open it if it is sound."""
        client, ledger, network = order.client, self.ledger, self.spec.network_of(order.client)
        ledger.uplink_bytes[client] += links * self.spec.message_bytes(packet)
        try:
            update = self.opened(packet, network)
        except wire.MalformedMessage as error:
            self.fault_log.found(Fault(client, order.step, "its message", f"is malformed: {error}"))
            return None
        self.label(update, order)
        return update if self.is_sound(update, order.step) else None

    def label(self, update: Update, order: Order) -> None:
        """Count an update's values, and fill in what the server knows of it without being told."""
        client, ledger, network = order.client, self.ledger, self.spec.network_of(order.client)
        ledger.values_sent += update.selection.synaptic
        ledger.synapse_updates += network.selector.layout.synapses * order.round_updates
        update.client, update.version, update.local_updates = client, self.rounds, order.round_updates
        earlier = (
            0 if self.spec.stateless else max(int(ledger.local_updates[client]) - order.round_updates, 0)
        )
        update.effective_updates = _effective_updates(earlier, order.round_updates, network.engine.momentum)

    def opened(self, packet: wire.Packet, network: ClientNetwork) -> Update:
        """The update in a message. Raises `MalformedMessage` if it breaks the run's budget or form."""
        update, budget = wire.opened(packet, network.selector), network.uplink_entries
        count, everything = update.selection.synaptic, network.selector.everything.synaptic
        is_sealed = self.spec.protocols and not update.selection.size  # its values are among its parts
        if not is_sealed and (count > budget if budget else count != everything):
            raise wire.MalformedMessage(f"it has {count} values, and the budget is {budget or everything}")
        if update.is_weights != self.spec.sends_weights or not update.examples:
            raise wire.MalformedMessage("it is not of this run's uplink")
        return update

    def is_sound(self, update: Update, step: int) -> bool:
        """Whether the guard lets an update pass. A fault is logged, and may stop the run."""
        guard = self.spec.guard
        if problem := guard.problem(update.values):
            tensor = guard.locate(update.dense(), self.spec.network_of(update.client).engine.layout)
            fault: Fault | None = Fault(update.client, step, f"`{tensor}` in its message", problem)
        else:
            fault = guard.inspect(update.parts, update.client, step)
        if fault:
            self.fault_log.found(fault)
        return fault is None

    def hear(self, update: Update, discount: float = 1.0) -> None:
        """Undo the stages, and add the update to the round's sum. `discount` shrinks it."""
        network, buffers = self.spec.network_of(update.client), None
        if len(slots := network.selector.buffer_slots) and update.selection.size:
            # The statistics of a narrower network are not those of the whole one.
            buffers = update.values[slots] if network.positions is None else None
            update.values[slots] = 0
        update.weight = float(self.spec.strategy.weight(update.examples))
        for name, stage in reversed(self._stages.items()):
            stage.receive(update, self.context(name))
        self.note_reports(update.client, update.parts)
        for name, strategy in self._strategies.items():
            if strategy.reads_updates:
                strategy.hear(update, self.context(name))
        self.inbox.add(update, buffers, discount)

    def note_reports(self, client: int, sent: State) -> None:
        """Keep the statistics among a client's parts, for the participation."""
        for name, value in sent.items():
            if name.startswith(REPORT):
                if (statistic := name.removeprefix(REPORT)) not in self.reports:
                    self.reports[statistic] = np.full(self.spec.clients, np.nan)
                self.reports[statistic][client] = value

    def step(self) -> Update:
        """End the round: update the global weights from the inbox, and return the broadcast."""
        total = self._robust_sum() if self.inbox.rows else self.inbox.take_sum()
        for name, stage in reversed(self._stages.items()):
            stage.combine(total, self.context(name))
        broadcast = self._change(total)
        self.spec.whole.apply(broadcast, self.weights)
        if self.announced is not self.weights and np.any(total.weight):
            broadcast = self._within_budget()
        self.inbox.clear()
        self.rounds += 1
        broadcast.parts = self._announcements()
        return broadcast

    def _robust_sum(self) -> Sum:
        """A robust strategy's choice, which stands for the sum of one client."""
        ((name, strategy),), everything = self._robust.items(), self._selector.everything
        arguments: tuple[Any, ...] = np.stack(self.inbox.rows), self.context(name)
        combined = strategy.combine(*arguments[: len(inspect.signature(strategy.combine).parameters)])
        return Sum(everything, everything.checked(combined), 1.0, self.inbox.heard)

    def _change(self, total: Sum) -> Update:
        selector, buffers = self._selector, self.inbox.buffers()
        if isinstance(total.weight, float | int) and not total.weight:
            change = Update(selector.groups([]), np.zeros(selector.always_sent, np.float32))
        else:
            selection, average = total.selection, total.selection.checked(total.values)
            if self.spec.channel.may_disturb:
                average = self._disturbed(selection, average)
            average /= np.float32(total.weight)
            if self._steps:
                selection, average = self._strategy_step(selection, average)
            change = Update(selection, average, self.spec.sends_weights)
        if len(selector.buffers):
            change.values[selector.buffer_slots] = (
                self.weights[selector.buffers] if buffers is None else buffers
            )
        if change.is_weights:
            self.weights[:] = 0
        return change

    def _disturbed(self, selection: Selection, total: Vector) -> Vector:
        """The sum after the channel's noise. Buffers neither set the signal's power nor get noise."""
        is_signal = np.ones(len(total), bool)
        is_signal[self._selector.buffer_slots] = False
        received = self.spec.channel.disturb(total[is_signal], self.context("channel"))
        places = self._selector.buffer_slots + len(total) - np.arange(len(self._selector.buffers))
        return selection.checked(np.insert(received, places, 0))

    def _strategy_step(self, selection: Selection, average: Vector) -> tuple[Selection, Vector]:
        change = Update(selection, average).dense()
        for name, strategy in self._steps.items():
            change = np.array(strategy.step(change, self.context(name)), np.float32)
        selection = self._selector.cover(change)
        return selection, selection.take(change)

    def _within_budget(self) -> Update:
        """As much of what the clients have not yet been told as the downlink allows."""
        spec, selector = self.spec, self._selector
        unannounced = self.weights - self.announced
        selection = selector.cover(unannounced)
        if spec.downlink_entries and selection.synaptic > spec.downlink_entries:
            selection = selector.largest(unannounced, spec.downlink_entries)
        broadcast = Update(selection, selection.take(unannounced))
        broadcast.values[selector.buffer_slots] = self.weights[selector.buffers]
        if spec.downlink_bits:
            quantise(broadcast, spec.downlink_bits, self.context("downlink").generator())
        spec.whole.apply(broadcast, self.announced)
        return broadcast

    def _announcements(self) -> State:
        strategy = self.spec.strategy
        announced = strategy.announce(self.context("strategy")) if strategy.announces else {}
        for name, stage in self._stages.items():
            announced = announced | stage.announce(self.context(name))
        return parts.checked(announced)

    def figures(self) -> dict[str, float | None]:
        """What the stages have to report, such as the privacy spent."""
        each = (stage.figures(self.context(name)) for name, stage in self.reporters.items())
        return {name: value for figures in each for name, value in figures.items()}

    def state(self) -> State:
        """All that it remembers between rounds, under the keys of a checkpoint."""
        state = {"weights": self.weights, "announced": self.announced, "rounds": np.array(self.rounds)}
        for name, own in (self._states | {"reports": self.reports, "copies": self.copies.state()}).items():
            state |= nest(name, own)
        return state

    def restore(self, state: State) -> None:
        """Carry on from a `state`."""
        self.announced[:], self.rounds = state["announced"], int(state["rounds"])
        self.weights[:] = state["weights"]
        self._states = {name: unnest(name, state) for name in self._states}
        self.reports = unnest("reports", state)
        self.copies.restore(unnest("copies", state))


def _effective_updates(earlier: int, updates: int, momentum: float) -> float:
    """The sum of the factors on the gradients in so many steps of SGD, after `earlier` ones."""
    lacking = momentum ** (earlier + 1) * (1 - momentum**updates) / (1 - momentum)
    return (updates - lacking) / (1 - momentum)
