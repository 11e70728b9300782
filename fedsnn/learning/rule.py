"""What every choice of `rule` derives from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Annotated, ClassVar, Literal

import numpy as np

from fedsnn.data.augmentation import Augmentation
from fedsnn.data.poisson import Poisson, poisson_density
from fedsnn.data.spikes import Spikes
from fedsnn.data.targets import TargetKind
from fedsnn.errors import UsageError
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import Engine, Rates
from fedsnn.seeds import Seeds
from fedsnn.settings import NonNegative, Positive, Range, Settings, Share
from fedsnn.snn.model import Model


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a rule is told about the run."""

    inputs: int
    classes: int
    steps: int  # of one example
    density: float  # spikes per input per step, in the training split
    seeds: Seeds  # the trial's, the same for all clients: for topologies and feedback matrices
    shape: tuple[int, ...] = ()  # of the inputs, where they have one
    deltas: int = 5
    engine: Literal["auto", "compiled", "torch"] = "auto"
    device: str = "cpu"
    fuse: bool = False  # whether the torch engine compiles its loop over time
    group_scores: bool = False  # whether learners must answer `take_group_scores`
    values: bool = False  # whether inputs carry values, and not only spikes
    still: bool = False  # whether an example is the same at every step
    mean_square: float = 1.0  # of the inputs that are not zero, in the training split
    poisson: Poisson | None = None  # if spikes are drawn from the examples; the fields above describe those
    # A few training examples, for scaling the initial weights. There are none under privacy.
    sample: Spikes | None = field(default=None, compare=False, repr=False)
    task: TargetKind = "classes"  # what a target is. For any kind, `classes` is the number of outputs.
    per_step: bool = False  # whether each step has a target
    stream: bool = False  # whether state carries on through a recording, with an update every `deltas` steps
    whole_epochs: bool = False  # whether a batch must end where a pass over the shard ends
    objective: Objective = field(default_factory=Objective)
    augment: Augmentation = field(default_factory=Augmentation)

    @property
    def by_step(self) -> bool:
        """Whether the network answers at each step."""
        return self.per_step or self.stream

    def with_poisson(self, kind: Poisson | None) -> "Task":
        """The task on the spikes that are drawn from this one's pictures, if any are."""
        if kind is None:
            return self
        density = poisson_density(kind, self.density, self.mean_square)
        return replace(self, poisson=kind, density=density, mean_square=1.0, values=False, still=False)

    def wants_compiled(self, obstacle: str | None = None) -> bool:
        """Whether to use the compiled engine, given the reason (if any) why the rule cannot."""
        if self.device != "cpu":
            obstacle = "it runs only on the CPU"
        if obstacle and self.engine == "compiled":
            raise UsageError(f"engine=compiled does not apply: {obstacle}. Use engine=torch.")
        return not obstacle and self.engine != "torch"


@dataclass(frozen=True, kw_only=True)
class Rule(Settings, ABC):
    """A learning rule's settings, with its learning-rate schedule."""

    section: ClassVar[str] = "rule"
    uses_deltas: ClassVar[bool] = False
    scores_groups: ClassVar[bool] = False  # which `uplink=paper` needs
    takes_values: ClassVar[bool] = False
    takes_poisson: ClassVar[bool] = False  # whether its engines draw the spikes of `Task.poisson`
    takes_objective: ClassVar[bool] = False
    takes_step_targets: ClassVar[bool] = False
    takes_stream: ClassVar[bool] = False
    takes_augmentation: ClassVar[bool] = False

    lr: NonNegative | None = None  # None: worked out from the data
    schedule: Literal["constant", "halving", "linear", "cosine", "step"] = "linear"
    halve_every: Annotated[float, Range(above=0, at_most=1)] = 0.2  # of the run
    lr_floor: Share = 0.0  # of lr
    milestones: tuple[Positive, ...] = ()  # for `step`: numbers of rounds or, below 1, shares of the run
    gamma: Share = 0.1  # what multiplies the rate at each milestone

    def check(self) -> None:
        if (self.schedule == "step") != bool(self.milestones):
            raise UsageError(
                "rule.schedule=step and rule.milestones go together. Give both, as in "
                "rule.schedule=step rule.milestones=[40,60] for rounds, or [0.5,0.75] for shares of the run."
            )
        are_shares = all(milestone < 1 for milestone in self.milestones)
        if not are_shares and not all(milestone.is_integer() for milestone in self.milestones):
            raise UsageError(
                f"rule.milestones={list(self.milestones)} must be all whole numbers of rounds, or all "
                "shares of the run below 1."
            )

    @abstractmethod
    def build(self, model: Model, task: Task) -> Engine:
        """Make the engine, quickly, or raise `UsageError` if the rule cannot train this model."""

    @abstractmethod
    def default_model(self) -> Model:
        """The model to train when none is chosen."""

    @abstractmethod
    def default_lr(self, model: Model, task: Task) -> float:
        """A learning rate that suits this data."""

    def steps_per_update(self, task: Task) -> int:
        """The steps in a local update: one whole example, unless the rule says otherwise."""
        return task.steps

    def example_steps(self, task: Task) -> Fraction:
        """The steps of the run's clock that a learner takes for one example."""
        return Fraction(task.steps)

    def examples_seen(self, updates: int, shard: int, task: Task) -> float:
        """How many examples a learner has met after so many local updates on a shard of this size."""
        return float(updates * self.steps_per_update(task) / self.example_steps(task))

    def client_bytes(self, engine: Engine) -> int:
        """Roughly the memory that one learner keeps, without its data."""
        return 4 * 4 * engine.layout.size

    def working_bytes(self, model: Model, task: Task) -> int:
        """Roughly the memory that a rank needs during one local update, where that is much."""
        return 0

    def schedule_factors(self, updates: range, total: int, per_round: int | None = None) -> Rates:
        """What multiplies `lr` at these local updates, out of `total`. By default there is only one round."""
        numbers = np.arange(updates.start, updates.stop)
        done = numbers / total
        if self.schedule == "linear":
            factors = 1 - done
        elif self.schedule == "cosine":
            factors = self.lr_floor + (1 - self.lr_floor) * (1 + np.cos(np.pi * done)) / 2
        elif self.schedule == "halving":
            factors = 0.5 ** np.floor(done / self.halve_every + 1e-12)  # 0.6 / 0.2 is just under 3
        elif self.schedule == "step":
            progress = done if self.milestones[0] < 1 else numbers // (per_round or total)
            factors = self.gamma ** (progress[:, None] >= self.milestones).sum(1)
        else:
            factors = np.ones_like(done)
        return np.maximum(factors, self.lr_floor)
