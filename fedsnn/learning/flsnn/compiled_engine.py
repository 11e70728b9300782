"""The learner and the engine around the compiled kernels."""

import math

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.kernels.memory import quick_copy
from fedsnn.learning.flsnn import kernels, settling
from fedsnn.learning.flsnn.engine import FLSNNEngine
from fedsnn.learning.flsnn.rule import FLSNNRule
from fedsnn.learning.flsnn.stream import StepSource
from fedsnn.learning.flsnn.timeline import SIGNAL, UNSETTLED, Constants, Timeline, bundled
from fedsnn.learning.flsnn.wiring import wire
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Activity, Learner, Rates, State
from fedsnn.learning.rule import Task
from fedsnn.seeds import Seeds
from fedsnn.snn.glm import GLM

SETTLE_STEPS = 100  # more means fewer passes over the weights, and more overlaps to count at each step


class CompiledEngine(FLSNNEngine):
    """FL-SNN on the kernels that follow the spikes."""

    name = "compiled"

    def __init__(self, rule: FLSNNRule, model: GLM, task: Task) -> None:
        super().__init__(rule, model, task)
        self.wiring = wire(self.network)
        self.constants = Constants(
            deltas=task.deltas,
            settle_every=max(SETTLE_STEPS // task.deltas, 1),
            kappa=rule.kappa,
            alpha=rule.alpha,
            beta=rule.beta,
            log_rate=math.log(rule.target_rate),
            log_silence=math.log1p(-rule.target_rate),
            learning_signal=rule.learning_signal,
            basis_scores=task.group_scores,
        )

    def split(self, parameters: Vector) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Views of the synaptic rows, and of the feedback weights followed by the biases."""
        network = self.network
        synaptic = network.neurons * len(network.bases) * network.learners
        return parameters[:synaptic].reshape(network.neurons, -1), parameters[synaptic:].reshape(
            -1, network.learners
        )

    def new_timeline(self) -> Timeline:
        """The timeline of a learner that has seen nothing."""
        network, own_shape = self.network, self.wiring.own_signs.shape
        steps = (self.rule.trace_updates + 1 + self.constants.settle_every) * self.task.deltas
        slots = steps + (steps // self.task.steps + 3) * (network.length + 1)
        return Timeline(
            spikes=np.zeros((self.wiring.group_sources.shape[1], slots), np.uint64),
            errors=np.zeros((slots, network.learners), np.float32),
            trace_shares=np.zeros(slots),
            pending=np.zeros((slots, network.learners), np.float32),
            own_weights=np.zeros(own_shape, np.float32),
            own_trace=np.zeros(own_shape, np.float32),
            signals=np.zeros(2),
            counters=np.array([network.length, 0]),
            basis_scores=np.zeros(len(network.bases)),
            spike_counts=np.zeros(network.neurons, np.int64),
        )

    def run_free(
        self, parameters: Vector, examples: Spikes, noise: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        if examples.still:
            examples = Spikes.from_dense(examples.dense(), examples.labels)
        return kernels.run_free(
            self.wiring, *self.split(parameters), examples.offsets, examples.active, noise
        )

    def learner(self, parameters: Vector, shard: Spikes, seeds: Seeds) -> "CompiledLearner":
        return CompiledLearner(self, parameters, self.stream(shard, seeds))


class CompiledLearner(Learner):
    """A client's `stored` weights, and the timeline with the updates that are pending."""

    def __init__(self, engine: CompiledEngine, parameters: Vector, stream: StepSource) -> None:
        self.engine, self.stream, self.timeline = engine, stream, engine.new_timeline()
        self._store_in(quick_copy(parameters))
        self._own_in_timeline = self.timeline.own_weights[-len(self._own) :]

    def _store_in(self, vector: Vector) -> None:
        self.stored, (synaptic, self._own) = vector, self.engine.split(vector)
        self._bundle = bundled(self.engine.wiring, self.engine.constants, self.timeline, synaptic)

    def keep_weights_in(self, vector: Vector) -> None:
        vector[:] = self.stored
        self._store_in(vector)

    def advance(self, learning_rates: Rates) -> None:
        steps = self.stream.take(len(learning_rates) * self.engine.task.deltas)
        self._own_in_timeline[:] = self._own
        kernels.learn(
            self._bundle, self.stream.inputs.offsets, self.stream.inputs.active, *steps, learning_rates
        )
        self._own[:] = self._own_in_timeline

    def parameters(self) -> Vector:
        if self.timeline.counters[UNSETTLED]:
            settling.settle(self._bundle)
        return self.stored

    def set_parameters(self, parameters: Vector) -> None:
        if parameters is not self.parameters():
            self.stored[:] = parameters

    def peek(self) -> Vector:
        parameters = self.stored.copy()
        settling.apply_pending(self.engine.wiring, self.timeline, self.engine.split(parameters)[0])
        return parameters

    def take_group_scores(self) -> NDArray[np.floating]:
        scores = self.timeline.basis_scores.copy()
        self.timeline.basis_scores[:] = 0
        return scores

    def signal(self) -> float:
        return float(self.timeline.signals[SIGNAL])

    def activity(self) -> Activity:
        return self.engine.activity(self.timeline.spike_counts, self.stream.taught)

    def state(self) -> State:
        return self._stored_arrays() | self.stream.state()

    def restore(self, state: State) -> None:
        for key, array in self._stored_arrays().items():
            array[...] = state[key]
        self.stream.restore(state)

    def _stored_arrays(self) -> State:
        """The learner's arrays, under their keys in a checkpoint. Those keys must not change."""
        line = self.timeline
        return {
            "weights": self.stored,
            "spikes": line.spikes,
            "errors": line.errors,
            "trace_shares": line.trace_shares,
            "pending": line.pending,
            "own_weights": line.own_weights,
            "own_trace": line.own_trace,
            "signals": line.signals,
            "counters": line.counters,
            "basis_scores": line.basis_scores,
            "spike_counts": line.spike_counts,
        }
