"""e-prop and BPTT on the hidden neurons of a GLM network.

Their slope is p(1−p), and a readout replaces the outputs. The presynaptic units are the traces, basis by
basis, and last a bias. A neuron's own history has a diagonal matrix.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.loop import MinibatchEngine, scores_from
from fedsnn.learning.optimisers import Parameters
from fedsnn.learning.protocol import Activity, Scores
from fedsnn.learning.rule import Task
from fedsnn.seeds import Seeds
from fedsnn.snn.glm import GLM
from fedsnn.snn.operations import Operations
from fedsnn.snn.torch.inputs import dense_inputs, input_spikes
from fedsnn.snn.torch.network import AutogradNetwork, send_back
from fedsnn.snn.torch.staging import on_device
from fedsnn.snn.torch.transfers import constant, upload
from fedsnn.snn.trainable import Inputs, Run, Slopes, Tensors, Trainable, windows

LAYER_TENSORS, READOUT_TENSORS = ("input", "recurrent", "feedback", "bias"), ("readout", "readout_bias")
INITIAL_BIAS = -1.5  # a firing rate near 0.2
SCORING_WINDOW = 32


class Window(NamedTuple):
    """Some consecutive steps. Each tensor is clients × steps × examples × units."""

    sources: Tensor
    slopes: Tensor
    spikes: Tensor


class GLMEngine(MinibatchEngine):
    """One layer of GLM neurons under a readout. A run counts the input's spikes and the hidden ones."""

    count_size = 2
    readout_tensors = READOUT_TENSORS
    rule: Any

    def __init__(self, rule: Any, model: GLM, task: Task, kind: type["GLMLayer"]) -> None:
        rule.refuse("surrogate_width", reason="model=glm, whose slope is p(1−p)")
        if model.topology not in ("fully_connected", "feedforward") or not model.hidden:
            raise UsageError(
                "This rule trains one hidden layer under a readout: it needs model.hidden=1 or more, "
                "and model.topology=fully_connected or feedforward."
            )
        if model.from_outputs or model.history != "reset":
            raise UsageError("model.from_outputs and model.history apply only to rule=flsnn. Leave them out.")
        if task.by_step:
            raise UsageError(
                "Under this rule, model=glm cannot answer at each step. Use model=lif or a stack."
            )
        if task.values:
            raise UsageError(
                "model=glm takes only spikes, and this data has values. Use model=lif or a stack."
            )
        self.model, self.kind, self.hidden_neurons = model, kind, model.hidden
        self.wiring = network = model.network(task.inputs, task.classes, task.seeds.generator("topology"))
        size = model.hidden
        recurrent = network.mask[task.inputs : task.inputs + size, :size]
        self.hidden_fan_out = int(recurrent[0].sum()) * model.bases + model.feedback_bases
        own = np.where(np.eye(size), Layout.WHOLE, Layout.ABSENT)
        layout = Layout(
            {
                "input": np.zeros((task.inputs, model.bases, size), np.int16),
                "recurrent": np.where(recurrent, 0, Layout.ABSENT)[:, None].repeat(model.bases, 1),
                "feedback": own[:, None].repeat(model.feedback_bases, 1),
                "bias": np.full(size, Layout.WHOLE),
                "readout": np.zeros((size, task.classes)),
                "readout_bias": np.full(task.classes, Layout.WHOLE),
            }
        )
        readout_start = layout.size - (size + 1) * task.classes
        super().__init__(rule, task, Parameters(layout, readout_start, rule.readout_ratio(model, task)))
        self.layer_weights = readout_start - len(self.parameters.untrained)

    def new_network(self) -> Trainable:
        return self.kind(self)

    def initial_parameters(self, generator: np.random.Generator) -> Vector:
        scale, shapes = self.model.weight_scale, self.layout.shapes
        hidden = {name: generator.uniform(-scale, scale, shapes[name]) for name in list(shapes)[:-2]}
        readout = generator.normal(0, 1 / math.sqrt(self.model.hidden), shapes["readout"])
        return self.layout.flatten({**hidden, "bias": INITIAL_BIAS, "readout": readout, "readout_bias": 0})

    def score(self, parameters: Vector, examples: Spikes, generator: np.random.Generator) -> Scores:
        examples = self.coded(examples, generator)
        seeds = Seeds((int(generator.integers(2**63)),))
        logits, (arrived, spikes) = self.infer(parameters, Inputs.all_of(examples)._replace(seeds=seeds))
        operations = Operations(self.activity([arrived, spikes], 0, 0).inference_acs)
        return scores_from(logits, examples, {"hidden": spikes}, {"hidden": self.model.hidden}, operations)

    def activity(self, counts: list[int], updates: int, examples: int) -> Activity:
        (inputs, hidden), classes = counts, self.task.classes
        arrivals = inputs * self.model.hidden * self.model.bases + hidden * self.hidden_fan_out
        readout = self.model.hidden * classes
        # The readout is crossed twice: by the learning signals, and for its own gradient.
        per_example = self.kind.learning_macs(self) + 2 * readout
        return Activity(
            input_spikes=inputs,
            hidden_spikes=hidden,
            inference_acs=arrivals + hidden * classes,
            learning_acs=arrivals,
            learning_macs=examples * per_example + updates * (self.layer_weights + readout + classes),
        )


class GLMLayer(AutogradNetwork):
    """The engine's network going forwards. Its matrices have their biases as the last row."""

    def __init__(self, engine: GLMEngine) -> None:
        self.rule, self.model, self.task = engine.rule, engine.model, engine.task
        self.draws = self.model.hidden
        self.bases = upload(engine.wiring.bases, self.task.device)
        self.feedback_bases = upload(engine.wiring.feedback_bases, self.task.device)

    @staticmethod
    @abstractmethod
    def learning_macs(engine: GLMEngine) -> int:
        """The multiply-accumulates that give the hidden layer its gradient for one example."""

    @torch.no_grad()
    def infer(self, weights: Tensors, inputs: Inputs) -> Run:
        windows = self._windows(matrix(weights, LAYER_TENSORS), [inputs], SCORING_WINDOW)
        spikes = torch.stack([each.spikes.sum(1) for each in windows]).sum(0)
        rates = spikes / inputs.shard.steps
        logits = with_bias(rates) @ matrix(weights, READOUT_TENSORS)
        return Run([logits[:, None]], [rates], self._counts([inputs], spikes))

    def _windows(self, weights: Tensor, inputs: Sequence[Inputs], window: int) -> Iterator[Window]:
        """Run each client's examples from rest, in a way that autograd follows."""
        clients, examples, size, device = (
            len(weights),
            len(inputs[0].examples),
            self.model.hidden,
            self.task.device,
        )
        all_draws = on_device(inputs, "draws", self._draws, device)
        # In a history, the latest step comes first.
        input_history = weights.new_zeros(clients, examples, self.task.inputs, self.model.length)
        history = weights.new_zeros(clients, examples, size, self.model.length)
        for steps in windows(inputs[0].shard.steps, window):
            draws = all_draws[:, steps.start : steps.stop]
            signal, record = dense_inputs(inputs, steps, device).expand(-1, len(steps), -1, -1), []
            for arrivals, draw in zip(signal.unbind(1), draws.unbind(1), strict=True):
                parts = input_history @ self.bases.T, history @ self.bases.T, history @ self.feedback_bases.T
                traces = with_bias(torch.cat([part.flatten(2) for part in parts], 2))
                probability = (traces @ weights).sigmoid()
                level = probability.detach()
                spikes = (draw < level) + (probability - level)  # for autograd, a spike is its probability
                input_history = torch.cat([arrivals[..., None], input_history[..., :-1]], 3)
                history = torch.cat([spikes[..., None], history[..., :-1]], 3)
                record.append((traces, level * (1 - level), spikes))
            yield Window(*(torch.stack(each, 1) for each in zip(*record, strict=True)))

    def _draws(self, inputs: Inputs) -> np.ndarray:
        shape = inputs.shard.steps, len(inputs.examples), self.draws
        return inputs.seeds.generator("spikes").random(shape, np.float32)

    def _counts(self, inputs: Sequence[Inputs], spikes: Tensor) -> Tensor:
        shard = inputs[0].shard
        arrived = input_spikes(inputs, self.task.device) * (shard.steps if shard.still else 1)
        return torch.stack([arrived, spikes.detach().round().long().sum((1, 2))], 1)

    def _regulariser(self, rates: Tensor) -> Tensor:
        return self.rule.alpha / 2 * (rates - self.rule.target_rate).square().sum(2).mean(1)


class GLMBPTT(GLMLayer):
    """Backpropagation through time."""

    @torch.enable_grad()
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        steps = inputs[0].shard.steps
        spikes = next(self._windows(matrix(self.leaves, LAYER_TENSORS), inputs, steps)).spikes.sum(1)
        logits = with_bias(spikes / steps) @ matrix(self.leaves, READOUT_TENSORS)
        rates = spikes / steps
        return Run([logits[:, None]], [rates], self._counts(inputs, spikes), tape=self._regulariser(rates))

    @staticmethod
    def learning_macs(engine: GLMEngine) -> int:
        """Errors cross every recurrent weight at every step but the first."""
        return (engine.task.steps - 1) * engine.model.hidden * engine.hidden_fan_out


class GLMEProp(GLMLayer):
    """e-prop. A weight's eligibility is the sum over the steps of its source times its neuron's slope."""

    @torch.enable_grad()
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        layer, readout = matrix(self.leaves, LAYER_TENSORS), matrix(self.leaves, READOUT_TENSORS)
        spikes, eligibility, steps = torch.zeros(()), torch.zeros(()), inputs[0].shard.steps
        for window in self._windows(
            layer.detach(), inputs, self.rule.window_steps(self.task, compiled=False)
        ):
            spikes = spikes + window.spikes.sum(1)
            eligibility = eligibility + torch.einsum("ctbi,ctbj->cbij", window.sources, window.slopes)
        rates, feedback = spikes.requires_grad_() / steps, readout.detach()[:, :-1]
        if self.rule.feedback == "random":
            draws = self.task.seeds.generator("feedback").standard_normal(feedback.shape[1:])
            feedback = constant((draws / math.sqrt(self.task.classes)).astype(np.float32), self.task.device)
        logits = with_bias(rates.detach()) @ readout + (rates - rates.detach()) @ feedback
        tape = layer, spikes, eligibility
        return Run([logits[:, None]], [spikes / steps], self._counts(inputs, spikes), tape=tape)

    @torch.enable_grad()
    def backward(self, run: Run, slopes: Slopes) -> None:
        layer, spikes, eligibility = run.tape
        send_back(run, slopes, self._regulariser(run.rates[0]))
        layer.backward(torch.einsum("cbj,cbij->cij", spikes.grad, eligibility))

    @staticmethod
    def learning_macs(engine: GLMEngine) -> int:
        """At each step, one for the product with the slope and one for the trace; then the signal."""
        return engine.layer_weights * (2 * engine.task.steps + 1)


def matrix(tensors: Tensors, names: Sequence[str]) -> Tensor:
    """These tensors as one matrix for each client, with a row for each source."""
    columns = tensors[names[0]].shape[-1]
    return torch.cat([tensors[name].flatten(1) for name in names], 1).unflatten(1, (-1, columns))


def with_bias(sources: Tensor) -> Tensor:
    """The sources, and a last one that is always 1."""
    return torch.cat([sources, torch.ones_like(sources[..., :1])], -1)
