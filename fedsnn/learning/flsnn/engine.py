"""What the two engines of FL-SNN share: the layout, the start, the scoring and the count of operations."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.flsnn.rule import FLSNNRule
from fedsnn.learning.flsnn.stream import StepSource, step_classes
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.protocol import Activity, Engine, LayerTrace, Scores
from fedsnn.learning.rule import Task
from fedsnn.seeds import Seeds
from fedsnn.snn.glm import GLM


class FLSNNEngine(Engine):
    """An engine of FL-SNN, but for how it runs the network and learns."""

    def __init__(self, rule: FLSNNRule, model: GLM, task: Task) -> None:
        self.rule, self.model, self.task, self.decoding = rule, model, task, rule.decoding
        self.network = network = model.network(task.inputs, task.classes, task.seeds.generator("topology"))
        self.hidden_neurons, self.carries_state = model.hidden, task.stream
        if task.stream and network.refractory_steps:
            raise UsageError("model.history=refractory pauses between examples, and stream=true does not.")
        basis = np.arange(model.bases, dtype=np.int16)[:, None]
        feedback = np.where(network.has_feedback, Layout.WHOLE, Layout.ABSENT)
        self.layout = Layout(
            {
                # One contiguous row for each presynaptic neuron, which is what its spike reads.
                "synaptic": np.where(network.mask[:, None, :], basis, Layout.ABSENT),
                "feedback": np.tile(feedback, (model.feedback_bases, 1)),
                "bias": np.full(network.learners, Layout.WHOLE),
            }
        )

    def initial_parameters(self, generator: np.random.Generator) -> Vector:
        uniform = generator.uniform(-self.model.weight_scale, self.model.weight_scale, self.layout.size)
        return self.layout.flatten(self.layout.views(uniform))

    @abstractmethod
    def run_free(
        self, parameters: Vector, examples: Spikes, noise: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """All learners' potentials and spikes, as examples × steps × neurons, unclamped.

        `noise` is examples × (refractory steps + steps) × learners.
        """

    def _run_recordings(
        self, parameters: Vector, examples: Spikes, noise: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """As `run_free`, but from rest only where a recording begins."""
        potentials, spikes = np.empty(noise.shape, np.float32), np.empty(noise.shape, np.uint8)
        for each in examples.recordings():
            run = self.run_free(parameters, examples.joined(each), noise[each].reshape(1, -1, noise.shape[2]))
            potentials[each], spikes[each] = (part.reshape(-1, *noise.shape[1:]) for part in run)
        return potentials, spikes

    def stream(self, shard: Spikes, seeds: Seeds) -> StepSource:
        """The steps that a learner on this shard is taught."""
        return StepSource(shard, self.network, self.rule.target_every, self.task, seeds)

    def trace(
        self, parameters: Vector, examples: Spikes, generator: np.random.Generator
    ) -> dict[str, LayerTrace]:
        network = self.network
        shape = (len(examples), network.refractory_steps + examples.steps, network.learners)
        run = self._run_recordings if self.task.stream and examples.continues is not None else self.run_free
        potentials, spikes = run(parameters, examples, generator.random(shape, np.float32))
        parts = {"hidden": range(network.hidden), "output": range(network.hidden, network.learners)}
        return {
            name: LayerTrace(spikes[..., part.start : part.stop], potentials[..., part.start : part.stop])
            for name, part in parts.items()
            if part
        }

    def score(self, parameters: Vector, examples: Spikes, generator: np.random.Generator) -> Scores:
        layers = self.trace(parameters, examples, generator)
        # NumPy is slow on rows as short as the outputs', unless they lie end to end.
        potential, output_spikes = np.ascontiguousarray(layers["output"].potentials), layers["output"].spikes
        assert output_spikes is not None
        # −ln P(s | u) = softplus(u) − s·u, and sigmoid(u) = exp(u − softplus(u)): neither overflows.
        softplus = np.maximum(potential, 0) + np.log1p(np.exp(-np.abs(potential)))
        taught = np.s_[:, :: self.rule.target_every]
        classes = step_classes(examples)[taught]
        places = np.where(classes >= 0, classes, 0).astype(np.int64)[..., None]
        targeted = np.where(classes >= 0, np.take_along_axis(potential[taught], places, 2)[..., 0], 0)
        loss = (softplus.sum((1, 2), np.float64) - targeted.sum(1, np.float64)) / examples.steps
        votes = output_spikes if self.decoding == "count" else np.exp(potential - softplus)
        hidden = layers["hidden"].spikes if "hidden" in layers else None
        rates = {} if hidden is None else {"hidden": float(np.count_nonzero(hidden) / hidden.size)}
        evidence = votes.astype(np.float32) if self.task.per_step else votes.sum(1, np.float64)
        return Scores(evidence, loss, rates.get("hidden"), output_spikes, rates)

    def activity(self, spike_counts: NDArray[np.int64], steps: int) -> Activity:
        """Operations of the event-driven form, where a spike adds its row of weights once each way."""
        network = self.network
        weights_read = network.mask.sum(1) * len(network.bases)
        weights_read[network.inputs :] += network.has_feedback * len(network.feedback_bases)
        accumulates = int(spike_counts @ weights_read)
        filters = network.learners * len(network.bases) + network.has_feedback.sum() * len(
            network.feedback_bases
        )
        filtering = int(filters) * network.length
        refractory_steps = -(-steps // self.task.steps) * network.refractory_steps
        weights = int(np.count_nonzero(self.layout.roles != Layout.ABSENT))
        inputs, hidden, outputs = np.split(spike_counts, [network.inputs, network.inputs + network.hidden])
        return Activity(
            input_spikes=int(inputs.sum()),
            hidden_spikes=int(hidden.sum()),
            output_spikes=int(outputs.sum()),
            inference_acs=accumulates,
            inference_macs=filtering * (steps + refractory_steps),
            learning_acs=accumulates,
            learning_macs=filtering * steps + 2 * weights * (steps // self.task.deltas),
        )
