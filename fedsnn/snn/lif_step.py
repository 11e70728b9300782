"""The dynamics of LIF and ALIF neurons, in torch."""

from typing import NamedTuple

import torch
from torch import Tensor

from fedsnn.snn.lif import ALIF, LIF


class LIFState(NamedTuple):
    potential: Tensor  # after any reset to zero
    adaptation: Tensor
    spikes: Tensor


def lif_step(model: LIF, state: LIFState, current: Tensor, width: float) -> tuple[LIFState, Tensor]:
    """Advance by one step, and give the surrogate slope ψ too. All state is zero before an example.

        v(t) = decay · v(t−1) · (1 − z(t−1)) + current(t)          reset=zero
        v(t) = decay · v(t−1) − threshold · z(t−1) + current(t)    reset=subtract
        m(t) = v(t) − threshold − adaptation · a(t)                  LIF has no adaptation
        z(t) = 1 if m(t) > 0, else 0
        a(t+1) = adaptation_decay · a(t) + z(t)
        ψ(t) = 1 / (1 + |m(t)| / (width · threshold))² / threshold

    For autograd, dz/dm is ψ and the reset is a constant.
    """
    potential = model.decay * state.potential + current
    if model.reset == "subtract":
        potential = potential - model.threshold * state.spikes.detach()
    margin, adaptation = potential - model.threshold, state.adaptation
    if isinstance(model, ALIF):
        margin = margin - model.adaptation * adaptation
    level = margin.detach()
    spikes = fired = (level > 0).to(level.dtype)
    slope = (1 + level.abs() / (width * model.threshold)) ** -2 / model.threshold
    if margin.requires_grad:
        spikes = torch.addcmul(fired, slope, margin - level)
    if isinstance(model, ALIF):
        adaptation = model.adaptation_decay * adaptation + spikes
    if model.reset == "zero":
        potential = potential * (1 - fired)
    return LIFState(potential, adaptation, spikes), slope
