"""The updates of one round. They are summed as they come, which must be in the order of the clients."""

from collections import defaultdict

import numpy as np

from fedsnn.federation import selection_kernels as kernels
from fedsnn.federation.selection import Selection
from fedsnn.federation.spec import ClientNetwork, FederationSpec
from fedsnn.federation.update import Sum, Update
from fedsnn.learning.layout import Layout, Vector

MOST_HELD = 4  # up to so many updates are summed directly, which saves a pass over a whole vector


class Inbox:
    """A running sum of updates or, for a robust strategy, all of them as `rows`."""

    def __init__(self, spec: FederationSpec, *, keeps_rows: bool) -> None:
        self.spec, self._selector = spec, spec.whole.selector
        self._keeps_rows = keeps_rows
        self._total = np.zeros(self._selector.layout.size, np.float32)  # all zero between rounds
        self.clear()

    def clear(self) -> None:
        """Begin a round."""
        self.heard: list[int] = []
        self.rows: list[Vector] = []
        self._selections: list[tuple[Selection, float]] = []
        self._held: list[tuple[Update, float]] = []  # not yet in the total
        self._network_weights: dict[ClientNetwork, float] = defaultdict(float)
        self._weight, self._unit = 0.0, 0.0
        self._buffers: list[tuple[Vector, float]] = []

    def add(self, update: Update, buffers: Vector | None, discount: float = 1.0) -> None:
        """Add an update. `discount` shrinks it without changing its share of the mean."""
        self.heard.append(update.client)
        self._unit = self._unit or update.weight  # so that equal weights are exactly 1
        weight = update.weight / self._unit if self._unit else 0.0
        self._weight += weight
        if buffers is not None:
            self._buffers.append((buffers, weight))
        if self._keeps_rows:
            self.rows.append(update.values if discount == 1 else update.values * np.float32(discount))
        elif len(self.spec.networks) > 1:
            network = self.spec.network_of(update.client)
            self._total[_places(network)] += np.float32(weight * discount) * update.dense()
            self._network_weights[network] += weight
        elif update.selection.size:
            self._selections.append((update.selection, weight))
            self._held.append((update, weight * discount))
            if update.selection.groups is None or len(self._selections) > MOST_HELD:
                self._spread_held()

    def _spread_held(self) -> None:
        for update, factor in self._held:
            update.selection.add(update.values, self._total, factor)
        self._held = []

    def take_sum(self) -> Sum:
        """The weighted sum, over all the entries that any client sent."""
        everything = self._selector.everything
        if self._network_weights:
            holders = np.zeros_like(self._total)
            for network, weight in self._network_weights.items():
                holders[_places(network)] += weight
            holders[holders == 0] = 1
            return Sum(everything, everything.take(self._total), everything.take(holders), self.heard)
        if len(self._held) < len(self._selections):
            self._spread_held()
        selection = self._selector.union([selection for selection, _ in self._selections], self._total)
        values = np.zeros(selection.size, np.float32) if self._held else selection.take(self._total)
        for update, factor in self._held:
            kernels.add_within(
                values, selection.runs, update.selection.runs, update.selection.checked(update.values), factor
            )
        weights = self._senders_weights(selection) if self.spec.sends_weights else self._weight
        return Sum(selection, values, weights, self.heard)

    def _senders_weights(self, selection: Selection) -> Vector | float:
        """For each value, the weight of the clients that sent it."""
        if not self._weight:
            return 0.0
        layout = self._selector.layout
        by_role = np.zeros(layout.groups - Layout.ABSENT)  # negative roles index its end
        for sent, weight in self._selections:
            by_role[list(sent.groups or ())] += weight
        by_role[Layout.ABSENT :] = self._weight
        return selection.take(by_role.astype(np.float32)[layout.roles])

    def buffers(self) -> Vector | None:
        """The buffers' mean, or their median for a robust strategy. Either lies among the clients' own."""
        if not self._buffers or not self._weight:
            return None
        values, weights = zip(*self._buffers, strict=True)
        table = np.array(values, np.float64)
        return (np.median(table, 0) if self._keeps_rows else np.average(table, 0, weights)).astype(np.float32)


def _places(network: ClientNetwork) -> np.ndarray | slice:
    return slice(None) if network.positions is None else network.positions
