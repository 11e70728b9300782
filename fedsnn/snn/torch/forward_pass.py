"""The forward pass of a stack in torch, which all rules and `fedsnn.nn` share."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedsnn.snn.network import PlacedLayer, PlacedStack, Synapses
from fedsnn.snn.surrogates import Surrogate
from fedsnn.snn.torch import layers as net
from fedsnn.snn.torch.transfers import constant


class ForwardPass:
    """One batch's forward pass, window by window. It holds the layers' states, and counts their spikes.

    `keep` has the factors of dropout by layer, as clients × examples × neurons.
    """

    def __init__(
        self, stack: PlacedStack, surrogate: Surrogate, keep: Mapping[str, Tensor], steps: int, training: bool
    ) -> None:
        stack.check_steps(steps)
        self.stack, self.surrogate, self.keep, self.steps, self.training = (
            stack,
            surrogate,
            keep,
            steps,
            training,
        )
        self.states: dict[str, net.State] = {}
        self.traces: dict[str, Tensor] = {}  # OTTT's
        self.statistics: dict[str, Tensor] = {}
        self._counts: dict[int, Tensor] = {}  # by their place in a run's counts

    def begin(
        self, window: range, inputs: Tensor, is_static: bool = False, is_binary: bool = False
    ) -> Tensor:
        """Begin a window, and give what each of its steps counts towards a rate."""
        self.window, self._device = window, inputs.device
        # By layer, and under None for the inputs: its output, and how many events each entry stands for.
        self.outputs: dict[str | None, Tensor] = {None: inputs}
        self._events: dict[str | None, Tensor] = {None: inputs if is_binary else nonzero(inputs)}
        if is_static and window.start:  # it has been counted already
            self._events[None] = torch.zeros_like(inputs)
        self._add_count(0, total(self._events[None]))
        return constant(self.stack.step_weights(window, self.steps), str(inputs.device)).to(inputs.dtype)

    def heard_by(self, layer: PlacedLayer) -> Tensor:
        """The output of a layer's source, after any max-pool."""
        self._count_crossings(layer.input, layer.source)
        return net.max_pooled(layer.input, self.outputs[layer.source])

    def pass_on(self, layer: PlacedLayer, run: net.LayerRun) -> None:
        """Note a layer's run through the window, and make its output."""
        self.states[layer.name] = tuple(part.detach() for part in run.state)
        output, events = run.spikes, run.spikes.detach()
        fired = events if layer.neuron.spiking else nonzero(events)
        self._add_count(1 + self.stack.layers.index(layer), total(fired))
        if layer.skip:
            output, events = output + self.outputs[layer.skip], events + self._events[layer.skip]
        if layer.name in self.keep:
            keep = self.keep[layer.name][:, None]
            output, events = output * keep, events * (keep != 0)
        self.outputs[layer.name], self._events[layer.name] = (
            output,
            events if layer.neuron.spiking else nonzero(events),
        )
        if layer is self.stack.layers[-1]:
            self._count_crossings(self.stack.readout, layer.name)

    def run_layers(self, tensors: net.Tensors) -> list[net.LayerRun]:
        """Run all layers through the window, in a way that autograd follows."""
        runs = []
        for layer in self.stack.layers:
            signal = self.heard_by(layer)
            if layer.delay:
                signal = net.delayed(layer, tensors, signal.expand(-1, self.steps, -1, -1), self.training)
            currents = net.synaptic_currents(layer, tensors, signal)
            if layer.norm:
                currents, statistics = net.normalised(
                    layer.norm, tensors, currents, self.window, self.training
                )
                self.statistics |= statistics
            currents = net.with_bias(layer, tensors, currents).expand(-1, len(self.window), -1, -1)
            learned, loop = net.learned_constants(layer, tensors), net.recurrence(layer, tensors)
            state = self.states.get(layer.name) or net.at_rest(layer, signal)
            runs.append(
                net.run_neurons(net.Dynamics(layer.neuron, self.surrogate), learned, currents, state, loop)
            )
            self.pass_on(layer, runs[-1])
        return runs

    def kept(self, layer: PlacedLayer, rates: Tensor) -> Tensor:
        """A layer's rates after dropout."""
        return rates * self.keep[layer.name] if layer.name in self.keep else rates

    def read_rates(self, own_rates: Tensor, step_weights: Tensor) -> Tensor:
        """The window's part of the rates that the readout hears, given that of the last layer's own."""
        top = self.stack.layers[-1]
        return (
            net.weighted_rates(self.outputs[top.name], step_weights)
            if top.skip
            else self.kept(top, own_rates)
        )

    def take_counts(self) -> Tensor:
        """Clients × the counts since the last call."""
        counts, self._counts = self._counts, {}
        return torch.stack([counts[place] for place in range(self.stack.count_size)], 1)

    def _count_crossings(self, path: Synapses, source: str | None) -> None:
        if path.name in self.stack.counted:
            reach = constant(net.flat_reach(path), str(self._device))
            self._add_count(
                self.stack.counted[path.name], net.synapses_crossed(path, reach, self._events[source])
            )

    def _add_count(self, place: int, count: Tensor) -> None:
        self._counts[place] = self._counts.get(place, 0) + count


def nonzero(signal: Tensor) -> Tensor:
    """1 where the signal is not 0. Torch makes and sums floats several times as fast as booleans."""
    return signal.detach().sign().abs_()


def total(events: Tensor) -> Tensor:
    """Each client's number of these zeros and ones. Floats count one unit's exactly."""
    return events.sum((1, 2), dtype=torch.float32).nan_to_num().long().sum(1)
