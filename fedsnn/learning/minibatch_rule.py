"""The settings that e-prop, OTTT and BPTT have in common."""

import dataclasses
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, ClassVar, Literal

from fedsnn.errors import UsageError
from fedsnn.formats.learning_rates import former_lr
from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Rule, Task
from fedsnn.settings import Decay, NonNegative, Positive, Range, Share
from fedsnn.snn.glm import GLM
from fedsnn.snn.initial import InputScale, input_spreads
from fedsnn.snn.lif import LIF
from fedsnn.snn.model import Model
from fedsnn.snn.network import PlacedStack
from fedsnn.snn.stack import Layered

LARGEST_BATCH = 1_000_000
# The readout's inputs are firing rates, so no data set changes their scale.
READOUT_LR_ADAM, READOUT_LR_SGD = 0.1, 2.0
PLAIN_LR_ADAM, PLAIN_LR_SGD = 0.002, 0.1  # for modules, and at most for neurons that do not spike
READOUT_INPUTS = 128  # for which those hold; a stack's are scaled to its own number


@dataclass(frozen=True, kw_only=True)
class MinibatchRule(Rule):
    """A rule whose local update is one step of an optimiser, on a batch of whole examples.

    It minimises, for each example, the objective + alpha/2 · Σ_hidden (rate − target_rate)².
    """

    takes_values: ClassVar[bool] = True
    takes_poisson: ClassVar[bool] = True
    takes_step_targets: ClassVar[bool] = True
    takes_stream: ClassVar[bool] = True
    takes_objective: ClassVar[bool] = True
    takes_augmentation: ClassVar[bool] = True

    batch: Annotated[int, Range(at_least=1, at_most=LARGEST_BATCH)] = 16
    optimizer: Literal["adam", "sgd", "sgd_average"] = "adam"
    momentum: Decay = 0.9
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = None
    # None works it out from the data. Only stored runs have "former": see `formats/learning_rates.py`.
    readout_lr_ratio: NonNegative | Literal["former"] | None = None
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
        scale = input_scale(task)
        if isinstance(model, GLM):
            traces = scale.power(task.inputs) * model.bases
            return self._for_optimiser(adam=0.1 / math.sqrt(traces), sgd=min(100 / traces, 2))
        if not isinstance(model, Layered):
            return self._for_optimiser(PLAIN_LR_ADAM, PLAIN_LR_SGD)
        if self.readout_lr_ratio == "former" and isinstance(model, LIF) and not task.still:
            return former_lr(self.optimizer == "adam", model.threshold, model.decay, scale.power(task.inputs))
        stack = placed_stack(model, task)
        spread = min(input_spreads(stack, scale)) / stack.settings.init_gain
        if len(stack.spiking_neurons) < len(stack.layers):
            return self._for_optimiser(min(0.03 * spread, PLAIN_LR_ADAM), min(20 * spread**2, PLAIN_LR_SGD))
        return self._for_optimiser(adam=0.05 * spread, sgd=min(100 * spread**2, 0.5))

    def readout_ratio(self, model: Model, task: Task) -> float:
        """The readout's learning rate, as a multiple of `lr`."""
        if isinstance(self.readout_lr_ratio, float):
            return self.readout_lr_ratio
        if isinstance(model, Layered) and placed_stack(model, task).readout.from_values:
            return 1.0
        rate = self._for_optimiser(READOUT_LR_ADAM, READOUT_LR_SGD)
        if isinstance(model, Layered) and self.readout_lr_ratio != "former":
            rate *= min(READOUT_INPUTS / placed_stack(model, task).readout.fan_in, 1)
        return rate / self.default_lr(model, task)

    def _for_optimiser(self, adam: float, sgd: float) -> float:
        """One of two default rates. Momentum lengthens SGD's steps, so its rate is lowered to match."""
        return {"adam": adam, "sgd": sgd * (1 - self.momentum), "sgd_average": sgd}[self.optimizer]

    def steps_per_update(self, task: Task) -> int:
        return task.deltas if task.stream else self.batch * task.steps

    def example_steps(self, task: Task) -> Fraction:
        """In a stream, the batch's lanes move on side by side."""
        return Fraction(task.steps, self.batch if task.stream else 1)

    def examples_seen(self, updates: int, shard: int, task: Task) -> float:
        if task.stream:
            return super().examples_seen(updates, shard, task)
        if not task.whole_epochs or not shard:
            return updates * self.batch
        passes, batches = divmod(updates, -(-shard // self.batch))
        return passes * shard + batches * self.batch

    def client_bytes(self, engine: Engine) -> int:
        return 4 * (1 + self.moments) * engine.layout.size + engine.carried_bytes

    @property
    def moments(self) -> int:
        """How many running means the optimiser keeps for each weight."""
        return 2 if self.optimizer == "adam" else 1


def placed_stack(model: Layered, task: Task, share: float = 1) -> PlacedStack:
    """The model's stack on the task's inputs and classes."""
    # At each step a `Leaky` readout weighs the past, and the steps of a piece count alike.
    settings = dataclasses.replace(model.stack(), readout_decay=1) if task.by_step else model.stack()
    return PlacedStack(settings, task.inputs, task.shape, task.classes, share, task.steps)


def in_pieces(task: Task) -> Task:
    """The task whose examples are what a local update runs: in a stream, the pieces."""
    return dataclasses.replace(task, steps=task.deltas) if task.stream else task


def input_scale(task: Task) -> InputScale:
    """What the initial weights and the default rates know of the task's data."""
    return InputScale(task.density, task.mean_square, task.still, task.steps)
