"""A synchronous round among real sites, any of which may be away, late or wrong."""

from functools import partial
from typing import cast

import numpy as np

from fedsnn.federation import wire
from fedsnn.federation.accounts.ledger import Fate
from fedsnn.federation.guard import Diverged, Fault
from fedsnn.federation.orders import Clients, Order, Survey
from fedsnn.federation.schedules.downlink_tracker import broadcasts
from fedsnn.federation.schedules.schedule import Schedule, Sizes
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.monitoring.logs import log
from fedsnn.sites import requests
from fedsnn.sites.remote_sites import CANNOT_FOLLOW, RemoteSites

NEVER = -1


class SiteSchedule(Schedule):
    """The schedule of `Sites`. Without failures it does the arithmetic of a simulation, in the same order."""

    stores_rounds = True

    def __init__(self, spec: FederationSpec, clients: Clients, weights: Vector, sizes: Sizes) -> None:
        super().__init__(spec, clients, weights, sizes)
        self._sites = cast(RemoteSites, clients)
        # For each site, the last round in which it answered, and the last in which its update was used.
        self._answered, self._heard = np.full(spec.clients, NEVER), np.full(spec.clients, NEVER)
        self._broadcast: wire.Bytes | None = None  # the last round's change

    @property
    def broadcasts(self) -> bool:
        return broadcasts(self.spec)

    def advance(self, step: int, survey: Survey | None = None) -> None:
        server, sites, protocols = self.server, self._sites, self.spec.protocols
        if not server.rounds:
            sites.await_start()
        work = self.local_updates()
        cohort = [client for client in sites.invited() if work[client]]
        for name, protocol in protocols.items():
            protocol.before_training(cohort, partial(self._talk, name, cohort), server.context(name))
        updates = self._updates(cohort, step)
        for update in updates.values():
            server.hear(update)
        heard = server.inbox.heard
        for name, protocol in reversed(protocols.items()):
            protocol.after_sending(heard, partial(self._talk, name, []), server.context(name))
        self.ledger.fates[Fate.USED] += len(heard)
        self.ledger.fates[Fate.VOID] += len(updates) - len(heard)
        self._heard[heard] = server.rounds
        change = server.step()
        self._broadcast, self.step = wire.encode(change) if self.broadcasts else None, step
        uplink, downlink = sites.new_bytes()
        self.ledger.uplink_bytes += uplink
        self.ledger.downlink_bytes += downlink
        self.inspect_global()

    def _talk(self, stage: str, cohort: list[int], topic: str, asked: dict[int, State]) -> dict[int, State]:
        """A site that misses a question of the secure sum is out of the `cohort`."""
        answers = self._sites.talk(stage, self.server.rounds, topic, asked)
        cohort[:] = [client for client in cohort if client in answers]
        return answers

    def _updates(self, cohort: list[int], step: int) -> dict[int, Update]:
        """The sound updates that come in time, in the order of the clients."""
        sites, read = self._sites, partial(self._read, step)
        updates, failures = sites.ask(self._orders(cohort), read)
        if lost := [client for client, reason in failures.items() if reason == CANNOT_FOLLOW]:
            self._answered[lost] = NEVER
            more, others = sites.ask(self._orders(lost), read)
            updates, failures = (
                updates | more,
                {own: failures[own] for own in failures.keys() - lost} | others,
            )
        sites.say_why(failures)
        for client, reason in failures.items():
            self.fault_log.faults.setdefault(client, Fault(client, step, "its answer was not used:", reason))
        if late := [sites.names[own] for own in cohort if own not in updates and own not in failures]:
            log.warning(f"Round {self.server.rounds + 1:,} goes on without {', '.join(late)}.")
        self._answered[cohort] = [self.server.rounds if client in updates else NEVER for client in cohort]
        self.ledger.fates[Fate.UNSOUND] += len(failures)
        self.ledger.fates[Fate.LATE] += len(late)
        if len(failures) == self.spec.clients and self.spec.guard.gives_up:
            raise Diverged(f"Round {self.server.rounds + 1:,}: no site's update is sound. Lower rule.lr.")
        return dict(sorted(updates.items()))

    def _orders(self, cohort: list[int]) -> dict[int, bytes]:
        """A site that answered in the last round gets only that round's change."""
        spec, server, orders = self.spec, self.server, {}
        # As in a simulation, where clients that always take part begin with the exact model.
        is_exact = self.broadcasts and not spec.participation.may_leave_out(spec.clients)
        for client in cohort:
            since = int(self._answered[client])
            is_model = since == NEVER or spec.stateless
            if self._broadcast is not None and since == server.rounds - 1:
                downlink = self._broadcast
            else:
                model = server.model(spec.network_of(client), None if is_exact else spec.downlink_bits)
                if spec.downlink_step and is_model:
                    server.copies.forget(client)
                downlink = wire.encode(server.copies.send(client, model) if spec.downlink_step else model)
                is_model = is_model or not spec.downlink_step
            request = requests.Train(
                trial=spec.trial,
                round=server.rounds,
                is_model=is_model,
                since=None if is_model else since,
                heard=None if self._heard[client] == NEVER else int(self._heard[client]),
                lr_factor=self.lr_factor,
            )
            first = {"personal": server.weights[spec.whole.personal]} if is_model else {}
            orders[client] = requests.packed(request, {"downlink": downlink} | first)
        return orders

    def _read(self, step: int, client: int, answer: State) -> Update:
        """The update in an answer. Raises `MalformedMessage` with the reason if it cannot be used."""
        server, timetable, disclosure = self.server, self.timetable, self._sites.disclosure
        packet = answer.get("update")
        if len(answer) != 1 or packet is None or packet.dtype != np.uint8 or packet.ndim != 1:
            raise wire.MalformedMessage("its answer is no update")
        update = server.opened(packet, self.spec.network_of(client))
        disclosure.check_update(update)
        for array in (update.values, *update.parts.values()):
            if problem := self.spec.guard.problem(array):
                raise wire.MalformedMessage(f"its update {problem}")
        if not disclosure.tells_size:
            update.examples = 1
        server.sizes[client] = update.examples
        updates = timetable.updates_in_round(server.rounds, update.examples)
        self.ledger.local_updates[client] += updates
        server.label(update, Order(client, updates, step=step))
        return update

    def local_updates(self) -> Sizes:
        """Above 0 for each site that is drawn. It works out for itself how much it trains."""
        return self.spec.participation.local_updates(1, self.server.context("participation"))

    def inspect(self) -> None:
        """Look at the global model alone: a site's state is its own."""
        self.inspect_global()

    def model(self) -> Vector:
        return self.server.weights.copy()

    def own_state(self) -> State:
        state = {"answered": self._answered, "heard": self._heard, "sizes": self.server.sizes}
        return state if self._broadcast is None else state | {"broadcast": self._broadcast}

    def restore_own(self, state: State) -> None:
        self._answered, self._heard, self._broadcast = (
            state["answered"],
            state["heard"],
            state.get("broadcast"),
        )
        self.server.sizes[:] = state["sizes"]
