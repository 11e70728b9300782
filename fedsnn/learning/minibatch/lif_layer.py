"""A layer of LIF or ALIF neurons:  current(t) = input · x(t) + recurrent · z(t−1) + bias."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedsnn.learning.layout import Layout
from fedsnn.learning.minibatch.batch import Batch
from fedsnn.learning.minibatch.layer import HiddenLayer, Window
from fedsnn.learning.minibatch.rule import spikes_per_step
from fedsnn.learning.rule import Task
from fedsnn.snn.lif import ALIF, LIF
from fedsnn.snn.lif_step import LIFState, lif_step

RECURRENT_GAIN = 0.3  # weak enough that activity dies out when the input stops


class LIFLayer(HiddenLayer):
    def __init__(self, model: LIF, task: Task, surrogate_width: float) -> None:
        self.model, self.task, self.surrogate_width = model, task, surrogate_width
        self.size, self.decay = model.hidden, model.decay
        self.wipe = float(model.reset == "zero")
        if isinstance(model, ALIF):
            self.adaptation, self.adaptation_decay = model.adaptation, model.adaptation_decay
        self.recurrent = model.topology == "recurrent"
        self.input_fan_out, self.hidden_fan_out = self.size, self.size - 1 if self.recurrent else 0
        self.roles = {"input": np.zeros((task.inputs, self.size), np.int16)}
        if self.recurrent:
            self.roles["recurrent"] = np.diag(np.full(self.size, Layout.ABSENT))
        self.roles["bias"] = np.full(self.size, Layout.WHOLE)

    def initial_weights(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Independent spikes at the data's density give potentials that spread by `init_gain` thresholds."""
        spread = self.model.init_gain * self.model.threshold * math.sqrt(1 - self.decay**2)
        scales = {
            "input": spread / math.sqrt(spikes_per_step(self.task)),
            "recurrent": spread * RECURRENT_GAIN / math.sqrt(self.size),
            "bias": 0.0,
        }
        return {name: generator.normal(0, scales[name], roles.shape) for name, roles in self.roles.items()}

    def run(self, weights: Tensor, batch: Batch, window: int) -> Iterator[Window]:
        forward, recurrent, bias = weights.tensor_split([self.task.inputs, -1], dim=1)
        state = LIFState(*weights.new_zeros(3, len(weights), len(batch.examples[0]), self.size))
        for steps in batch.windows(window):
            inputs = batch.inputs(steps)
            currents = torch.baddbmm(bias, inputs.flatten(1, 2), forward).unflatten(1, (len(steps), -1))
            spikes, slopes = [state.spikes], []
            for current in currents.unbind(1):
                if self.recurrent:
                    current = torch.baddbmm(current, state.spikes, recurrent)
                state, slope = lif_step(self.model, state, current, self.surrogate_width)
                spikes.append(state.spikes)
                slopes.append(slope)
            train = torch.stack(spikes, 1)
            sources = [inputs, train[:, :-1]] if self.recurrent else [inputs]
            yield Window(sources, torch.stack(slopes, 1), train[:, 1:])
