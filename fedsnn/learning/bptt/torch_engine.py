"""BPTT on a hidden layer under a leaky readout."""

import torch
from torch import Tensor

from fedsnn.learning.minibatch.batch import Batch
from fedsnn.learning.minibatch.engine import Outcome, cross_entropy
from fedsnn.learning.minibatch.readout import ReadoutEngine


class TorchBPTT(ReadoutEngine):
    @torch.enable_grad()
    def gradient(self, weights: Tensor, batch: Batch) -> Outcome:
        layer_weights, readout = (matrix.detach().requires_grad_() for matrix in self.matrices(weights))
        rates, hidden_spikes = self.rates(self.layer.run(layer_weights, batch, self.task.steps))
        loss = cross_entropy(self.logits(rates, readout), batch.labels()).mean(1)
        penalty = self.rule.alpha / 2 * (rates - self.rule.target_rate).square().sum(2).mean(1)
        # Clients share no weights, so the gradient of the sum is each one's own.
        parts = torch.autograd.grad((loss + penalty).sum(), [layer_weights, readout])
        gradient = torch.cat([part.flatten(1) for part in parts], 1).mul_(self.present)
        return Outcome(gradient, loss.detach(), torch.stack([batch.input_spikes(), hidden_spikes], 1))

    def learning_macs(self) -> int:
        """Errors cross every recurrent weight at every step but the first."""
        return (self.task.steps - 1) * self.layer.size * self.layer.hidden_fan_out
