"""What e-prop and BPTT need to know about a layer of hidden neurons."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fedsnn.learning.minibatch.batch import Batch


class Window(NamedTuple):
    """Some consecutive steps. Each tensor is clients × steps × examples × units."""

    sources: list[Tensor]  # side by side, these are what the weights' rows multiply; the bias is left out
    slopes: Tensor  # ψ
    spikes: Tensor


class HiddenLayer(ABC):
    """Neurons whose weights are one matrix, presynaptic units × neurons, with the bias as its last row."""

    size: int
    roles: dict[str, np.ndarray]  # that matrix in named parts, for the `Layout`
    decay: float = 0.0  # how much of its potential a neuron keeps
    wipe: float = 0.0  # how much of that a spike takes away
    adaptation: float = 0.0
    adaptation_decay: float = 0.0
    input_fan_out: int  # weights that one input spike reaches
    hidden_fan_out: int  # weights of this layer that one of its own spikes reaches

    @abstractmethod
    def initial_weights(self, generator: np.random.Generator) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def run(self, weights: Tensor, batch: Batch, window: int) -> Iterator[Window]:
        """Run each client's examples from rest, `window` steps at a time, in a way that autograd follows."""
