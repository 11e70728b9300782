"""The engine of a vertical federation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.loop import MinibatchLearner
from fedsnn.learning.protocol import Activity, LayerTrace, Scores
from fedsnn.learning.rule import Rule, Task
from fedsnn.learning.split.counts import Counts
from fedsnn.learning.split.engine import SplitEngine, as_array
from fedsnn.learning.split.layer import Owners
from fedsnn.learning.stack_engine import StackEngine
from fedsnn.seeds import Seeds
from fedsnn.snn.model import Model
from fedsnn.snn.network import PlacedLayer
from fedsnn.snn.trainable import Inputs


class VerticalEngine(SplitEngine):
    """A stack whose first `cut` layers are block-diagonal, with a block for each client.

    `parts` says how much of the inputs' first axis each client holds. They share the neurons evenly.
    """

    def __init__(self, rule: Rule, model: Model, task: Task, cut: int, parts: Sequence[int]) -> None:
        if task.augment.shift_space or task.augment.shift_frequency or task.augment.flip:
            raise UsageError(
                "augment.shift_space, shift_frequency and flip would move inputs from one vertical client to "
                "another. Leave them out."
            )
        self._inputs = [part * task.inputs // sum(parts) for part in parts]
        super().__init__(rule, model, task, cut)
        roles = self.layout.views(self.layout.roles.copy())
        for layer, sources, targets in self._layers_with_owners():
            roles[layer.input.name][sources[:, None] != targets] = Layout.ABSENT
            if layer.recurrent:
                roles[layer.recurrent.name][targets[:, None] != targets] = Layout.ABSENT
        # Only the optimiser knows of the blocks, so that a saved model is an ordinary stack with many zeros.
        self.parameters = replace(self.parameters, layout=Layout(roles))
        self._blocks = [self._block(client) for client in range(self.clients)]

    def _owners(self) -> list[Owners]:
        clients = len(self._inputs)
        for number, own in enumerate((layer.settings for layer in self.lower), 1):
            if own.kernel or own.standardise or own.skip or own.bits or own.delays or own.size < clients:
                raise UsageError(
                    f"Vertical clients share out layer {number} of model.layers, so it must be dense, with a "
                    "neuron for each client, and without standardise, skip, bits or delays."
                )
        neurons = [np.arange(layer.input.size) * clients // layer.input.size for layer in self.lower]
        return [np.repeat(np.arange(clients), self._inputs), *neurons]

    def _layers_with_owners(self) -> Iterator[tuple[PlacedLayer, Owners, Owners]]:
        """Each of the clients' layers, with the owners of its sources and of its neurons."""
        return zip(self.lower, self.owners, self.owners[1:], strict=False)

    def _block(self, client: int) -> StackEngine:
        """One client's layers as a stack of their own, which knows what their counts mean."""
        inputs, *sizes = (int((owners == client).sum()) for owners in self.owners)
        layers = tuple(replace(own.settings, size=size) for own, size in zip(self.lower, sizes, strict=True))
        task = replace(self.task, inputs=inputs, shape=(inputs,), sample=None)
        block = StackEngine(self.rule, replace(self.stack.settings, layers=layers), task)
        block._as_run = self._as_run  # the server's layers may need steps that its own could skip
        return block

    def _record(self, parameters: Vector, inputs: Inputs) -> list[tuple[np.ndarray, np.ndarray]]:
        # The search for initial weights must see them as they will be.
        return super()._record(self._in_blocks(parameters), inputs)

    def trace(
        self, parameters: Vector, examples: Spikes, generator: np.random.Generator
    ) -> dict[str, LayerTrace]:
        return StackEngine(self.rule, self.model, self.task).trace(parameters, examples, generator)

    def initial_parameters(self, generator: np.random.Generator) -> Vector:
        return self._in_blocks(super().initial_parameters(generator))

    def _in_blocks(self, parameters: Vector) -> Vector:
        """A whole stack's initial weights within the blocks, and larger to make up for the fewer sources."""
        weights = self.parameters.layout.flatten(self.layout.views(parameters))
        tensors = self.layout.views(weights)
        for layer, sources, targets in self._layers_with_owners():
            tensors[layer.input.name] *= np.sqrt(len(sources) / np.bincount(sources))[targets]
        return weights

    def learner(self, parameters: Vector, shard: Spikes, seeds: Seeds) -> MinibatchLearner:
        if parameters[self.parameters.layout.roles == Layout.ABSENT].any():
            raise UsageError(
                "init_from has synapses between the parts of different clients, which a vertical federation "
                "lacks. Start from a model with the same parts."
            )
        return super().learner(parameters, shard, seeds)

    def score(self, parameters: Vector, examples: Spikes, generator: np.random.Generator) -> Scores:
        scores = super().score(parameters, examples, generator)
        return replace(scores, operations=None)  # they would count the synapses between the blocks

    def client_activity(self, counts: list[int], updates: int, examples: int) -> Counts:
        cut_counts, activities = self.cut_counts(counts), []
        for client, block in enumerate(self._blocks):
            crossed = cut_counts.passed_on[client] * [layer.input.size for layer in block.stack.layers[1:]]
            # The last count is that of the readout, which a client lacks.
            own = [cut_counts.inputs[client], *cut_counts.spikes[client], *crossed, 0]
            layers = block.layer_activity([*map(int, own)], updates, examples)
            activities.append([layers[layer.name] for layer in block.stack.layers])
        return as_array(activities)

    def layer_activity(self, counts: list[int], updates: int, examples: int) -> dict[str, Activity]:
        sums = self.client_activity(counts, updates, examples).sum(0).tolist()
        lower = {layer.name: Activity(*own) for layer, own in zip(self.lower, sums, strict=True)}
        return super().layer_activity(counts, updates, examples) | lower
