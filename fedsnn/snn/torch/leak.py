"""The leaky readout of a network in torch, which learns without leaving its device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedsnn.snn.leak import Leaky
from fedsnn.snn.torch.inputs import carried_in, carry_on
from fedsnn.snn.torch.transfers import constant
from fedsnn.snn.trainable import Inputs, Run, Slopes

FILTERED_STEPS = 128  # in one matrix product


class TorchLeaky(Leaky):
    """A `Leaky` whose filter, in training, is a product with the powers of its decay."""

    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        run = self.network.forward(*inputs, span=span, state=state)
        raw = torch.stack(list(run.outputs), 3).detach()  # clients × steps × examples × readouts × outputs
        last = (
            carried_in(inputs, "leak", str(raw.device)) if inputs[0].carried else torch.zeros_like(raw[:, 0])
        )
        filtered = self._leak(raw, last)
        if inputs[0].carried:
            carry_on(inputs, "leak", filtered[:, -1])
        return self._answered(run, filtered.unbind(3), raw.shape[1])

    def backward(self, run: Run, slopes: Slopes) -> None:
        reversed_steps = torch.stack(list(slopes.outputs), 3).flip(1)
        by_raw = self._leak(reversed_steps, torch.zeros_like(reversed_steps[:, 0])).flip(1)
        self.network.backward(run.tape, slopes._replace(outputs=by_raw.unbind(3)))

    def _leak(self, values: Tensor, last: Tensor) -> Tensor:
        """Filter along the second axis, from the `last` values."""
        parts = [last[:, None]]
        for some in values.split(FILTERED_STEPS, 1):
            lags = np.arange(1, some.shape[1] + 1)[:, None] - np.arange(some.shape[1] + 1)
            # The first column is for the last value.
            shares = np.where(lags < 0, 0, float(self.decay) ** abs(lags))
            shares[:, 1:] *= 1 - self.decay
            matrix = constant(np.where(shares < 1e-15, 0, shares).astype(np.float32), str(values.device))
            parts.append((matrix @ torch.cat([parts[-1][:, -1:], some], 1).flatten(2)).view_as(some))
        return torch.cat(parts[1:], 1)
