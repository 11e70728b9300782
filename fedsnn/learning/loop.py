"""The one training loop of e-prop, OTTT and BPTT, for every model and engine."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.poisson import poisson_spikes
from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.batches import Batch
from fedsnn.learning.lanes import Lanes
from fedsnn.learning.layout import Vector
from fedsnn.learning.losses import Loss, compiled_cross_entropy, compiled_target_loss, example_losses
from fedsnn.learning.minibatch_rule import MinibatchRule
from fedsnn.learning.optimisers import CompiledOptimiser, Optimiser, Parameters
from fedsnn.learning.order import ExampleOrder
from fedsnn.learning.protocol import Activity, Briefing, Engine, Learner, Rates, Scores, State
from fedsnn.learning.rule import Task
from fedsnn.seeds import Seeds
from fedsnn.snn.fusing import fusing
from fedsnn.snn.operations import Operations
from fedsnn.snn.trainable import Floats, Inputs, Run, Trainable


class MinibatchEngine(Engine):
    """A network, a loss and an optimiser. A subclass supplies the network, and says what its counts mean."""

    corrects_gradients = True
    count_size: int  # the length of a run's counts
    smallest_batch = 1

    def __init__(self, rule: MinibatchRule, task: Task, parameters: Parameters) -> None:
        self.rule, self.task, self.parameters, self.layout = rule, task, parameters, parameters.layout
        self.momentum = rule.momentum if rule.optimizer == "sgd" else 0.0
        self.carries_state, self.on_device = task.stream, task.device != "cpu"
        task.objective.check_fits(task.classes, task.task, task.per_step)

    def update(self, batches: Sequence[Batch], rate: float) -> None:
        """Make one local update of each learner that the optimiser holds, on its batch."""
        network, optimiser = self.network, self.optimiser
        for batch in batches:
            batch.bring_to_rest()
        loss = counts = 0
        network.load(optimiser.weights, optimiser.gradients)
        for parts in zip(*(batch.parts(network.chunk) for batch in batches), strict=True):
            state = None
            for span in network.spans(parts[0].inputs.shard.steps):
                run = network.forward(*(part.inputs for part in parts), span=span, state=state)
                value, slopes = self.loss(run, parts)
                network.backward(run, slopes)
                state, loss, counts = run.state, loss + value, counts + run.counts
        network.unload()
        for name, statistics in run.statistics.items():
            optimiser.weights[name][...] = statistics
        optimiser.step(rate, [batch.briefing.correct for batch in batches], loss, counts)

    def train(self, learners: Sequence["MinibatchLearner"], learning_rates: Sequence[Rates]) -> None:
        """Advance each learner by its own rates. In torch they go side by side."""
        optimiser: Any = self.optimiser
        try:
            with np.errstate(all="ignore"):  # divergence shows in the weights
                if self.name != "compiled":
                    from fedsnn.learning.torch.together import train_together

                    with fusing(self.task.fuse):
                        return train_together(
                            learners, learning_rates, optimiser, self.update, self.network.draws
                        )
                for learner, rates in zip(learners, learning_rates, strict=True):
                    optimiser.load([learner.memory])
                    for rate in rates:
                        self.update([learner.next_batch()], rate)
                    optimiser.unload()
        except BaseException:
            for name in ("network", "optimiser"):  # so that half a gradient cannot reach the next learner
                vars(self).pop(name, None)
            raise

    def advance(self, learners: Sequence[Learner], learning_rates: Rates) -> None:
        self.advance_each(learners, [learning_rates] * len(learners))

    def advance_each(self, learners: Sequence[Learner], learning_rates: Sequence[Rates]) -> None:
        if self.on_device:
            return self.train(cast(Sequence[MinibatchLearner], learners), learning_rates)
        # On the CPU, batching would only let a client's rounding depend on which others share its worker.
        for learner, rates in zip(learners, learning_rates, strict=True):
            learner.advance(rates)

    @abstractmethod
    def new_network(self) -> Trainable:
        """The model under this rule, with buffers of its own."""

    @cached_property
    def network(self) -> Trainable:
        """The network that trains."""
        return self.new_network()

    @cached_property
    def optimiser(self) -> Optimiser:
        """The optimiser for the network's kind of arrays."""
        if self.name == "compiled":
            return CompiledOptimiser(self.rule, self.parameters)
        from fedsnn.learning.torch.optimiser import TorchOptimiser

        return TorchOptimiser(self.rule, self.parameters, self.task.device)

    @cached_property
    def loss(self) -> Loss:
        """The objective for the network's kind of arrays."""
        objective, is_compiled = self.task.objective, self.name == "compiled"
        if is_compiled and not objective.needs_autograd:
            if self.task.task == "classes" and not self.task.per_step:
                return partial(compiled_cross_entropy, objective)
            return partial(compiled_target_loss, objective, self.task.task)
        from fedsnn.learning.torch.losses import autograd_loss, compiled_autograd_loss

        return partial(compiled_autograd_loss if is_compiled else autograd_loss, objective, self._run_other)

    @cached_property
    def _other_network(self) -> Trainable:
        """A second network, for the weights that a loss runs while the first still holds its record."""
        return self.new_network()

    def _run_other(self, weights: Vector, inputs: Inputs) -> Run:
        if self.task.by_step:
            raise UsageError(
                "A loss that runs other weights, as that of strategy=moon does, needs one target for each "
                "example and stream=false."
            )
        return self._other_network.infer(self.optimiser.named(weights), inputs)

    @property
    def answering_network(self) -> Trainable:
        """The network that scores and predicts."""
        return self.network

    def infer(self, parameters: Vector, inputs: Inputs) -> tuple[Floats, list[int]]:
        """The outputs of these weights, and the counts of their run.

        They are examples × outputs, with the steps between those if the network answers at each.
        """
        run = self.answering_network.infer(self.optimiser.named(parameters), inputs)
        (outputs,), counts = run.outputs, run.counts
        if self.name != "compiled":
            outputs, counts = outputs[0].cpu().numpy(), counts[0]
        return outputs.swapaxes(0, 1) if self.task.by_step else outputs[0], counts.tolist()

    def coded(self, examples: Spikes, generator: np.random.Generator) -> Spikes:
        """The examples as the network hears them. Under Poisson coding, that is a fresh draw."""
        if self.task.poisson is None or not examples.still:
            return examples
        return poisson_spikes(self.task.poisson, examples, np.arange(len(examples)), generator)

    def training_inputs(self, shard: Spikes, examples: NDArray[np.int64], seeds: Seeds) -> Inputs:
        """A batch as the network takes it."""
        return Inputs(shard, examples, seeds=seeds, training=True)

    @abstractmethod
    def activity(self, counts: list[int], updates: int, examples: int) -> Activity:
        """What one learner has done, from the summed counts of its runs."""

    def layer_activity(self, counts: list[int], updates: int, examples: int) -> dict[str, Activity]:
        """What each layer of one learner has done, where that is known."""
        return {}

    def learner(self, parameters: Vector, shard: Spikes, seeds: Seeds) -> "MinibatchLearner":
        task = self.task
        if (shard.inputs, shard.steps) != (task.inputs, task.steps) or shard.labels.max(
            initial=0
        ) >= task.classes:
            raise ValueError(
                f"The task has {task.inputs} inputs, {task.steps} steps and {task.classes} classes."
            )
        return (StreamLearner if task.stream else MinibatchLearner)(self, parameters, shard, seeds)

    @property
    def carried_bytes(self) -> int:
        arrays = self.network.at_rest(1).values() if self.task.stream else ()
        return self.rule.batch * sum(array.nbytes for array in arrays)

    def constrain(self, parameters: Vector) -> None:
        self.parameters.constrain(parameters)


class MinibatchLearner(Learner):
    """One client's memory, and its place in its shard."""

    def __init__(self, engine: MinibatchEngine, parameters: Vector, shard: Spikes, seeds: Seeds) -> None:
        self.engine, self.shard, self.seeds = engine, shard, seeds
        self.order = ExampleOrder(len(shard), seeds)
        self.memory = engine.optimiser.memory(parameters, shard, engine.count_size)
        self.other_counts = np.zeros(engine.count_size, np.int64)  # of the weights that its loss has run
        self.carried: dict[str, Floats] = {}  # through a stream

    @cached_property
    def briefing(self) -> Briefing:
        """Until it is briefed, a learner takes itself for the only client."""
        label_counts = np.bincount(self.shard.labels, minlength=self.engine.task.classes)
        return Briefing(0, 0, label_counts, self.memory.weights)

    @cached_property
    def _augmentation_key(self) -> int:
        return int(self.seeds.generator("augment").integers(2**63))

    def _examples_seen(self, updates: int) -> int:
        return int(self.engine.rule.examples_seen(updates, len(self.shard), self.engine.task))

    def positions(self, updates: int) -> range:
        """Where the batch after so many local updates lies in the order of the examples."""
        start, stop = self._examples_seen(updates), self._examples_seen(updates + 1)
        least = self.engine.smallest_batch  # a batch that would be smaller repeats the examples before it
        start = max(min(start, stop - least), 0)
        return range(start, max(stop, start + least))

    @property
    def next_batch_size(self) -> int:
        """The examples in its next batch."""
        return len(self.positions(self.memory.updates))

    def next_batch(self) -> Batch:
        """Begin a local update."""
        task, positions = self.engine.task, self.positions(self.memory.updates)
        self.memory.updates += 1
        shard, examples = self.shard, self.order.examples(positions.start, len(positions))
        if task.augment.active:
            shard = task.augment.apply(shard, examples, task.shape, self._augmentation_key, positions)
            examples = np.arange(len(examples))
        seeds = self.seeds.child("update", self.memory.updates)  # so that there is no generator to save
        if task.poisson:
            shard = poisson_spikes(task.poisson, shard, examples, seeds.generator("poisson"))
            examples = np.arange(len(examples))
        inputs = self.engine.training_inputs(shard, examples, seeds)
        return Batch(inputs, self.briefing, 1 / len(examples), self.other_counts)

    def brief(self, briefing: Briefing) -> None:
        self.briefing = briefing

    def advance(self, learning_rates: Rates) -> None:
        self.engine.train([self], [learning_rates])

    def parameters(self) -> Vector:
        return self.memory.weights

    def set_parameters(self, parameters: Vector) -> None:
        if parameters is not self.memory.weights:
            self.memory.weights[:] = parameters

    def leave_device(self) -> None:
        self.memory.leave_device()

    def inspected(self) -> State:
        return self.memory.inspected() | {f"carried.{name}": state for name, state in self.carried.items()}

    def state(self) -> State:
        memory = self.memory
        state: State = {
            "weights": memory.weights.copy(),
            "moments": memory.moments.copy(),
            "loss": np.array(memory.loss, np.float32),
            "tally": memory.counts.copy(),
            "updates": np.array(memory.updates),
        }
        return state | {"other_counts": self.other_counts.copy()} if self.other_counts.any() else state

    def restore(self, state: State) -> None:
        memory = self.memory
        memory.weights[:], memory.moments[:], memory.counts[:] = (
            state["weights"],
            state["moments"],
            state["tally"],
        )
        memory.loss, memory.updates = np.float32(state["loss"].item()), int(state["updates"].item())
        self.other_counts[:] = state.get("other_counts", 0)

    def signal(self) -> float:
        return float(self.memory.loss)

    def activity(self) -> Activity:
        own = self.engine.activity(*self._totals())
        if not self.other_counts.any():
            return own
        return with_other_runs(own, self.engine.activity(self.other_counts.tolist(), 0, 0))

    def layer_activity(self) -> dict[str, Activity]:
        layers = self.engine.layer_activity(*self._totals())
        if not self.other_counts.any():
            return layers
        others = self.engine.layer_activity(self.other_counts.tolist(), 0, 0)
        return {name: with_other_runs(own, others[name]) for name, own in layers.items()}

    def _totals(self) -> tuple[list[int], int, int]:
        memory = self.memory
        return memory.counts.tolist(), memory.updates, self._examples_seen(memory.updates)


class StreamLearner(MinibatchLearner):
    """A learner whose batch is the next piece of each of its lanes, and whose neurons and traces carry on."""

    def __init__(self, engine: MinibatchEngine, parameters: Vector, shard: Spikes, seeds: Seeds) -> None:
        super().__init__(engine, parameters, shard, seeds)
        self.carried = self.at_rest()

    @cached_property
    def lanes(self) -> Lanes:
        """Its places in the shard."""
        return Lanes(self.shard, self.engine.rule.batch, self.engine.task.deltas, self.seeds)

    def at_rest(self) -> dict[str, Floats]:
        """What its lanes carry at first. Where each recording is a single piece, that is nothing."""
        return self.engine.network.at_rest(self.engine.rule.batch) if self.lanes.has_joins else {}

    def next_pieces(self) -> tuple[Spikes, list[int]]:
        """A piece for each lane, and the lanes that begin a recording with it."""
        pieces, begin = self.lanes.pieces(self.memory.updates)
        return pieces, begin.nonzero()[0].tolist()

    def next_batch(self) -> Batch:
        pieces, beginning = self.next_pieces()
        self.memory.updates += 1
        seeds = self.seeds.child("update", self.memory.updates)
        inputs = self.engine.training_inputs(pieces, np.arange(len(pieces)), seeds)
        inputs = inputs._replace(carried=self.carried)
        return Batch(inputs, self.briefing, 1 / len(pieces), self.other_counts, beginning)

    def _examples_seen(self, updates: int) -> int:
        """The pieces so far, since the counts of operations take a piece for an example."""
        return updates * self.engine.rule.batch

    def state(self) -> State:
        return super().state() | {f"carried.{name}": state.copy() for name, state in self.carried.items()}

    def restore(self, state: State) -> None:
        super().restore(state)
        for name, carried in self.carried.items():
            carried[...] = state[f"carried.{name}"]


def with_other_runs(own: Activity, other: Activity) -> Activity:
    """Running other weights for a loss, such as a teacher's, is a cost of learning."""
    acs, macs = own.learning_acs + other.inference_acs, own.learning_macs + other.inference_macs
    return replace(own, learning_acs=acs, learning_macs=macs)


def scores_from(
    logits: Floats,
    examples: Spikes,
    spikes: Mapping[str, int],
    neurons: Mapping[str, float],
    operations: Operations | None,
) -> Scores:
    """The scores of some logits, given the spikes and the neurons of each hidden layer that is measured."""
    loss = example_losses(logits, examples)
    steps = len(examples) * examples.steps
    rates = {name: spikes[name] / size / steps for name, size in neurons.items()}
    mean = sum(spikes[name] for name in neurons) / sum(neurons.values()) / steps if neurons else None
    return Scores(logits, loss, mean, layer_rates=rates, operations=operations)
