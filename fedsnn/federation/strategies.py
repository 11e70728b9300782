"""How the server turns the clients' differences into a change of the global weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation.context import Context
from fedsnn.learning.layout import Vector
from fedsnn.settings import Decay, NonNegative, Positive, Range, Settings

NEGLIGIBLE = 1e-30  # decaying moments are cut to zero here: arithmetic on denormal numbers is very slow


@dataclass(frozen=True, kw_only=True)
class Strategy(Settings):
    """By itself, adds the plain mean of the differences, in which unsent values count as 0."""

    section: ClassVar[str] = "strategy"

    def weight(self, examples: int) -> float:
        """The weight in the mean of a client whose shard has this many examples."""
        return 1.0

    def step(self, average: Vector, context: Context) -> Vector:
        """The change of the global weights, given the clients' average difference."""
        return average

    @property
    def pull(self) -> float:
        """How strongly each local update is drawn to the global weights."""
        return 0.0

    @property
    def adds_the_mean(self) -> bool:
        return type(self).step is Strategy.step and not isinstance(self, RobustStrategy)


@dataclass(frozen=True, kw_only=True)
class RobustStrategy(Strategy, ABC):
    """A strategy that needs every client's whole difference, and not just their sum."""

    @abstractmethod
    def combine(self, differences: NDArray[np.float32]) -> Vector:
        """One difference from those of the clients heard, which are the rows."""


@dataclass(frozen=True, kw_only=True)
class Separate(Strategy):
    """No rounds: every client trains alone."""


@dataclass(frozen=True, kw_only=True)
class FedAvg(Strategy):
    """McMahan and others, 2017."""

    weighted: bool = False

    def weight(self, examples: int) -> float:
        return examples if self.weighted else 1.0


@dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg):
    """Li and others, 2020: each client's loss gains mu/2 · ‖w − global‖²."""

    mu: NonNegative = 0.1

    @property
    def pull(self) -> float:
        return self.mu


@dataclass(frozen=True, kw_only=True)
class FedAvgM(FedAvg):
    """Hsu, Qi and Brown, 2019: v ← momentum·v + Δ, and w ← w + lr·v."""

    momentum: Decay = 0.9
    lr: Positive = 1.0

    def step(self, average: Vector, context: Context) -> Vector:
        velocity = _flushed(self.momentum * context.state.get("velocity", 0.0) + average)
        context.state["velocity"] = velocity
        return self.lr * velocity


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAvg):
    """Reddi and others, 2021, Algorithm 2: no bias correction, and v starts at epsilon² (their τ²).

    m ← beta1·m + (1−beta1)·Δ,   v ← beta2·v + (1−beta2)·Δ²,   w ← w + lr·m / (√v + epsilon)
    """

    lr: Positive = 0.001
    beta1: Decay = 0.9
    beta2: Decay = 0.99
    epsilon: Positive = 0.001

    def step(self, average: Vector, context: Context) -> Vector:
        state = context.state
        state["m"] = _flushed(self.beta1 * state.get("m", 0.0) + (1 - self.beta1) * average)
        state["v"] = _flushed(self.beta2 * state.get("v", self.epsilon**2) + (1 - self.beta2) * average**2)
        return (self.lr * state["m"] / (np.sqrt(state["v"]) + self.epsilon)).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Median(RobustStrategy):
    """Yin and others, 2018: the median of each coordinate."""

    def combine(self, differences: NDArray[np.float32]) -> Vector:
        return _trimmed_mean(differences, (len(differences) - 1) // 2)


@dataclass(frozen=True, kw_only=True)
class TrimmedMean(RobustStrategy):
    """Yin and others, 2018: each coordinate's mean without its ⌊trim·n⌋ least and greatest values."""

    trim: Annotated[Fraction, Range(at_least=0, below=0.5)] = Fraction(1, 5)

    def combine(self, differences: NDArray[np.float32]) -> Vector:
        return _trimmed_mean(differences, int(self.trim * len(differences)))


def _trimmed_mean(differences: NDArray[np.float32], cut: int) -> Vector:
    kept = np.sort(differences, 0)[cut:-cut] if cut else differences
    return kept.sum(0) / np.float32(len(kept))


def _flushed(moment: np.ndarray) -> Vector:
    return np.where(np.abs(moment) < NEGLIGIBLE, 0, moment).astype(np.float32)
