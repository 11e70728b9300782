"""FedProto (Tan and others, 2022)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedsnn.errors import UsageError
from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.needs import Need
from fedsnn.federation.strategies.strategy import Strategy
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import Engine, State
from fedsnn.settings import NonNegative

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class FedProto(Strategy):
    """Clients keep all their weights, and share prototypes: each class's mean firing rates in the last layer.

    A message has `held`, a flag for each class, and the `prototypes` of the flagged ones.
    """

    shares_weights = False

    lam: NonNegative = 0.1

    def personal_tensors(self, engine: Engine) -> tuple[str, ...]:
        return tuple(engine.layout.shapes)

    def objective(self) -> Objective:
        return NearPrototypes(lam=self.lam)

    def attach(self, client: ClientContext) -> State:
        return _means(client.state.pop("sums"), client.state.pop("counts"))

    def hear(self, update: Update, server: ServerContext) -> None:
        server.state["sums"] = server.state.get("sums", 0) + _by_class(update.parts)
        server.state["counts"] = server.state.get("counts", 0) + update.parts["held"].astype(np.int64)

    def step(self, average: Vector, server: ServerContext) -> Vector:
        sums, counts = server.state.pop("sums"), server.state.pop("counts")
        if "held" in server.state:  # a class that nobody has sent keeps its prototype
            kept = server.state["held"] & (counts == 0)
            sums, counts = sums + kept[:, None] * _by_class(server.state), counts + kept
        server.state.update(_means(sums, counts))
        return average

    def announce(self, server: ServerContext) -> State:
        return {name: server.state[name] for name in ("held", "prototypes") if name in server.state}

    def needs(self) -> set[Need]:
        return super().needs() | {Need.DENSE, Need.EXACT_SUM}

    def rules_out(self) -> dict[Need, str]:
        return super().rules_out() | {Need.DIFFERENCES: "it sends no weights"}


@dataclass(frozen=True, kw_only=True)
class NearPrototypes(Objective):
    """The cross-entropy plus lam·‖rates − their class's prototype‖². It also sums the rates by class."""

    lam: float

    def check_fits(self, outputs: int, kind: Any, per_step: bool) -> None:
        if kind != "classes" or per_step:
            raise UsageError(
                "strategy=fedproto averages the firing rates of each class's examples, so each example "
                "must have one class. Use strategy=fedper for personal models."
            )
        super().check_fits(outputs, kind, per_step)

    def loss(self, logits: "Tensor", labels: "Tensor", briefing: Any) -> "Tensor":
        rates, received = briefing.rates[-1], briefing.received
        members = briefing.tensor(np.eye(logits.shape[1]))[labels].double()
        briefing.accumulate("sums", members.T @ rates.detach().double())
        briefing.accumulate("counts", members.sum(0))
        losses = super().loss(logits, labels, briefing)
        if "held" not in received:
            return losses
        prototypes, held = (briefing.tensor(own)[labels] for own in (_by_class(received), received["held"]))
        return losses + self.lam * held * ((rates - prototypes) ** 2).sum(1)


def _means(sums: np.ndarray, counts: np.ndarray) -> State:
    held = counts > 0
    return {"held": held, "prototypes": (sums[held] / counts[held, None]).astype(np.float32)}


def _by_class(message: State) -> np.ndarray:
    """A message's prototypes with a row for every class, which is 0 where it has none."""
    rows = np.zeros((len(message["held"]), message["prototypes"].shape[1]))
    rows[message["held"]] = message["prototypes"]
    return rows
