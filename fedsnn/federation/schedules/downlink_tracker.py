"""Who holds which model in synchronous rounds, and so which downlink each client needs.

A client that sent in the last round needs only the *broadcast*, that round's change. Where all clients always
take part, they start with the model, and the broadcast is sent as each round ends. Otherwise a client gets
one downlink for each round that it joins, and none for the others. Under `downlink.step` there is no
broadcast, as each client has a copy of its own.
"""

from collections.abc import Sequence

import numpy as np

from fedsnn.federation import wire
from fedsnn.federation.channels import Direction
from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.orders import Delivery, Order
from fedsnn.federation.server import Server
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.update import Update
from fedsnn.learning.protocol import State


def broadcasts(spec: FederationSpec) -> bool:
    """Whether one change can bring all of a round's senders up to date."""
    return (
        not spec.stateless
        and len(spec.networks) == 1
        and not (spec.downlink_step or spec.participation.probes or spec.cut)
    )


class DownlinkTracker:
    """The server's record of what each client has been told."""

    def __init__(self, server: Server) -> None:
        self.server, self.ledger, self.spec = server, server.ledger, (spec := server.spec)
        self.on_demand = spec.participation.may_leave_out(spec.clients) or not broadcasts(spec)
        self.broadcast: Update | None = None
        self.followers: dict[int, bool] = {}  # the last round's senders, and whether it reaches them
        self.behind: set[int] = set()  # of the present cohort: those who have missed a broadcast
        self.unheard: set[int] = set()  # those whose latest message was not used
        self.fetched: dict[int, int] = {}  # the bytes that each client has waited for in this round

    def arrivals(self, direction: Direction) -> np.ndarray | None:
        """For each client, whether a message gets through. None if all do."""
        if not self.spec.channel.may_lose:
            return None
        return self.spec.channel.arrives(direction, self.spec.clients, self.server.context("channel"))

    def open(self, orders: list[Order]) -> tuple[list[Order], Downlinks]:
        """Say what reaches each order's client. One whose model is lost sits the round out."""
        downlinks, self.fetched = Downlinks(broadcast=self.broadcast), {}
        if self.on_demand:
            self.behind.clear()
        newcomers, size = [], self._size(self.broadcast) if self.broadcast else 0
        for order in orders:
            order.heard = order.client not in self.unheard
            if (reached := self.followers.get(order.client)) is not None:
                order.delivery = Delivery.BROADCAST if reached else Delivery.LOST
                self._fetch(order.client, size, counted=self.on_demand)
                if not reached:
                    self.behind.add(order.client)
            elif order.client not in self.behind:
                newcomers.append(order)
        if newcomers:
            unreached = self._send_models(newcomers, downlinks)
            orders = [order for order in orders if order.client not in unreached]
        if self.on_demand:
            downlinks.cohort = [order.client for order in orders]
            if not any(order.delivery == Delivery.BROADCAST for order in orders):
                downlinks.broadcast = None
        downlinks.all_follow = not (self.behind or self.on_demand)
        self.broadcast, self.followers = None, {}
        return orders, downlinks

    def _send_models(self, orders: list[Order], downlinks: Downlinks) -> set[int]:
        """Put the whole model into these orders, and return the clients that it does not reach."""
        spec, on_demand = self.spec, self.on_demand
        wanted = {spec.network_of(order.client) for order in orders}
        bits = spec.downlink_bits if on_demand else None
        models = {network: self.server.model(network, bits) for network in wanted}
        if not spec.downlink_step:
            downlinks.models = [models.get(network) for network in spec.networks.values()]
        arrivals = self.arrivals("catch_up") if on_demand else None
        unreached = {order.client for order in orders if arrivals is not None and not arrivals[order.client]}
        for order in orders:
            order.delivery, message = Delivery.MODEL, models[spec.network_of(order.client)]
            if spec.downlink_step:
                arrives = order.client not in unreached
                order.own_downlink = message = self.server.copies.send(order.client, message, arrives)
            if on_demand and not spec.participation.probes:  # or it has the model from its probe
                self._fetch(order.client, self._size(message))
        return unreached

    def let_send(self, orders: Sequence[Order]) -> None:
        """Have these clients send. One that has missed a broadcast does so only if the model reaches it."""
        for order in orders:
            order.sends = True
        if not (waiting := [order for order in orders if order.client in self.behind]):
            return
        model = self.server.model(self.spec.whole, self.spec.downlink_bits if self.on_demand else None)
        arrivals = self.arrivals("catch_up")
        for order in waiting:
            self._fetch(order.client, self._size(model))
            order.sends = arrivals is None or bool(arrivals[order.client])
            if order.sends:
                order.catch_up = model
                self.behind.remove(order.client)

    def close(self, senders: list[int], heard: list[int], reached: np.ndarray | None, change: Update) -> None:
        """End a round with this change of the model. `reached` says whom its broadcast would reach."""
        if self.spec.may_lose:
            self.unheard = (self.unheard | set(senders)) - set(heard)
        if not broadcasts(self.spec):
            return
        self.broadcast = change
        self.followers = {client: reached is None or bool(reached[client]) for client in senders}
        if not self.on_demand:
            size = self._size(change)
            for client in senders:
                self.ledger.downlink_bytes[client] += size

    def _size(self, message: Update) -> int:
        return wire.RECEIPT_BYTES + self.spec.message_bytes(message)

    def _fetch(self, client: int, size: int, *, counted: bool = True) -> None:
        self.fetched[client] = self.fetched.get(client, 0) + size
        if counted:
            self.ledger.downlink_bytes[client] += size

    def state(self) -> State:
        """Its record, under the keys of a checkpoint."""
        state = {
            "followers": np.array(list(self.followers.items()), np.int64).reshape(-1, 2),
            "behind": np.array(sorted(self.behind), np.int64),
            "unheard": np.array(sorted(self.unheard), np.int64),
        }
        return state | ({"news": wire.encode(self.broadcast)} if self.broadcast else {})

    def restore(self, state: State) -> None:
        """Carry on from a `state`."""
        self.followers = {client: bool(reached) for client, reached in state["followers"].tolist()}
        self.behind, self.unheard = set(state["behind"].tolist()), set(state["unheard"].tolist())
        self.broadcast = wire.decode(state["news"], self.spec.whole.selector) if "news" in state else None
