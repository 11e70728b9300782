"""MOON (Li and others, 2021)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fedsnn.errors import UsageError
from fedsnn.federation.context import ClientContext
from fedsnn.federation.needs import Need
from fedsnn.federation.strategies.fedavg import FedAvg
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import State
from fedsnn.settings import NonNegative, Positive

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class MOON(FedAvg):
    """FedAvg in which a client's firing rates are drawn to the global model's, and from its last own ones."""

    mu: NonNegative = 1.0
    temperature: Positive = 0.5

    @property
    def has_objective(self) -> bool:  # type: ignore[override]
        """At mu = 0 it is FedAvg, to the last bit."""
        return self.mu > 0

    def objective(self) -> Objective | None:
        return Contrastive(mu=self.mu, temperature=self.temperature) if self.mu else None

    def attach(self, client: ClientContext) -> State:
        client.state["previous"] = client.weights.copy()
        return {}

    def needs(self) -> set[Need]:
        return super().needs() | {Need.MEMORY} | ({Need.CLIPS} if self.mu else set())


@dataclass(frozen=True, kw_only=True)
class Contrastive(Objective):
    """The rule's loss, plus mu times the cross-entropy of telling the global rates from the previous ones."""

    mu: float
    temperature: float

    def check_fits(self, outputs: int, kind: Any, per_step: bool) -> None:
        if per_step:
            raise UsageError(
                "strategy=moon compares the rates of whole examples, so each must have one target."
            )
        super().check_fits(outputs, kind, per_step)

    def loss(self, logits: "Tensor", labels: "Tensor", briefing: Any) -> "Tensor":
        import torch

        plain = super().loss(logits, labels, briefing)
        if "previous" not in briefing.state:  # in its first round, there is nothing to tell apart
            return plain
        own, models = briefing.rates[-1], (briefing.global_weights, briefing.state["previous"])
        others = torch.stack([briefing.run(weights).rates[-1] for weights in models])
        # A layer that is silent has no direction, and the cosine's slope there has no bound.
        similarity = torch.cosine_similarity(own, others, dim=2) * own.any(1)
        return plain - self.mu * (similarity / self.temperature).log_softmax(0)[0]
