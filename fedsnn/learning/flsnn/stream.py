"""Examples laid end to end as one stream of steps, with the random numbers that both engines share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.learning.order import ExampleOrder, RecordingOrder
from fedsnn.learning.protocol import State
from fedsnn.learning.rule import Task
from fedsnn.seeds import Seeds, generator_state, restore_generator
from fedsnn.snn.glm import GLMNetwork

PLANNED_STEPS = 512  # at a time, since planning a few costs as much as planning many


class Steps(NamedTuple):
    """One entry for each step."""

    time: NDArray[np.int64]  # 0 where the network starts from rest; negative in a refractory period
    row: NDArray[np.int64]  # of the input spikes in `StepSource.inputs`; meaningless in a refractory period
    target: NDArray[np.bool_]  # steps × outputs
    noise: NDArray[np.float32]  # steps × hidden; a neuron spikes where this is below its probability


def step_classes(examples: Spikes) -> NDArray[Any]:
    """The class of each step, as examples × steps. Where it is NaN, every output is taught to be silent."""
    classes = examples.targets.array[..., 0] if examples.targets else examples.labels[:, None]
    return np.broadcast_to(classes, (len(examples), examples.steps))


class StepSource:
    """The steps that one client is taught, in order. It remembers how far the client has come."""

    def __init__(
        self, shard: Spikes, network: GLMNetwork, target_every: int, task: Task, seeds: Seeds
    ) -> None:
        self.shard, self._task, self._seeds = shard, task, seeds
        self.inputs = shard  # where the rows of the latest steps are: the shard, or its augmented examples
        self.taught = 0  # steps so far, without refractory ones
        self._planned, self._classes = range(0), np.arange(network.outputs)
        self._order = RecordingOrder(shard, seeds) if task.stream else ExampleOrder(len(shard), seeds)
        self._generator = seeds.generator("spikes")
        self._hidden, self._rest, self._target_every = network.hidden, network.refractory_steps, target_every

    def take(self, count: int) -> Steps:
        """The next `count` steps that teach, and the refractory steps among them."""
        start, stop = self._elapsed(self.taught), self._elapsed(self.taught + count)
        self.taught += count
        if not self._planned.start <= start < stop <= self._planned.stop:
            self._plan_ahead(range(start, max(stop, start + PLANNED_STEPS)))
        part = slice(start - self._planned.start, stop - self._planned.start)
        noise = self._generator.random((stop - start, self._hidden), np.float32)
        return Steps(self._time[part], self._row[part], self._target[part], noise)

    def _plan_ahead(self, span: range) -> None:
        position, time = np.divmod(np.arange(span.start, span.stop), self._rest + self.shard.steps)
        time -= self._rest
        first, last = int(position[0]), int(position[-1])
        examples, task = self._order.examples(first, last - first + 1), self._task
        if task.augment.active:
            key = int(self._seeds.generator("augment").integers(2**63))
            self.inputs = task.augment.apply(self.shard, examples, task.shape, key, range(first, last + 1))
            examples = np.arange(len(examples))
        examples, rows = examples[position - first], self.inputs.rows_per_example
        self._planned, self._time, self._row = span, time, examples * rows + time.clip(0, rows - 1)
        is_targeted, classes = (time >= 0) & (time % self._target_every == 0), step_classes(self.inputs)
        self._target = is_targeted[:, None] & (classes[examples, time.clip(0), None] == self._classes)
        if task.stream and self.shard.continues is not None:
            self._time = time + self.shard.steps * self.shard.continues[examples]

    def _elapsed(self, taught: int) -> int:
        examples_begun = -(-taught // self.shard.steps)
        return taught + examples_begun * self._rest

    def state(self) -> State:
        """Its position and its random state, under the keys of a checkpoint."""
        return {"taught": np.array(self.taught), "generator": generator_state(self._generator)}

    def restore(self, state: State) -> None:
        """Carry on from a `state`."""
        self.taught = int(state["taught"])
        restore_generator(self._generator, state["generator"])
