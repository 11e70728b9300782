"""The hidden neurons of a GLM network. Their slope is p(1−p), and the readout replaces its outputs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout
from fedsnn.learning.minibatch.batch import Batch, upload
from fedsnn.learning.minibatch.layer import HiddenLayer, Window
from fedsnn.learning.rule import Task
from fedsnn.snn.glm import GLM

INITIAL_BIAS = -1.5  # a firing rate near 0.2


class GLMLayer(HiddenLayer):
    """The presynaptic units are the traces, basis by basis. A neuron's own history has a diagonal matrix."""

    def __init__(self, model: GLM, task: Task) -> None:
        if model.topology not in ("fully_connected", "feedforward") or not model.hidden:
            raise UsageError(
                "This rule trains one hidden layer under a readout: it needs model.hidden=1 or more, "
                "and model.topology=fully_connected or feedforward."
            )
        if model.from_outputs or model.history != "reset":
            raise UsageError("model.from_outputs and model.history apply only to rule=flsnn. Leave them out.")
        self.model, self.task, self.size = model, task, model.hidden
        network = model.network(task.inputs, task.classes, task.seeds.generator("topology"))
        self.bases = upload(network.bases, task.device)
        self.feedback_bases = upload(network.feedback_bases, task.device)
        recurrent = network.mask[task.inputs : task.inputs + self.size, : self.size]
        self.input_fan_out = self.size * model.bases
        self.hidden_fan_out = int(recurrent[0].sum()) * model.bases + model.feedback_bases
        own = np.where(np.eye(self.size), Layout.WHOLE, Layout.ABSENT)
        self.roles = {
            "input": np.zeros((task.inputs, model.bases, self.size), np.int16),
            "recurrent": np.where(recurrent, 0, Layout.ABSENT)[:, None].repeat(model.bases, 1),
            "feedback": own[:, None].repeat(model.feedback_bases, 1),
            "bias": np.full(self.size, Layout.WHOLE),
        }

    def initial_weights(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        scale = self.model.weight_scale
        weights = {name: generator.uniform(-scale, scale, roles.shape) for name, roles in self.roles.items()}
        return {**weights, "bias": np.full(self.size, INITIAL_BIAS)}

    def run(self, weights: Tensor, batch: Batch, window: int) -> Iterator[Window]:
        clients, examples, inputs = len(weights), len(batch.examples[0]), self.task.inputs
        generators = [seeds.generator("spikes") for seeds in batch.seeds]
        input_history = weights.new_zeros(clients, examples, inputs, self.model.length)  # the latest first
        history = weights.new_zeros(clients, examples, self.size, self.model.length)
        for steps in batch.windows(window):
            shape = (len(steps), examples, self.size)
            draws = upload(np.stack([each.random(shape, np.float32) for each in generators]), batch.device)
            record = []
            for arrivals, draw in zip(batch.inputs(steps).unbind(1), draws.unbind(1), strict=True):
                parts = input_history @ self.bases.T, history @ self.bases.T, history @ self.feedback_bases.T
                traces = torch.cat([part.flatten(2) for part in parts], 2)
                probability = torch.baddbmm(weights[:, -1:], traces, weights[:, :-1]).sigmoid()
                level = probability.detach()
                spikes = (draw < level) + (probability - level)  # for autograd, a spike is its probability
                input_history = torch.cat([arrivals[..., None], input_history[..., :-1]], 3)
                history = torch.cat([spikes[..., None], history[..., :-1]], 3)
                record.append((traces, level * (1 - level), spikes))
            traces, slopes, spikes = (torch.stack(each, 1) for each in zip(*record, strict=True))
            yield Window([traces], slopes, spikes)
