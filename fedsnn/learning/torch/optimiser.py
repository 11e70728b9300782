"""Adam and SGD on a torch device, for several clients at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedsnn.data.spikes import Spikes
from fedsnn.learning.layout import Vector
from fedsnn.learning.minibatch_rule import MinibatchRule
from fedsnn.learning.optimisers import NORM_EPSILON, SQUARE_DECAY, Memory, Optimiser, Parameters
from fedsnn.learning.protocol import State
from fedsnn.learning.torch.corrections import TensorCorrection
from fedsnn.learning.torch.residence import Resident, leave_on_device, stacked
from fedsnn.snn.torch.shards import ResidentShard
from fedsnn.snn.torch.transfers import constant, upload
from fedsnn.snn.trainable import Tensors


def _fetched(name: str) -> Any:
    """The property of one of a memory's residents. Using it brings that array to the host."""

    def write(memory: "TorchMemory", value: Any) -> None:
        memory.residents[name].fetch()[...] = value

    return property(lambda memory: memory.residents[name].fetch(), write)


class TorchMemory(Memory):
    """A client's memory and shard. They stay on the device, and the host fetches only what it reads."""

    weights, moments, loss, counts = map(_fetched, ("weights", "moments", "loss", "counts"))

    def __init__(self, parameters: Vector, moments: int, counts: int, shard: Spikes) -> None:
        self.updates, self.shard = 0, ResidentShard(shard)
        self.steps = Resident(np.zeros(()))  # the optimiser's
        self.residents = {
            "weights": Resident(np.array(parameters, np.float32)),
            "moments": Resident(np.zeros((moments, len(parameters)), np.float32)),
            "loss": Resident(np.zeros((), np.float32)),
            "counts": Resident(np.zeros(counts, np.int64)),
        }

    def inspected(self) -> State:
        return {name: self.residents[name].extreme() for name in ("weights", "moments", "loss")}

    def leave_device(self) -> None:
        self.shard.tensors, self.steps = (), Resident(np.zeros(()))
        for resident in self.residents.values():
            resident.fetch()


class TorchOptimiser(Optimiser):
    """The client is the first axis of each tensor. A step copies nothing to the device, or from it.

    m ← momentum · m + (1 − momentum) · g             sgd:  w ← w − size · m
    s ← 0.999 · s + 0.001 · g²                        adam: w ← w − size · m / (√s + ε)
    """

    def __init__(self, rule: MinibatchRule, parameters: Parameters, device: str) -> None:
        super().__init__(rule, parameters)
        self.device = device
        self._untrained = upload(parameters.untrained, device)
        self._bounded = upload(parameters.bounded, device)

    def memory(self, parameters: Vector, shard: Spikes, counts: int) -> TorchMemory:
        return TorchMemory(parameters, self.rule.moments, counts, shard)

    def load(self, memories: Sequence[Any]) -> None:
        self._residents = list(zip(*([*own.residents.values(), own.steps] for own in memories), strict=True))
        self._held, layout = [stacked(each, self.device) for each in self._residents], self.parameters.layout
        self._gradient = torch.zeros_like(self._held[0])
        self.weights, self.gradients = layout.views(self._held[0]), layout.views(self._gradient)

    def step(self, rate: float, corrections: Sequence[Any], loss: Tensor, counts: Tensor) -> None:
        weights, moments, last_loss, all_counts, steps = self._held
        gradient, start = self._adjusted(weights, corrections), self.parameters.readout_start
        # Clients that have missed rounds have made fewer updates, so each has its own numbers.
        step, ones = self.step_constants(rate, steps.add_(1)[:, None]), torch.ones_like(steps[:, None])
        size, readout_size, epsilon = ((ones * own).float() for own in (*step[:2], step.epsilon))
        direction = moments[:, 0].lerp_(gradient, 1 - self.rule.momentum)
        if self.rule.optimizer == "adam":
            square = moments[:, 1].mul_(SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - SQUARE_DECAY)
            direction = direction / square.sqrt().add_(epsilon)
        weights[:, :start].addcmul_(direction[:, :start], size, value=-1)
        weights[:, start:].addcmul_(direction[:, start:], readout_size, value=-1)
        if len(self._bounded):
            weights[:, self._bounded] = weights[:, self._bounded].clamp(0, 1)
        gradient.zero_()
        last_loss.copy_(loss)
        all_counts.add_(counts)

    def unload(self) -> None:
        for residents, tensor in zip(self._residents, self._held, strict=True):
            leave_on_device(residents, tensor)
        del self._residents, self._held, self._gradient, self.weights, self.gradients

    def named(self, weights: Vector) -> Tensors:
        return self.parameters.layout.views(constant(np.array(weights, np.float32), self.device)[None])

    def _adjusted(self, weights: Tensor, corrections: Sequence[TensorCorrection | None]) -> Tensor:
        """The gradient after the corrections, the clipping and the weight decay."""
        gradient, rule = self._gradient.index_fill_(1, self._untrained, 0), self.rule
        if any(corrections):
            for correct, own_gradient, own_weights in zip(corrections, gradient, weights, strict=True):
                if correct:
                    correct(own_gradient, own_weights)
            gradient.index_fill_(1, self._untrained, 0)
        if rule.clip_norm is not None:
            gradient *= (rule.clip_norm / (gradient.norm(dim=1, keepdim=True) + NORM_EPSILON)).clamp(max=1)
        if rule.weight_decay:
            gradient.add_(weights, alpha=rule.weight_decay).index_fill_(1, self._untrained, 0)
        return gradient
