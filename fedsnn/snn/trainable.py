"""The one interface of a network that can be trained. Its loss and its optimiser are outside it.

    network.load(weights, gradients)
    run = network.forward(inputs)
    network.backward(run, slopes)     # the slopes are the loss's gradient by run.outputs and run.rates
    network.unload()                  # the gradients are now complete

A compiled network takes and gives NumPy arrays, and runs one client. A network in torch runs several clients
at once: it takes inputs for each, and the client is the first axis of all its tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.seeds import Seeds
from fedsnn.snn.network import PlacedLayer
from fedsnn.snn.surrogates import Surrogate

if TYPE_CHECKING:
    from fedsnn.data.spikes import Spikes

Array = Any  # of NumPy or of torch
Tensors = Mapping[str, Array]
Floats = NDArray[np.float32]

EMPTY: Tensors = MappingProxyType({})
ONE_STEP = np.ones(1, np.float32)


class Inputs(NamedTuple):
    """Some examples of a shard, and the random choices that go with this use of them."""

    shard: "Spikes"
    examples: NDArray[np.int64]
    dropout: Mapping[str, Floats] = EMPTY  # by layer, examples × neurons: the factors on their spikes
    seeds: Seeds = Seeds((0,))  # for a network that makes draws of its own
    training: bool = False  # if not, a stack uses its running statistics and whole delays
    # In a stream, what the examples carry on from: the arrays of `Trainable.at_rest`. A run overwrites them.
    carried: Tensors = EMPTY
    place: Any = None  # its `Place` on a torch device, if it has been staged there ahead of its use

    @classmethod
    def all_of(cls, shard: "Spikes") -> "Inputs":
        """Every example, in order and without dropout."""
        return cls(shard, np.arange(len(shard)))

    @property
    def spikes(self) -> int:
        """The number of inputs that are not zero. Those of a static input count once."""
        bounds = self.shard.offsets[:: self.shard.rows_per_example]
        return int((bounds[self.examples + 1] - bounds[self.examples]).sum())

    def parts(self, size: int) -> Iterator["Inputs"]:
        """The examples in order, at most so many at a time."""
        for start in range(0, len(self.examples), size):
            rows = slice(start, start + size)
            dropout = {name: factors[rows] for name, factors in self.dropout.items()}
            carried = {name: state[rows] for name, state in self.carried.items()}
            yield self._replace(examples=self.examples[rows], dropout=dropout, carried=carried)


class Run(NamedTuple):
    """What a network did on some inputs."""

    # The logits of each readout, as steps × examples × classes. The first readout makes the prediction.
    # One that reads firing rates has a single step.
    outputs: Sequence[Array]
    rates: Sequence[Array]  # each hidden layer's, as examples × neurons; empty unless they are asked for
    counts: Array  # whole numbers, from which spikes and operations are worked out
    step_weights: Floats = ONE_STEP  # what each step of the outputs counts in an example's loss
    state: Any = None  # from which `forward` carries on
    tape: Any = None  # what else `backward` needs
    statistics: Tensors = EMPTY  # the running statistics after this batch, for the caller to store
    span: range | None = None  # the steps that the outputs cover, where each has a target of its own


class Slopes(NamedTuple):
    """The gradient of a loss by the arrays of a `Run`."""

    outputs: Sequence[Array]
    rates: Sequence[Array | None] = ()
    share: float = 1.0  # what one example counts in that loss, and so in the regulariser that joins it


@dataclass(frozen=True, kw_only=True)
class GradientOptions:
    """How a stack finds its gradient. To the loss it adds alpha/2 · Σ_hidden (rate − target_rate)²."""

    surrogate: Surrogate
    steps: int  # of the longest example that it learns from
    window: int  # the steps that it records at a time
    alpha: float = 0.0
    target_rate: float = 0.0
    gives_rates: bool = True  # whether a `Run` has them
    feedback: Mapping[str, Floats] | None = None  # e-prop's matrices; None gives each layer its own readout
    backprop: bool = False  # whether e-prop's signals instead come down through the layers, at each step
    by_step: bool = False  # whether every rule, and `infer` too, gives an output at each step
    carries: bool = False  # whether inputs may come with a state, from which neurons and traces carry on

    def rate_strength(self, layer: PlacedLayer) -> float:
        """The rate regulariser's factor on a layer: a mean over places, and 0 if the layer does not spike."""
        return self.alpha / layer.feature_map.places if layer.neuron.spiking else 0.0


class Trainable(ABC):
    """A network, with a rule by which it turns the gradient by its outputs into that by its weights."""

    chunk: int | None = None  # the most examples that `forward` takes, if there is a limit
    draws = 0  # the random numbers that it takes for each step of an example

    def spans(self, steps: int) -> Iterator[range]:
        """The stretches of an example, each of which gets a `forward`, a loss and a `backward`."""
        yield range(steps)

    def at_rest(self, examples: int) -> dict[str, Floats]:
        """Zeros for all that a stream carries from piece to piece. The example is each first axis."""
        raise NotImplementedError

    @abstractmethod
    def load(self, weights: Tensors, gradients: Tensors) -> None:
        """Begin a batch with these weights. The gradients must be zero, and are filled by `unload`."""

    @abstractmethod
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        """Run whole examples from rest, or one of their `spans` from the state of the span before."""

    @abstractmethod
    def backward(self, run: Run, slopes: Slopes) -> None:
        """Add the gradient of the latest run to that of the batch."""

    @abstractmethod
    def unload(self) -> None:
        """End the batch."""

    @abstractmethod
    def infer(self, weights: Tensors, inputs: Inputs) -> Run:
        """Run any number of one client's examples without learning. Its one output is the prediction."""


def windows(steps: int, length: int) -> Iterator[range]:
    """The steps of an example, at most `length` at a time."""
    return (range(start, min(start + length, steps)) for start in range(0, steps, length))
