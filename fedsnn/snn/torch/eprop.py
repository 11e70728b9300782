"""e-prop in torch, for any neuron.

Let h be a neuron's state: its rate so far, its latest spike and its variables. With the spikes of other
neurons held fixed, each of its weights and constants θ has one trace for each part of h:

    trace(t) = ∂h(t)/∂h(t−1) · trace(t−1) + ∂h(t)/∂θ

The rate's trace is the eligibility. At the example's end the gradient is L · eligibility, with the learning
signal

    L[j] = Σ_k feedback[j,k] · ∂loss/∂logit[k] + alpha · (rate[j] − target_rate)

The recursion holds as well for a window of steps as for one step. A backward pass through the window, for one
part of h, gives its gradient by the current at each step, and its share of each old trace.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from fedsnn.snn.network import PlacedLayer
from fedsnn.snn.surrogates import Surrogate
from fedsnn.snn.torch import layers as net
from fedsnn.snn.torch.forward_pass import ForwardPass
from fedsnn.snn.torch.inputs import carried_in, carry_on
from fedsnn.snn.torch.network import TorchNetwork, send_back
from fedsnn.snn.torch.transfers import upload
from fedsnn.snn.trainable import Inputs, Run, Slopes, windows


class Eligibility:
    """A layer's traces. Each is clients × examples × places × fan-in × channels, for each of `parameters`."""

    def __init__(self, layer: PlacedLayer, tensors: net.Tensors, traces_rate: bool = True) -> None:
        """Without `traces_rate`, the learning signal comes at each step, and meets that step's spike."""
        self.traces_rate = traces_rate
        self.layer, self.fixed = layer, {name: tensor.detach() for name, tensor in tensors.items()}
        self.paths = [each for each in (layer.input, layer.recurrent) if each]
        own = [tensors[layer.bias], *layer.constants(tensors).values()]
        self.parameters = [
            *(each.effective(tensors) for each in self.paths),
            *(each[:, None] for each in own),
        ]
        self.traces: list[list[Tensor]] = []
        self.rates = torch.zeros(())

    def run(
        self, surrogate: Surrogate, signal: Tensor, step_weights: Tensor, state: net.State | None
    ) -> net.LayerRun:
        """Run a window, from leaves that belong to single neurons of single examples."""
        layer, loop = self.layer, net.recurrence(self.layer, self.fixed)
        currents = net.with_bias(layer, self.fixed, net.synaptic_currents(layer, self.fixed, signal))
        currents = currents.expand(-1, len(step_weights), -1, -1)
        constants = net.learned_constants(layer, self.fixed)
        learned = {name: leaf(values.expand_as(currents[:, 0])) for name, values in constants.items()}
        self.currents, self.learned = leaf(currents), list(learned.values())
        self.start = tuple(map(leaf, state or net.at_rest(layer, signal)))
        dynamics = net.Dynamics(layer.neuron, surrogate, through_others=False)
        run = net.run_neurons(dynamics, learned, self.currents, self.start, loop)
        self.spikes, self.ends = run.spikes, (net.weighted_rates(run.spikes, step_weights), *run.state)
        self.rates, spikes = self.rates + self.ends[0].detach(), run.spikes.detach()
        self.sources = [net.patches(layer.input.linear_part, signal)]
        if layer.recurrent:
            self.sources.append(torch.cat([self.start[0].detach()[:, None], spikes[:, :-1]], 1)[..., None, :])
        return run._replace(spikes=spikes)

    def advance(self) -> None:
        """Bring the traces to the end of the latest window."""
        ends = self.ends if self.traces_rate else self.ends[1:]
        self.traces = [self._fold(end, torch.ones_like(end), "cbpin") for end in ends]

    def finish(self, signal: Tensor) -> None:
        """Add the gradient. The last window needs no traces of its own: the signal is folded in with it."""
        signalled = self.ends[0] if self.traces_rate else self.spikes
        torch.autograd.backward(self.parameters, self._fold(signalled, signal, "cin"))

    def _fold(self, end: Tensor, factor: Tensor, axes: str) -> list[Tensor]:
        """`factor` times the trace of one part of the state, summed over all but these axes."""
        leaves = [self.currents, *self.learned, *self.start]
        found = torch.autograd.grad(end, leaves, factor, retain_graph=True, materialize_grads=True)
        by_current, *others = (each.unflatten(-1, (-1, self.layer.feature_map.channels)) for each in found)
        own, shares = [by_current.sum(1), *others[: len(self.learned)]], others[len(self.learned) :]
        steps = by_current.shape[1]
        folded = [
            torch.einsum(f"ctbpi,ctbpn->{axes}", source.expand(-1, steps, -1, -1, -1), by_current)
            for source in self.sources
        ]
        folded += [torch.einsum(f"cbpin->{axes}", each[..., None, :]) for each in own]
        if not self.traces:
            return folded
        if self.traces_rate:
            rate_share = factor.reshape(own[0].shape) if end is self.ends[0] else torch.zeros_like(own[0])
            shares = [rate_share, *shares]
        for share, old in zip(shares, self.traces, strict=True):
            carried = (torch.einsum(f"cbpin->{axes}", share[..., None, :] * trace) for trace in old)
            folded = [new + kept for new, kept in zip(folded, carried, strict=True)]
        return folded


def leaf(values: Tensor) -> Tensor:
    """The same values, at which autograd stops and leaves a gradient."""
    return values.detach().requires_grad_()


class TorchEProp(TorchNetwork):
    """e-prop. Autograd brings the loss to each layer's rates, and the traces take it from there."""

    @cached_property
    def feedback(self) -> dict[str, Tensor]:
        """The fixed matrices by layer, if the feedback is random."""
        return {name: upload(matrix, self.device) for name, matrix in (self.options.feedback or {}).items()}

    @torch.enable_grad()
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        forward_pass = self.new_pass(inputs)
        layers = [Eligibility(layer, self.leaves) for layer in self.stack.layers]
        for window in windows(forward_pass.steps, self.options.window):
            step_weights = self.begin(forward_pass, inputs, window)
            for each in layers:
                signal, before = forward_pass.heard_by(each.layer), forward_pass.states.get(each.layer.name)
                forward_pass.pass_on(
                    each.layer, each.run(self.options.surrogate, signal, step_weights, before)
                )
                if window.stop < forward_pass.steps:
                    each.advance()
        rates = [leaf(each.rates) for each in layers]
        heard = [forward_pass.kept(each.layer, own) for each, own in zip(layers, rates, strict=True)]
        return Run(
            [logits[:, None] for logits in self._outputs(heard)],
            rates,
            forward_pass.take_counts(),
            tape=layers,
        )

    @torch.enable_grad()
    def backward(self, run: Run, slopes: Slopes) -> None:
        send_back(run, slopes, self.regulariser(run.rates))
        for eligibility, rates in zip(run.tape, run.rates, strict=True):
            eligibility.finish(rates.grad)

    def _outputs(self, rates: Sequence[Tensor]) -> list[Tensor]:
        """Each readout's logits. Random feedback adds nothing to them but a way back to every layer."""
        pairs = list(zip(self.stack.layers, rates, strict=True))
        if self.options.backprop:
            return [net.read_out(self.stack.readout, self.leaves, rates[-1])]
        if not self.feedback:
            return [net.read_out(layer.readout, self.leaves, each) for layer, each in reversed(pairs)]
        logits = net.read_out(self.stack.readout, self.leaves, rates[-1].detach())
        for layer, each in pairs:
            matrix = layer.readout.effective({layer.readout.name: self.feedback[layer.name]})
            logits = logits + net.transmit(layer.readout, matrix, each - each.detach())
        return [logits]


class TorchStepwiseEProp(TorchEProp):
    """e-prop with a loss, and so a learning signal L(t), at each step. Its gradient is Σ_t L(t) · ∂z(t)/∂θ.

    With `backprop`, L(t) comes down through the weights and slopes of the layers above, within the step.
    """

    def spans(self, steps: int) -> Iterator[range]:
        return windows(steps, self.options.window)

    def trace_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in self.stack.layers:
            places, channels = layer.feature_map.places, layer.feature_map.channels
            fans = [path.fan_in for path in (layer.input, layer.recurrent) if path]
            fans += [1] * (1 + len(layer.positions))
            for names in trace_names(layer):
                shapes |= {name: (places, fan, channels) for name, fan in zip(names, fans, strict=True)}
        return shapes

    @torch.enable_grad()
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        forward_pass, earlier = state or (self.new_pass(inputs), None)
        window, spikes = span or range(forward_pass.steps), []
        step_weights = self.begin(forward_pass, inputs, window)
        layers = [Eligibility(layer, self.leaves, traces_rate=False) for layer in self.stack.layers]
        for number, each in enumerate(layers):
            if earlier:
                each.traces = earlier[number].traces
            elif inputs[0].carried:
                each.traces = [
                    [carried_in(inputs, n, self.device) for n in part] for part in trace_names(each.layer)
                ]
            spikes.append(self._run_layer(each, forward_pass, step_weights))
        self.carry_neurons_on(forward_pass, inputs)
        gives_rates = self.options.gives_rates and len(window) == forward_pass.steps
        return Run(
            outputs=self._outputs([forward_pass.outputs[each.layer.name] for each in layers]),
            rates=[net.weighted_rates(each, step_weights) for each in spikes if gives_rates],
            counts=forward_pass.take_counts(),
            step_weights=self.stack.step_weights(window, forward_pass.steps),
            state=(forward_pass, layers),
            tape=(inputs, spikes, self.regulariser(spikes) @ step_weights, window.stop < forward_pass.steps),
        )

    def _run_layer(self, traces: Eligibility, forward_pass: ForwardPass, step_weights: Tensor) -> Tensor:
        """Run a layer, and give its spikes, at which autograd will leave their learning signal."""
        layer, surrogate = traces.layer, self.options.surrogate
        heard, before = forward_pass.heard_by(layer), forward_pass.states.get(layer.name)
        run = traces.run(surrogate, heard.detach(), step_weights, before)
        spikes = leaf(run.spikes)
        if self.options.backprop and layer.source:  # once more, for the way down within each step
            currents = net.with_bias(layer, traces.fixed, net.synaptic_currents(layer, traces.fixed, heard))
            learned, loop = net.learned_constants(layer, traces.fixed), net.recurrence(layer, traces.fixed)
            start = before or net.at_rest(layer, heard)
            dynamics = net.Dynamics(layer.neuron, surrogate, through_time=False)
            spikes = net.run_neurons(dynamics, learned, currents, start, loop).spikes
            spikes.retain_grad()
        forward_pass.pass_on(layer, run._replace(spikes=spikes))
        return spikes

    @torch.enable_grad()
    def backward(self, run: Run, slopes: Slopes) -> None:
        inputs, spikes, regulariser, goes_on = run.tape
        send_back(run, slopes, regulariser)
        for each, own in zip(run.state[1], spikes, strict=True):
            each.finish(own.grad)
            if goes_on or inputs[0].carried:
                each.advance()
            if inputs[0].carried:
                for name, trace in zip(chain(*trace_names(each.layer)), chain(*each.traces), strict=True):
                    carry_on(inputs, name, trace)


def trace_names(layer: PlacedLayer) -> list[list[str]]:
    """The names under which a stream carries a layer's traces, by part of the state and by parameter."""
    parameters = range(2 + bool(layer.recurrent) + len(layer.positions))
    return [
        [f"{layer.name}.trace{part}.{n}" for n in parameters] for part in range(1 + layer.neuron.variables)
    ]
