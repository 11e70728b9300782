"""The engine of a stack: its layout, its initial weights, and what its counts mean."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.loop import MinibatchEngine, scores_from
from fedsnn.learning.minibatch_rule import in_pieces, input_scale, placed_stack
from fedsnn.learning.optimisers import Parameters
from fedsnn.learning.protocol import Activity, LayerTrace, Scores
from fedsnn.learning.rule import Task
from fedsnn.learning.stack_rule import StackRule
from fedsnn.seeds import Seeds
from fedsnn.snn.initial import initial_tensors
from fedsnn.snn.leak import Leaky
from fedsnn.snn.network import PlacedStack, Synapses
from fedsnn.snn.operations import forward_operations, of_kind, total
from fedsnn.snn.silent_layers import examples_to_record, rescale_silent_layers, simulated_inputs
from fedsnn.snn.stack import Layered
from fedsnn.snn.trainable import Floats, Inputs, Trainable

if TYPE_CHECKING:
    import torch

ANSWERING_STEPS = 256  # of a stream, at a time


def stack_layout(stack: PlacedStack, readouts: Sequence[Synapses]) -> Layout:
    """The layout of a stack with these readouts. A neuron has no synapse onto itself."""
    paths = [*readouts, *(path for layer in stack.layers for path in (layer.input, layer.recurrent) if path)]
    special = {path.name: 0 for path in paths} | dict.fromkeys(stack.statistics, Layout.BUFFER)
    special |= dict.fromkeys(stack.absent_tensors, Layout.ABSENT)
    roles = {
        name: np.full(shape, special.get(name, Layout.WHOLE), np.int16)
        for name, shape in stack.shapes(readouts).items()
    }
    for layer in stack.layers:
        if layer.recurrent:
            np.fill_diagonal(roles[layer.recurrent.name], Layout.ABSENT)
    return Layout(roles)


def require_streamable(stack: PlacedStack, task: Task) -> None:
    """Refuse what cannot be cut into pieces of `deltas` steps."""
    if not task.per_step and task.steps % task.deltas:
        raise UsageError(
            f"Each example has one target and {task.steps} steps, so under stream=true deltas must divide "
            f"{task.steps}, and {task.deltas} does not."
        )
    if stack.has_norm or any(layer.delay for layer in stack.layers):
        raise UsageError(
            "Under stream=true no layer can have a norm, which looks at later steps, or delays, which reach "
            "into the piece before. Leave them out, or train on windows without stream=true."
        )


class StackEngine(MinibatchEngine):
    """A stack under e-prop, OTTT or BPTT, compiled or in torch. A `share` below 1 narrows its layers."""

    readout_tensors = ("readout", "readout_bias")
    rule: StackRule

    def __init__(self, rule: StackRule, model: Layered, task: Task, share: float = 1) -> None:
        self.model, self.stack = model, placed_stack(model, task, share)
        stack = self.stack
        # The layers with a readout of their own, from the top.
        self.read_layers = stack.layers[::-1] if rule.local_readouts else stack.layers[-1:]
        layout = stack_layout(stack, [layer.readout for layer in self.read_layers])
        readout_start = sum(map(math.prod, stack.shapes([]).values()))
        ratio = rule.readout_ratio(model, task)
        super().__init__(rule, task, Parameters(layout, readout_start, ratio, stack.bounded_tensors))
        self.count_size, self.hidden_neurons = stack.count_size, sum(stack.spiking_neurons.values()) or None
        self.uncounted = () if self.hidden_neurons else ("hidden_spikes",)
        self.smallest_batch, self.norm_tensors = 2 if stack.has_norm else 1, tuple(stack.norm_tensors)
        self._as_run = in_pieces(dataclasses.replace(task, steps=self._steps_to_run(task)))
        if task.stream:
            require_streamable(stack, task)
        self.name = "compiled" if rule.compiles(model, task) else "torch"
        if task.wants_compiled() and (obstacle := rule.obstacle(stack)):
            self.notice = f"The network runs on torch, which is several times slower: {obstacle}."

    def _steps_to_run(self, examples: Task | Spikes) -> int:
        """The steps to simulate. One is enough for a static input to a network without state."""
        return 1 if self.stack.is_stateless and examples.still else examples.steps

    def _shortened(self, examples: Spikes) -> Spikes:
        steps = self._steps_to_run(examples)
        return examples if steps == examples.steps else dataclasses.replace(examples, steps=steps)

    def new_network(self) -> Trainable:
        return self._network_for(self._as_run)

    @property
    def answering_network(self) -> Trainable:
        return self._long_network if self.task.stream else self.network

    @cached_property
    def _long_network(self) -> Trainable:
        """The network that scores a stream. It does not learn, so it can run many steps at a time."""
        return self._network_for(dataclasses.replace(self._as_run, steps=ANSWERING_STEPS))

    def _network_for(self, task: Task) -> Trainable:
        network = self.rule.network(self.stack, task, compiled=self.name == "compiled")
        if not self.task.by_step:
            return network
        readout = self.model.stack().readout_decay, len(self.read_layers), self.task.classes
        if self.name == "compiled":
            return Leaky(network, *readout)
        from fedsnn.snn.torch.leak import TorchLeaky

        return TorchLeaky(network, *readout)

    def initial_parameters(self, generator: np.random.Generator) -> Vector:
        scale, sample = input_scale(self.task), self.task.sample
        tensors = initial_tensors(self.stack, scale, generator)
        if self.stack.settings.init == "active":
            if sample is None:
                dense = simulated_inputs(self.stack, scale, generator)
                sample = Spikes.from_dense(dense, np.zeros(len(dense)), values=self.task.values)
            sample = self.coded(sample, generator)
            inputs = Inputs(sample, np.arange(min(len(sample), examples_to_record(self.stack, sample.steps))))
            rescale_silent_layers(
                self.stack, tensors, lambda named: self._record(self.layout.flatten(named), inputs)
            )
        return self.layout.flatten(tensors)

    def _record(self, parameters: Vector, inputs: Inputs) -> list[tuple[np.ndarray, np.ndarray]]:
        network: Any = self.answering_network
        return list(network.record(self.optimiser.named(parameters), inputs))

    def training_inputs(self, shard: Spikes, examples: NDArray[np.int64], seeds: Seeds) -> Inputs:
        dropout = self._dropout(len(examples), seeds)
        return Inputs(self._shortened(shard), examples, dropout, seeds, training=True)

    def _dropout(self, examples: int, seeds: Seeds) -> Mapping[str, Floats]:
        layers = [layer for layer in self.stack.layers if layer.settings.dropout]
        if not layers:
            return {}
        generator = seeds.generator("dropout")
        factors: dict[str, Floats] = {}
        for layer in layers:
            draws = generator.random((examples, layer.feature_map.units), np.float32)
            kept = (draws >= layer.settings.dropout).astype(np.float32)
            factors[layer.name] = kept / np.float32(1 - layer.settings.dropout)
        return factors

    def score(self, parameters: Vector, examples: Spikes, generator: np.random.Generator) -> Scores:
        stack, examples = self.stack, self._shortened(self.coded(examples, generator))
        logits, counts = self._answers(parameters, examples)
        steps = len(examples) * examples.steps, len(examples) * examples.rows_per_example
        operations = total(list(forward_operations(stack, counts, self.task.values, *steps).values()))
        spikes = dict(zip(stack.neurons, counts[1:], strict=False))
        return scores_from(logits, examples, spikes, stack.spiking_neurons, operations)

    def _answers(self, parameters: Vector, examples: Spikes) -> tuple[Floats, list[int]]:
        """The outputs and the counts. In a stream, each recording runs from its first piece to its last."""
        task = self.task
        if not task.stream or len(recordings := examples.recordings()) == len(examples):
            outputs, counts = self.infer(parameters, Inputs.all_of(examples))
            return outputs.mean(1) if task.stream and not task.per_step else outputs, counts
        runs = [self.infer(parameters, Inputs.all_of(examples.joined(each))) for each in recordings]
        outputs = np.concatenate([own[0] for own, _ in runs]).reshape(len(examples), examples.steps, -1)
        return outputs, np.sum([own for _, own in runs], axis=0).tolist()

    def trace(
        self, parameters: Vector, examples: Spikes, generator: np.random.Generator
    ) -> dict[str, LayerTrace]:
        traces, tensors, readout = {}, self.layout.views(parameters), self.stack.readout
        outputs: dict[str, np.ndarray] = {}
        records = self._record(parameters, Inputs.all_of(self.coded(examples, generator)))
        for layer, (spikes, potentials) in zip(self.stack.layers, records, strict=True):
            shape = (len(examples), examples.steps, *layer.shape)
            shown = spikes.reshape(shape).astype(np.uint8) if layer.neuron.spiking else None
            traces[layer.name] = LayerTrace(shown, potentials.reshape(shape))
            own = spikes.astype(np.float32) if layer.neuron.spiking else potentials.clip(min=0)
            outputs[layer.name] = own + outputs[layer.skip] if layer.skip else own
        (rows, columns, channels), pool = readout.pooled, readout.pool
        maps = outputs[layer.name].reshape(-1, *readout.source)[:, : rows * pool, : columns * pool]
        pooled = maps.reshape(-1, rows, pool, columns, pool, channels).mean((2, 4), np.float32)
        currents = pooled.reshape(len(examples), examples.steps, -1) @ readout.effective(tensors)
        weights = self.stack.step_weights(range(examples.steps), examples.steps)[:, None]
        logits = (weights * currents).cumsum(1) + tensors["readout_bias"]
        if self.task.by_step:
            logits = self.infer(parameters, Inputs.all_of(examples))[0]
        return traces | {"readout": LayerTrace(None, logits)}

    def as_module(self, parameters: Vector) -> "torch.nn.Module":
        from fedsnn.nn import Network

        if self.task.by_step:
            raise UsageError(
                "A stack that answers at each step has no torch module. Use the model's stream()."
            )

        task, weights, width = self.task, self.layout.views(parameters), self.rule.surrogate_width
        inputs = task.shape if math.prod(task.shape) == task.inputs and task.shape else task.inputs
        return Network(
            self.model, inputs, task.classes, steps=task.steps, surrogate_width=width, weights=weights
        ).eval()

    def narrowed(self, share: float) -> tuple["StackEngine", NDArray[np.int64]]:
        if not 0 < share <= 1:
            raise UsageError(f"A network cannot be narrowed to {share}: give a share above 0 and at most 1.")
        narrow = StackEngine(self.rule, self.model, self.task, share)
        entries = self.layout.views(np.arange(self.layout.size))
        for layer, thin in zip(self.stack.layers, narrow.stack.layers, strict=True):
            paths = [(each.input, each.recurrent, each.readout) for each in (layer, thin)]
            for synapses, kept in zip(*paths, strict=True):
                if synapses and kept and synapses.name in entries:
                    by_channel = entries[synapses.name].reshape(-1, synapses.source.channels, synapses.size)
                    entries[synapses.name] = by_channel[:, : kept.source.channels]
        parts = [entries[name][..., : shape[-1]].ravel() for name, shape in narrow.layout.shapes.items()]
        return narrow, np.concatenate(parts)

    @cached_property
    def _trained_weights(self) -> dict[str, int]:
        trained = self.layout.views(self.layout.roles >= Layout.WHOLE)
        return {
            each.name: sum(int(trained[name].sum()) for name in each.shapes()) for each in self.stack.layers
        }

    def activity(self, counts: list[int], updates: int, examples: int) -> Activity:
        parts = list(self.layer_activity(counts, updates, examples).values())
        return Activity(*map(sum, zip(*(vars(each).values() for each in parts), strict=True)))

    def layer_activity(self, counts: list[int], updates: int, examples: int) -> dict[str, Activity]:
        task, layers, activities = self._as_run, self.stack.layers, {}
        forward = forward_operations(self.stack, counts, task.values)
        outputs = dict(zip(self.stack.neurons, counts[1:], strict=False))  # those that were not zero
        for layer in layers:
            (accumulates, products, _), is_first = forward[layer.name], layer is layers[0]
            weights = self._trained_weights[layer.name]
            per_example = self.rule.layer_macs(layer, layer.source is None, task)
            activities[layer.name] = Activity(
                input_spikes=counts[0] * (task.steps if task.still else 1) if is_first else 0,
                hidden_spikes=outputs[layer.name] if layer.neuron.spiking else 0,
                inference_acs=accumulates,
                inference_macs=products,
                learning_acs=accumulates,  # a weight's gradient needs the same inputs as its use
                learning_macs=products + examples * per_example + updates * weights,
            )
        # The lower layers' readouts serve only the learning.
        lower = [
            of_kind(x.readout.from_values, outputs[x.name] * task.classes, 0) for x in self.read_layers[1:]
        ]
        accumulates, products, _ = total(lower)
        readout_weights = self.layout.size - self.parameters.readout_start
        activities["readout"] = Activity(
            inference_acs=forward["readout"].accumulates,
            inference_macs=forward["readout"].products,
            learning_acs=accumulates,
            learning_macs=products
            + examples * self.rule.readout_macs(layers, task)
            + updates * readout_weights,
        )
        return activities
