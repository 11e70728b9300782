"""Spiking neurons, each as one pure step.

A step takes torch tensors, and needs no import of torch. The compiled engine traces the same step.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from fedsnn.errors import UsageError
from fedsnn.settings import Decay, NonNegative, Positive, Range, Settings

Tensor = Any
Variables = tuple[Tensor, ...]
# The bounds of a learned constant, and its start. Without a start, neurons start all over the bounds.
Constant = tuple[float, float, float | None]
Frequency = Annotated[float, Range(at_least=0, at_most=0.5)]  # in cycles per step
SLOWEST_DECAY = 0.995  # that a neuron may learn, unless it starts above this


@dataclass(frozen=True, kw_only=True)
class Neuron(Settings, ABC):
    """A kind of neuron. It spikes where the margin that `step` gives is above 0."""

    section: ClassVar[str] = "model.neuron"
    variables: ClassVar[int] = 1  # in its state; the first is the potential, and all start at 0
    spiking: ClassVar[bool] = True  # if not, it passes on max(0, margin), and needs no surrogate

    threshold: Positive = 1.0  # also the unit of the surrogate's width and of the initial weights

    @abstractmethod
    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        """The new state and the margin, given the last step's state and spikes. No neuron may see another."""

    def learned(self) -> dict[str, Constant]:
        """The constants that `step` finds in `learned`."""
        return {}

    @property
    def typical_decay(self) -> float:
        """The share of its potential that a neuron keeps for a step. It is the decay of OTTT's trace."""
        return float(getattr(self, "decay", 0.0))

    @property
    def typical_gain(self) -> float:
        """How much a current of 1, for one step, adds to the potential. It scales the initial weights."""
        return 1.0


@dataclass(frozen=True, kw_only=True)
class ResettingNeuron(Neuron, ABC):
    """A neuron whose spike resets its potential."""

    detach_reset: bool = True  # whether gradients take the reset for a constant

    def resetting(self, spiked: Tensor) -> Tensor:
        """The spikes as the reset sees them."""
        return spiked.detach() if self.detach_reset else spiked

    def check(self) -> None:
        for name, (low, high, _) in self.learned().items():
            if low > high:
                raise UsageError(f"{self.key(name)}=[{low},{high}] must give the lower bound first.")


@dataclass(frozen=True, kw_only=True)
class LIFNeuron(ResettingNeuron):
    """Leaky integrate-and-fire.

    v(t) = decay · v(t−1) · (1 − z(t−1)) + I(t)          reset=zero
    v(t) = decay · v(t−1) − threshold · z(t−1) + I(t)    reset=subtract
    z(t) = 1 if v(t) > threshold
    """

    decay: Decay = 0.8
    reset: Literal["zero", "subtract"] = "zero"
    learn: bool = False  # whether each neuron learns its constants, starting from these

    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        decay, spiked = learned.get("decay", self.decay), self.resetting(spiked)
        if self.reset == "zero":
            potential = decay * (state[0] * (1 - spiked)) + current
        else:
            potential = decay * state[0] + current - self.threshold * spiked
        return (potential,), potential - self.threshold

    def learned(self) -> dict[str, Constant]:
        return {"decay": (0, max(SLOWEST_DECAY, self.decay), self.decay)} if self.learn else {}


@dataclass(frozen=True, kw_only=True)
class ALIFNeuron(LIFNeuron):
    """LIF with a threshold that rises with each spike and then relaxes.

    a(t) = adaptation_decay · a(t−1) + z(t−1)
    z(t) = 1 if v(t) > threshold + adaptation · a(t)
    """

    variables: ClassVar[int] = 2

    adaptation: Positive = 0.2
    adaptation_decay: Decay = 0.95

    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        (potential,), margin = super().step(state, spiked, current, learned)
        fatigue = learned.get("adaptation_decay", self.adaptation_decay) * state[1] + spiked
        return (potential, fatigue), margin - learned.get("adaptation", self.adaptation) * fatigue

    def learned(self) -> dict[str, Constant]:
        if not self.learn:
            return {}
        slowest = max(SLOWEST_DECAY, self.adaptation_decay)
        return super().learned() | {
            "adaptation_decay": (0, slowest, self.adaptation_decay),
            "adaptation": (0, max(2 * self.threshold, self.adaptation), self.adaptation),
        }


@dataclass(frozen=True, kw_only=True)
class CubaNeuron(LIFNeuron):
    """Current-based LIF. Its input feeds a synaptic current i, which takes the place of I in LIF's equation.

    i(t) = synaptic_decay · i(t−1) + I(t)
    """

    variables: ClassVar[int] = 2

    synaptic_decay: Decay = 0.5

    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        synaptic = learned.get("synaptic_decay", self.synaptic_decay) * state[1] + current
        (potential,), margin = super().step(state, spiked, synaptic, learned)
        return (potential, synaptic), margin

    def learned(self) -> dict[str, Constant]:
        slowest = max(SLOWEST_DECAY, self.synaptic_decay)
        return super().learned() | {"synaptic_decay": (0, slowest, self.synaptic_decay)} if self.learn else {}

    @property
    def typical_gain(self) -> float:
        return 1 / (1 - self.synaptic_decay)


@dataclass(frozen=True, kw_only=True)
class AdLIFNeuron(ResettingNeuron):
    """Adaptive LIF in the symplectic form (Baronig and others, 2025). Each neuron learns α, β, a and b.

    u(t−1) = û(t−1) · (1 − z(t−1))
    w(t−1) = β · w(t−2) + (1−β) · (a · u(t−1) + b · z(t−1))
    û(t)   = α · u(t−1) + (1−α) · (I(t) − w(t−1))
    z(t)   = 1 if û(t) > threshold
    """

    variables: ClassVar[int] = 2

    decay: tuple[Decay, Decay] = (0.5, 0.9)  # the bounds of α
    adaptation_decay: tuple[Decay, Decay] = (0.9, 0.98)  # of β
    coupling: tuple[NonNegative, NonNegative] = (0.0, 10.0)  # of a
    adaptation: tuple[NonNegative, NonNegative] = (0.0, 20.0)  # of b

    def check(self) -> None:
        super().check()
        alpha, beta = self.decay[0], self.adaptation_decay[0]
        stable = (1 + alpha) * (1 + beta) / ((1 - alpha) * (1 - beta))
        if self.coupling[1] >= stable:
            raise UsageError(
                f"With these decays a potential grows without end once {self.key('coupling')} reaches "
                f"{stable:.3g}. Lower its upper bound, or raise the decays' lower bounds."
            )

    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        alpha, beta = learned["decay"], learned["adaptation_decay"]
        u = state[0] * (1 - self.resetting(spiked))
        w = beta * state[1] + (1 - beta) * (learned["coupling"] * u + learned["adaptation"] * spiked)
        potential = alpha * u + (1 - alpha) * (current - w)
        return (potential, w), potential - self.threshold

    def learned(self) -> dict[str, Constant]:
        return {
            "decay": (*self.decay, None),
            "adaptation_decay": (*self.adaptation_decay, None),
            "coupling": (*self.coupling, None),
            "adaptation": (*self.adaptation, None),
        }

    @property
    def typical_decay(self) -> float:
        return sum(self.decay) / 2

    @property
    def typical_gain(self) -> float:
        return 1 - self.typical_decay


@dataclass(frozen=True, kw_only=True)
class ResonatorNeuron(ResettingNeuron):
    """Resonate-and-fire (Izhikevich, 2001). The state v + iw turns and shrinks. Each neuron learns r and f.

    u(t−1)       = v(t−1) · (1 − z(t−1))
    v(t) + iw(t) = r · exp(2πif) · (u(t−1) + iw(t−1)) + I(t)
    z(t)         = 1 if v(t) > threshold
    """

    variables: ClassVar[int] = 2

    decay: tuple[Decay, Decay] = (0.8, 0.98)  # the bounds of r
    frequency: tuple[Frequency, Frequency] = (0.0, 0.1)  # of f

    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        angle = math.tau * learned["frequency"]
        cosine, sine = learned["decay"] * angle.cos(), learned["decay"] * angle.sin()
        u, w = state[0] * (1 - self.resetting(spiked)), state[1]
        potential = cosine * u - sine * w + current
        return (potential, sine * u + cosine * w), potential - self.threshold

    def learned(self) -> dict[str, Constant]:
        return {"decay": (*self.decay, None), "frequency": (*self.frequency, None)}

    @property
    def typical_decay(self) -> float:
        return sum(self.decay) / 2

    @property
    def typical_gain(self) -> float:
        """On average, half of the state's square lies in the potential."""
        return math.sqrt(0.5)


@dataclass(frozen=True, kw_only=True)
class ReLUNeuron(Neuron):
    """A rectified linear unit, which passes on max(0, I(t)). It has no memory, and does not spike."""

    spiking: ClassVar[bool] = False

    def step(
        self, state: Variables, spiked: Tensor, current: Tensor, learned: Mapping[str, Tensor]
    ) -> tuple[Variables, Tensor]:
        return (current,), current
