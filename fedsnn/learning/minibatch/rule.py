"""The settings that e-prop and BPTT have in common."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from fedsnn.errors import UsageError
from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Rule, Task
from fedsnn.settings import Decay, NonNegative, Positive, PositiveCount, Share
from fedsnn.snn.glm import GLM
from fedsnn.snn.lif import LIF
from fedsnn.snn.model import Model

READOUT_LR = {"adam": 0.1, "sgd": 2.0}  # its inputs are firing rates, so no data set changes their scale


@dataclass(frozen=True, kw_only=True)
class MinibatchRule(Rule):
    """Minimises, for each example, cross-entropy + alpha/2 · Σ_hidden (rate − target_rate)²."""

    batch: PositiveCount = 16
    optimizer: Literal["adam", "sgd"] = "adam"
    momentum: Decay = 0.9
    readout_lr_ratio: NonNegative | None = None  # None: worked out from the data
    surrogate_width: Positive = 0.5  # in thresholds
    alpha: NonNegative = 0.01
    target_rate: Share = 0.1

    def check(self) -> None:
        super().check()
        if self.alpha == 0:
            self.refuse("target_rate", reason="rule.alpha is 0")

    def refuse(self, *names: str, reason: str) -> None:
        """Raise `UsageError` if any of these keys, which would have no effect, has been changed."""
        for field in dataclasses.fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise UsageError(f"{self.key(field.name)} has no effect when {reason}. Leave it out.")

    def default_model(self) -> Model:
        return LIF()

    def default_lr(self, model: Model, task: Task) -> float:
        """A rate at which one update moves a potential by a similar amount, whatever the input's density."""
        arrivals = spikes_per_step(task)
        if isinstance(model, GLM):
            traces = arrivals * model.bases
            return 0.1 / math.sqrt(traces) if self.optimizer == "adam" else min(100 / traces, 2)
        if not isinstance(model, LIF):
            return 0.002 if self.optimizer == "adam" else 0.1
        if self.optimizer == "adam":
            return 0.05 * model.threshold * math.sqrt((1 - model.decay**2) / arrivals)
        return model.threshold**2 * min(300 * (1 - model.decay) / arrivals, 2)

    def readout_ratio(self, model: Model, task: Task) -> float:
        """The readout's learning rate, as a multiple of `lr`."""
        if self.readout_lr_ratio is not None:
            return self.readout_lr_ratio
        return READOUT_LR[self.optimizer] / self.default_lr(model, task)

    def steps_per_update(self, task: Task) -> int:
        return self.batch * task.steps

    def client_bytes(self, engine: Engine) -> int:
        return 4 * (1 + self.moments) * engine.layout.size

    @property
    def moments(self) -> int:
        """How many running means the optimiser keeps for each weight."""
        return 2 if self.optimizer == "adam" else 1


def spikes_per_step(task: Task) -> float:
    """Counted as at least one, so that a single spike in nearly silent data is not given a huge weight."""
    return max(task.inputs * task.density, 1.0)
