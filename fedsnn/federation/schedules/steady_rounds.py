"""The server's half of steady rounds, which `federation/steady.py` explains."""

from collections.abc import Callable
from typing import cast

import numpy as np

from fedsnn.federation import wire
from fedsnn.federation.accounts.ledger import Fate
from fedsnn.federation.schedules.schedule import Schedule
from fedsnn.federation.steady import Board, Status, SteadyClients, Stretch
from fedsnn.federation.update import Update


class SteadyRounds:
    """The server in steady rounds. It averages on the board, and adds those rounds to the ledger."""

    def __init__(self, schedule: Schedule) -> None:
        spec, self._schedule, self._clients = schedule.spec, schedule, cast(SteadyClients, schedule.clients)
        weights = [float(spec.strategy.weight(size)) for size in schedule.server.sizes.tolist()]
        self._memory = self._clients.shared_memory(Board.length(spec)) if min(weights) > 0 else None
        if self._memory is not None:
            self._memory[:] = 0
            shares = [weight / weights[0] for weight in weights]  # as an `Inbox` has them
            self._shares, self._weight = np.array(shares, np.float32), np.float32(np.cumsum(shares)[-1])

    @property
    def is_possible(self) -> bool:
        """Whether the clients can see the board, and each of them counts in the mean."""
        return self._memory is not None

    def hold(self, last: int, stops: Callable[[], bool]) -> Status:
        """Hold rounds until the clients have trained for the `last`, or `stops`. Returns the worst status."""
        assert self._memory is not None
        schedule, server = self._schedule, self._schedule.server
        board, constrain = Board(schedule.spec, self._memory), schedule.spec.whole.engine.constrain
        first, changed, status = server.rounds, 0, board.status.data

        def meet() -> bool:
            nonlocal changed
            if server.rounds == last or any(status) or stops():
                return False
            changed += board.average(self._shares, self._weight)
            constrain(board.model)
            server.rounds += 1
            return True

        board.model[:] = server.weights
        self._clients.train_steadily(Stretch(first, schedule.lr_factor), self._memory, meet)
        server.weights[:] = board.model
        self._book(server.rounds - first, board.groups_sent, changed)
        return Status(max(status))

    def _book(self, rounds: int, sent: int, changed: int) -> None:
        """Add rounds to the ledger. A client has `sent` so many groups in each, and `changed` is a total."""
        spec, ledger, tau = self._schedule.spec, self._schedule.ledger, self._schedule.timetable.tau
        selector, synapses, messages = (
            spec.whole.selector,
            spec.whole.selector.layout.synapses,
            rounds * spec.clients,
        )
        empty = wire.size(Update(selector.groups([]), np.zeros(0, np.float32)))
        ledger.uplink_bytes += rounds * (empty + 4 * synapses * sent)
        ledger.downlink_bytes += rounds * (wire.RECEIPT_BYTES + empty) + 4 * synapses * changed
        ledger.local_updates += (rounds + 1) * tau
        ledger.values_sent += messages * synapses * sent
        ledger.synapse_updates += messages * synapses * tau
        ledger.fates[Fate.USED] += messages
