"""Adam and SGD, which turn a gradient into new weights. `torch/optimiser.py` has their equations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.kernels.compiler import inlined, lean_kernel
from fedsnn.kernels.memory import PACK, aligned_zeros, whole_packs
from fedsnn.kernels.packs import TINY, filled, flushed, if_above, load, root, store
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.minibatch_rule import MinibatchRule
from fedsnn.learning.protocol import State
from fedsnn.snn.trainable import Array, Tensors

Correction = Callable[[Vector, Vector], None]  # changes a gradient in place, given the weights

SQUARE_DECAY = 0.999
EPSILON = 1e-8
NORM_EPSILON = 1e-6  # as in torch's clip_grad_norm_
LANE_NUMBERS = np.arange(PACK, dtype=np.float32)


class Memory:
    """What one client keeps from one local update to the next."""

    def __init__(self, parameters: Vector, moments: int, counts: int) -> None:
        self.rows = aligned_zeros(1 + moments, whole_packs(len(parameters)))
        self.weights, self.moments = self.rows[0, : len(parameters)], self.rows[1:, : len(parameters)]
        self.weights[:] = parameters
        self.loss, self.updates, self.counts = np.float32(0), 0, np.zeros(counts, np.int64)

    def inspected(self) -> State:
        """Its floats, for the guard."""
        return {"weights": self.weights, "moments": self.moments, "loss": np.array(self.loss)}

    def leave_device(self) -> None:
        """Do nothing, since its arrays lie on the host."""


class StepConstants(NamedTuple):
    """The constants of one step of the optimiser, with Adam's bias correction folded in."""

    size: float
    readout_size: float
    readout_start: int
    momentum: float
    square_decay: float
    epsilon: float


@dataclass(frozen=True)
class Parameters:
    """How the optimiser treats each entry of the weights."""

    layout: Layout
    readout_start: int  # the entries from here on learn at `readout_ratio` times the rate
    readout_ratio: float = 1.0
    bounded_tensors: Sequence[str] = ()  # those that are held between 0 and 1

    @cached_property
    def bounded(self) -> NDArray[np.int64]:
        """The entries that are held between 0 and 1."""
        entries = self.layout.views(np.arange(self.layout.size)) if self.bounded_tensors else {}
        return np.concatenate([np.arange(0), *(entries[name] for name in self.bounded_tensors)])

    @cached_property
    def untrained(self) -> NDArray[np.int64]:
        """The entries whose gradient is held at zero."""
        return np.flatnonzero((self.layout.roles == Layout.ABSENT) | (self.layout.roles == Layout.BUFFER))

    def constrain(self, weights: Vector) -> None:
        """Bring the bounded entries back within their bounds."""
        if len(self.bounded):
            weights[self.bounded] = weights[self.bounded].clip(0, 1)


class Optimiser(ABC):
    """Holds some clients' memories where their network computes, from `load` until `unload`."""

    weights: Tensors  # by name, for the network to read
    gradients: Tensors  # by name, for the network to fill; a step leaves them at zero

    def __init__(self, rule: MinibatchRule, parameters: Parameters) -> None:
        self.rule, self.parameters = rule, parameters

    def memory(self, parameters: Vector, shard: Spikes, counts: int) -> Memory:
        """The memory of a new client, whose network's runs have so many counts."""
        return Memory(parameters, self.rule.moments, counts)

    @abstractmethod
    def load(self, memories: Sequence[Memory]) -> None:
        """Begin a stretch of local updates of these clients."""

    @abstractmethod
    def step(self, rate: float, corrections: Sequence[Correction | None], loss: Array, counts: Array) -> None:
        """Correct, clip and decay each client's gradient, and step against it. Note its loss and counts."""

    @abstractmethod
    def unload(self) -> None:
        """Leave the results in the memories."""

    @abstractmethod
    def named(self, weights: Vector) -> Tensors:
        """A copy of one client's weights, as the network takes them. The next call may overwrite it."""

    def step_constants(self, rate: float, update: Any) -> StepConstants:
        """The constants of a client's local update. `update` counts from 1, and may be a tensor."""
        rule, parameters = self.rule, self.parameters
        root_of: Any = getattr(type(update), "sqrt", math.sqrt)
        spread = root_of(1 - SQUARE_DECAY**update) if rule.optimizer == "adam" else 1.0
        # We keep the gradients' running mean. Torch's SGD keeps 1 / (1 − momentum) times that.
        size = float(rate) * spread / (1 - rule.momentum ** (1 if rule.optimizer == "sgd" else update))
        readout = size * parameters.readout_ratio, parameters.readout_start
        return StepConstants(size, *readout, rule.momentum, SQUARE_DECAY, EPSILON * spread)


class CompiledOptimiser(Optimiser):
    """Works on one client's own arrays, in a single pass over them."""

    def __init__(self, rule: MinibatchRule, parameters: Parameters) -> None:
        super().__init__(rule, parameters)
        layout = parameters.layout
        self._padded, copy = aligned_zeros(2, whole_packs(layout.size))
        self._gradient, self._copy = self._padded[: layout.size], copy[: layout.size]
        self.gradients, self._named_copy = layout.views(self._gradient), layout.views(self._copy)

    def load(self, memories: Sequence[Memory]) -> None:
        (self._memory,) = memories
        self.weights = self.parameters.layout.views(self._memory.weights)

    def step(self, rate: float, corrections: Sequence[Correction | None], loss: Array, counts: Array) -> None:
        (correct,), rule, memory, gradient = corrections, self.rule, self._memory, self._gradient
        untrained = self.parameters.untrained
        gradient[untrained] = 0
        if correct:
            correct(gradient, memory.weights)
            gradient[untrained] = 0
        if rule.clip_norm is not None:
            norm = np.sqrt(np.square(gradient).sum())
            gradient *= np.minimum(rule.clip_norm / (norm + NORM_EPSILON), 1)
        if rule.weight_decay:
            gradient += rule.weight_decay * memory.weights
            gradient[untrained] = 0
        descend(memory.rows, self._padded, self.step_constants(rate, memory.updates))
        self.parameters.constrain(memory.weights)
        memory.loss = np.float32(loss)
        memory.counts += counts

    def unload(self) -> None:
        del self._memory, self.weights

    def named(self, weights: Vector) -> Tensors:
        self._copy[:] = weights
        return self._named_copy


@inlined
def blended(means: Any, at: int, value: Any, share: float) -> Any:
    """A pack of running means, moved by this share towards a value."""
    mean = load(means, at)
    return mean + share * (value - mean)


@lean_kernel
def descend(rows: Any, gradient: Any, step: StepConstants) -> None:
    """Take one step, and clear the gradient. The rows are the weights, and then their moments."""
    weights, means, squares, adam = rows[0], rows[1], rows[-1], len(rows) == 3
    for at in range(0, len(weights), PACK):
        slope = flushed(load(gradient, at))
        direction = flushed(blended(means, at, slope, 1 - step.momentum))
        store(means, at, direction)
        if adam:
            square = blended(squares, at, slope * slope, 1 - step.square_decay)
            store(squares, at, if_above(TINY * TINY, square, 0, square))
            direction /= root(square) + step.epsilon
        size = if_above(step.readout_start - at, load(LANE_NUMBERS, 0), step.size, step.readout_size)
        store(weights, at, load(weights, at) - size * direction)
        store(gradient, at, filled(0))
