"""Examples laid end to end as one stream of steps, with the random numbers that both engines share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.learning.order import ExampleOrder
from fedsnn.learning.protocol import State
from fedsnn.seeds import Seeds, generator_state, restore_generator
from fedsnn.snn.glm import GLMNetwork

NO_TARGET = -1


class Steps(NamedTuple):
    """One entry for each step."""

    time: NDArray[np.int64]  # within the example; negative in the refractory period before it
    row: NDArray[np.int64]  # of the input spikes in the shard; meaningless in a refractory period
    target: NDArray[np.int64]  # the output that should spike, or NO_TARGET
    noise: NDArray[np.float32]  # steps × hidden; a neuron spikes where this is below its probability


class Stream:
    def __init__(self, shard: Spikes, network: GLMNetwork, target_every: int, seeds: Seeds) -> None:
        self.shard = shard
        self.taught = 0  # steps so far, without refractory ones
        self._order = ExampleOrder(len(shard), seeds)
        self._generator = seeds.generator("spikes")
        self._hidden, self._rest, self._target_every = network.hidden, network.refractory_steps, target_every

    def take(self, count: int) -> Steps:
        """The next `count` steps that teach, and the refractory steps among them."""
        first = self.taught // self.shard.steps
        span = np.arange(self._elapsed(self.taught), self._elapsed(self.taught + count))
        self.taught += count
        position, time = np.divmod(span, self._rest + self.shard.steps)
        time -= self._rest
        examples = self._order.examples(first, int(position[-1]) - first + 1)[position - first]
        target = np.where(
            (time >= 0) & (time % self._target_every == 0), self.shard.labels[examples], NO_TARGET
        )
        noise = self._generator.random((len(span), self._hidden), np.float32)
        return Steps(time, examples * self.shard.steps + np.maximum(time, 0), target, noise)

    def _elapsed(self, taught: int) -> int:
        examples_begun = -(-taught // self.shard.steps)
        return taught + examples_begun * self._rest

    def state(self) -> State:
        return {"taught": np.array(self.taught), "generator": generator_state(self._generator)}

    def restore(self, state: State) -> None:
        self.taught = int(state["taught"])
        restore_generator(self._generator, state["generator"])
