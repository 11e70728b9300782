"""FedDyn (Acar and others, 2021)."""

from dataclasses import dataclass

import numpy as np

from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.needs import Need
from fedsnn.federation.strategies.strategy import Strategy, portable
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.settings import Positive


@dataclass(frozen=True, kw_only=True)
class FedDyn(Strategy):
    """Dynamic regularisation: each gradient gains alpha·(w − global) − hᵢ, so the clients' minima meet."""

    alpha: Positive = 0.1

    @portable
    def correct(self, gradient: Vector, weights: Vector, client: ClientContext) -> None:
        gradient += self._pull(weights, client) - client.state.get("h", 0)

    def attach(self, client: ClientContext) -> State:
        client.state["h"] = client.state.get("h", 0) - self._pull(client.weights, client)
        return {}

    def _pull(self, weights: Vector, client: ClientContext) -> Vector:
        return np.float32(self.alpha) * client.select.trained * (weights - client.global_weights)

    def hear(self, update: Update, server: ServerContext) -> None:
        share = np.float32(self.alpha / server.clients)
        server.state["h"] = server.state.get("h", 0) - share * update.dense()

    def step(self, average: Vector, server: ServerContext) -> Vector:
        h: Vector = server.state["h"]
        return average - h / np.float32(self.alpha)

    def cure(self, lr: float, tau: int) -> str:
        # The server's momentum is about 1 − alpha · lr · tau, so a lower lr only brings it nearer to 1.
        if (alpha := 0.5 / (lr * tau)) <= self.alpha:
            return "Lower rule.lr, or strategy.alpha."
        cause = "FedDyn swings if strategy.alpha × rule.lr × tau is far below 1."
        return f"{cause} Raise alpha towards {alpha:.3g}."

    def needs(self) -> set[Need]:
        # The server's h stays the mean of the clients' own only if it hears each whole difference once.
        return super().needs() | {Need.MEMORY, Need.DELIVERY, Need.DENSE, Need.COHORT}
