"""A hidden layer under a leaky readout, whose potential at the example's last step gives the logits.

rate[j]  = Σ_t κ^(T−t) · z[j](t) / Σ_t κ^(T−t)          κ is the readout's decay
logit[k] = Σ_j readout[j,k] · rate[j] + readout_bias[k]
"""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.minibatch.batch import Batch, upload
from fedsnn.learning.minibatch.engine import MinibatchEngine, scores_from
from fedsnn.learning.minibatch.glm_layer import GLMLayer
from fedsnn.learning.minibatch.layer import HiddenLayer, Window
from fedsnn.learning.minibatch.lif_layer import LIFLayer
from fedsnn.learning.minibatch.rule import MinibatchRule
from fedsnn.learning.protocol import Activity, Scores
from fedsnn.learning.rule import Task
from fedsnn.snn.glm import GLM
from fedsnn.snn.lif import LIF
from fedsnn.snn.model import Model

SCORING_WINDOW = 32


def readout_layout(layer: HiddenLayer, classes: int) -> Layout:
    readout = {"readout": np.zeros((layer.size, classes)), "readout_bias": np.full(classes, Layout.WHOLE)}
    return Layout({**layer.roles, **readout})


def readout_total(decay: float, steps: int) -> float:
    """Σ_t κ^(T−t): the filtered count of a neuron that spikes at every step."""
    return steps if decay == 1 else (1 - decay**steps) / (1 - decay)


class ReadoutEngine(MinibatchEngine):
    tally_size = 2  # input spikes, hidden spikes

    def __init__(self, rule: MinibatchRule, model: Model, task: Task) -> None:
        self.layer: HiddenLayer
        if isinstance(model, LIF):
            self.layer = LIFLayer(model, task, rule.surrogate_width)
        elif isinstance(model, GLM):
            rule.refuse("surrogate_width", reason="model=glm, whose slope is p(1−p)")
            self.layer = GLMLayer(model, task)
        else:
            raise UsageError(f"{type(rule).__name__} cannot train {type(model).__name__}. Use model=lif.")
        super().__init__(rule, task, readout_layout(self.layer, task.classes))
        self.readout_decay = model.readout_decay if isinstance(model, LIF) else 1.0
        self.readout_total = readout_total(self.readout_decay, task.steps)
        self.readout_start = self.layout.size - (self.layer.size + 1) * task.classes
        self.readout_ratio = rule.readout_ratio(model, task)
        ratios = (self.layout.roles != Layout.ABSENT).astype(np.float32)
        self.present = upload(ratios.copy(), task.device)
        ratios[self.readout_start :] = self.readout_ratio
        self.lr_ratios = upload(ratios, task.device)
        self.layer_weights = int(np.count_nonzero(ratios[: self.readout_start]))

    @abstractmethod
    def learning_macs(self) -> int:
        """The multiply-accumulates that give the hidden layer its gradient for one example."""

    def initial_parameters(self, generator: np.random.Generator) -> Vector:
        hidden = self.layer.initial_weights(generator)
        readout = generator.normal(0, 1 / math.sqrt(self.layer.size), self.layout.shapes["readout"])
        return self.layout.flatten({**hidden, "readout": readout, "readout_bias": 0})

    def matrices(self, weights: Any) -> tuple[Any, Any]:
        """Views of the layer's matrix and the readout's, each with its bias as the last row."""
        layer, readout = weights[..., : self.readout_start], weights[..., self.readout_start :]
        clients = weights.shape[:-1]
        return layer.reshape(*clients, -1, self.layer.size), readout.reshape(*clients, -1, self.task.classes)

    def rates(self, windows: Iterable[Window]) -> tuple[Tensor, Tensor]:
        """The rates (clients × examples × hidden), and each client's number of hidden spikes."""
        filtered = count = torch.zeros((), dtype=torch.int64, device=self.task.device)
        for window in windows:
            steps = window.spikes.shape[1]
            leak = self.readout_decay ** torch.arange(steps - 1, -1, -1, device=self.task.device)
            filtered = self.readout_decay**steps * filtered + (window.spikes * leak[:, None, None]).sum(1)
            count = count + window.spikes.count_nonzero((1, 2, 3))
        return filtered / self.readout_total, count

    def logits(self, rates: Tensor, readout: Tensor) -> Tensor:
        return torch.baddbmm(readout[:, -1:], rates, readout[:, :-1])

    def score(self, parameters: Vector, examples: Spikes, generator: np.random.Generator) -> Scores:
        weights, readout = self.matrices(torch.tensor(parameters, device=self.task.device)[None])
        batch = Batch.whole(examples, generator, self.task.device)
        rates, spikes = self.rates(self.layer.run(weights, batch, SCORING_WINDOW))
        return scores_from(self.logits(rates, readout)[0], examples, int(spikes) / self.layer.size)

    def activity(self, tally: list[int], updates: int) -> Activity:
        inputs, hidden = tally
        arrivals = inputs * self.layer.input_fan_out + hidden * self.layer.hidden_fan_out
        readout = self.layer.size * self.task.classes
        per_example = self.learning_macs() + 2 * readout  # the signals, and the readout's own gradient
        per_update = self.rule.batch * per_example + self.layer_weights + readout + self.task.classes
        return Activity(
            input_spikes=inputs,
            hidden_spikes=hidden,
            inference_acs=arrivals + hidden * self.task.classes,
            learning_acs=arrivals,
            learning_macs=updates * per_update,
        )
