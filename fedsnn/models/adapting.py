"""A little more training, on a few recordings of one owner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import Spikes
from fedsnn.data.examples import listed
from fedsnn.errors import RunError, UsageError
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Briefing, Engine
from fedsnn.learning.rule import Rule, Task
from fedsnn.settings import Count, NonNegative, Positive, Settings

MOST_UPDATES = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Adaptation(Settings):
    """The arguments of `SavedModel.adapted`, checked."""

    epochs: Positive
    lr: NonNegative
    only: Literal["readout"] | tuple[str, ...] | None
    seed: Count

    def train(self, engine: Engine, rule: Rule, task: Task, weights: Vector, examples: Spikes) -> Vector:
        """The weights after training on these examples, as the only client of a single round."""
        held = self._held(engine)
        updates = self.epochs * len(examples) * float(rule.example_steps(task)) / rule.steps_per_update(task)
        if updates > MOST_UPDATES:
            raise UsageError(f"epochs={self.epochs:g} makes more than {MOST_UPDATES:,} local updates.")
        rates = self.lr * rule.schedule_factors(range(math.ceil(updates)), math.ceil(updates))
        learner = engine.learner(weights, examples, task.seeds.child("adapting", self.seed))
        learner.brief(Briefing(0, 0, np.bincount(examples.labels, minlength=task.classes), weights))
        # A learner knows nothing of held tensors, so they are put back after each of its updates.
        for stretch in np.split(rates, len(rates) if held.any() else 1):
            learner.advance(stretch)
            learner.set_parameters(np.where(held, weights, learner.parameters()))
        adapted = learner.parameters().copy()
        engine.constrain(adapted)
        if not np.isfinite(adapted).all():
            raise RunError(f"Adapting with lr={self.lr:g} has made the weights infinite or NaN. Lower lr.")
        return adapted

    def _held(self, engine: Engine) -> NDArray[np.bool_]:
        """A mask of the frozen parameters."""
        tensors = engine.layout.shapes
        free: Sequence[str] = list(tensors) if self.only is None else self.only
        if self.only == "readout":
            free = engine.readout_tensors
        if not free or not set(free) <= set(tensors):
            raise UsageError(
                f"only={self.only!r} names no tensors of this model. List some of: {listed(tensors, 100)}."
            )
        held = np.ones(engine.layout.size, bool)
        for name in free:
            engine.layout.views(held)[name][...] = False
        return held
