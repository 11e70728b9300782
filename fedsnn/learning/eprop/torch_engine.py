"""e-prop in torch. The synapse from unit i to neuron j keeps up to three traces:

    P(t) = decay · (1 − z[j](t−1)) · P(t−1) + x[i](t)        d potential / d weight; z is 0 if reset=subtract
    e(t) = ψ[j](t) · (P(t) − adaptation · A(t))               d spike / d weight
    A(t+1) = adaptation_decay · A(t) + e(t)                   d adaptation / d weight; ALIF only
    E(t) = κ · E(t−1) + e(t)                                  the eligibility, with the readout's leak

At the example's end each neuron gets its own signal, and the gradient is L[j] · E(T) / Σ_t κ^(T−t):

    L[j] = Σ_k feedback[j,k] · (softmax(logits) − target)[k] + alpha · (rate[j] − target_rate)

The traces are linear in x, with coefficients that belong to neuron j. So they need not be touched at every
step: once a window, `fold` works out what a spike at each step is worth, and adds all spikes in one product.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fedsnn.learning.minibatch.batch import Batch, upload
from fedsnn.learning.minibatch.engine import Outcome, cross_entropy
from fedsnn.learning.minibatch.layer import Window
from fedsnn.learning.minibatch.readout import ReadoutEngine
from fedsnn.learning.rule import Task
from fedsnn.snn.model import Model

if TYPE_CHECKING:
    from fedsnn.learning.eprop import EProp


class TorchEProp(ReadoutEngine):
    default_window = 32

    def __init__(self, rule: "EProp", model: Model, task: Task) -> None:
        super().__init__(rule, model, task)
        self.window = min(rule.window or self.default_window, task.steps)
        self.trace_count = 3 if self.layer.adaptation else 2 if self.layer.decay else 1  # of E, P and A
        self.random_feedback: Tensor | None = None
        if rule.feedback == "random":
            matrix = task.seeds.generator("feedback").standard_normal((self.layer.size, task.classes))
            self.random_feedback = upload((matrix / math.sqrt(task.classes)).astype(np.float32), task.device)

    def gradient(self, weights: Tensor, batch: Batch) -> Outcome:
        layer_weights, readout = self.matrices(weights)
        traces: Tensor | None = None
        last: Window | None = None

        def windows() -> Iterator[Window]:
            nonlocal traces, last
            for window in self.layer.run(layer_weights, batch, self.window):
                if last is not None:
                    traces = self.advance_traces(traces, last)
                yield (last := window)

        rates, hidden_spikes = self.rates(windows())
        assert last is not None
        logits, labels = self.logits(rates, readout), batch.labels()
        target = labels[..., None] == torch.arange(self.task.classes, device=labels.device)
        error = logits.softmax(-1) - target.float()
        feedback = readout[:, :-1] if self.random_feedback is None else self.random_feedback
        signal = error @ feedback.mT + self.rule.alpha * (rates - self.rule.target_rate)

        # The last window needs no traces of its own: the signal can be folded in along with it.
        worth, shares = self.fold(last, signal / self.readout_total, 0.0, 0.0)
        layer_gradient = with_bias(*last.sources).flatten(1, 2).mT @ worth.flatten(1, 2)
        if traces is not None:
            for share, trace in zip(shares, traces, strict=False):
                layer_gradient += (share[..., None, :] * trace).sum(1)
        gradient = torch.cat([layer_gradient.flatten(1), (with_bias(rates).mT @ error).flatten(1)], 1)
        return Outcome(
            gradient * self.present / labels.shape[1],
            cross_entropy(logits, labels).mean(1),
            torch.stack([batch.input_spikes(), hidden_spikes], 1),
        )

    def advance_traces(self, old: Tensor | None, window: Window) -> Tensor:
        """The traces after this window: traces × clients × examples × presynaptic units × neurons."""
        each_alone = torch.eye(3, device=self.task.device)[:, : self.trace_count, None, None, None]
        worth, shares = self.fold(window, *each_alone)
        new = torch.einsum("ctbi,qctbj->qcbij", with_bias(*window.sources), worth)
        if old is not None:
            for share, trace in zip(shares, old, strict=False):
                new.addcmul_(share[..., None, :], trace)
        return new

    def fold(
        self, window: Window, eligibility: Tensor, potential: Tensor | float, adaptation: Tensor | float
    ) -> tuple[Tensor, list[Tensor]]:
        """Express a mix of E, P and A at the window's end in terms of its inputs and of the traces before it.

        The arguments are each neuron's shares of the three. The result is what a spike at each step is worth
        to the mix, and the shares of the old traces. P is stored already decayed and reset for the next step.
        """
        layer, worth = self.layer, []
        for slope, spikes in zip(window.slopes.unbind(1)[::-1], window.spikes.unbind(1)[::-1], strict=True):
            through_spike = slope * (eligibility + adaptation)
            potential = through_spike + layer.decay * (1 - layer.wipe * spikes) * potential
            if layer.adaptation:
                adaptation = layer.adaptation_decay * adaptation - layer.adaptation * through_spike
            eligibility = self.readout_decay * eligibility
            worth.append(potential)
        shares = [eligibility, worth[-1], *([adaptation] if isinstance(adaptation, Tensor) else [])]
        return torch.stack(worth[::-1], -3), shares

    def learning_macs(self) -> int:
        """As the equations say, step by step: one for each decay and each product with ψ, then the signal."""
        return self.layer_weights * (self.task.steps * (self.trace_count + 1) + 1)


def with_bias(*sources: Tensor) -> Tensor:
    """Side by side, with a last unit that is always 1."""
    return torch.cat([*sources, torch.ones_like(sources[0][..., :1])], -1)
