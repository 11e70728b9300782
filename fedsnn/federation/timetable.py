"""How a trial's steps are cut into local updates and rounds, and the learning rate at each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from fedsnn.learning.protocol import Rates

RATES_AT_ONCE = 1024  # working out a few costs as much as working out many


def updates_in_epochs(epochs: Fraction, examples: int, example_steps: Fraction, steps_per_update: int) -> int:
    """The local updates in so many passes over a shard. A pass ends with a short batch if it must."""
    return math.ceil(epochs * -(-examples * example_steps // steps_per_update))


@dataclass(kw_only=True)
class Timetable:
    """A trial's clock. It counts the steps of one client, which under `local_epochs` has a mean shard."""

    steps: int
    steps_per_update: int
    example_steps: Fraction
    tau: int
    local_epochs: Fraction | None
    lr: float
    schedule_factors: Callable[[range, int], Rates]
    examples_in: Callable[[int, int], float]  # so many local updates, on a shard of this size
    _known: tuple[range, Rates] = field(default=(range(0), np.zeros(0)), init=False)

    @property
    def updates(self) -> int:
        """The local updates of the whole trial."""
        return self.steps // self.steps_per_update

    @property
    def rounds(self) -> int:
        """The number of rounds. The last may be short."""
        return -(-self.updates // self.tau)

    def round_updates(self, index: int) -> range:
        """The local updates that lead up to a round."""
        return range(index * self.tau, min((index + 1) * self.tau, self.updates))

    def round_step(self, index: int) -> int:
        """The step at which a round is held."""
        stop = (index + 1) * self.tau
        return self.steps if stop >= self.updates else stop * self.steps_per_update

    def own_updates(self, examples: int) -> int:
        """The local updates of a whole round, for a client with a shard of this size."""
        if self.local_epochs is None:
            return self.tau
        return updates_in_epochs(self.local_epochs, examples, self.example_steps, self.steps_per_update)

    def updates_in_round(self, index: int, examples: int) -> int:
        """The local updates of this round, which may be a short last one, on a shard of this size."""
        return self.own_updates(examples) if self.local_epochs else len(self.round_updates(index))

    def rates(self, first: int, count: int, factor: float) -> Rates:
        """The learning rates of so many local updates. Under `local_epochs`, a round has only one."""
        if self.local_epochs is not None:
            return np.full(count, self.lr * factor * self._factors(first - first % self.tau, 1)[0])
        return self.lr * factor * self._factors(first, count)

    def _factors(self, first: int, count: int) -> Rates:
        span, factors = self._known
        if not span.start <= first <= first + count <= span.stop:
            span = range(first, max(first + count, min(first + RATES_AT_ONCE, self.updates)))
            factors = self.schedule_factors(span, self.updates)
            self._known = span, factors
        return factors[first - span.start : first - span.start + count]
