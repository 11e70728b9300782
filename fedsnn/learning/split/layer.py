"""The layer whose spikes cross the cut."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.learning.split import messages
from fedsnn.learning.split.counts import CutCounts
from fedsnn.snn.compiled.events import Events, add_weighted, drop_out, events_of
from fedsnn.snn.compiled.layers import CompiledLayer
from fedsnn.snn.trainable import Floats

Owners = NDArray[np.int64]  # the client that holds each unit
GRADIENT_BYTES = 4  # float32


class CutLayer(CompiledLayer):
    """The clients' top layer. In training, the layers above know only what its messages say.

    They get the decoded spikes, and return the gradient only for the neurons and steps that a message marks
    as `near` the threshold. With `from_rates`, as under e-prop, they return it for each firing rate instead.
    """

    cut_counts: CutCounts  # to which the bytes are added

    def __init__(self, owners: Owners, from_rates: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.gathers, self.output_rates, self._from_rates = True, np.zeros_like(self.rates), from_rates
        self._units = [self.map.units[owners == client] for client in range(owners.max() + 1)]

    def forward(
        self,
        inputs: Events,
        added: Events | None,
        keep: Floats,
        window: range,
        training: bool,
        state: Floats | None = None,
    ) -> int:
        fired, self._heard = super().forward(inputs, added, keep, window, training, state), self.spikes
        if training:
            self._exchange(begins=window.start == 0)
            self.output = self._heard
            if keep.size:
                drop_out(self._heard, keep, self.steps, self._kept)
                self.output = self._kept
        return fired

    def _exchange(self, begins: bool) -> None:
        """Pass each client's message to the server, and count it and the gradient that it asks for."""
        outputs, near = self._dense(self.spikes, np.float32), None
        if not self._from_rates:
            super().begin_gathering(None)
            near = self._dense(self.wanted, np.bool_)
        heard, asked = np.zeros_like(outputs), np.zeros(outputs.shape, bool)
        for client, units in enumerate(self._units):
            own = messages.Activations(outputs[..., units], None if near is None else near[..., units])
            message = messages.encode(own, has_values=not self.layer.neuron.spiking)
            got = messages.decode(message, own.outputs.shape, has_near=near is not None)
            heard[..., units] = got.outputs
            if got.near is None:
                slopes = begins * self.examples * len(units)
            else:
                asked[..., units], slopes = got.near, int(np.count_nonzero(got.near))
            self.cut_counts.uplink_bytes[client] += len(message)
            self.cut_counts.downlink_bytes[client] += GRADIENT_BYTES * slopes
        self._heard, self._asked = events_of(heard), events_of(asked)

    def _dense(self, events: Events, dtype: type) -> np.ndarray:
        """Events as examples × steps × units: their values, or as booleans whether there is one."""
        bounds = events.bounds[: self.examples, events.first : events.first + self.steps + 1]
        dense: np.ndarray = np.zeros((self.examples, self.steps, self.map.size), dtype)
        has_values = dtype is not np.bool_ and len(events.values)
        for own, limits in zip(dense, bounds, strict=True):
            listed, steps = slice(limits[0], limits[-1]), np.repeat(np.arange(self.steps), np.diff(limits))
            own[steps, events.units[listed]] = events.values[listed] if has_values else 1
        return dense

    def add_rates(self, step_weights: Floats, from_rest: bool) -> None:
        super().add_rates(step_weights, from_rest)
        if from_rest:
            self.output_rates.fill(0)
        add_weighted(self._heard, step_weights, self.output_rates[: self.examples])

    def begin_gathering(self, skipped: Events | None) -> None:
        self.wanted = self._asked._replace(values=np.zeros(len(self._asked.units), np.float32))
